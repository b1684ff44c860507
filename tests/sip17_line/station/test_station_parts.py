"""Frames that hold several parts, on a copy of the station that release 232f86a wrote."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import pytest

FORMAT_2 = Path(__file__).resolve().parents[2] / "format_2"
TWO = FORMAT_2 / "samples" / "frame_two.png"


@pytest.fixture
def released(serve, tmp_path):
    shutil.copytree(FORMAT_2 / "station", tmp_path / "state")
    return serve(FORMAT_2 / "frame_fit")


def narrowed(new, old):
    """Returns `new` without the fields that `old` lacks, at any depth."""
    if isinstance(old, dict):
        return {key: narrowed(new[key], value) for key, value in old.items()}
    if isinstance(old, list):
        return [narrowed(*pair) for pair in zip(new, old, strict=True)]
    return new


def test_a_released_store_answers_as_it_did_and_its_hidden_reject_reaches_review(released):
    answers = json.loads((FORMAT_2 / "answers.json").read_text())["station"]
    answers["/v1/status"]["waiting"]["rejects"] += 1
    for path in ("/v1/decisions", "/v1/status"):
        assert narrowed(released.json(path), answers[path]) == answers[path]
    versions = answers["/v1/models"]["versions"]
    assert narrowed(released.json("/v1/models")["versions"], versions) == versions
    hidden = released.json("/v1/decisions/6")["parts"][1]
    assert (hidden["decision"], hidden["frame"]) == ("reject", 6)
    queue = released.json("/v1/review")
    assert (sorted(queue["groups"]), queue["audits"]) == ([[3], [hidden["id"]]], [22])


def test_each_part_of_a_frame_is_logged_reviewed_and_handed_out_and_the_image_kept_once(released):
    released.post("/v1/models/3fa8553c1354/activate").raise_for_status()
    before = released.json("/v1/status")
    frame = released.decide(TWO, part_id="tray")
    assert released.decide(TWO, part_id="tray") == frame
    good, bad = frame["parts"]
    assert [r["decision"] for r in (frame, good, bad)] == ["multiple", "accept", "reject"]
    after = released.json("/v1/status")
    assert after["decisions"] == before["decisions"] + 1
    assert after["image_bytes"] == before["image_bytes"] + TWO.stat().st_size
    assert released.json("/v1/decisions", part_id="tray")["decisions"] == [frame]
    assert released.json("/v1/decisions", part_id="tray", parts=True)["decisions"] == [bad, good]
    assert bad["id"] in [id_ for group in released.json("/v1/review")["groups"] for id_ in group]
    assert len(released.json(f"/v1/decisions/{bad['id']}/nearest")) == 4

    released.label([bad["id"]], "ring")
    assert released.json(f"/v1/decisions/{frame['id']}")["parts"][1]["review"]["label"] == "ring"
    with zipfile.ZipFile(io.BytesIO(released.get("/v1/labels/photos.zip").content)) as archive:
        name = f"reviewed/train/ring/{bad['id']}@125,57,162,94.png"
        assert archive.read(name) == TWO.read_bytes()

    released.station.audit_share = 1
    drawn = [part["id"] for part in released.decide(TWO)["parts"]]
    released.label(drawn, "disc")
    assert released.json("/v1/status")["audit"]["labelled"] == before["audit"]["labelled"] + 2
