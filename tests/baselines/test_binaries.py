"""The binaries as real processes."""

import json
import re
import resource
import signal
import subprocess
import sys

import numpy as np

from baselines.options.runtime import Runtime
from baselines.runs.runner import train
from baselines.snapshot import Snapshot
from metrics.predictions import Predictions

EXPECTED = re.compile("^Training|share a photo or a group")
# Runs a binary that is killed when half of its third checkpoint is written.
DIES_IN_A_WRITE = """
import os, runpy, signal, numpy
savez, calls = numpy.savez, []
def dying(file, **arrays):
    calls.append(savez(file, **arrays))
    if len(calls) == 3:
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), signal.SIGKILL)
numpy.savez = dying
runpy.run_module("baselines.snapshot", run_name="__main__", alter_sys=True)
"""


def config_of(run):
    return json.loads((run / "run.json").read_text())["config"]


def flags_of(run, photos, folder):
    names = ("ensemble_size", "train_epochs", "per_core_batch_size", "base_learning_rate")
    own = [f"--{name}={config_of(run)[name]}" for name in names]
    return [*own, f"--manual_dir={photos}", f"--output_dir={folder}"]


def assert_same_predictions(first, second):
    for split in ("validation", "test", "ood"):
        a, b = (Predictions.load(run / "predictions" / f"{split}.npz") for run in (first, second))
        np.testing.assert_array_equal(a.logits, b.logits)


def test_without_onednn_too_a_binary_prints_data_progress_and_results_and_no_noise(
    photos, run_module, tmp_path, monkeypatch
):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")  # The other processes have it on.
    arguments = [f"--manual_dir={photos}", "--ensemble_size=2", "--train_epochs=2"]
    result = run_module("baselines.batchensemble", *arguments, cwd=tmp_path)
    assert result.returncode == 0
    assert result.stdout.startswith("Data: image_folder, 3 classes; 72 train")
    for figure in ("Accuracy", "NLL", "DQ1", "NRA"):
        assert re.search(rf"{figure} +\d\.\d+", result.stdout)
    assert (tmp_path / result.stdout.split("Run: ")[1].strip() / "run.json").exists()
    assert "left" in result.stderr
    # Some of the drawn shapes differ only in their light, in test and in validation.
    others = [line for line in result.stderr.splitlines() if line and line[:8] != "Training"]
    assert ["share a photo or a group" in line for line in others] == [True, True]


def test_a_wrong_path_gets_one_line(sip17, tmp_path):
    status, _, error = sip17("train", "single", f"--manual_dir={tmp_path / 'nowhere'}")
    assert (status, error.count("\n")) == (1, 1) and "nowhere" in error


def test_a_run_killed_in_a_write_resumes_to_the_same_predictions(
    finished_run, photos, splits, tmp_path, capsys
):
    whole = finished_run("snapshot")
    flags = [*flags_of(whole, photos, tmp_path), "--checkpoint_interval=7"]
    command = [sys.executable, "-c", DIES_IN_A_WRITE, *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == -signal.SIGKILL
    assert [line for line in result.stderr.splitlines() if line and not EXPECTED.search(line)] == []
    assert not (tmp_path / "run.json").exists()

    train(Snapshot(**config_of(whole)), splits, tmp_path, Runtime())
    assert re.search(r"Resuming.* 56/120 steps", capsys.readouterr().err)
    assert_same_predictions(tmp_path, whole)
    assert not list(tmp_path.rglob("*.partial"))


def test_a_memory_cap_that_tensorflow_cannot_start_under_gets_one_line(run_module):
    cap = (2 * 10**9,) * 2
    result = run_module(
        "baselines.single", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, cap)
    )
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "ulimit -v" in result.stderr
