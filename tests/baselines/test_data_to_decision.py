"""What the reader settles reaches the run, the export and the decision."""

import shutil

import numpy as np
from PIL import Image

from baselines.exporting.export import export
from baselines.options.runtime import Runtime
from baselines.runs import runner
from baselines.single import Single
from metrics.policy import AcceptRate
from sip17_line import Classifier
from sip17_tfds import Source

METHOD, QUIET = Single(train_epochs=2), Runtime(progress=False)


def test_a_12_bit_frame_is_decided_as_its_8_bit_picture_however_dark(photos, tmp_path):
    for path in photos.glob("*/*/*.png"):
        deep = tmp_path / "deep" / path.relative_to(photos).with_suffix(".tif")
        deep.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(Image.open(path), np.uint16) << 4).save(deep)
    record = runner.train(METHOD, Source(manual_dir=tmp_path / "deep"), tmp_path / "run", QUIET)
    export(tmp_path / "run", tmp_path / "export", AcceptRate(0.8))
    classifier = Classifier.load(tmp_path / "export")
    assert record.dataset["pixel_scale"] == classifier.manifest.pixel_scale == "12bit"
    bright = np.asarray(Image.open(photos / "test/bar/0.png"))
    for frame in (bright, bright // 20):
        assert classifier.decide(frame.astype(np.uint16) << 4) == classifier.decide(frame)
    colour = np.dstack([bright, bright // 2, bright // 3])
    padded = np.dstack([colour[..., ::-1], bright * 0])
    assert classifier.decide(padded, channels="BGRX") == classifier.decide(colour)


def test_a_run_that_parted_copies_stays_finished(photos, tmp_path, caplog):
    root = shutil.copytree(photos / "train", tmp_path / "photos")
    for path in list(root.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem}_again"))
    parted = Source(manual_dir=root, group_copies=False)
    first = runner.train(METHOD, parted, tmp_path / "run", QUIET)
    assert runner.train(METHOD, Source(manual_dir=root), tmp_path / "run", QUIET) == first
    assert "keeps the classes and splits that it had" in caplog.text
