import contextlib
import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from sip17_launch import predict
from sip17_line import Classifier
from sip17_line.exports import rows

# Runs the command where only the standard library and the names in argv[1] can be imported.
ON_THE_LINE = """
import sys
allowed = {*sys.argv.pop(1).split(","), *sys.stdlib_module_names}

class NotInstalled:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in allowed and not name.startswith("_sysconfigdata"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, NotInstalled())
from sip17_launch import predict
predict.command()
"""


@pytest.fixture(scope="module")
def model():
    return Path(__file__).resolve().parents[1] / "format_1" / "export"


@pytest.fixture
def command(model, monkeypatch, capsys):
    def run(*arguments):
        line = ["sip17-predict", f"--model_dir={model}", *map(str, arguments)]
        monkeypatch.setattr(sys, "argv", line)
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            predict.command()
        return stop.value.code, *capsys.readouterr()

    return run


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_files_and_folders_give_a_row_each_on_standard_output(model, photos, run_module):
    lone = photos / "ood/cross/0.png"
    result = run_module("sip17_launch.predict", f"--model_dir={model}", photos / "test", lone)
    paths = [*sorted(photos.glob("test/*/*.png")), lone]
    expected = Classifier.load(model).predict(paths)
    assert result.returncode == 0
    assert result.stdout.startswith(
        "path,label,decision,confidence,score,total,aleatoric,epistemic,reason,"
    )
    assert [(r["path"], r["decision"], float(r["score"])) for r in table(result.stdout)] == [
        (str(path), row.decision, row.score) for path, row in zip(paths, expected, strict=True)
    ]
    assert [r["label"] for r in table(result.stdout)[:-1]] == [p.parent.name for p in paths[:-1]]
    assert re.fullmatch(r"\d+ accepted, 0 unreadable, \d+ rejected\n", result.stderr)


def test_unreadable_images_are_error_rows_and_the_status_tells(command, photos, tmp_path):
    (tmp_path / "a.jpg").write_text("not a picture")
    shutil.copy(photos / "test/bar/0.png", tmp_path / os.fsdecode(b"b\xe9.PNG"))
    status, printed, _ = command(tmp_path, tmp_path / "gone.png")
    broken, good, gone = table(printed)
    assert status == 2
    assert (broken["decision"], broken["label"], broken["score"]) == ("error", "", "")
    assert "not a JPEG" in broken["reason"]
    assert (good["label"], good["reason"]) == ("bar", "")
    assert "no such file" in gone["reason"]


def test_json_lines_are_chosen_by_flag_or_by_file_name(command, photos, tmp_path):
    _, printed, _ = command(photos / "test/disc", "--format=jsonl")
    status, nothing, _ = command(photos / "test/disc", f"--output={tmp_path}/new/out.jsonl")
    assert (status, nothing, (tmp_path / "new/out.jsonl").read_text()) == (0, "", printed)
    assert [json.loads(line)["label"] for line in printed.splitlines()] == ["disc"] * 9


def test_rows_are_written_in_order_and_while_the_search_goes_on(
    command, photos, monkeypatch, capsys
):
    found, written = [], []

    def find_slowly(folder, *_):
        for path in Path(folder).iterdir():
            found.append(str(path))
            yield path
            written.extend(line.split(",")[0] for line in capsys.readouterr().out.splitlines())
            assert len(written[1:]) >= len(found) - 6

    monkeypatch.setattr(predict, "find_images", find_slowly)
    monkeypatch.setattr(predict, "CORES", 1)
    monkeypatch.setattr(predict, "_BATCH", 2)
    command(photos / "train/bar")
    assert (len(found), written[1:19]) == (24, found[:18])


