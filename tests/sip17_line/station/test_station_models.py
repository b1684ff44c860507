import dataclasses
import io
import os
import shutil
import subprocess
import sys
import threading
import zipfile

from PIL import Image

from sip17_line.exports.manifest import Manifest
from sip17_line.exports.records import Basis, Promise, Provenance
from sip17_line.station.learning import fit_process


def test_an_upload_is_compared_and_goes_live_only_on_a_word(serve, parts, lenient_zip):
    client = serve()
    old = client.json("/v1/status")["model"]
    client.label([client.decide(path)["id"] for path in parts("cross")[:3]], answer="not_ours")
    client.post("/v1/models", content=lenient_zip).raise_for_status()
    new = client.job()["model"]
    assert client.json("/v1/models")["versions"][0]["comparison"] == {
        "against": old,
        "caution": "It lets 3 of 3 unknown parts through, where version 1 lets 0.",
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


def test_a_damaged_version_is_marked_and_old_ones_are_deleted(serve, restated, parts, tmp_path):
    client, ids = serve(keep_models=3), []
    for threshold in (1.0, 2.0, 3.0):
        client.post("/v1/models", content=restated(threshold=threshold)).raise_for_status()
        ids.append(client.job()["model"])

    def listed():
        return {v["version"]: bool(v["damage"]) for v in client.json("/v1/models")["versions"]}

    assert listed() == {4: False, 3: False, 1: False}
    assert [path.name for path in (tmp_path / "state/models" / ids[0]).iterdir()] == ["export.json"]
    stale = client.post(f"/v1/models/{ids[1]}/activate", json={"live": ids[2]})
    assert (stale.status_code, client.json("/v1/status")["version"]) == (409, 1)

    client.tell(f"/v1/models/{ids[1]}/activate")
    decided = client.decide(parts("bar")[0])
    shutil.rmtree(tmp_path / "state/models" / ids[1])
    client = serve()
    assert (listed(), client.alarms()) == ({4: False, 3: True, 1: False}, ["model"])
    assert client.post(f"/v1/models/{ids[1]}/activate").status_code == 409
    client.tell(f"/v1/models/{ids[2]}/activate")
    assert client.delete(f"/v1/models/{ids[2]}").status_code == 409
    client.delete(f"/v1/models/{ids[1]}").raise_for_status()
    assert (listed(), client.alarms()) == ({4: False, 1: False}, [])
    assert client.json("/v1/decisions/1") == decided | {"version": 3, "threshold": 2}


def test_a_comparison_goes_by_todays_classes_and_the_first_exports_photos(
    serve, lenient_zip, photos, parts
):
    client = serve(photos=str(photos))

    def compared():
        client.tell(f"/v1/models/{model}/compare")
        message, (version, _) = client.job()["message"], client.json("/v1/models")["versions"]
        return message, {one["photos"]: one["new"] for one in version["comparison"]["sets"]}

    client.post("/v1/models", content=lenient_zip).raise_for_status()
    model = client.job()["model"]
    message, sets = compared()
    assert "lets 26 of 26 unknown parts through" in message and sets["test"]["images"] == 27
    client.label([client.decide(parts("cross")[0])["id"]], "Cross")
    client.tell("/v1/classes/retire", name="ring")
    _, sets = compared()
    assert (sets["test"]["images"], sets["unknown"]["images"]) == (27 + 13 - 9, 13)


def test_updates_build_on_what_led_to_the_live_version(serve, restated, export, tmp_path):
    client, source = serve(), Manifest.load(export).source
    first = client.json("/v1/status")["model"]
    elsewhere = dataclasses.replace(source, request=source.request.with_photos(str(tmp_path)))
    client.post("/v1/models", content=restated(threshold=5.0, source=elsewhere))
    upload = client.job()["model"]
    for live, can_update in ((upload, True), (first, False), (upload, True)):
        models = client.tell(f"/v1/models/{live}/activate")
        assert (models["cannot_update"] is None) == can_update


def test_updates_keep_the_given_exports_reviewed_photos(serve, restated, export, photos, tmp_path):
    shutil.copytree(photos / "ood/cross", tmp_path / "extra/train/ring")
    source, client = Manifest.load(export).source, serve(None)
    request = source.request.with_photos(str(photos)).with_examples(str(tmp_path / "extra"))
    client.post("/v1/models", content=restated(source=dataclasses.replace(source, request=request)))
    client.tell(f"/v1/models/{client.job()['model']}/activate")
    client.tell("/v1/classes/rename", name="ring", to="washer")
    assert [row["label"] for row in client.examples()["examples"]] == ["washer"] * 13


def test_sizes_outlive_a_merge_and_a_retirement_and_push_out_no_other_version(serve):
    client = serve(keep_models=4)

    def save(**lengths):
        limits = client.json("/v1/limits")["limits"] | {
            k: {"max_length": v} for k, v in lengths.items()
        }
        stated = client.tell("/v1/limits", pixels_per_mm=2, limits=limits)["limits"]
        return {name: own["max_length"] for name, own in stated.items()}

    save(bar=1, disc=2, ring=3)
    client.tell("/v1/classes/rename", name="disc", to="ring", merge=True)
    assert save(bar=4) == {"bar": 4, "ring": 3}
    client.tell("/v1/classes/restore", name="disc")
    client.tell("/v1/classes/retire", name="bar")
    assert save(ring=5) == {"disc": 2, "ring": 5}
    client.tell("/v1/classes/restore", name="bar")
    assert save(ring=6) == {"bar": 4, "disc": 2, "ring": 6}
    assert [each["version"] for each in client.json("/v1/models")["versions"]] == [5, 4, 3, 1]


def dimmed(path):
    Image.open(path).point(lambda value: 0.6 * value).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_a_new_normal_is_learnt_and_a_rollback_takes_its_labels_back(serve, photos):
    client = serve(photos=str(photos))
    first = client.json("/v1/status")["model"]
    paths = sorted(photos.glob("[tv][ae]*/*/*.png"), key=lambda path: path.name)
    shown = [*paths[:27], *sorted(photos.glob("ood/cross/[0-3].png")), *paths[27:56]]
    client.feed(map(dimmed, paths[:30]))
    assert "brightness" in client.alarms()  # The sample starts where the alarm is first seen.
    records = client.feed(map(dimmed, shown))
    truth = {record["id"]: path.parent.name for record, path in zip(records, shown, strict=True)}
    sample = client.json("/v1/models/normal")
    assert len(sample["parts"]) > 40 and "cross" not in {truth[p["id"]] for p in sample["parts"]}
    named = [part | {"label": truth[part["id"]]} for part in sample["parts"]]
    assert client.post("/v1/models/normal", json={"parts": named[:5]}).status_code == 409
    client.tell("/v1/models/normal", parts=named)
    job = client.job()
    new = client.json("/v1/models")["versions"][0]
    assert job["state"] == "done" and job["asks"] == bool(new["comparison"]["caution"]), job
    assert job["is_live"] == new["live"] != job["asks"]
    assert sum(client.tell(f"/v1/models/{new['id']}/activate")["labelled"].values()) == len(named)
    again = client.feed(map(dimmed, paths[56:]))
    assert sum(record["decision"] == "accept" for record in again) > 0.7 * len(again)
    assert "brightness" not in client.alarms()
    client.tell("/v1/labels/undo", ids=[named[0]["id"]])
    assert client.tell(f"/v1/models/{first}/activate")["labelled"] == {}
    assert (
        sum(client.tell(f"/v1/models/{new['id']}/activate")["labelled"].values()) == len(named) - 1
    )


def test_without_photos_a_new_normal_moves_the_alarms_and_never_the_threshold(serve, photos):
    client, paths = serve(), sorted(photos.glob("validation/*/*.png"), key=lambda path: path.name)
    before = client.feed(map(dimmed, paths))
    assert "brightness" in client.alarms()
    client.feed(map(dimmed, paths))
    client.tell("/v1/models/normal", **client.json("/v1/models/normal"))
    assert "the model has not learnt them" in client.job()["message"]
    client = serve()
    after = client.feed(map(dimmed, paths))
    assert "brightness" not in client.alarms()
    assert [(r["model"], r["decision"]) for r in after] == [
        (r["model"], r["decision"]) for r in before
    ]


def test_an_export_that_no_photo_has_measured_promises_nothing(serve, restated, parts):
    nothing = {"validation": {"images": 0, "accepted": 0, "wrong": 0}}
    unmeasured = {"policy": Promise(basis=Basis.UNLABELLED), "source": Provenance()}
    client = serve(None, audit_share=1)
    client.post("/v1/models", content=restated(outcomes=nothing, by_class={}, **unmeasured))
    client.tell(f"/v1/models/{client.job()['model']}/activate")
    client.label([record["id"] for record in client.feed(parts("disc"), 25)], "disc")
    audit = client.json("/v1/status")["audit"]
    assert audit["error"]["of"] and audit["verdict"] == "open" and "unmeasured" in audit["promise"]


def test_a_class_that_the_new_version_lacks_is_named(serve, restated):
    client = serve()
    client.post("/v1/models", content=restated(class_names=["bar", "disc", "O"])).raise_for_status()
    assert "does not know 'ring'" in client.job()["message"]
    assert "'ring'" in client.json("/v1/models")["versions"][0]["comparison"]["caution"]


def test_a_bad_export_is_refused_and_leaves_nothing(serve, restated, lenient_zip, tmp_path):
    def zipped(files):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, contents in files.items():
                archive.writestr(name, contents)
        return file.getvalue()

    client, source = serve(), zipfile.ZipFile(io.BytesIO(lenient_zip))
    files = {name: source.read(name) for name in source.namelist()}
    for content, words in [
        (b"x", "cannot be read"),
        (zipped({"photo.jpg": b""}), "holds 0 exports"),
        (zipped(files | {"export/network.onnx": b"other"}), "export/network.onnx is damaged"),
        (restated(outcomes={}), "does not run"),
    ]:
        response = client.post("/v1/models", content=content)
        assert response.status_code == 422 and words in response.json()["detail"], response.text
    assert len(client.json("/v1/models")["versions"]) == 1
    assert not list((tmp_path / "state" / "scratch").iterdir())
    assert client.post("/v1/models/unknown/activate").status_code == 404


def test_a_fit_ends_with_its_station(tmp_path):
    """Its stand-in for `sip17 fit` says its priority, and would then wait for a minute."""
    (tmp_path / "sip17_launch").mkdir()
    (tmp_path / "sip17_launch" / "__init__.py").touch()
    script = "import os, time; print(os.nice(0), flush=True); time.sleep(60)"
    (tmp_path / "sip17_launch" / "main.py").write_text(script)
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    command, environment = fit_process.command(), os.environ | {"PYTHONPATH": paths}
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as station:
        command[command.index(str(os.getpid()))] = str(station.pid)
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as fit:
            assert int(fit.stdout.readline()) >= 10
            station.kill()
            assert fit.wait(30) == 1
