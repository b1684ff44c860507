import pytest

from baselines.errors import UsageError
from baselines.experiments import configurations
from baselines.experiments.progress import Progress
from baselines.experiments.study import Study


def built(names, settings=None, tuned=None):
    return {c.name: c.build() for c in configurations.choose(names, settings or {}, tuned or {})}


def test_the_default_is_the_papers_main_five():
    expected = ["single", "deep_8", "snapshot_8", "batchensemble_8", "mimo_3"]
    assert list(built(Study().methods)) == expected


def test_the_appendix_completes_table_8():
    methods = built((*Study().methods, *configurations.APPENDIX_C)).values()
    table_8 = {
        "single": [1],
        "deep": [4, 8],
        "snapshot": [4, 6, 8],
        "batchensemble": [4, 8],
        "mimo": [3, 4],
    }
    assert {n: sorted(m.ensemble_size for m in methods if m.name == n) for n in table_8} == table_8


def test_each_size_gets_its_own_row_of_table_6():
    methods = built(["mimo", "mimo_4", "mimo_3"])
    assert {name: m.input_repetition_probability for name, m in methods.items()} == {
        "mimo_3": 0.3,
        "mimo_4": 0.8,
    }


def test_deep_takes_the_single_networks_tuned_values():
    methods = built(["deep_4", "mimo"], tuned={"single": {"l2": 0.02, "ensemble_size": 1}})
    assert (methods["deep_4"].l2, methods["deep_4"].ensemble_size) == (0.02, 4)
    assert methods["mimo_3"].l2 != 0.02


def test_a_tuned_size_goes_to_the_bare_name_and_its_values_to_no_other_size():
    tuned = {"snapshot": {"ensemble_size": 6, "l2": 0.02}}
    methods = built(["snapshot", "snapshot_4"], tuned=tuned)
    assert methods["snapshot_6"].l2 == 0.02
    assert methods["snapshot_4"].l2 == pytest.approx(0.0002065285)


def test_an_option_that_is_set_wins_over_a_tuned_one():
    tuned = {"single": {"l2": 0.02, "train_epochs": 50}}
    method = built(["single"], {"train_epochs": 2}, tuned)["single"]
    assert (method.l2, method.train_epochs) == (0.02, 2)


@pytest.mark.parametrize(
    ("names", "tuned", "message"),
    [
        ([], {}, "--methods is empty"),
        (["mimmo"], {}, "'mimmo' is unknown"),
        (["deep_0"], {}, "--ensemble_size=0"),
        (["single_2"], {}, "--ensemble_size=2"),
        (["single"], {"mimo": {"l2": 0.1}}, "values for mimo_3"),
        (["single"], {"single": {"batch_repetitions": 2}}, "not an option of single"),
    ],
)
def test_a_mistake_is_named(names, tuned, message):
    with pytest.raises(UsageError, match=message):
        built(names, tuned=tuned)


def test_time_left_weighs_each_kind_of_job_by_its_own_time():
    lines = []
    progress = Progress(["fast", "slow", "slow", "fast"], 6, lines.append)
    progress.expect("slow", 600)
    progress.expect("fast", 120)
    progress.finish("fast", "done", slots=2)
    assert lines == ["[3/6] done (about 11 min left)"]  # (600 + 600 + 120) s on two slots.


def test_a_sweep_gives_every_size_to_the_ensembles_that_have_none():
    assert configurations.sweep(["single", "deep", "mimo_4"], (2, 8)) == [
        "single",
        "deep_2",
        "deep_8",
        "mimo_4",
    ]
