import json
import math

import pytest

from baselines import registry
from baselines.errors import DivergedError, UsageError
from baselines.experiments.search import Search, run_search
from baselines.runs import runner
from sip17_core import flags
from sip17_core.errors import InputError

pytestmark = pytest.mark.usefixtures("in_process")


def bowl(method):
    """Lowest at a rate of 0.001, whatever the other options are."""
    return 0.1 + (math.log10(method.base_learning_rate) + 3) ** 2


@pytest.fixture
def objective(monkeypatch):
    """Puts a formula in the place of training, and gives the list of the methods it is asked."""

    def use(formula=bowl):
        asked = []

        def validation_nll(method, data, output_dir, runtime):
            assert len(data.validation) and not len(data.test) and not len(data.ood)
            asked.append(method)
            return formula(method)

        monkeypatch.setattr(runner, "validation_nll", validation_nll)
        return asked

    return use


def test_the_bayesian_search_closes_in_on_the_minimum(objective, splits, tmp_path):
    objective()
    result = run_search("single", splits, tmp_path, Search(trials=8), settings={"l2": 0.001})
    assert result.trials[0].values == {"base_learning_rate": pytest.approx(0.00758628)}
    assert result.best.values["base_learning_rate"] == pytest.approx(0.001, rel=0.15)


def test_random_trials_cover_table_6_on_a_log_scale(objective, splits, tmp_path):
    asked = objective()
    run_search("mimo", splits, tmp_path, Search(trials=40, tuner="random"))
    assert {method.ensemble_size for method in asked} == {3, 4}
    assert all(1e-4 <= method.base_learning_rate <= 1e-2 for method in asked)
    assert all(0 <= method.input_repetition_probability <= 0.8 for method in asked)
    assert all(1e-7 <= method.l2 <= 1e-2 for method in asked)
    # Three of five decades. On a linear scale it would be one trial in a hundred.
    assert 15 <= sum(method.l2 < 1e-4 for method in asked) <= 33


@pytest.mark.parametrize("name", registry.METHODS)
def test_the_flag_file_gives_the_binary_the_best_trial(name, objective, splits, tmp_path):
    asked = objective()
    settings = {"recipe": "line", "flips": False, "lr_decay_epochs": (10, 20)}
    result = run_search(name, splits, tmp_path, Search(trials=3), settings=settings)
    method = registry.METHODS[name]
    read = flags.parse([f"--flagfile={tmp_path / name}.flags"], [method]).build(method)
    best = min(asked, key=bowl)
    assert result.best.nll == bowl(best)
    if name == "deep":
        assert (best.name, read.ensemble_size) == ("single", 8)
        assert vars(read) == vars(best) | {"ensemble_size": 8}
    else:
        assert read == best


def test_nan_and_divergence_do_not_end_the_search_or_win_it(objective, splits, tmp_path):
    def formula(method):
        if len(asked) == 2:
            raise DivergedError("It exploded.")
        return math.nan if len(asked) <= 4 else bowl(method)

    asked = objective(formula)
    result = run_search("single", splits, tmp_path, Search(trials=7))
    assert [trial.state for trial in result.trials] == ["diverged"] * 4 + ["finished"] * 3
    assert result.best.number > 4


def test_a_search_without_a_finite_trial_writes_no_flag_file(objective, splits, tmp_path):
    objective(lambda method: math.inf)
    with pytest.raises(UsageError, match=r"All 2 trials .* diverged"):
        run_search("single", splits, tmp_path, Search(trials=2))
    assert not (tmp_path / "single.flags").exists()


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), UsageError("The disk is full.")])
def test_a_stopped_search_ends_as_an_unbroken_one(stop, objective, splits, tmp_path):
    def formula(method):
        if len(asked) == 2:
            raise stop
        return bowl(method)

    asked = objective(formula)
    with pytest.raises(type(stop)):
        run_search("single", splits, tmp_path / "broken", Search(trials=3))
    resumed = run_search("single", splits, tmp_path / "broken", Search(trials=3))
    assert len(asked) == 4 and asked[1] == asked[2]
    assert resumed.trials == run_search("single", splits, tmp_path / "new", Search(trials=3)).trials


def test_more_trials_extend_a_search_and_other_settings_are_refused(objective, splits, tmp_path):
    asked = objective()
    run_search("single", splits, tmp_path, Search(trials=1))
    run_search("single", splits, tmp_path, Search(trials=2))
    assert len(asked) == 2
    with pytest.raises(UsageError, match=r"l2 is searched there and 0\.1 here"):
        run_search("single", splits, tmp_path, settings={"l2": 0.1})
    with pytest.raises(UsageError, match="method is single there and mimo here"):
        run_search("mimo", splits, tmp_path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"format_version": 2, "trials": []}, "newer"),
        ({"trials": 3}, "damaged"),
        ({"trials": [{"number": 1, "values": {}}]}, "damaged"),
    ],
)
def test_newer_or_damaged_trials_are_refused(contents, message, objective, splits, tmp_path):
    objective()
    run_search("single", splits, tmp_path, Search(trials=1))
    (tmp_path / "trials.json").write_text(json.dumps(contents))
    with pytest.raises(InputError, match=message):
        run_search("single", splits, tmp_path)
