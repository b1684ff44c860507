import io
import urllib.parse

import numpy as np
import pytest
import scipy.stats
from PIL import Image

from sip17_line.station.core.recording import Kind
from sip17_line.station.learning import likeness, review, training_set


def waiting(client):
    queue = client.json("/v1/review")
    return sorted(id_ for group in queue["groups"] for id_ in group), sorted(queue["audits"])


def test_a_label_takes_rejects_out_of_the_queue_and_undo_puts_them_back(serve, parts):
    client = serve()
    for path in (parts("bar")[0], *parts("cross")[:3]):
        client.decide(path)
    assert waiting(client) == ([2, 3, 4], [])
    client.label([2, 3], "  New   part ")
    assert client.label([4], "new PART")["label"] == "New part"
    assert waiting(client) == ([], [])
    assert client.json("/v1/review")["classes"] == ["bar", "disc", "ring", "New part"]
    client.post("/v1/labels/undo", json={"ids": [2, 4]})
    assert waiting(client) == ([2, 4], [])
    assert client.json("/v1/decisions/3")["review"]["label"] == "New part"


def test_a_bad_answer_saves_nothing(serve, parts):
    client = serve()
    client.decide(parts("cross")[0])
    names = [{"label": name} for name in (" ", "a\0", "\u200b", "螺" * 201)]
    for given in ({"ids": [1, 9], "label": "a"}, {}, *names):
        assert client.post("/v1/labels", json={"ids": [1]} | given).is_client_error
    assert waiting(client) == ([1], [])


def test_an_answer_applies_to_what_was_seen_and_undo_takes_back_only_its_own(serve, parts):
    client = serve()
    client.feed(parts("cross")[:3])
    first = {"ids": [1, 2], "label": "bar", "key": "first"}
    assert client.tell("/v1/labels", **first) == client.tell("/v1/labels", **first)
    second = {"ids": [2, 3], "label": "disc", "key": "second"}
    refused = client.post("/v1/labels", json=second)
    assert (refused.status_code, waiting(client)) == (409, ([3], []))
    client.tell("/v1/labels", **second, replaces=["first"])
    assert client.tell("/v1/labels/undo", ids=[1, 2], key="first") == {"ids": [1]}
    assert client.json("/v1/models")["labelled"] == {"disc": 2}
    assert [r["id"] for r in client.json("/v1/decisions", name="disc")["decisions"]][:2] == [3, 2]


def test_every_waiting_part_is_on_some_page(serve, parts, monkeypatch):
    monkeypatch.setattr(review, "MOST_GROUPED", 2)
    client, pages, before = serve(), [], {}
    client.feed(parts("cross")[:5])
    while before.get("before", True):
        page = client.json("/v1/review", **before)
        pages.append(sorted(id_ for group in page["groups"] for id_ in group))
        before = {"before": page["next"]["rejects"]}
    assert pages == [[4, 5], [2, 3], [1]]


def test_what_was_left_out_teaches_which_parts_are_alike():
    rng = np.random.default_rng(0)
    kinds, colours = np.arange(80) % 2, rng.integers(2, size=80)
    vectors = rng.normal(0, 0.05, (80, 8))
    vectors[:, 0] += 3 * colours  # What parts differ most in says nothing of their kind.
    vectors[:, 1] += kinds
    signs = np.where(np.arange(80) < 16, 2.0 * kinds - 1, 0)
    assert ((likeness.spread(vectors, signs) > 0) == kinds).all()


def test_look_alikes_share_a_group():
    rng = np.random.default_rng(0)
    kinds = np.array([0, 1, 0, 2, 1, 0])
    vectors = rng.normal(size=(3, 32))[kinds] + rng.normal(0, 0.1, (6, 32))
    assert sorted(map(sorted, likeness.cluster(vectors, 0.2))) == [[0, 2, 5], [1, 4], [3]]


def test_the_audit_draws_its_share_of_all_parts(serve, parts):
    client = serve(audit_share=0.5)
    for path in [parts("bar")[0], parts("cross")[0]] * 100:
        client.feed([path])
    drawn = client.store.reviews.waiting(Kind.AUDIT, 200)
    # Each count is binomial(100, 0.5), which leaves this range once in a billion runs.
    assert all(19 <= sum(id_ % 2 == odd for id_ in drawn) <= 81 for odd in (0, 1))
    assert not set(drawn) & set(waiting(client)[0])


