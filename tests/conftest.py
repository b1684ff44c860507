"""Fixtures that every test folder can use."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image, ImageDraw

# First, so that TensorFlow starts here as it does in the binaries.
from baselines import backend  # noqa: F401  # isort: skip
import sip17_tfds
from baselines import registry
from baselines.exporting.export import export
from baselines.options.runtime import Runtime
from baselines.runs import runner
from metrics.errors import UsageError
from metrics.policy import AcceptRate
from sip17_line import backbones

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of outside data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the outside data in ../shared/data")
    return folder


@pytest.fixture(scope="session", autouse=True)
def tfds_cache(tmp_path_factory):
    """Keeps every test, and every process that it starts, out of the user's TFDS cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        yield


@pytest.fixture(scope="session")
def pretrained():
    """Gives a backbone with its real weights, or skips where they cannot be had."""

    @functools.cache
    def load(name=backbones.DEFAULT):
        try:
            return backbones.load(name)
        except UsageError as error:
            pytest.skip(str(error))

    return load


def draw_part(name, rng):
    image = Image.new("L", (48, 48), int(rng.integers(190, 250)))
    pen, ink = ImageDraw.Draw(image), int(rng.integers(0, 70))
    x, y, r = *rng.integers(21, 28, 2).tolist(), int(rng.integers(14, 19))
    if name == "disc":
        pen.ellipse([x - r, y - r, x + r, y + r], fill=ink)
    if name == "ring":
        pen.ellipse([x - r, y - r, x + r, y + r], outline=ink, width=3)
    if name in ("bar", "cross"):
        pen.rectangle([x - r, y - 3, x + r, y + 3], fill=ink)
    if name == "cross":
        pen.rectangle([x - 3, y - r, x + 3, y + r], fill=ink)
    if name == "wedge":
        pen.polygon([(x - r, y + r), (x + r, y + r), (x, y - r)], fill=ink)
    return image


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of three known shapes (72, 60 and 27 images) and two unknown ones (26)."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for split, count in {"train": 24, "validation": 20, "test": 9, "ood": 13}.items():
        for name in ("cross", "wedge") if split == "ood" else ("bar", "disc", "ring"):
            (root / split / name).mkdir(parents=True)
            for i in range(count):
                draw_part(name, rng).save(root / split / name / f"{i}.png")
    return root


@pytest.fixture(scope="session")
def splits(photos):
    return sip17_tfds.load(sip17_tfds.Source(manual_dir=photos))


@pytest.fixture(scope="session")
def finished_run(splits, tmp_path_factory):
    """Gives the folder of a short run of a method, with three members, on `photos`."""

    @functools.cache
    def run(name):
        size = {} if name == "single" else {"ensemble_size": 3}
        method = registry.METHODS[name](
            train_epochs=30, per_core_batch_size=16, base_learning_rate=0.003, **size
        )
        folder = tmp_path_factory.mktemp(name)
        runner.train(method, splits, folder, Runtime(progress=False))
        return folder

    return run


@pytest.fixture(scope="session")
def exported(finished_run, tmp_path_factory):
    """Gives the folder of a method's export, which tests must not change."""

    @functools.cache
    def folder(name):
        output = tmp_path_factory.mktemp(f"export_{name}")
        export(finished_run(name), output, AcceptRate(0.8))
        return output

    return folder


@pytest.fixture(scope="session")
def run_module():
    """Runs `python -m module arguments...` and gives the finished process."""

    def run(module, *arguments, **options):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)

    return run
