import json
import signal
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from baselines.single import Single
from sip17_launch import tune
from sip17_line.options import flags

# The command, killed with half of trial 2's result on the disk.
KILLED_IN_A_WRITE = """
import contextlib, os, signal
from metrics import files
from sip17_launch import tune

atomic_write = files.atomic_write

@contextlib.contextmanager
def fatal_write(path):
    with atomic_write(path) as file:
        yield file
        file.flush()
        if str(path).endswith("trials.json") and open(file.name).read().count("finished") == 2:
            file.truncate(file.tell() // 2)
            os.kill(os.getpid(), signal.SIGKILL)

files.atomic_write = fatal_write
tune.command()
"""


def read_trials(folder):
    return json.loads((folder / "trials.json").read_text())["trials"]


def test_killed_in_trial_2_of_3_it_ends_with_3_finished_trials(photos, tmp_path, run_module):
    arguments = [f"--output_dir={tmp_path}", f"--manual_dir={photos}", "--method=single"]
    arguments += ["--trials=3", "--train_epochs=3"]
    command = [sys.executable, "-c", KILLED_IN_A_WRITE, *arguments]
    assert subprocess.run(command, capture_output=True, timeout=600).returncode == -signal.SIGKILL
    before = read_trials(tmp_path)
    assert [trial["state"] for trial in before] == ["finished", "running"]

    done = run_module("sip17_launch.tune", *arguments)
    assert done.returncode == 0, done.stderr
    trials = read_trials(tmp_path)
    assert [trial["state"] for trial in trials] == ["finished"] * 3
    assert (trials[0], trials[1]["values"]) == (before[0], before[1]["values"])
    assert not list(tmp_path.glob("*.partial"))

    best = min(trials, key=lambda trial: trial["nll"])
    given = flags.parse([f"--flagfile={tmp_path / 'single.flags'}"], [Single])
    assert given.values == best["values"] | {"train_epochs": 3}
    assert f"Best:     trial {best['number']}:" in done.stdout

    events = EventAccumulator(str(tmp_path / "trial_03/summaries")).Reload()
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert hparams["l2"].number_value == trials[2]["values"]["l2"]
    assert "validation/ensemble_nll" in events.Tags()["tensors"]


def test_help_lists_every_methods_options_and_loads_nothing_heavy():
    command = [sys.executable, "-Ximporttime", "-m", "sip17_launch.tune", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--random_sign_init" in done.stdout and "--batch_repetitions" in done.stdout
    assert "baselines.registry" in imported
    assert not imported & {"tensorflow", "keras_tuner", "dask"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method=mimmo", "'mimmo' is unknown"),
        ("--method=mimo --tuner=grid", "use bayesian, random"),
        ("--method=single --batch_repetitions=2", "not an option of single"),
        ("--method=snapshot --lr_schedule=step", "use cyclic"),
        ("--method=single --l2=0.1 --base_learning_rate=0.1", "leave at least one open"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", ["sip17-tune", f"--output_dir={tmp_path}", *arguments.split()])
    with pytest.raises(SystemExit, match="1"):
        tune.command()
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
