"""The cache is never stale or half-written, and the builders are TFDS's own kind."""

import os
import pickle
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from sip17_tfds import DataError, Source, load, read
from sip17_tfds.pixels import decoding, formats

COUNTS = {"a": 5, "b": 5}

# One load is killed while TFDS writes its second split, and then two race. They are forked, so that
# TensorFlow is imported once.
LOADERS = """
import multiprocessing, os, signal, sys
from sip17_tfds import Source, load
from sip17_tfds.builder import PartsBuilder

source, generate = Source(manual_dir=sys.argv[1]), PartsBuilder._generate_examples
context = multiprocessing.get_context("fork")

def loader(barrier):
    written = []

    def generate_or_die(self, prepared, split):
        if split == "validation" and barrier.parties == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        written.append(split)
        yield from generate(self, prepared, split)

    PartsBuilder._generate_examples = generate_or_die
    barrier.wait()
    fingerprint = load(source).fingerprint
    os.write(1, f"{' '.join([*written, fingerprint])}\\n".encode())

for count in (1, 2):
    barrier = context.Barrier(count)
    processes = [context.Process(target=loader, args=[barrier]) for _ in range(count)]
    for step in ("start", "join"):
        for process in processes:
            getattr(process, step)()
    is_clean = not list(source.cache_dir.rglob("*incomplete*"))
    print(*(process.exitcode for process in processes), is_clean, flush=True)
"""


def test_an_added_removed_or_replaced_image_is_seen(photos, sizes, cache):
    root = photos(COUNTS)
    source = Source(manual_dir=root)
    Image.new("L", (32, 32), 10).save(root / "a/new.bmp")
    added = load(source)

    before = (root / "a/new.bmp").stat()
    Image.new("L", (32, 32), 20).save(root / "a/new.bmp")
    os.utime(root / "a/new.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))  # As `cp -p` does.
    replaced = load(source)
    images = np.concatenate(
        [s.images for s in (replaced.train, replaced.validation, replaced.test)]
    )
    assert (images == 20).all(axis=(1, 2, 3)).sum() == 1

    (root / "a/new.bmp").unlink()
    removed = load(source)
    Image.new("L", (32, 32), 10).save(root / "a/new.bmp")
    restored = load(source)
    assert [sum(sizes(data)) for data in (added, replaced, removed, restored)] == [11, 11, 10, 11]
    assert len({added.fingerprint, replaced.fingerprint, removed.fingerprint}) == 3
    assert restored.fingerprint == added.fingerprint
    assert len(list(cache.rglob("dataset_info.json"))) == 1


def test_the_fingerprint_follows_the_data_and_not_its_place(photos, tmp_path):
    root = photos(COUNTS | {"c": 5})
    options = [{}, {"image_size": 16}, {"color": True}, {"split_seed": 1}, {"ood_classes": ("c",)}]
    prints = [load(Source(manual_dir=root, **changed)).fingerprint for changed in options]
    assert len(set(prints)) == len(options)
    moved = root.rename(tmp_path / "moved")
    assert load(Source(manual_dir=moved, data_dir=tmp_path / "other")).fingerprint == prints[0]


def test_a_prepared_data_set_is_neither_decoded_nor_written_again(photos, cache, monkeypatch):
    source = Source(manual_dir=photos(COUNTS))
    first = load(source)
    written = {path: path.stat().st_mtime_ns for path in cache.rglob("*")}
    monkeypatch.delattr(formats, "decode")
    assert load(source).fingerprint == first.fingerprint
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*")} == written


def test_preparing_is_silent_and_opens_no_connection(photos, monkeypatch, capsys, caplog):
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda *args: attempts.append(args))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **_: attempts.append(args))
    with caplog.at_level("INFO"), caplog.at_level("INFO", "absl"):
        assert len(load(Source(manual_dir=photos(COUNTS))).train) == 6
    assert (attempts, caplog.messages, tuple(capsys.readouterr())) == ([], [], ("", ""))


def test_tfds_load_gives_the_same_examples(photos):
    import tensorflow_datasets as tfds

    import sip17_tfds.image_folder.image_folder_dataset_builder  # noqa: F401

    root = photos(COUNTS | {"ood": 2})
    options = {"manual_dir": root}
    splits, info = tfds.load("image_folder", builder_kwargs=options, with_info=True)
    assert set(splits) == {"train", "validation", "test", "ood"}
    assert info.features["label"].names == ["a", "b"]
    examples = sorted(tfds.as_numpy(splits["train"]), key=lambda example: example["id"])
    train = load(Source(manual_dir=root)).train
    np.testing.assert_array_equal([example["image"] for example in examples], train.images)
    np.testing.assert_array_equal([example["label"] for example in examples], train.labels)
    copy = pickle.loads(pickle.dumps(tfds.builder("image_folder", **options)))
    assert copy.data_dir == info.data_dir


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and SIGKILL")
def test_after_a_kill_two_processes_prepare_once_and_leave_nothing_over(photos):
    root = photos({"a": 100, "b": 100})
    output = subprocess.check_output([sys.executable, "-c", LOADERS, root], text=True, timeout=600)
    killed, *racers, raced = output.splitlines()
    assert (killed, raced) == ("-9 False", "0 0 True")
    fingerprint = read(Source(manual_dir=root)).fingerprint
    assert sorted(racers, key=len) == [fingerprint, f"train validation test {fingerprint}"]


@pytest.mark.parametrize("pattern", ["*train.tfrecord*", "dataset_info.json"])
@pytest.mark.parametrize("kept", [0, 50])
def test_a_damaged_cache_is_refused_and_deleting_it_helps(photos, cache, pattern, kept):
    source = Source(manual_dir=photos(COUNTS))
    fingerprint = load(source).fingerprint
    (path,) = cache.rglob(pattern)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match="delete that folder"):
        load(source)
    shutil.rmtree(cache / "image_folder")
    assert load(source).fingerprint == fingerprint


def test_a_cache_that_cannot_be_written_names_the_flag(photos, cache):
    cache.write_text("A file is in the way.")
    with pytest.raises(DataError, match="--data_dir"):
        load(Source(manual_dir=photos(COUNTS)))


def test_a_write_that_runs_out_of_room_leaves_nothing_behind(photos, cache):
    resource = pytest.importorskip("resource")
    source = Source(manual_dir=photos(COUNTS), image_size=256, color=True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, limits[1]))
    try:
        with pytest.raises(DataError, match="free some space"):
            load(source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(cache.rglob("*tfrecord*"))
    assert len(load(source).train) == 6


def test_a_data_set_beyond_the_memory_limit_is_refused_before_decoding(photos, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_DATASET_BYTES", 10 * 32 * 32 - 1)
    monkeypatch.delattr(formats, "decode")
    with pytest.raises(DataError, match=r"10 images .* over the limit"):
        load(Source(manual_dir=photos(COUNTS)))


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_a_data_set_beyond_a_memory_cap_is_refused_before_decoding(photos):
    root = photos({"a": 0})
    for number in range(6000):  # 1.1 GiB in colour at 256 pixels.
        (root / f"a/{number}.png").touch()
    code = """
import psutil, resource, sys
from sip17_tfds import Source, load_extra
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29,) * 2)
load_extra(sys.argv[1], Source(image_size=256, color=True), ["a"])
"""
    result = subprocess.run([sys.executable, "-c", code, root], capture_output=True, text=True)
    assert "DataError: 6,000 images at --image_size=256 take 1.1 GiB, more than" in result.stderr
