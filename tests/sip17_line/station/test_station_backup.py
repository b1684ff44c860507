"""`sip17 backup` and `sip17 restore`, and a backup that is copied by hand."""

import contextlib
import shutil
import sqlite3
import zipfile

import pytest

from sip17_core.errors import InputError

PAGES = ("/v1/decisions", "/v1/classes", "/v1/models", "/v1/review")


def pages(client):
    return [client.json(path) for path in PAGES], client.download("/v1/teach/photos.zip")


@pytest.fixture
def used(serve, parts):
    client = serve()
    client.tell("/v1/teach/start", name="cross")
    client.feed([*parts("cross")[:4], *parts("bar")[:2]])
    client.tell("/v1/teach/stop")
    client.label([1], "disc")
    client.tell("/v1/classes/bin", name="bar", bin=7)
    return client


@pytest.mark.parametrize("how", ["command", "download", "folder"])
def test_a_backup_brings_back_the_station_as_it_was(used, serve, parts, sip17, tmp_path, how):
    state, backup, before = tmp_path / "state", tmp_path / "backup", pages(used)
    if how == "command":
        assert sip17("backup", f"--state_dir={state}", f"--output={backup}")[0] == 0
        assert "exists already" in sip17("backup", f"--state_dir={state}", f"--output={backup}")[2]
    elif how == "download":
        backup.write_bytes(used.get("/v1/backup.zip").content)
    else:
        serve.stop()
        shutil.copytree(state, backup)
    client = serve()
    client.tell("/v1/classes/retire", name="bar")
    client.feed(parts("ring")[:3])
    later = pages(client)
    assert "Another process" in sip17("restore", backup, f"--state_dir={state}")[2]
    serve.stop()
    assert sip17("restore", backup, f"--state_dir={state}")[0] == 0
    assert pages(serve(None)) == before
    (replaced,) = state.glob("replaced/*")
    assert sip17("restore", replaced, f"--state_dir={tmp_path / 'new'}")[0] == 0
    assert pages(serve(None, state_dir=str(tmp_path / "new"))) == later


def test_a_bad_backup_changes_nothing(used, serve, sip17, tmp_path):
    files, before = used.download("/v1/backup.zip"), pages(used)
    serve.stop()
    store = files["station.sqlite"]
    for change, words in [
        ({"station.sqlite": store[:8192] + bytes(len(store) - 8192)}, "is damaged"),
        ({"station.sqlite": store[:60] + (99).to_bytes(4) + store[64:]}, "upgrade"),
        ({"station.sqlite": b""}, "is damaged"),
        ({"station.sqlite": None}, "holds no station"),
    ]:
        with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
            for name, data in (files | change).items():
                archive.writestr(name, data) if data is not None else None
        assert words in sip17("restore", tmp_path / "bad.zip", f"--state_dir={tmp_path}/state")[2]
    assert "other files" in sip17("restore", tmp_path / "bad.zip", f"--state_dir={tmp_path}")[2]
    assert pages(serve()) == before


@pytest.mark.parametrize("is_zip", [False, True])
def test_a_backup_that_is_copied_over_a_killed_station_opens_whole(
    used, serve, parts, tmp_path, is_zip
):
    state, backup, before = tmp_path / "state", tmp_path / "backup", pages(used)
    (tmp_path / "backup.zip").write_bytes(used.get("/v1/backup.zip").content)
    serve.stop()
    shutil.unpack_archive(tmp_path / "backup.zip", backup) if is_zip else shutil.copytree(
        state, backup
    )
    serve().feed(parts("ring"), 30)
    client = serve()
    client.feed(parts("ring"), 30)
    client.alarms()
    killed = shutil.copytree(state, tmp_path / "killed")  # With its write-ahead log.
    shutil.copytree(killed, tmp_path / "untouched")
    shutil.copytree(backup, killed, dirs_exist_ok=True)
    assert pages(serve(state_dir=str(killed))) == before
    assert serve(state_dir=str(tmp_path / "untouched")).json("/v1/status")["decisions"] == 66


def test_a_store_of_a_later_release_is_refused(serve, tmp_path):
    serve()
    serve.stop()
    with contextlib.closing(sqlite3.connect(tmp_path / "state/station.sqlite")) as store:
        store.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match=r"version 99, newer .* upgrade"):
        serve()
