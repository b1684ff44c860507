"""From videos and cameras to parts: `sip17 fit` and `predict`, the sample and the scanner."""

import csv
import io
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from sip17_line import Classifier
from sip17_line.capture import videos
from sip17_line.capture.frames import Frame
from sip17_line.exports import video
from sip17_line.exports.records import Concern
from sip17_line.exports.request import Options
from sip17_line.fitting.examples.photos import Photos
from sip17_line.reasons import Code
from sip17_line.vision import learning, marks
from sip17_line.vision.detections import Detection
from sip17_line.vision.learning import Shot, sketch
from sip17_line.vision.sampling import Sample
from sip17_line.vision.scanner import Scanner
from sip17_tfds import Source
from sip17_tfds.errors import DataError

FORMAT_2 = Path(__file__).resolve().parents[2] / "format_2"


def test_predict_gives_a_row_for_each_part_of_a_video(sip17, film, tmp_path):
    names = ["disc", "cross", "disc"]
    path, model = film(*names), f"--model_dir={FORMAT_2 / 'frame_fit'}"
    boxes = f"--boxes_dir={tmp_path / 'boxes'}"
    (tmp_path / "broken.mp4").write_text("no video")
    status, out, _ = sip17("predict", model, path, tmp_path / "broken.mp4", boxes)
    *rows, broken = csv.DictReader(io.StringIO(out))
    assert status == 2 and "not a video" in broken["reason"]
    stills = [FORMAT_2 / "samples" / f"frame_{name}.png" for name in names]
    labels = [one.label for one in Classifier.load(FORMAT_2 / "frame_fit").predict(stills)]
    assert [row["label"] for row in rows] == labels and len(set(labels)) == 2
    times = [float(row["path"].removeprefix(f"{path}#t=")) for row in rows]
    assert times == sorted(times) and times[0] < times[-1] < 50 / 30
    assert len([*tmp_path.glob("boxes/*_belt.jpg")]) == 3


def test_an_export_for_photos_of_single_parts_takes_a_video_too(sip17, film, tmp_path, monkeypatch):
    monkeypatch.setattr(learning, "learn", sketch)  # It takes seconds, and has its own tests.
    names, review = ["disc"] * 8 + ["cross"], f"--review_dir={tmp_path}"
    status, out, _ = sip17("predict", f"--model_dir={FORMAT_2 / 'fit'}", film(*names), review)
    *discs, cross = rows = list(csv.DictReader(io.StringIO(out)))
    assert status == 0 and [row["label"] for row in discs] == names[:-1]
    kept = [*tmp_path.glob("unlabelled/*.jpg")]
    assert cross["decision"] == "reject"
    assert (
        0 < len(kept) <= [row["decision"] for row in rows].count("reject")
    )  # Like frames are one.


def test_a_video_that_breaks_off_says_so_after_its_parts(sip17, film):
    path = film(*["disc"] * 12)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    status, out, _ = sip17("predict", f"--model_dir={FORMAT_2 / 'frame_fit'}", path)
    first, *_, last = csv.DictReader(io.StringIO(out))
    assert status == 2 and first["label"] == "disc" and "breaks off" in last["reason"]


def test_one_class_is_fitted_from_a_video_and_boxes_and_then_counted(sip17, film, tmp_path):
    (tmp_path / "line/disc").mkdir(parents=True)
    path = shutil.copy(film(*["disc"] * 8), tmp_path / "line/disc/belt.avi")
    is_part = videos.frame_at(path, 0.3).pixels[:, 55:, 0] < 150
    x, y, width, height = cv2.boundingRect(is_part.view(np.uint8))
    table = tmp_path / "boxes.csv"
    table.write_text(
        "File;Seconds;Left;Top;Right;Bottom\r\n"
        f"belt.avi;0,3;{x + 53};{y - 2};{x + width + 57};{y + height + 2}\r\n"
        "other.mp4;1;0;0;9;9\r\n",
        "utf-16",
    )
    flags = f"--examples={table}", f"--backbone={FORMAT_2 / 'backbone'}", "--image_size=48"
    status, printed, _ = sip17("fit", tmp_path / "line", f"--output_dir={tmp_path}/fit", *flags)
    assert status == 0 and "Left out 1 box(es)" in printed
    assert "Frames with 8 parts" in (tmp_path / "fit/report.html").read_text()

    (tmp_path / "clips").mkdir()
    shutil.copy(film("disc", "cross", "disc"), tmp_path / "clips")
    flags = f"--model_dir={tmp_path}/fit", f"--video_dir={tmp_path}/saved"
    status, _, said = sip17("predict", tmp_path / "clips", *flags)
    assert status == 0 and "belt.avi: 3 part(s): 2 disc, 1 rejected" in said
    saved = [*videos.read(tmp_path / "saved/001_belt.mp4")]
    assert len(saved) == len([*videos.read(tmp_path / "clips/belt.avi")])
    assert np.ptp(saved[25].pixels, axis=2).max() > 80  # The belt and the parts are grey.


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.mp4,1,5,5,x,9", "line 2: right is 'x'"),
        ("a.mp4,-1,5,5,9,9", "seconds is '-1'"),
        ("a.mp4,1,9,5,5,9", "left,top,right,bottom"),
        ("", "has 0 boxes"),
        ("b.mp4,1,5,5,9,9", "names 'b.mp4', but none of"),
        ("a.mp4,1,5,5,9,9", "give its folder too"),
    ],
)
def test_a_table_of_boxes_that_cannot_be_used_says_why(tmp_path, rows, message):
    (table := tmp_path / "boxes.csv").write_text(f"file,seconds,left,top,right,bottom\n{rows}")
    paths = {name: tmp_path / name for name in ("nut/a.mp4", "bolt/a.mp4")}
    with pytest.raises(DataError, match=message):
        marks.among(marks.read(table), paths, table)


