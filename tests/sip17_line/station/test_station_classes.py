"""Renaming, merging and retiring."""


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
    assert [client.json("/v1/decisions/1")[key] for key in ("label", "class_name")] == [
        "bar",
        "rod",
    ]
    assert client.decide(parts("bar")[1])["label"] == "rod"
    assert client.json("/v1/status")["audit"]["error"]["count"] == 0
    assert {1, 4} <= {r["id"] for r in client.json("/v1/decisions", name="rod")["decisions"]}
    assert client.examples()["renamed"] == {"bar": "rod"}
    assert client.label([3], "cross")["label"] == "Cross"
    for path, body in (
        ("/v1/labels", {"ids": [3], "label": "Bar"}),
        ("/v1/teach/start", {"name": "bar"}),
    ):
        refused = client.post(path, json=body)
        assert refused.status_code == 409 and "earlier name" in refused.json()["detail"]

    assert client.post("/v1/classes/rename", json={"name": "disc", "to": "bar"}).status_code == 409
    assert client.tell("/v1/classes/rename", name="rod", to="bar")["names"][0] == "bar"
    assert client.tell("/v1/classes/rename", name="disc", to="Cog")["names"] == [
        "bar",
        "Cog",
        "ring",
        "Cross",
    ]


def test_a_merge_takes_a_word_and_can_be_taken_back_also_under_the_old_name(serve, parts):
    client = serve()
    client.label([client.decide(parts("cross")[0])["id"]], "ring")
    assert client.post("/v1/classes/rename", json={"name": "ring", "to": "Disc"}).status_code == 409
    merged = client.tell("/v1/classes/rename", name="ring", to="disc", merge=True)
    assert (merged["names"], merged["merged"]) == (["bar", "disc"], {"ring": "disc"})
    assert client.decide(parts("ring")[0])["label"] == "disc"
    assert client.json("/v1/models")["labelled"] == {"disc": 1}
    assert client.tell("/v1/classes/rename", name="disc", to="ring")["merged"] == {"ring": "ring"}
    assert client.decide(parts("disc")[0])["label"] == "ring"
    assert client.tell("/v1/classes/restore", name="ring")["names"] == ["bar", "disc", "ring"]
    assert [client.decide(parts(name)[0])["bin"] for name in ("disc", "ring")] == [2, 3]
    assert client.json("/v1/models")["labelled"] == {"ring": 1}


def test_merged_classes_keep_their_photos_whatever_they_are_called(serve, parts):
    client, names = serve(), ("bar", "disc", "ring")
    client.tell("/v1/classes/rename", name="bar", to="disc", merge=True)
    client.tell("/v1/classes/rename", name="disc", to="ring", merge=True)
    client.tell("/v1/classes/rename", name="ring", to="bar")
    client.tell("/v1/teach/start", name="bar")
    client.label([record["id"] for record in client.feed([parts(n)[0] for n in names])], "bar")
    client.feed([parts(name)[1] for name in names])
    table, files = client.examples(), client.download("/v1/labels/photos.zip")
    found = {(row["label"], files[f"reviewed/{row['file']}"]) for row in table["examples"]}
    assert found == {(name, path.read_bytes()) for name in names for path in parts(name)[:2]}
    assert client.tell("/v1/classes/restore", name="disc")["names"] == ["disc", "ring"]


def test_no_merge_lets_a_rejected_part_in(serve, parts):
    client, unknown = serve(), [*parts("cross"), *parts("wedge")]
    for name in ("ring", "bar"):
        client.tell("/v1/classes/rename", name=name, to="disc", merge=True)
    assert {record["outcome"] for record in client.feed(unknown)} == {"reject"}


def test_a_taught_parts_name_is_not_taken_without_a_word(serve, parts):
    client = serve()
    client.tell("/v1/teach/start", name="cross")
    client.feed(parts("cross")[:1])
    refused = client.post("/v1/classes/rename", json={"name": "bar", "to": "cross"})
    assert refused.status_code == 409 and "merge" in refused.json()["detail"]


def test_a_retired_part_goes_to_a_person_and_takes_an_update_to_come_back(serve, parts, photos):
    client, name = serve(photos=str(photos)), "ring, large"
    client.label([client.decide(parts("ring")[0])["id"]], "ring")
    client.tell("/v1/classes/rename", name="ring", to=name)
    assert client.tell("/v1/classes/retire", name=name)["names"] == ["bar", "disc"]
    record = client.decide(parts("ring")[1])
    assert (record["outcome"], record["why"]["code"], record["bin"]) == ("reject", "retired", 0)
    assert client.examples()["examples"] == []
    client.tell("/v1/models/update")
    job = client.job()
    assert "does not know" not in job["message"]
    client.tell(f"/v1/models/{job['model']}/activate")
    assert client.json("/v1/status")["classes"] == ["bar", "disc"]
    assert client.tell("/v1/classes/restore", name=name)["needs_update"] == [name]
    assert [row["label"] for row in client.examples()["examples"]] == [name]
