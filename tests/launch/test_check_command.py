import csv
import shutil
import sys

import numpy as np
import pytest

from sip17_launch import check
from sip17_line.fitting.checking import suspects


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["sip17", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            check.command()
        return stop.value.code, *capsys.readouterr()

    return run


def test_it_tells_the_layout_the_counts_and_every_fault(command, photos, tmp_path):
    root = shutil.copytree(photos / "train", tmp_path / "own")
    (root / "ring").rename(root / "=<b>ring")
    shutil.copy(root / "bar/0.png", root / "disc/stray.png")
    (root / "bar/broken.png").write_text("no")
    (root / "bar/raw.cr2").touch()
    status, out, _ = command(root)
    assert status == 2
    assert out.startswith("Layout: a folder for each class.")
    assert ["=<b>ring", "16", "3", "5", "-"] in [line.split() for line in out.splitlines()]
    assert all(text in out for text in ("raw.cr2", "'bar/broken.png': not a JPEG"))
    assert "'bar/0.png' (bar) and 'disc/stray.png' (disc)" in out
    page = (tmp_path / "check/check.html").read_text("utf-8")
    assert "<b>" not in page and page.count("<img") >= 73
    with (tmp_path / "check/images.csv").open(encoding="utf-8-sig") as file:
        rows = {row["image"]: row for row in csv.DictReader(file)}
    assert (len(rows), rows["disc/stray.png"]["copy_of"]) == (74, "bar/0.png")
    assert rows["'=<b>ring/0.png"]["class"] == "'=<b>ring"
    assert command(root, "--skip_damaged")[0] == 0


def test_its_page_among_the_photos_is_no_class_and_other_files_are_safe(command, photos, tmp_path):
    shutil.copytree(photos / "train", tmp_path, dirs_exist_ok=True)
    first = command(".")
    assert first[0] == 0 and command(".") == first
    status, out, error = command(".", "--output_dir=bar")
    assert (status, out) == (1, "") and "holds other files" in error


def test_a_backbone_finds_the_photo_in_the_wrong_folder(command, photos, pretrained, tmp_path):
    root = shutil.copytree(photos / "test", tmp_path / "own")
    (root / "bar/3.png").rename(root / "ring/wrong.png")
    _, out, _ = command(root, f"--backbone={pretrained().name}", "--image_size=64")
    assert (
        "May be mislabelled (1):\n  'ring/wrong.png' is labelled 'ring' and looks like 'bar'" in out
    )


def test_copies_of_a_mislabelled_photo_do_not_vouch_for_each_other():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    features = rng.normal(size=(3, 900))[labels] + rng.normal(size=(90, 900))
    features[:6], labels[:6], groups = features[0], 1, np.maximum(np.arange(90), 5)
    rows, guesses, _ = suspects.rank(features, labels, groups)
    assert (sorted(rows), set(guesses)) == (list(range(6)), {0})
