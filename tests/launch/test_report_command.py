import json
import subprocess
import sys

import numpy as np
import pytest

# A module that is None in `sys.modules` cannot be imported.
WITHOUT_TENSORFLOW = (
    "import sys; sys.modules['tensorflow'] = None; "
    "from sip17_launch.report import command; command()"
)


def report(folder, *arguments):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_it_reports_on_bare_predictions_without_tensorflow(tmp_path):
    np.savez(tmp_path / "vit.npz", probs=[[0.9, 0.1], [0.8, 0.2], [0.5, 0.5]], labels=[0, 1, -1])
    done = report(tmp_path, "vit.npz", "--output_dir=out", "--cost_weights=1,1,0")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / done.stdout.strip()).samefile(tmp_path / "out" / "report.html")
    (vit,) = json.loads((tmp_path / "out" / "summary.json").read_text())["configurations"]
    assert (vit["metrics"]["accuracy"]["mean"], vit["metrics"]["ood_auroc"]["mean"]) == (0.5, 1)


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["."], "--output_dir is required"),
        (["absent", "--output_dir=out"], "name a run folder"),
        ([".", "--output_dir=out", "--cost_weights=1,2"], "such as 0.7,0.2,0.1"),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_fix(arguments, fix, sip17, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, error = sip17("report", *arguments)
    assert (status, error.count("\n")) == (1, 1) and fix in error
    assert not list(tmp_path.iterdir())
