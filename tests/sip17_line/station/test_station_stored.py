"""The stations that earlier releases wrote open whole, and go on."""

import json
import shutil
from pathlib import Path

import pytest

from sip17_line import Classifier

FORMAT_2 = Path(__file__).resolve().parents[2] / "format_2"
FORMAT_3 = FORMAT_2.with_name("format_3")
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
    name = f"reviewed/ood/not_ours/{good['id']}@{','.join(map(str, good['box']))}.png"
    released.label([good["id"]], answer="not_ours")
    assert released.download("/v1/labels/photos.zip")[name] == TWO.read_bytes()

    released.inspector.audit_share = 1
    drawn = [part["id"] for part in released.decide(TWO)["parts"]]
    released.label(drawn, "disc")
    assert released.json("/v1/status")["audit"]["labelled"] == before["audit"]["labelled"] + 2


def test_the_oldest_export_decides_on_the_line(serve, photos):
    folder, path = FORMAT_2.with_name("format_1") / "export", photos / "test/ring/0.png"
    record, expected = serve(folder).decide(path), Classifier.load(folder).decide(path)
    assert (record["label"], record["score"]) == (expected.label, expected.score)


def test_a_station_with_taught_pictures_a_rename_a_merge_and_bins_opens_whole(serve, tmp_path):
    shutil.copytree(FORMAT_3 / "station", tmp_path / "state")
    answers = json.loads((FORMAT_3 / "answers.json").read_text())
    client, old = serve(None), answers["station"]
    for path in ("/v1/decisions?limit=200", "/v1/classes", "/v1/models", "/v1/review"):
        assert narrowed(client.get(path).json(), old[path]) == old[path], path
    for key in ("model", "classes", "bins", "decisions", "waiting", "audit", "image_bytes"):
        assert (
            narrowed(client.json("/v1/status")[key], old["/v1/status"][key])
            == old["/v1/status"][key]
        )
    assert client.json("/v1/alarms")[1:] == old["/v1/alarms"][1:]

    def pictures(teaching):
        return {
            p["name"]: (sorted(each["id"] for each in p["pictures"]), p["has_cad"])
            for p in teaching["parts"]
        }

    assert pictures(client.json("/v1/teach")) == pictures(old["/v1/teach"])
    path, then = next((path, report) for path, report in old.items() if "report" in path)
    report = client.get(path).json()
    totals = [
        {name: sum(own.values()) for name, own in r["classes"].items()} for r in (report, then)
    ]
    assert totals[0] == totals[1] and report["outcomes"]["several"] == 4
    assert all(report[key] == then[key] for key in ("frames", "error", "models"))

    table, files = client.examples(), client.download("/v1/labels/photos.zip")
    taught = {
        (r["label"], files[f"reviewed/{r['file']}"])
        for r in table["examples"]
        if r["origin"] == "taught"
    }
    folders = {"bar": 'Bolt 1/4"', "disc": "disc", "ring": "ring", "plate": "plate"}
    stored = FORMAT_3 / "station" / "taught"
    assert taught == {
        (n, p.read_bytes()) for f, n in folders.items() for p in stored.glob(f"train/{f}/*")
    }
    assert files[f"reviewed/{table['meshes']['block']}"] == (stored / "cad/block.stl").read_bytes()
    assert (len(table["background"]), table["roi"]) == (8, old["/v1/teach"]["region"])

    for name, expected in answers["station_next"].items():
        assert narrowed(client.decide(FORMAT_3 / "samples" / name), expected) == expected
    client.tell("/v1/classes/restore", name="ring")
    assert client.tell("/v1/classes/restore", name="wedge")["bins"] | old["/v1/classes"][
        "bins"
    ] == (old["/v1/classes"]["bins"] | {"ring": 4, "wedge": 5})
    client.tell("/v1/models/update")
    job = client.job()
    assert job["state"] == "done", job
    client.tell(f"/v1/models/{job['model']}/activate")
    assert client.decide(FORMAT_3 / "samples" / "frame_disc.png")["label"] == "disc"