def test_a_review_folder_among_the_photos_gets_the_rejected_and_is_not_read_again(
    command, photos, tmp_path
):
    folder = shutil.copytree(photos / "ood", tmp_path / "photos")
    outputs = [command(folder, f"--review_dir={folder}/review")[1] for _ in range(2)]
    rejected = {
        Path(r["path"]).read_bytes() for r in table(outputs[0]) if r["decision"] == "reject"
    }
    assert outputs[0] == outputs[1]
    assert len(table(outputs[0])) == 26
    assert rejected
    assert {path.read_bytes() for path in folder.glob("review/unlabelled/*")} == rejected
    assert (folder / "review/index.html").read_text().count("<img") == len(rejected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "No images were named"),
        ("{empty} --output={empty}/out.csv", "No images were found"),
        ("{photos} --model_dir={empty}", "holds no finished export"),
        ("{photos} --output={empty}", "is a folder"),
        ("{photos} --format=xml", "use csv, jsonl"),
    ],
)
def test_a_mistake_ends_as_one_line_and_writes_nothing(
    arguments, message, command, photos, tmp_path
):
    status, printed, error = command(
        *(part.format(empty=tmp_path, photos=photos) for part in arguments.split())
    )
    assert (status, printed, error.count("\n")) == (1, "", 1)
    assert message in error
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_earlier_output(command, model, photos, run_module, tmp_path):
    resource, output = pytest.importorskip("resource"), tmp_path / "out.csv"
    command(photos / "test/bar/0.png", f"--output={output}")
    before = output.read_text()
    result = run_module(
        "sip17_launch.predict",
        *(f"--model_dir={model}", photos, f"--output={output}"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "free disk space" in result.stderr
    assert (list(tmp_path.iterdir()), output.read_text()) == ([output], before)


def test_predict_needs_only_the_packages_of_the_line_install(model, photos, tmp_path):
    text = (Path(__file__).parents[2] / "requirements-line.txt").read_text()
    packages = {*re.findall(r"^[\w-]+", text, re.MULTILINE), "markupsafe"}  # Jinja brings it.
    modules = [
        module
        for module, owners in metadata.packages_distributions().items()
        if packages & {owner.lower().replace("_", "-") for owner in owners}
    ]
    assert "tensorflow" not in modules
    allowed = ",".join(
        [*modules, "metrics", "sip17_core", "sip17_launch", "sip17_line", "sip17_tfds"]
    )
    bare = shutil.copytree(model, tmp_path / "model", ignore=shutil.ignore_patterns("saved_model"))
    flags = [f"--model_dir={bare}", f"--review_dir={tmp_path}/review", photos / "ood"]
    result = subprocess.run(
        [sys.executable, "-c", ON_THE_LINE, allowed, *flags], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert len(table(result.stdout)) == 26
    assert "<img" in (tmp_path / "review/index.html").read_text()


def test_a_heic_and_a_closed_folder_are_errors_and_the_rest_go_on(
    command, photos, tmp_path, monkeypatch
):
    for name in "abc":
        (tmp_path / name).mkdir()
        shutil.copy(photos / "test/bar/0.png", tmp_path / name)
    (tmp_path / "a/phone.HEIC").write_bytes(b"ftypheic")
    scandir = os.scandir

    def closed(path):  # Root may list any folder, whatever its mode.
        if Path(path) == tmp_path / "b":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", closed)
    status, out, _ = command(tmp_path)
    errors = {
        Path(r["path"]).relative_to(tmp_path).as_posix(): r["decision"] == "error"
        for r in table(out)
    }
    assert status == 2
    assert errors == {"a/0.png": False, "c/0.png": False, "a/phone.HEIC": True, "b": True}


def test_a_consumer_may_move_each_file_as_its_row_arrives(command, photos, tmp_path, monkeypatch):
    inbox, writer, seen = shutil.copytree(photos / "ood", tmp_path / "inbox"), rows.writer, []

    @contextlib.contextmanager
    def consumed(*arguments):
        with writer(*arguments) as write:
            yield lambda row: (write(row), seen.append(row.decision), Path(row.path).unlink())

    monkeypatch.setattr(rows, "writer", consumed)
    status, out, _ = command(inbox, f"--review_dir={tmp_path / 'review'}")
    assert (status, len(table(out))) == (0, 26)
    assert len(list((tmp_path / "review/unlabelled").iterdir())) == seen.count("reject") > 0
