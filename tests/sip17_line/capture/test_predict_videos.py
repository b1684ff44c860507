"""`sip17 predict` on a video."""

import csv
import io
from pathlib import Path

from sip17_line import Classifier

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


def test_an_export_for_photos_of_single_parts_takes_a_video_too(sip17, film, tmp_path):
    names, review = ["disc"] * 8 + ["cross"], f"--review_dir={tmp_path}"
    status, out, _ = sip17("predict", f"--model_dir={FORMAT_2 / 'fit'}", film(*names), review)
    *discs, cross = rows = list(csv.DictReader(io.StringIO(out)))
    assert status == 0 and [row["label"] for row in discs] == names[:-1]
    kept = [*tmp_path.glob("unlabelled/*.jpg")]
    assert cross["decision"] == "reject" and len(kept) == [r["decision"] for r in rows].count(
        "reject"
    )


def test_a_video_that_breaks_off_says_so_after_its_parts(sip17, film):
    path = film(*["disc"] * 12)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    status, out, _ = sip17("predict", f"--model_dir={FORMAT_2 / 'frame_fit'}", path)
    first, *_, last = csv.DictReader(io.StringIO(out))
    assert status == 2 and first["label"] == "disc" and "breaks off" in last["reason"]
