import json
import os
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from baselines.single import Single
from sip17_core import flags


def read_trials(folder):
    return json.loads((folder / "trials.json").read_text())["trials"]


def test_stopped_in_trial_2_it_ends_with_2_finished_trials(
    photos, tmp_path, sip17, in_process, monkeypatch
):
    arguments = ["tune", f"--output_dir={tmp_path}", f"--manual_dir={photos}", "--method=single"]
    arguments += ["--trials=2", "--train_epochs=3"]
    replace = os.replace

    def stop_before_the_second_result(partial, path):
        if str(path).endswith("trials.json") and Path(partial).read_text().count("finished") == 2:
            raise KeyboardInterrupt
        replace(partial, path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", stop_before_the_second_result)
        assert sip17(*arguments)[0] == 130
    before = read_trials(tmp_path)
    assert [trial["state"] for trial in before] == ["finished", "running"]
    (tmp_path / "trials.json.0badf00d.partial").write_text("left by a kill")

    status, printed, error = sip17(*arguments)
    assert status == 0, error
    trials = read_trials(tmp_path)
    assert [trial["state"] for trial in trials] == ["finished"] * 2
    assert (trials[0], trials[1]["values"]) == (before[0], before[1]["values"])
    assert not list(tmp_path.glob("*.partial"))

    best = min(trials, key=lambda trial: trial["nll"])
    given = flags.parse([f"--flagfile={tmp_path / 'single.flags'}"], [Single])
    assert given.values == best["values"] | {"train_epochs": 3}
    assert f"Best:     trial {best['number']}:" in printed

    events = EventAccumulator(str(tmp_path / "trial_02/summaries")).Reload()
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert hparams["l2"].number_value == trials[1]["values"]["l2"]
    assert "validation/ensemble_nll" in events.Tags()["tensors"]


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
def test_a_mistake_gets_one_line(arguments, message, sip17, tmp_path):
    status, _, error = sip17("tune", f"--output_dir={tmp_path}", *arguments.split())
    assert (status, error.count("\n")) == (1, 1) and message in error
