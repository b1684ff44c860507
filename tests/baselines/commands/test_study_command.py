import subprocess
import sys
import time

import pytest

from baselines.errors import UsageError
from baselines.experiments.study import Study, run_study
from metrics.runs import Record
from sip17_launch import study


def test_a_killed_study_goes_on_and_reports_its_failed_run(photos, splits, tmp_path, run_module):
    folder, tuned = tmp_path / "study", tmp_path / "single.flags"
    tuned.write_text("# As Windows saves it.\r\n--l2=0.002\r\n", encoding="utf-16")
    (tmp_path / "mimo.flags").write_text("--base_learning_rate=1e30")
    arguments = [
        f"--output_dir={folder}",
        f"--manual_dir={photos}",
        "--methods=single,mimo",
        f"--tuned={tuned},{tmp_path / 'mimo.flags'}",
        "--seeds=1",
        "--train_epochs=150",
        "--checkpoint_interval=1",
    ]
    command = [sys.executable, "-m", "sip17_launch.study", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as first:
        while not (folder / "single/seed_0/checkpoints/fit_0.npz").exists():
            assert first.poll() is None
            time.sleep(0.02)
        with pytest.raises(UsageError, match="Another process is writing"):
            run_study(Study(), splits, folder, settings={"train_epochs": 150})
        first.kill()
        first.communicate(timeout=300)  # Until the worker, which shares the pipe, has ended too.
    assert not (folder / "single/seed_0/run.json").exists()

    second = run_module("sip17_launch.study", *arguments)
    assert second.returncode == 1
    assert "Resuming" in second.stderr and "Traceback" not in second.stderr
    assert "UserWarning" not in second.stderr
    assert "Error: mimo_3/seed_0 failed. Training diverged" in second.stderr
    record = Record.load(folder / "single/seed_0")
    assert record.config["l2"] == 0.002
    assert " left)" in second.stdout
    assert f"single     1    {record.metrics['accuracy']:.4f}" in second.stdout
    assert second.stdout.endswith(f"Report: {folder / 'report/report.html'}\n")
    assert "Single" in (folder / "report/report.html").read_text()


@pytest.mark.parametrize("flag", ["--help", "--sedes=3", "--methods=mimmo"])
def test_help_and_typing_mistakes_load_nothing_heavy(flag):
    command = [sys.executable, "-Ximporttime", "-m", "sip17_launch.study", "--output_dir=x", flag]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == (flag != "--help") and "baselines.registry" in imported
    assert not imported & {"tensorflow", "keras_tuner", "dask", "matplotlib", "sklearn"}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--seeds=0", "--seeds=0 is out of range"),
        ("--seed=1", "did you mean --seeds?"),
        ("--trials=3", "add --tune"),
        ("--tuned=best.flags", "is not named after a method"),
        ("--tuned=missing/mimo.flags", "No such file"),
        ("--scheduler=tcp://127.0.0.1:0", "install the `cluster` extra"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(flag, message, monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.setattr(sys, "argv", ["sip17-study", f"--output_dir={tmp_path / 'study'}", flag])
    with pytest.raises(SystemExit, match="1"):
        study.command()
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "study").exists()
