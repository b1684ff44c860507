import io
import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile

import pytest
from PIL import Image

from sip17_line.station import fit_process, normal, update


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


def restated(files, **fields):
    manifest = json.loads(files["export/export.json"]) | fields
    return files | {"export/export.json": json.dumps(manifest)}


def test_a_damaged_version_is_marked_and_old_ones_are_deleted(serve, lenient_zip, tmp_path):
    client, ids = serve(keep_models=3), []
    for threshold in (1, 2, 3):
        zipped = rezipped(lenient_zip, lambda files, t=threshold: restated(files, threshold=t))
        client.post("/v1/models", content=zipped).raise_for_status()
        ids.append(client.job()["model"])

    def listed():
        return {v["version"]: bool(v["damage"]) for v in client.json("/v1/models")["versions"]}

    assert listed() == {4: False, 3: False, 1: False}
    assert [path.name for path in (tmp_path / "state/models" / ids[0]).iterdir()] == ["export.json"]
    stale = client.post(f"/v1/models/{ids[1]}/activate", json={"live": ids[2]})
    assert (stale.status_code, client.json("/v1/status")["version"]) == (409, 1)

    client.tell(f"/v1/models/{ids[1]}/activate")
    shutil.rmtree(tmp_path / "state/models" / ids[1])
    client = serve()
    assert (listed(), client.alarms()) == ({4: False, 3: True, 1: False}, ["model"])
    assert client.post(f"/v1/models/{ids[1]}/activate").status_code == 409
    client.tell(f"/v1/models/{ids[2]}/activate")
    assert client.delete(f"/v1/models/{ids[2]}").status_code == 409
    client.delete(f"/v1/models/{ids[1]}").raise_for_status()
    assert (listed(), client.alarms()) == ({4: False, 1: False}, [])


def test_an_export_from_elsewhere_keeps_the_photos_and_unknown_parts_have_a_row(
    serve, lenient_zip, old_export, photos, tmp_path
):
    here = shutil.copytree(old_export, tmp_path / "export")
    manifest = json.loads((here / "export.json").read_text())
    (here / "export.json").write_text(json.dumps(manifest | {"source": {"photos": str(photos)}}))
    client = serve(here)
    zipped = rezipped(lenient_zip, lambda files: restated(files, source={"photos": "/elsewhere"}))
    client.post("/v1/models", content=zipped).raise_for_status()
    job = client.job()
    assert "lets 26 of 26 unknown parts through" in job["message"]
    models = client.tell(f"/v1/models/{job['model']}/activate")
    test, unknown = models["versions"][0]["comparison"]["sets"]
    assert (test["photos"], unknown["photos"], models["cannot_update"]) == ("test", "unknown", None)
    assert unknown["worse"] == 26 - unknown["old"]["wrong"] > 0


def test_a_new_normal_brings_the_parts_back_and_ends_the_alarms(serve, format_2, photos):
    def dim(path):
        Image.open(path).point(lambda value: 0.6 * value).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    client = serve(format_2 / "fit")
    paths = sorted(photos.glob("[tv][ae]*/*/*.png"), key=lambda path: path.name)
    truth = {
        r["id"]: p.parent.name for r, p in zip(client.feed(map(dim, paths)), paths, strict=True)
    }
    assert {"brightness", "reject_rate"} <= set(client.alarms())
    sample = [
        part | {"label": truth[part["id"]]} for part in client.json("/v1/models/normal")["parts"]
    ]
    assert client.post("/v1/models/normal", json={"parts": sample[:5]}).status_code == 409
    client.tell("/v1/models/normal", parts=sample)
    assert client.job()["message"] == "Version 2 is live."
    again = client.feed(map(dim, paths))
    assert sum(record["decision"] == "accept" for record in again) > 0.85 * len(paths)
    assert client.alarms() == []
    assert "set anew on 60 parts" in client.json("/v1/models")["versions"][0]["warnings"][-1]


def test_odd_photos_do_not_set_a_new_normals_threshold_but_the_sample_bounds_it():
    scores = [*range(1, 59), 500, 900]  # Of 60, more than 6 above the 95% quantile are unlikely.
    found = [normal.Shifted(0.95, old).threshold(scores[::-1], []) for old in (56.5, 0, 1000)]
    assert found == pytest.approx([56.5, 54, 58])
    assert normal.Shifted(0.95, 52.5).threshold([*range(1, 52), 500, 900], []) == 52.5


def test_an_export_from_cad_alone_promises_nothing_and_updates_without_photos(
    serve, format_2, photos, tmp_path, monkeypatch
):
    export = shutil.copytree(format_2 / "fit" / "export", tmp_path / "export")
    manifest = json.loads((export / "export.json").read_text())
    manifest["source"] |= {"photos": None, "arguments": [f"--cad={tmp_path}"]}
    manifest["policy"] = {"basis": "unlabelled", "target": "guess", "advice": []}
    nothing = {"validation": {"images": 0, "accepted": 0, "wrong": 0}}
    manifest |= {"outcomes": nothing, "by_class": {}}
    (export / "export.json").write_text(json.dumps(manifest))
    client, paths = serve(export, audit_share=1), sorted(photos.glob("test/disc/*.png"))
    client.label([record["id"] for record in client.feed(paths, 25)], "disc")
    audit = client.json("/v1/status")["audit"]
    assert audit["error"]["of"] and audit["verdict"] == "open" and "unmeasured" in audit["promise"]

    fits = []
    monkeypatch.setattr(update.Updater, "_fit", lambda _, arguments: fits.append(arguments))
    client.tell("/v1/models/update")
    client.job()
    assert [flag.partition("=")[0] for flag in fits[0]] == ["--cad", "--reviewed_dir"]
    client.tell("/v1/models/normal", **client.json("/v1/models/normal"))
    assert client.job()["message"] == "Version 2 is live."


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
        (lambda files: restated(files, outcomes={}), "does not run"),
    ],
)
def test_a_bad_export_is_refused_and_leaves_nothing(serve, lenient_zip, tmp_path, change, words):
    client = serve()
    response = client.post("/v1/models", content=rezipped(lenient_zip, change) if change else b"x")
    assert (response.status_code, words in response.json()["detail"]) == (422, True)
    assert len(client.json("/v1/models")["versions"]) == 1
    assert not list((tmp_path / "state" / "scratch").iterdir())
    assert client.post("/v1/models/unknown/activate").status_code == 404


def test_a_fit_ends_with_its_station(tmp_path):
    """Its stand-in for `sip17 fit` says its priority, and would then wait for a minute."""
    (tmp_path / "sip17_launch").mkdir()
    (tmp_path / "sip17_launch" / "__init__.py").touch()
    script = "import os, time; print(os.nice(0), flush=True); time.sleep(60)"
    (tmp_path / "sip17_launch" / "main.py").write_text(script)
    command, environment = fit_process.command(), os.environ | {"PYTHONPATH": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as station:
        command[command.index(str(os.getpid()))] = str(station.pid)
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as fit:
            assert int(fit.stdout.readline()) >= 10
            station.kill()
            assert fit.wait(30) == 1