def test_the_audit_gives_the_exact_interval_and_an_alarm_above_the_promise(serve, parts):
    client = serve(audit_share=1)
    for path in [*parts("bar")[:21], parts("cross")[0]]:
        client.decide(path)
    client.label(list(range(1, 21)), "bar")
    client.label([21], answer="unclear")
    client.label([22], "cross")
    assert (client.json("/v1/status")["audit"]["verdict"], client.alarms()) == ("open", [])

    client.label([1, 2, 3, 4], "disc")
    client.label([4], answer="damaged")
    client.label([5], answer="not_ours")
    audit = client.json("/v1/status")["audit"]
    low, high = scipy.stats.binomtest(5, 20).proportion_ci()
    assert audit["error"] == pytest.approx(
        {"count": 5, "of": 20, "value": 0.25, "low": low, "high": high}
    )
    assert (audit["labelled"], audit["unclear"], audit["unknown_accepted"]) == (21, 1, 1)
    assert audit["damaged_accepted"] == 1
    assert (audit["verdict"], client.alarms()) == ("broken", ["audit"])
    client.post("/v1/labels/undo", json={"ids": [1, 2, 3, 4, 5]})
    assert (waiting(client), client.alarms()) == (([], [1, 2, 3, 4, 5]), [])


def test_the_download_says_how_each_photo_was_picked_and_keeps_any_name(serve, parts):
    client, odd = serve(audit_share=1), '../Bolt 1/4", ' + "螺" * 90
    client.feed(parts("bar")[:2])
    client = serve(audit_share=0)
    client.feed([*parts("cross")[:6], parts("wedge")[0]])
    client.label([1, 3], "bar")
    client.label([2], answer="damaged")
    client.label([4, 5, 6], odd)
    client.label([7], answer="not_ours")
    client.label([8], answer="unclear")
    client.label([9], "too few")
    files = client.download("/v1/labels/photos.zip")
    rows = client.examples()["examples"]
    assert [(row["label"], row["origin"], row["damaged"]) for row in rows] == [
        *[("bar", "audited", False), ("bar", "audited", True), ("bar", "reviewed", False)],
        *[(odd, "reviewed", False)] * 3,
    ]
    sent = [path.read_bytes() for path in (*parts("bar")[:2], *parts("cross")[:5])]
    assert [files[f"reviewed/{row['file']}"] for row in rows] == sent[:6]
    assert files["reviewed/ood/not_ours/7.png"] == sent[6] and len(files) == 8
    assert all(".." not in n.split("/") and len(n.encode()) < 200 for n in files)


@pytest.mark.parametrize(
    "label", ["..", "a\\b", "C:", "NUL", "com1.x", "50%2F", "end.", "螺栓", "Lost+found"]
)
def test_any_class_is_one_visible_folder_on_any_system(label):
    name = training_set.folder_name(label)
    assert urllib.parse.unquote(name) == label
    assert not set(name) & set("/\\:") and name == name.strip(". ")
    assert name.upper().partition(".")[0] not in ("NUL", "COM1", "LOST+FOUND")


def test_the_cap_drops_old_images_but_no_decision_and_no_labelled_image(serve):
    noise = np.random.default_rng(0).integers(0, 256, (300, 330), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "BMP")  # A tenth of the cap.
    client = serve(keep_images_mb=1)
    client.label([client.decide(file.getvalue())["id"]], "bar")
    for _ in range(30):
        client.decide(file.getvalue())
    listed = client.json("/v1/decisions")["decisions"][::-1]
    assert [r["id"] for r in listed if r["has_image"]] == [1, *range(23, 32)]
    assert len(listed) == 31 and client.json("/v1/status")["image_bytes"] <= 2**20

    client.label(list(range(23, 32)), "bar")
    assert not client.decide(file.getvalue())["has_image"]
    assert "images" in client.alarms()
    assert client.get("/v1/decisions/1/image").content == file.getvalue()


def test_accepted_images_make_way_before_those_that_wait(serve, parts):
    client = serve()
    client.store.journal.image_cap = 20 * parts("bar")[0].stat().st_size
    for path in [parts("cross")[0]] + [parts("bar")[0]] * 40:
        client.feed([path])
    assert waiting(client) == ([1], [])
    assert client.get("/v1/decisions/2/image").status_code == 404
