"""Fixtures that every test folder can use. Those that need TensorFlow are in `baselines/`."""

import functools
import gc
import os
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pytest
from hypothesis import settings
from PIL import Image, ImageDraw

import sip17_tfds
from sip17_core.errors import UsageError
from sip17_launch import main
from sip17_line import backbones

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # For xdist's workers, whose threads would only spin.
gc.set_threshold(100_000)  # Each full collection walks all of TensorFlow's objects.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Makes TensorFlow impossible to import in the line's tests and their fixtures."""
    with pytest.MonkeyPatch.context() as patch:
        if item.path.is_relative_to(Path(__file__).with_name("sip17_line")):
            patch.setitem(sys.modules, "tensorflow", None)
        return (yield)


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
    return sip17_tfds.read(sip17_tfds.Source(manual_dir=photos))


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives the folder `name`, which `make(folder)` fills once for all of xdist's workers."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def folder(name, make):
        with filelock.FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                make(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return folder


@pytest.fixture(scope="session")
def run_module():
    """Runs `python -m module arguments...` and gives the finished process."""

    def run(module, *arguments, **options):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)

    return run


@pytest.fixture
def sip17(monkeypatch, capsys):
    """Runs `sip17 arguments...` in this process, and gives its status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sip17", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main.command()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def unrendered(monkeypatch):
    """Lets a report build its figures but not render them, which is most of its time."""
    monkeypatch.setattr("metrics.report.style.render", lambda figure: (b"png", b"pdf"))
