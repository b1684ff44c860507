"""The whole loop on whole frames: a real fit, its decisions, a new part, and an update."""

import io
import json
import sys

import pytest
from PIL import Image

from sip17_launch import predict
from sip17_line import fitting


def frame(*placed, light=1.0):
    """Returns a PNG of a 200x120 belt, with each photo's dark shape at its place."""
    belt = Image.new("L", (200, 120), 220)
    for path, place in placed:
        with Image.open(path) as photo:
            belt.paste(photo, place, photo.point(lambda value: 255 * (value < 128)))
    belt.point(lambda value: value * light).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def line(photos, pretrained, tmp_path_factory):
    """A folder with `frames`, and their `fit`."""
    pretrained()
    root = tmp_path_factory.mktemp("line")
    shots = {root / "empty" / f"{i}.png": frame() for i in range(3)}
    for i, path in enumerate(sorted(photos.glob("t*/*/?.png"))):
        shots[root / "frames" / path.relative_to(photos)] = frame((path, (8 + 2 * i, 6 + i)))
    for path, data in shots.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    given = {"background": str(root / "empty"), "image_size": 48}
    arguments = [f"--{name}={value}" for name, value in given.items()]
    fitting.fit(
        root / "frames", root / "fit", options=fitting.Options(**given), arguments=arguments
    )
    return root


def test_predict_names_empty_crowded_and_cut_frames(line, parts, tmp_path, monkeypatch, capsys):
    disc, ring = parts("disc")[0], parts("ring")[0]
    frames = [frame((disc, (100, 40))), frame(), frame((disc, (9, 9)), (ring, (120, 50)))]
    for i, data in enumerate([*frames, frame((disc, (176, 40)))]):
        (tmp_path / f"{i}.png").write_bytes(data)
    flags = [f"--model_dir={line / 'fit'}", "--format=jsonl", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["predict", *flags])
    with pytest.raises(SystemExit, match="0"):
        predict.command()
    printed = capsys.readouterr()
    one, empty, two, cut = map(json.loads, printed.out.splitlines())
    shape = Image.open(disc).point(lambda value: value < 128).getbbox()
    assert one["label"] == "disc"
    expected = [side + at for side, at in zip(shape, (100, 40) * 2, strict=True)]
    assert one["box"] == pytest.approx(expected, abs=2)
    assert (empty["decision"], two["decision"]) == ("empty", "multiple")
    assert sorted(part["label"] for part in two["parts"]) == ["disc", "ring"]
    assert (cut["decision"], cut["reason"]) == ("reject", "cut by the frame's edge")
    assert "1 empty, 1 with several parts" in printed.err


def test_a_new_part_is_named_once_and_learnt_while_the_line_runs(serve, line, parts):
    client = serve(line / "fit")
    crosses = [frame((path, (30 + 5 * i, 30))) for i, path in enumerate(parts("cross"))]
    ids = [client.decide(data)["id"] for data in crosses[1:]]
    assert len(client.json("/v1/review")["groups"][0]) > len(ids) / 2
    assert len(client.json(f"/v1/decisions/{ids[0]}/nearest")) == 4
    assert client.decide(frame((parts("bar")[0], (9, 9)), (parts("bar")[1], (99, 9))))["parts"]
    client.label(ids, "M6/20")
    with client.station.database.write() as store:
        store.execute("UPDATE contents SET data = substr(data, 1, 99) WHERE id = ?", ids[:1])
    client.tell("/v1/classes/retire", name="ring")

    client.post("/v1/models/update").raise_for_status()
    assert client.post("/v1/models/update").status_code == 409
    assert client.decide(crosses[0])["decision"] == "reject"
    job = client.job()
    assert job["state"] == "done", job["message"]
    assert f"'{ids[0]}' are damaged" in job["message"]
    test, *_, reviewed = client.json("/v1/models")["versions"][0]["comparison"]["sets"]
    assert (test["photos"], test["new"]["images"], test["new"]["wrong"]) == ("test", 27, 0)
    assert reviewed["better"] > 0 == reviewed["old"]["accepted"]
    assert client.json("/v1/status")["version"] == 1
    client.post(f"/v1/models/{job['model']}/activate").raise_for_status()
    assert client.decide(crosses[0])["label"] == "M6/20"

    assert client.decide(frame((parts("ring")[0], (50, 30))))["label"] != "ring"
