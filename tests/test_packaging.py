import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = {
    name: name for name in ("baselines", "metrics", "sip17_core", "sip17_line", "sip17_tfds")
} | {"launch": "sip17_launch"}

# Makes any attempt of Python code to reach the network fatal.
OFFLINE = """
import os, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print(event, arguments, file=sys.stderr)
        os._exit(99)
sys.addaudithook(refuse)
"""


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder) for path in paths if "__pycache__" not in path.parts}


def test_the_wheel_holds_every_file_and_runs_the_guides_own_files_offline(photos, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder)
    for name in ("setup.cfg", "pyproject.toml", "README.md", *ROOT.glob("requirements-*.txt")):
        shutil.copy(ROOT / name, source)
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    install = [sys.executable, "-m", "pip", "-q", "install", *options, f"--target={site}", source]
    subprocess.run(install, check=True)
    for folder, package in FOLDERS.items():
        assert files_in(site / package) == files_in(ROOT / folder)
    (site / "sitecustomize.py").write_text(OFFLINE)
    guide = re.findall(r"```python\n(.*?)```", (ROOT / "docs/paper/extending.md").read_text(), re.S)
    for name, text in zip(("wide.py", "bagging.py"), guide, strict=False):
        (tmp_path / name).write_text(text.replace("import numpy", "import edward2\nimport numpy"))
    (tmp_path / "metrics.py").write_text("raise SystemExit('the wrong metrics')")
    own = {"PYTHONPATH": site, "TFDS_DATA_DIR": "cache", "XDG_STATE_HOME": tmp_path / "state"}

    def run(*arguments):
        command, environment = [sys.executable, *arguments], os.environ | own
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    sip17 = site / "bin/sip17"
    assert str(site) in run("-c", "import baselines; print(baselines.__file__)")
    assert re.search(r"train .*\n.*study .*\n.*tune ", run(sip17, "--help"))
    short = ["--ensemble_size=2", "--train_epochs=25", "--per_core_batch_size=24"]
    flags = ["--architecture=wide.py", f"--manual_dir={photos}", "--output_dir=run", *short]
    assert "Accuracy" in run(sip17, "train", "bagging.py", *flags)
    run(sip17, "export", "--run_dir=run", "--output_dir=export")
    rows = run(sip17, "predict", "--model_dir=export", photos / "test")
    rows = list(csv.DictReader(rows.splitlines()))
    assert len(rows) == 27 and rows[0]["label"] == "bar"
    for name in ("study", "tune", "report"):
        assert "--output_dir" in run(sip17, name, "--help")


def requirements_in(path):
    lines = (line.partition("#")[0].strip() for line in path.read_text().splitlines())
    return [Requirement(line) for line in lines if line]


def test_each_dependency_is_pinned_within_its_bounds_and_no_index_is_named():
    pins = {
        canonicalize_name(pin.name): next(iter(pin.specifier)).version
        for pin in requirements_in(ROOT / "constraints.txt")
    }
    for path in ROOT.glob("requirements-*.txt"):
        for wanted in requirements_in(path):
            assert pins[canonicalize_name(wanted.name)] in wanted.specifier, wanted
    assert not re.search("://|index", (ROOT / "constraints.txt").read_text())


@pytest.mark.parametrize(
    ("package", "command", "requirements"),
    [
        ("tensorflow", "train single --output_dir=run", "paper"),
        ("matplotlib", "report {}/tests/format_1/study --output_dir=report", "metrics"),
    ],
)
def test_a_missing_package_is_one_line(tmp_path, package, command, requirements):
    code = (
        f"import sys; sys.modules[{package!r}] = None; import sip17_launch.main as m; m.command()"
    )
    arguments = [word.format(ROOT) for word in command.split()]
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert re.fullmatch(
        rf"Error: .*{package}.*requirements-{requirements}\.txt`\.\n", result.stderr
    )


def test_a_bundle_needs_a_clone_and_a_new_folder(sip17, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").touch()
    for folder, refusal in ((tmp_path, "is not a clone"), (ROOT, "is not empty")):
        monkeypatch.chdir(folder)
        status, _, errors = sip17("bundle", f"--output_dir={tmp_path}")
        assert status == 1 and refusal in errors
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
