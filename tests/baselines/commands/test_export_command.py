import errno
import json
import os
import subprocess
import sys

import pytest

from sip17_core.errors import InputError
from sip17_line import Classifier


def test_an_export_cut_short_is_not_served_and_the_same_command_finishes_it(
    sip17, finished_run, tmp_path, monkeypatch
):
    flags = [f"--run_dir={finished_run('single')}", f"--output_dir={tmp_path}"]
    flags += ["--max_error=0.1", "--confidence=0.9", "--score=total", "--voting=hard"]
    fsync = os.fsync

    def full_after_the_model(descriptor):
        if (tmp_path / "model.tflite").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_after_the_model)
        status, _, error = sip17("export", *flags)
    assert (status, error.count("\n")) == (1, 1) and "No space" in error
    with pytest.raises(InputError, match="no finished export"):
        Classifier.load(tmp_path)
    (tmp_path / "reference.npz.0badf00d.partial").write_text("left by a kill")

    status, printed, _ = sip17("export", *flags)
    stored = json.loads((tmp_path / "export.json").read_text())
    test, ood = stored["outcomes"]["test"], stored["outcomes"]["ood"]
    assert (status, stored["score"], stored["voting"]) == (0, "total", "hard")
    assert "at most 10% error among accepted known parts, with 90% confidence" in printed
    assert f"({test['accepted']} of 27)" in printed
    assert f"({test['wrong']} of {test['accepted']})" in printed
    assert f"({26 - ood['accepted']} of 26)" in printed
    assert "same distribution" in printed
    assert Classifier.load(tmp_path).manifest.class_names == ["bar", "disc", "ring"]
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max_error=0.01", "from 60 validation images; at least 300 are needed"),
        ("--accept_rate=0.99", "at least 99 are needed"),
        ("--accept_rate=95", "between 0 and 1"),
        ("--accept_rate=0.9 --max_error=0.1", "--accept_rate and --max_error belong to different"),
        ("--confidence=0.9", "--confidence needs --max_error"),
        ("--missort_cost=9", "--missort_cost needs --check_cost"),
        ("--missort_cost=9 --check_cost=1 --unknown_share=0.1", "as --unknown_dir"),
        ("--unknown_dir=odd", "only the cost rule"),
        ("--voting=rank", "use soft, hard"),
        ("--run_dir=nowhere", "nowhere holds no finished run"),
    ],
)
def test_a_mistake_ends_as_one_line_and_writes_nothing(
    flags, message, sip17, finished_run, tmp_path
):
    run, output = finished_run("single"), tmp_path / "export"
    status, _, error = sip17("export", f"--run_dir={run}", f"--output_dir={output}", *flags.split())
    assert (status, error.count("\n")) == (1, 1)
    assert message in error
    assert not output.exists()


def test_without_tensorflow_export_says_where_to_run_it(finished_run, tmp_path):
    code = "import sys; sys.modules['tensorflow'] = None; from sip17_launch import export as e"
    flags = [f"--run_dir={finished_run('single')}", f"--output_dir={tmp_path}"]
    command = [sys.executable, "-c", f"{code}; e.command()", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "needs tensorflow" in result.stderr
