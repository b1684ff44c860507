import subprocess
import sys

import psutil
import pytest

from baselines.errors import UsageError
from baselines.experiments.study import Study, run_study
from metrics.runs import Record


def test_a_killed_study_goes_on_and_reports_its_failed_run(
    photos, splits, tmp_path, sip17, in_process, unrendered, wait_for
):
    folder, tuned = tmp_path / "study", tmp_path / "single.flags"
    tuned.write_text("# As Windows saves it.\r\n--l2=0.002\r\n", encoding="utf-16")
    (tmp_path / "mimo.flags").write_text("--base_learning_rate=1e30")
    arguments = [
        f"--output_dir={folder}",
        f"--manual_dir={photos}",
        "--methods=single,mimo",
        f"--tuned={tuned},{tmp_path / 'mimo.flags'}",
        "--seeds=1",
        "--train_epochs=100",
        "--checkpoint_interval=1",
    ]
    command = [sys.executable, "-m", "sip17_launch.study", *arguments]
    checkpoint = folder / "single/seed_0/checkpoints/fit_0.npz"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        wait_for(lambda: checkpoint.exists() or first.poll() is not None)
        (worker,) = [c for c in psutil.Process(first.pid).children() if "Loky" in str(c.cmdline())]
        worker.suspend()  # Or it might finish meanwhile.
        with pytest.raises(UsageError, match="Another process is writing"):
            run_study(Study(), splits, folder, settings={"train_epochs": 100})
        first.kill()
        worker.kill()
        noise = first.communicate(timeout=300)[1]
    assert "UserWarning" not in noise and "Traceback" not in noise
    assert not (folder / "single/seed_0/run.json").exists()

    status, printed, errors = sip17("study", *arguments)
    assert status == 1 and "Resuming" in errors
    assert "Error: mimo_3/seed_0 failed. Training diverged" in errors
    record = Record.load(folder / "single/seed_0")
    assert record.config["l2"] == 0.002
    assert " left)" in printed
    assert f"single     1  {record.metrics['accuracy']:.4f} ± " in printed
    assert printed.endswith(f"Report: {folder / 'report/report.html'}\n")
    assert "Single" in (folder / "report/report.html").read_text()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--seeds=0", "--seeds=0 is out of range"),
        ("--seed=1", "did you mean --seeds?"),
        ("--sweep=l2", "write --sweep=l2="),
        ("--sweep=l2=0.1,much", "--l2=much is not valid"),
        ("--sweep=dropout_rate=0.1", "varies none of single"),
        ("--sweep=seed=1,2", "sets seed itself"),
        ("--trials=3", "add --tune"),
        ("--tuned=best.flags", "is not named after a method"),
        ("--tuned=missing/mimo.flags", "No such file"),
        ("--scheduler=tcp://127.0.0.1:0", "install the `cluster` extra"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(flag, message, monkeypatch, sip17, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, error = sip17("study", f"--output_dir={tmp_path / 'study'}", flag)
    assert (status, error.count("\n")) == (1, 1) and message in error
    assert not (tmp_path / "study").exists()
