"""Teaching: from a bare camera or from sent pictures to a live model, also in Chromium."""

import io
import threading
import zipfile

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from sip17_line.fitting.examples import table_in
from sip17_line.station.learning import teaching
from sip17_line.station.store.examples import Origin

MARKUP = "<b>M6/20</b>"


@pytest.fixture
def lay(stream, photos):
    """Lays parts of these shapes under the camera, in two rows, each in a new place."""
    rng = np.random.default_rng(0)

    def lay_(*names):
        belt = np.full((200, 400), 220, np.uint8)
        for i, name in enumerate(names):
            photo = np.asarray(Image.open(rng.choice(sorted(photos.glob(f"*/{name}/*.png")))))
            x, y = 12 + 90 * (i % 4) + rng.integers(20), 15 + 90 * (i // 4) + rng.integers(20)
            belt[y : y + 48, x : x + 48][photo < 128] = 40
        stream.pixels = belt

    lay_()
    return lay_


def counts(client):
    return {part["name"]: len(part["pictures"]) for part in client.json("/v1/teach")["parts"]}


def post(client, route, **body):
    return client.post(f"/v1/teach/{route}", json=body).raise_for_status()


def test_a_person_goes_from_a_bare_camera_to_a_running_line_and_adds_a_part(
    serve, stream, lay, visit, eventually, tmp_path
):
    client = serve(None, camera=stream.url)
    page = visit(client.url, viewport={"width": 1024, "height": 768})

    def tap(name):
        expect(page.locator('.teach [aria-disabled="true"]')).to_have_count(0)
        page.get_by_role("button", name=name).click()

    def fit():
        tap("Fit and go live")
        expect(page.locator(".finish progress")).to_be_visible()
        page.goto("about:blank")  # The fit yields to a browser on the same cores.
        message = client.job()["message"]
        page.goto(f"{client.url}/#teach")
        return message

    def clear():
        lay()
        page.wait_for_timeout(1200)  # Longer than a part may go unseen.

    def show(name, *shapes, count):
        tap("New part")
        page.get_by_label("Name", exact=True).fill(name)
        page.keyboard.press("Enter")
        expect(page.locator(".lesson")).to_contain_text(f"Showing {name}")
        lay(*shapes)
        expect(page.get_by_role("region", name=name).locator(".shot")).to_have_count(count)
        tap("Done")
        expect(page.locator(".lesson")).not_to_contain_text("Showing")

    expect(page.locator(".stage img")).to_be_visible()
    expect(page.get_by_text("Drag on the picture")).to_be_visible()
    stage = page.locator(".stage").bounding_box()
    page.mouse.move(stage["x"] + stage["width"] * 0.975, stage["y"] + stage["height"] * 0.95)
    page.mouse.down()
    page.mouse.move(stage["x"] - 10, stage["y"] - 10)
    page.mouse.up()
    assert client.json("/v1/teach")["region"] is None
    tap("Use this region")
    assert eventually(lambda: client.json("/v1/teach")["region"]) == [0, 0, 390, 190]

    show(MARKUP, *["bar"] * 7, "disc", count=8)
    expect(page.get_by_role("region", name=MARKUP)).to_contain_text("Show 4 more")
    *_, wrong, stray = sorted(client.store.examples.of(Origin.TAUGHT), key=lambda p: sum(p.box))
    clear()
    show("Msak", *["disc"] * 8, count=8)
    clear()
    tap("Rename or drop Msak")
    page.get_by_label("Name", exact=True).fill("Mask")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Mask")).to_be_visible()
    page.locator(f'.shot:has([src$="{stray.id}"])').click()
    tap("Move")
    page.get_by_label("Name", exact=True).fill("mask")
    page.keyboard.press("Enter")
    eventually(lambda: counts(client) == {MARKUP: 7, "Mask": 9})
    page.locator(f'.shot:has([src$="{wrong.id}"])').click()  # Crossed out, and not dropped.
    assert fit() == "Version 1 is live."
    expect(page.locator(".finish")).to_contain_text("Version 1 is live")
    expect(page.get_by_role("region", name="Mask")).to_contain_text("accepted")
    assert counts(client) == {MARKUP: 6, "Mask": 9}
    assert sorted(client.json("/v1/status")["classes"]) == [MARKUP, "Mask"]

    def newest(count):
        before = client.json("/v1/status")["decisions"]
        yield
        eventually(lambda: client.json("/v1/status")["decisions"] == before + count)
        yield [row["label"] for row in client.json("/v1/decisions", limit=count)["decisions"]]

    next(labels := newest(8))
    show("cross", *["cross"] * 8, count=8)
    assert len(next(labels)) == 8  # The line has gone on deciding.
    clear()
    next(labels := newest(2))
    lay("bar", "disc")
    assert sorted(next(labels)) == [MARKUP, "Mask"]

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    table = table_in(tmp_path / "taught")
    assert (len(table.examples), table.roi, table.frames) == (23, (0, 0, 390, 190), True)
    assert {row.label for row in table.examples} == {MARKUP, "Mask", "cross"}
    assert all(
        (tmp_path / "taught" / name).exists() for name in [table.scene[0], "../taught.flags"]
    )


def test_a_handful_counts_once_whether_it_is_laid_before_or_after_it_is_named(
    serve, stream, lay, eventually
):
    client = serve(None, camera=stream.url)
    teacher = client.teacher
    eventually(lambda: client.json("/v1/teach")["size"])
    lay("disc", "disc", "disc")
    eventually(lambda: len(teacher._untaught) == 3)
    post(client, "start", name="disc")
    eventually(lambda: counts(client) == {"disc": 3})
    post(client, "start", name="bar")  # The discs still lie there.
    stream.pixels = stream.pixels.copy()
    stream.pixels[150:156, 100:140] = 40
    eventually(lambda: counts(client) == {"disc": 3, "bar": 1})
    post(client, "view", region=[0, 0, 400, 32])
    assert "outside the region" in client.post("/v1/teach/fit").json()["detail"]
    assert client.post("/v1/teach/view", json={"region": [0, 0, 500, 99]}).status_code == 422
    assert client.post("/v1/teach/start", json={"name": " "}).status_code == 422


def test_a_person_freezes_the_picture_and_puts_the_detector_right(
    serve, stream, lay, visit, eventually
):
    def mark_belt():  # A stain, which stays where it is.
        stream.pixels = stream.pixels.copy()
        stream.pixels[150:175, 330:370] = 150

    client = serve(None, camera=stream.url)
    page = visit(client.url, viewport={"width": 1024, "height": 768})
    expect(page.locator(".stage img")).to_be_visible()
    lay("disc", "disc", "disc")
    mark_belt()
    eventually(lambda: len(client.teacher.scene.newest.found) == 4)
    page.get_by_role("button", name="Freeze and correct").click()
    expect(page.get_by_text("Drag a box round one whole part")).to_be_visible()
    lay()
    boxes = sorted(client.json("/v1/teach")["found"])
    stage = page.locator(".stage").bounding_box()

    def at(x, y):
        return stage["x"] + x * stage["width"] / 400, stage["y"] + y * stage["height"] / 200

    client.teacher.scene.learner.post((marked := threading.Event()).wait, 60)  # It learns once.
    page.mouse.move(*at(boxes[0][0] - 2, boxes[0][1] - 2))
    page.mouse.down()
    page.mouse.move(*at(boxes[0][2] + 2, boxes[0][3] + 2))
    page.mouse.up()
    expect(page.locator(".mark:visible")).to_have_count(1)
    page.mouse.click(*at(350, 162))
    expect(page.locator(".mark.false")).to_have_count(1)
    marked.set()
    state = eventually(lambda: not (now := client.json("/v1/teach"))["is_learning"] and now, 200)
    assert np.array(sorted(state["found"])) == pytest.approx(np.array(boxes[:3]), abs=4)
    assert [mark["is_part"] for mark in client.examples()["marks"]] == [True, False]
    page.get_by_role("button", name="Run the picture").click()
    eventually(lambda: not client.json("/v1/teach")["frozen"])
    post(client, "empty")
    assert (client.examples()["marks"], client.teacher.detector) == ([], None)


def test_a_restart_says_what_it_has_interrupted(serve, photos):
    client = serve(None)
    post(client, "start", name="bar")
    client.feed(sorted(photos.glob("train/bar/?.png")))
    client.tell("/v1/models/update")
    state = serve(None).json("/v1/teach")
    assert (
        "while bar was being shown" in state["notice"] and len(state["parts"][0]["pictures"]) == 10
    )
    assert (
        state["job"]["message"]
        == "The first fit was interrupted. The pictures are kept; fit again."
    )


def test_a_part_that_labels_still_teach_is_retired_and_not_just_dropped(serve, visit, parts):
    client = serve()
    post(client, "start", name="cross")
    ids = [record["id"] for record in client.feed(parts("cross")[:3])]
    post(client, "stop")
    client.label(ids, "cross")
    page = visit(f"{client.url}/#teach")
    for name in ("Rename or drop cross", "Drop…"):
        page.get_by_role("button", name=name).click()
    expect(page.get_by_role("dialog")).to_contain_text("still learn it from 3 labelled photos")
    page.get_by_role("button", name="Retire it").click()
    expect(page.get_by_role("region", name="cross")).to_have_count(0)
    assert client.examples()["examples"] == []


def test_sent_and_watched_pictures_teach_and_are_kept_across_a_restart(
    serve, photos, tmp_path, eventually, monkeypatch
):
    (tmp_path / "drop").mkdir()
    client = serve(None, watch=str(tmp_path / "drop"))
    assert client.get("/v1/teach/picture").status_code == 404
    client.decide(photos / "train/ring/0.png")  # Nobody has named it.
    post(client, "start", name="bar")
    for path in sorted(photos.glob("train/bar/?.png")):
        client.decide(path)
    monkeypatch.setattr(teaching, "MOST_IN_A_LESSON", 8)
    post(client, "start", name="disc")
    for path in photos.glob("train/disc/?.png"):
        (tmp_path / "drop" / path.name).write_bytes(path.read_bytes())
    eventually(lambda: client.json("/v1/status")["decisions"] == 21)
    state = client.json("/v1/teach")
    assert state["lesson"] is None and "are enough" in state["notice"] and not state["whole_frames"]
    assert [part["needs"] for part in state["parts"]] == [2, 4]
    assert client.get("/v1/teach/picture").headers["content-type"] == "image/jpeg"

    client = serve(None)
    assert client.json("/v1/teach")["parts"] == state["parts"]
    first = state["parts"][0]["pictures"][0]["id"]
    assert Image.open(io.BytesIO(client.get(f"/v1/teach/pictures/{first}").content)).size == (
        48,
        48,
    )
    post(client, "drop", ids=[first, first, 5])
    assert client.get(f"/v1/teach/pictures/{first}").status_code == 404
    assert counts(client) == {"bar": 9, "disc": 8} and not client.json("/v1/teach")["cannot_fit"]


def test_on_a_running_line_known_parts_are_left_out_and_confusion_is_named(
    serve, parts, eventually, monkeypatch
):
    client = serve()
    post(client, "start", name="cross")
    client.feed([*parts("disc")[:2], *parts("cross")[:4]])
    assert client.json("/v1/teach")["lesson"]["left_out"] == {"disc": 2}
    post(client, "start", name="Cross", among_others=False)
    client.feed(parts("disc")[:2])

    def judged():
        cross = client.json("/v1/teach")["parts"][0]
        return cross["pictures"][-1]["looks_like"] and cross

    cross = eventually(judged)
    assert [one["looks_like"] for one in cross["pictures"]][4:] == ["disc", "disc"]
    assert (cross["name"], cross["confused_with"], cross["is_live"]) == ("cross", ["disc"], False)
    monkeypatch.setattr(teaching, "LESSON_SECONDS", 0)
    assert "has stopped" in eventually(lambda: client.json("/v1/teach")["notice"])
    client.feed(parts("cross")[:1])
    assert counts(client)["cross"] == 6


def test_a_cad_file_adds_a_part_with_the_recent_pictures_as_unlabelled_ones(
    serve, photos, visit, tmp_path
):
    trimesh = pytest.importorskip("trimesh")
    client = serve(None)
    for name in ("bar", "disc"):
        post(client, "start", name=name)
        client.feed(sorted(photos.glob(f"train/{name}/?.png")))
    post(client, "stop")
    client.feed(sorted(photos.glob("test/ring/*.png")))
    trimesh.creation.annulus(14, 17, 2).export(tmp_path / "ring.stl")
    (tmp_path / "torn.stl").write_bytes(b"solid torn")
    page = visit(client.url)
    page.locator("[type=file]").set_input_files([tmp_path / "ring.stl", tmp_path / "torn.stl"])
    expect(page.locator("#toast")).to_contain_text("torn.stl", timeout=120_000)
    expect(page.get_by_role("region", name="ring")).to_contain_text("From its CAD file")
    assert client.post("/v1/teach/cad", params={"file": "../x"}, content=b"1").status_code == 422

    post(client, "fit")
    assert client.job()["message"] == "Version 1 is live."
    table = client.examples()
    assert [*table["meshes"]] == ["ring"] and len(table["unlabelled"]) == 9
    expect(page.locator(".finish")).to_contain_text("knows 'ring' from CAD alone")
    assert "--" not in page.locator(".finish").inner_text()
    assert client.json("/v1/status")["classes"] == ["bar", "disc", "ring"]
    assert client.decide(photos / "test/disc/0.png")["label"] == "disc"
    post(client, "drop", cad="ring")
    assert not any(part["has_cad"] for part in client.json("/v1/teach")["parts"])
