"""The binaries as real processes."""

import json
import re
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

from baselines import registry
from baselines.options.runtime import Runtime
from baselines.runs.runner import train
from metrics.predictions import Predictions

# Runs a binary that sends itself a signal when half of its third checkpoint is written.
DIES_IN_A_WRITE = """
import os, runpy, sys, numpy
savez, calls, (module, number) = numpy.savez, [], (sys.argv.pop(1), sys.argv.pop(1))
def dying(file, **arrays):
    calls.append(savez(file, **arrays))
    if len(calls) == 3:
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), int(number))
numpy.savez = dying
runpy.run_module(module, run_name="__main__", alter_sys=True)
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


def test_a_binary_prints_its_data_progress_and_results_and_no_noise(photos, run_module, tmp_path):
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


def test_a_wrong_path_gets_one_line(run_module, tmp_path):
    result = run_module("baselines.single", f"--manual_dir={tmp_path / 'nowhere'}")
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert "nowhere" in result.stderr


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("single", signal.SIGINT),
        ("snapshot", signal.SIGKILL),
    ],
)
def test_a_run_killed_in_a_write_resumes_to_the_same_predictions(
    name, number, finished_run, photos, splits, tmp_path, capsys
):
    whole = finished_run(name)
    command = [sys.executable, "-c", DIES_IN_A_WRITE, f"baselines.{name}", str(int(number))]
    command += [*flags_of(whole, photos, tmp_path), "--checkpoint_interval=7"]
    # A test run in the background of a shell would otherwise pass on its deafness to SIGINT.
    result = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert result.returncode == (130 if number == signal.SIGINT else -number)
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "run.json").exists()

    train(registry.METHODS[name](**config_of(whole)), splits, tmp_path, Runtime())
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
