"""The backbones against their publishers' code, and the cache of their features."""

import http.server
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest

from sip17_core.errors import Sip17Error
from sip17_line import backbones, onnx_model

PUBLISHED = np.load(Path(__file__).with_name("publishers.npz"))
IMAGE = PUBLISHED["image"][None]


@pytest.mark.parametrize("name", backbones.NAMES)
def test_a_backbone_gives_the_publishers_features(name, pretrained):
    backbone, expected = pretrained(name), PUBLISHED[name.partition("/")[2]]
    through_onnx = backbones.Extractor.of(backbone, 56, None).features(IMAGE)[0, 0]
    np.testing.assert_allclose(through_onnx, expected, atol=5e-4)


def test_one_more_image_costs_one_more_pass(pretrained, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 1), np.uint8)
    first = backbones.Extractor.of(pretrained(), 32, tmp_path)
    before = first.features(images[1:], views=(0, 5))
    second = backbones.Extractor(first.model, tmp_path)
    after = second.features(images, views=(0, 5))
    assert (first.computed, second.computed) == (4, 2)
    np.testing.assert_array_equal(after[1:], before)
    mirrored = np.rot90(images, axes=(1, 2))[:, :, ::-1].repeat(3, axis=-1)
    np.testing.assert_array_equal(second.features(mirrored)[:, 0], after[:, 1])
    assert second.features(images[:0]).shape == (0, 1, 960)


def test_a_folder_serves_as_well_as_a_name_and_its_faults_are_named(pretrained, tmp_path):
    shutil.copy(pretrained().folder / "config.json", tmp_path)
    with pytest.raises(Sip17Error, match=r"lacks model\.safetensors"):
        backbones.load(tmp_path)
    shutil.copy(pretrained().folder / "model.safetensors", tmp_path)
    (tmp_path / "README.md").write_text("---\nlicense: mit\n---")
    copy = backbones.load(tmp_path)
    assert (copy.digest, copy.licence) == (pretrained().digest, "mit")
    os.truncate(tmp_path / "model.safetensors", 1000)
    with pytest.raises(Sip17Error, match=r"model\.safetensors is damaged"):
        _ = backbones.load(tmp_path).width
    (tmp_path / "config.json").write_text('{"architecture": "convnext_tiny"}')
    with pytest.raises(Sip17Error, match="convnext_tiny"):
        backbones.load(tmp_path)
    with pytest.raises(Sip17Error, match="neither a folder nor a known name"):
        backbones.load("resnet18")


def test_offline_the_error_says_what_to_copy(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(Sip17Error, match=r"config\.json and model\.safetensors .* as --backbone"):
        backbones.load(backbones.DEFAULT)
    assert "Downloading timm/resnet18.a1_in1k" in capsys.readouterr().err


def test_another_runtime_computes_its_own_features(pretrained, tmp_path, monkeypatch):
    first = backbones.Extractor.of(pretrained(), 56, tmp_path)
    first.features(IMAGE)
    monkeypatch.setattr(onnx_model.runtime(), "__version__", "0.1")
    second = backbones.Extractor(first.model, tmp_path)
    second.features(IMAGE)
    assert second.computed == 1


def test_the_hub_is_asked_for_one_commit_and_nothing_else(tmp_path):
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HOME": str(tmp_path)}
        code = (
            "import huggingface_hub.constants; from sip17_line import backbones; "
            "backbones.load(backbones.DEFAULT)"
        )
        result = subprocess.run([sys.executable, "-c", code], env=settings, capture_output=True)
        server.shutdown()
    assert b"cannot be downloaded" in result.stderr
    assert asked and all(re.search(r"/resolve/[0-9a-f]{40}/config.json$", path) for path in asked)


def test_onnx_runtime_starts_without_telemetry(tmp_path):
    # With telemetry it would store a device identifier in the home folder.
    code = "from sip17_line import onnx_model; onnx_model.runtime()"
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert not list(tmp_path.iterdir())
