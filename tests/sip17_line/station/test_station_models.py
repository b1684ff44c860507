import io
import threading
import zipfile

import pytest


def test_an_upload_is_compared_and_goes_live_only_on_a_word(serve, parts, lenient_zip):
    client = serve()
    old = client.json("/v1/status")["model"]
    client.label([client.decide(path)["id"] for path in parts("cross")[:3]], answer="not_ours")
    client.post("/v1/models", content=lenient_zip).raise_for_status()
    new = client.job()["model"]
    assert client.json("/v1/models")["versions"][0]["comparison"] == {
        "against": old,
        "sets": [
            {
                "photos": "not_ours",
                "old": {"images": 3, "accepted": 0, "wrong": 0},
                "new": {"images": 3, "accepted": 3, "wrong": 3},
                "better": 0,
                "worse": 3,
            }
        ],
    }
    assert client.decide(parts("cross")[0])["model"] == old

    answers, stop = [], threading.Event()

    def line():
        while not stop.is_set() and len(answers) < 2000:
            answers.append(client.post("/v1/decisions", content=parts("cross")[0].read_bytes()))

    thread = threading.Thread(target=line)
    thread.start()
    for model in (new, old, new):
        client.post(f"/v1/models/{model}/activate").raise_for_status()
        assert client.decide(parts("cross")[0])["model"] == model
    stop.set()
    thread.join()
    pairs = {(answer.json()["model"], answer.json()["decision"]) for answer in answers}
    assert pairs and pairs <= {(old, "reject"), (new, "accept")}

    client = serve()  # The same --model_dir as before does not undo a person's choice.
    assert (client.json("/v1/status")["model"], client.json("/v1/models")["previous"]) == (new, old)


def rezipped(data, change):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(file, "w") as target:
        for name, contents in change({n: source.read(n) for n in source.namelist()}).items():
            target.writestr(name, contents)
    return file.getvalue()


def test_a_class_that_the_new_version_lacks_is_named(serve, lenient_zip):
    def renamed(files):
        return files | {
            "export/export.json": files["export/export.json"].replace(b'"ring"', b'"O"')
        }

    client = serve()
    client.post("/v1/models", content=rezipped(lenient_zip, renamed)).raise_for_status()
    assert "does not know 'ring'" in client.job()["message"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (None, "cannot be read"),
        (lambda files: {"photo.jpg": b""}, "holds 0 exports"),
        (lambda files: files | {"export/model.tflite": b"other"}, "export/model.tflite is damaged"),
    ],
)
def test_a_bad_export_is_refused_and_leaves_nothing(serve, lenient_zip, tmp_path, change, words):
    client = serve()
    response = client.post("/v1/models", content=rezipped(lenient_zip, change) if change else b"x")
    assert (response.status_code, words in response.json()["detail"]) == (422, True)
    assert len(client.json("/v1/models")["versions"]) == 1
    assert not list((tmp_path / "state" / "scratch").iterdir())
    assert client.post("/v1/models/unknown/activate").status_code == 404
