"""Folders of photos for the data tests, and a TFDS cache of their own."""

import os
import zlib

import numpy as np
import pytest
from PIL import Image

# These tests may be the first in the process to import TensorFlow, and the models' tests need this.
os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The default TFDS cache, moved out of the user's home."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def photos(tmp_path):
    """Makes `{folder: count}` of 32x32 grey PNGs that all differ, and returns their root."""

    def make(counts, root="photos"):
        for folder, count in counts.items():
            path = tmp_path / root / folder
            path.mkdir(parents=True, exist_ok=True)
            rng = np.random.default_rng(zlib.crc32(os.fsencode(folder)))
            for number, pixels in enumerate(rng.integers(0, 256, (count, 32, 32), np.uint8)):
                Image.fromarray(pixels).save(path / f"{number}.png")
        return tmp_path / root

    return make


@pytest.fixture
def sizes():
    """Gives the numbers of train, validation, test and ood images."""
    return lambda data: [len(s) for s in (data.train, data.validation, data.test, data.ood)]
