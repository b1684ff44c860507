"""The whole loop on whole frames: a real fit, its decisions, a new part, and an update."""

import json

import pytest
from PIL import Image


def test_predict_names_empty_crowded_and_cut_frames(frame_fit, on_belt, parts, tmp_path, sip17):
    disc, ring = parts("disc")[0], parts("ring")[0]
    frames = [on_belt((disc, (100, 40))), on_belt(), on_belt((disc, (9, 9)), (ring, (120, 50)))]
    for i, data in enumerate([*frames, on_belt((disc, (176, 40)))]):
        (tmp_path / f"{i}.png").write_bytes(data)
    status, printed, summary = sip17(
        "predict", f"--model_dir={frame_fit}", "--format=jsonl", tmp_path
    )
    assert status == 0
    one, empty, two, cut = map(json.loads, printed.splitlines())
    shape = Image.open(disc).point(lambda value: value < 128).getbbox()
    assert one["label"] == "disc"
    expected = [side + at for side, at in zip(shape, (100, 40) * 2, strict=True)]
    assert one["box"] == pytest.approx(expected, abs=2)
    assert (empty["decision"], two["decision"]) == ("empty", "multiple")
    assert sorted(part["label"] for part in two["parts"]) == ["disc", "ring"]
    assert (cut["decision"], cut["reason"]) == ("reject", "cut by the frame's edge")
    assert "1 empty, 1 with several parts" in summary


def test_a_new_part_is_named_once_and_learnt_while_the_line_runs(serve, frame_fit, on_belt, parts):
    client = serve(frame_fit)
    wedges = [on_belt((path, (30 + 5 * i, 30))) for i, path in enumerate(parts("wedge"))]
    ids = [client.decide(data)["id"] for data in wedges[1:]]
    assert len(client.json("/v1/review")["groups"][0]) > len(ids) / 2
    assert len(client.json(f"/v1/decisions/{ids[0]}/nearest")) == 4
    assert client.decide(on_belt((parts("disc")[0], (9, 9)), (parts("disc")[1], (99, 9))))["parts"]
    client.label(ids, "M6/20")
    torn = "UPDATE contents SET data = substr(data, 1, 99) WHERE id = ?"
    client.store.database.write(lambda store: store.execute(torn, ids[:1]))
    client.tell("/v1/classes/retire", name="ring")

    client.post("/v1/models/update").raise_for_status()
    assert client.post("/v1/models/update").status_code == 409
    assert client.decide(wedges[0])["decision"] == "reject"
    job = client.job()
    assert job["state"] == "done", job["message"]
    assert f"'{ids[0]}' are damaged" in job["message"]
    test, *_, reviewed = client.json("/v1/models")["versions"][0]["comparison"]["sets"]
    assert (test["photos"], test["new"]["wrong"]) == ("test", 0) and test["new"]["images"] < 16
    assert reviewed["better"] > 0 == reviewed["old"]["accepted"]
    assert client.json("/v1/status")["version"] == 1
    client.post(f"/v1/models/{job['model']}/activate").raise_for_status()
    assert client.decide(wedges[0])["label"] == "M6/20"

    assert client.decide(on_belt((parts("ring")[0], (50, 30))))["label"] != "ring"