def test_whole_frames_that_are_given_as_close_ups_are_said_to_look_like_belt(
    belt_with, photos, tmp_path
):
    for number in range(12):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        pixels = cv2.resize(belt_with(("disc", 12 * number)), None, fx=2, fy=2)
        cv2.imwrite(str(folder / f"{number}.png"), pixels)
    for folder, is_belt in (tmp_path, True), (photos, False):
        notices = Photos(Source(manual_dir=folder), Options()).warnings(None)
        assert any(notice.code == Concern.BELT for notice in notices) == is_belt


def test_a_part_that_lies_in_view_at_the_start_hides_no_other(belt_with):
    scanner, parts = Scanner(), []
    for number, moved in enumerate([0] * 20 + [*range(0, 400, 10)]):
        pixels = belt_with(*(("disc", 80 + moved - 90 * i) for i in range(4)))
        parts += scanner.see(Frame(pixels, number / 100 + min(number, 20) / 25), None)
    assert [part.views[0].found.flaw for part in parts + scanner.finish()] == [None] * 4


def test_a_trigger_with_an_export_of_close_ups_gives_empty_or_the_part(belt_with):
    classifier, scanner = Classifier.load(FORMAT_2 / "fit"), Scanner()
    scenes = [[], [("disc", 70)], [("disc", 20), ("disc", 120)]]
    frames = [Frame(belt_with(*scene), time) for time, scene in enumerate(scenes)]
    rows = [classifier.answer(video.triggered(classifier, scanner, frame)) for frame in frames]
    assert [rows[0].decision, rows[1].label, rows[2].decision] == ["empty", "disc", "multiple"]


def test_what_is_unexplained_is_trouble_only_while_it_goes_on(belt_with, monkeypatch):
    scanner, pixels, troubles = Scanner(), belt_with(), []
    detector = sketch([Shot.of(pixels)])
    for number in range(120):
        left = 10 * (number % 16)
        found = [Detection((left, 40, left + 30, 70), Code.UNEXPLAINED)] * (number < 80)
        monkeypatch.setattr(type(detector), "find", lambda *_, found=found: found)
        scanner.see(Frame(pixels, number / 10), detector)
        troubles.append(scanner.trouble)
    assert [troubles[i] for i in (30, 70, 119)] == [None, Code.UNEXPLAINED, None]


def test_a_sample_is_bounded_and_keeps_a_part_that_is_seldom_there():
    sample, rng = Sample(), np.random.default_rng(0)
    for number in range(600):
        pixels = rng.integers(120, 140, (24, 32), np.uint8)
        pixels[8:16, 8:16] *= number != 333
        sample.add(Frame(pixels, number / 5))
    kept = [cv2.imdecode(np.frombuffer(jpeg, np.uint8), 0) for jpeg in sample.jpegs()]
    assert 30 < len(kept) <= 48 and sum(pixels.min() < 50 for pixels in kept) == 1


def test_a_sample_takes_frames_that_come_round_again():
    sample, shots = Sample(), np.random.default_rng(0).integers(0, 256, (30, 24, 32, 3), np.uint8)
    for number in range(400):
        sample.add(Frame(shots[number % 30], number))
    assert 24 < len(sample.jpegs()) <= 48
