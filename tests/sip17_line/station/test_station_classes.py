"""Renaming, merging and retiring."""

import io
import zipfile


def folders(client):
    with zipfile.ZipFile(io.BytesIO(client.get("/v1/labels/photos.zip").content)) as archive:
        return sorted(name.split("/")[2] for name in archive.namelist())


def test_a_new_name_holds_for_labels_decisions_the_audit_and_a_restart(serve, parts):
    client = serve(audit_share=1)
    client.feed([parts("bar")[0], *parts("cross")[:2]])
    for number, name in enumerate(("bar", "Zross", "Cog"), 1):
        client.label([number], name)
    client.tell("/v1/classes/rename", name="Zross", to="Cross")
    client.tell("/v1/classes/rename", name="bar", to="rod")
    client = serve()
    assert client.json("/v1/review")["classes"] == ["rod", "disc", "ring", "Cross", "Cog"]
    assert client.json("/v1/decisions/2")["review"]["label"] == "Cross"
    assert client.decide(parts("bar")[1])["label"] == "rod"
    assert client.json("/v1/status")["audit"]["error"]["count"] == 0
    assert {1, 4} <= {r["id"] for r in client.json("/v1/decisions", name="rod")["decisions"]}
    assert folders(client) == ["Cog", "Cross", "bar"]  # As the training photos call it.
    assert client.label([3], "cross")["label"] == "Cross"
    for path, body in (
        ("/v1/labels", {"ids": [3], "answer": "class", "label": "zross"}),
        ("/v1/teach/start", {"name": "bar"}),
    ):
        refused = client.post(path, json=body)
        assert refused.status_code == 409 and "earlier name" in refused.json()["detail"]

    assert client.post("/v1/classes/rename", json={"name": "disc", "to": "bar"}).status_code == 409
    assert client.tell("/v1/classes/rename", name="rod", to="bar")["names"][0] == "bar"
    assert client.decide(parts("bar")[1])["label"] == "bar"


def test_a_merge_takes_a_word_and_can_be_taken_back(serve, parts):
    client = serve()
    client.label([client.decide(parts("cross")[0])["id"]], "ring")
    assert client.post("/v1/classes/rename", json={"name": "ring", "to": "Disc"}).status_code == 409
    merged = client.tell("/v1/classes/rename", name="ring", to="disc", merge=True)
    assert (merged["names"], merged["merged"]) == (["bar", "disc"], {"ring": "disc"})
    assert client.decide(parts("ring")[0])["label"] == "disc"
    assert client.json("/v1/models")["labelled"] == {"disc": 1}
    client.tell("/v1/classes/restore", name="ring")
    assert client.decide(parts("ring")[0])["label"] == "ring"
    assert client.json("/v1/models")["labelled"] == {"ring": 1}


def test_a_retired_part_goes_to_a_person_and_is_not_handed_out(serve, parts):
    client = serve()
    client.label([client.decide(parts("ring")[0])["id"]], "ring")
    assert client.tell("/v1/classes/retire", name="ring")["names"] == ["bar", "disc"]
    record = client.decide(parts("ring")[1])
    assert (record["decision"], record["reason"], folders(client)) == (
        "reject",
        "a retired part",
        [],
    )
    client.tell("/v1/classes/restore", name="ring")
    assert (client.decide(parts("ring")[1])["decision"], folders(client)) == ("accept", ["ring"])
