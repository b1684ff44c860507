"""Folders of photos for the data tests, and a TFDS cache of their own."""

import os
import zlib

import numpy as np
import pytest
import trimesh
from PIL import Image

from sip17_tfds import Source, reading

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


def _shot(seed, size=48):
    rng = np.random.default_rng(zlib.crc32(str(seed).encode(errors="replace")))
    coarse = Image.fromarray(rng.integers(30, 226, (6, 6, 3), np.uint8))
    return coarse.resize((size, size), Image.Resampling.BICUBIC)


@pytest.fixture
def shot():
    """Gives the smooth colour picture that belongs to a seed."""
    return _shot


@pytest.fixture
def tree(tmp_path):
    """Writes `{path: text, bytes or picture}`, or a picture of its own at each path of a list."""

    def make(contents, root="photos"):
        for name in contents:
            content = contents[name] if isinstance(contents, dict) else None
            path = tmp_path / root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str | bytes):
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            else:
                (content or _shot(name)).save(path)
        return tmp_path / root

    return make


@pytest.fixture
def found():
    """Gives `{name: (class, split)}` of a folder as it is found."""

    def find(root, **flags):
        items = reading.find(Source(manual_dir=root, **flags)).items
        return {item.name: (item.part, item.split) for item in items}

    return find


@pytest.fixture(scope="session")
def cad_folder(tmp_path_factory):
    """Five machine parts as STL files. Some are several bodies that overlap."""
    make = trimesh.creation

    def at(body, *place):
        return body.apply_translation(place)

    parts = {
        "Bolt": at(make.cylinder(3, 30), 0, 0, 15) + make.cylinder(6, 4, sections=6),
        "Bracket": at(make.box((28, 18, 2)), 14, 0, 1) + at(make.box((2, 18, 16)), 1, 0, 8),
        "Cone": make.cone(9, 14),
        "Spacer": make.annulus(2, 4, 13),
        "Washer": make.annulus(4, 10, 2),
    }
    folder = tmp_path_factory.mktemp("cad")
    for name, part in parts.items():
        part.export(folder / f"{name}.stl")
    return folder
