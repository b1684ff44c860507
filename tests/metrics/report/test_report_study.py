"""Which runs a report takes, how it pools them, and what it concludes."""

import re
import shutil
import types

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from metrics.errors import InputError
from metrics.predictions import Predictions
from metrics.report import cost_tables, costs, style, tables, training_figures, uncertainty_figures
from metrics.report.bootstrap import Resampled
from metrics.report.differences import CRITERIA, Difference
from metrics.report.findings import findings
from metrics.report.study import Group
from metrics.report.study import load as load_all

WEIGHTS = (0.7, 0.2, 0.1)


def load(*arguments):
    (study,) = load_all(*arguments)
    return study


def exact(**values):
    """A run's measures, as if no other images could change them."""
    return {key: Resampled(np.full(3, value)) for key, value in values.items()}


def labels(study):
    return [group.label for group in study.groups]


def foreign(path, labels=(0, 1, 2), **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **{"probs": np.eye(3)[list(labels)], "labels": labels} | arrays)
    return path


def test_seeds_are_pooled_with_their_standard_error(tmp_path):
    for seed, guesses in enumerate([[0, 1, 2], [0, 1, 0], [0, 0, 0]]):
        foreign(tmp_path / "resnet" / f"seed_{seed}" / "test.npz", probs=np.eye(3)[guesses])
    (group,) = load([tmp_path]).groups
    accuracy = group["accuracy"]
    assert (group.label, accuracy.runs) == ("resnet", 3)
    assert (accuracy.mean, accuracy.error) == pytest.approx((2 / 3, 1 / 3 / np.sqrt(3)))


def test_configurations_of_one_method_and_size_are_named_by_what_differs(tmp_path, make_run):
    line = {"recipe": "line", "l2": 0.1, "rotate": True}
    make_run(tmp_path / "a", "mimo", 2, config={"l2": 0.2, "rotate": False})
    make_run(tmp_path / "b", "mimo", 2, config=line)
    make_run(tmp_path / "c", config={"l2": 0.1})
    make_run(tmp_path / "d", config={"l2": 0.2})
    assert labels(load([tmp_path])) == [
        "Single (l2=0.1)",
        "Single (l2=0.2)",
        "MIMO M=2 (recipe=paper)",
        "MIMO M=2 (recipe=line)",
    ]


def test_methods_on_different_architectures_say_so_and_settle_no_claim(tmp_path, make_run):
    make_run(tmp_path / "a", "deep", 2, config={"architecture": "lenet"})
    make_run(tmp_path / "b", "batchensemble", 2, config={"architecture": "resnet"})
    study = load([tmp_path])
    assert labels(study) == [
        "Deep M=2 (architecture=lenet)",
        "BatchEnsemble M=2 (architecture=resnet)",
    ]
    assert "The paper's claim" not in dict(findings(study, None))


def test_unfinished_and_repeated_runs_are_left_out_and_named(tmp_path, make_run):
    run = make_run(tmp_path / "single" / "seed_0")
    shutil.copytree(run, tmp_path / "copy" / "seed_0")
    (make_run(tmp_path / "single" / "seed_1", seed=1) / "run.json").unlink()
    foreign(tmp_path / "tuning" / "seed_0" / "test.npz")
    (tmp_path / "loop").symlink_to(tmp_path)
    study = load([run, tmp_path, run / "run.json"])
    assert [found.path for found in study.runs] == [run]
    assert study.notes == [
        "single/seed_1 is unfinished and was left out.",
        "copy/seed_0 repeats another run's seed and was left out.",
    ]


@pytest.mark.parametrize(
    "change",
    [{"dataset": {"fingerprint": "beef"}}, {"classes": ("bolt", "nut", "gear")}, {"images": 30}],
)
def test_runs_on_different_data_are_not_pooled(tmp_path, make_run, change):
    make_run(tmp_path / "a" / "seed_0")
    make_run(tmp_path / "b" / "seed_1", seed=1, **change)
    assert [(each.name, len(each.runs)) for each in load_all([tmp_path])] == [("a", 1), ("b", 1)]


@pytest.mark.parametrize("change", [{"parameters": 200}, {"sources": {"method_code": "b"}}])
def test_runs_of_different_code_are_not_pooled(tmp_path, make_run, change):
    for seed, own in enumerate([{}, {}, change]):
        make_run(tmp_path / str(seed), "mine", 1, seed, **{"sources": {"method_code": "a"}} | own)
    study = load([tmp_path])
    assert {g.label: len(g.runs) for g in study.groups} == {
        "mine (version=1)": 2,
        "mine (version=2)": 1,
    }
    assert "not pooled" in study.notes[0]


def test_every_departure_from_the_paper_is_shown(tmp_path, make_run):
    data = {"paper_protocol": True, "image_size": 32}
    make_run(tmp_path / "a", config={"train_epochs": 200, "flips": True}, dataset=data)
    make_run(tmp_path / "b", "deep", 8, config={"train_epochs": 32}, dataset=data | {"color": True})
    study, text = load([tmp_path]), "train_epochs=32, color=True"
    assert dict(findings(study, None))["Departures from the paper"] == f"Deep M=8: {text}."
    assert [row[-1] for row in tables.beside_paper(study).rows] == [None, text]
    assert "recipe=paper" not in study.setting and "recipe=paper" in load([tmp_path / "a"]).setting


def test_members_that_guess_are_named_as_the_source_of_a_high_dq(tmp_path):
    rng, truth = np.random.default_rng(0), np.append(np.arange(300) % 3, [-1] * 300)
    good = rng.normal(size=(600, 8, 3)) + 5 * np.eye(4)[truth, None, :3]
    padded = np.hstack([good[:, [0] * 4], rng.normal(size=(600, 4, 3))])
    for name, logits in {"deep": good, "padded": padded}.items():
        np.savez(tmp_path / f"{name}.npz", logits=logits, labels=truth)
    study = load(list(tmp_path.iterdir()))
    assert "DQ of padded M=8 (1 of 1 runs):" in dict(findings(study, None))["Warning: weak members"]
    assert study.groups[1]["member_accuracy"].mean == pytest.approx(2 / 3, abs=0.03)


def test_flops_count_where_they_have_a_weight(tmp_path, make_run):
    make_run(tmp_path / "a", flops=10)
    make_run(tmp_path / "b", "deep", 2, flops=50)
    compared = costs.compare(load([tmp_path]), (0.5, 0, 0, 0.5))
    assert [cost.weighted for cost in compared.groups.values()] == [1, 3]
    make_run(tmp_path / "c", "mimo", 2)
    with pytest.raises(InputError, match="MIMO M=2 did not record"):
        costs.compare(load([tmp_path]), (0, 0, 0, 1))


def test_another_frameworks_file_joins_our_runs(tmp_path, make_run):
    ours = make_run(tmp_path / "ours", images=3)
    theirs = foreign(tmp_path / "vit.npz", labels=(2, -1, 1, -1, 0, -1))
    study = load([theirs, ours])
    assert labels(study) == ["Single", "vit"]
    assert study.class_names == ["bolt", "gear", "nut"]
    assert study.groups[1]["accuracy"].mean == 1 and study.groups[1]["ood_auroc"].mean == 0.5
    assert len(load_all([foreign(theirs, labels=(0, 1, 2, -1)), ours])) == 2


@pytest.mark.parametrize(
    ("name", "arrays", "message"),
    [
        ("ood.npz", {}, "label every unknown part -1"),
        ("validation.npz", {"labels": (-1,)}, "move unknown parts"),
        ("validation.npz", {"probs": np.full((3, 2, 3), 1 / 3)}, "from one model"),
        ("test.npz", {"labels": (-1,)}, "unknown parts only"),
    ],
)
def test_splits_that_do_not_fit_together_are_refused(tmp_path, name, arrays, message):
    foreign(tmp_path / "test.npz")
    foreign(tmp_path / name, **arrays)
    with pytest.raises(InputError, match=message):
        load([tmp_path])


def test_paths_without_a_finished_run_are_refused(tmp_path):
    foreign(tmp_path / "predictions" / "test.npz")
    for paths, message in ([], "nothing"), ([tmp_path], "no finished"), ([tmp_path / "x"], "exist"):
        with pytest.raises(InputError, match=message):
            load(paths)


def test_voting_rules_are_fitted_on_validation_and_not_on_test(tmp_path):
    truth = np.arange(60) % 3
    right, wrong = np.eye(3)[truth], np.eye(3)[(truth + 1) % 3]
    foreign(tmp_path / "validation.npz", truth, probs=np.stack([right, wrong], axis=1))
    foreign(tmp_path / "test.npz", truth, probs=np.stack([wrong, right], axis=1))
    assert load([tmp_path]).groups[0]["vote/weighted"].mean == 0


def test_each_unknown_class_and_each_score_has_its_own_auroc(tmp_path):
    def save(name, sure, labels, parts, distances):
        logits = [[[value, 0]] for value in sure]
        Predictions(logits, labels, parts, ["a", "b"], parts, distances).save(tmp_path / name)

    save("test.npz", [2, 2], [0, 0], ["a", "a"], [0.1, 0.1])
    save("ood.npz", [0, 5], [-1, -1], ["odd", "twin"], [0.9, 0.9])
    (group,) = load([tmp_path]).groups
    keys = ("class_auroc/odd", "class_auroc/twin", "auroc/total", "auroc/distance")
    assert [group[key].mean for key in keys] == [1, 0, 0.5, 1]


def test_shifted_splits_start_from_the_clean_test_split(tmp_path):
    foreign(tmp_path / "test.npz")
    foreign(tmp_path / "shift" / "extra.npz", probs=np.eye(3)[[0, 1, 1]])
    foreign(tmp_path / "shift" / "noise_2.npz", probs=np.full((3, 3), 1 / 3))
    study = load([tmp_path])
    assert list(study.shifts().items()) == [("noise", [0, 2]), ("extra", [0, 1])]
    keys = ("noise/0/accuracy", "noise/2/total", "extra/1/accuracy", "noise/2/nll", "extra/1/ece")
    found = [study.groups[0][f"shift/{key}"].mean for key in keys]
    assert found == pytest.approx([1, np.log2(3), 2 / 3, np.log(3), 1 / 3])


def test_time_ratios_come_from_undisturbed_runs_on_one_device(tmp_path, make_run):
    make_run(tmp_path / "a", train_seconds=10)
    make_run(tmp_path / "b", seed=1, train_seconds=99, comparable=False)
    make_run(tmp_path / "c", "deep", 2, train_seconds=20, eval_seconds=3, parameters=200)
    make_run(tmp_path / "d", "deep", 2, seed=1, train_seconds=1, device="gpu", parameters=200)
    make_run(tmp_path / "e", "mimo", 2, train_seconds=5, device="gpu")
    compared = costs.compare(load([tmp_path]), WEIGHTS)
    _, deep, mimo = compared.groups.values()
    assert (deep.relative, deep.comparable) == ([2, 3, 2], True)
    assert deep.weighted == pytest.approx(1.4 + 0.6 + 0.2)
    assert (mimo.relative[0], mimo.comparable) == (0.5, False)
    assert [row[0] for row in cost_tables.cost(compared).rows] == [
        "Single",
        "Deep M=2",
        "MIMO M=2†",
    ]


def test_no_time_is_comparable_with_a_disturbed_baseline(tmp_path, make_run):
    make_run(tmp_path / "a", comparable=False)
    make_run(tmp_path / "b", "deep", 2)
    study = load([tmp_path])
    compared = costs.compare(study, WEIGHTS)
    assert not any(cost.comparable for cost in compared.groups.values())
    said = dict(findings(study, compared))
    assert "not comparable" in said["Best value"]
    assert "needs 3 seeds" in said["Seeds"] and "cannot tell" in said["Accuracy"]


@pytest.mark.parametrize("protocol", [True, False])
def test_the_papers_figures_appear_only_under_its_protocol(tmp_path, make_run, protocol):
    study = load([make_run(tmp_path, dataset={"paper_protocol": protocol})])
    compared = costs.compare(study, WEIGHTS)
    made = [tables.beside_paper(study), cost_tables.beside_paper(study, compared)]
    text = b"".join(table.csv() for table in [tables.data(study), *made] if table).decode()
    assert [fact in text for fact in ("97.72,0.14", "5100", "Paper's training")] == [protocol] * 3


def test_findings_name_the_best_the_best_value_and_what_is_level(tmp_path, make_run):
    for seed in range(3):
        make_run(tmp_path / f"a{seed}", seed=seed, images=500)
        make_run(tmp_path / f"b{seed}", "deep", 2, seed, images=500, train_seconds=110)
        make_run(tmp_path / f"c{seed}", "mimo", 2, seed, images=500, train_seconds=20)
    study = load([tmp_path])
    results = [(0.9, 0.9), (0.99, 0.1), (0.988, 0.5)]
    for group, (accuracy, nll) in zip(study.groups, results, strict=True):
        noise = np.array([-0.002, 0, 0.002]) * (group.method == "deep")
        group.measures = [exact(accuracy=accuracy + e, nll=nll + e) for e in noise]
    said = dict(findings(study, costs.compare(study, WEIGHTS)))
    assert said["Best"].startswith("Deep M=2. It beats every other")
    assert said["Best value"].startswith("MIMO M=2 is the cheapest")
    assert said["Best value"].endswith("at 21% of its weighted cost.")  # 1.7 of 8.
    assert said["Accuracy"].endswith("It is level with MIMO M=2 (+0.20 pt, from -0.30 to +0.70).")
    assert "It is better than Single and MIMO M=2 (-0.400, from -0.405 to -0.395)" in said["NLL"]


@pytest.mark.parametrize(
    ("deep", "mimo", "text"),
    [
        # The best means, from one lucky seed.
        ([(0.99, 0.1), (0.89, 0.5), (0.9, 0.5)], [(0.9, 0.5)] * 3, "no single best. To beat"),
        # More accurate, at a worse NLL.
        ([(0.99, 0.9)] * 3, [(0.9, 0.5)] * 3, "no single best. To beat"),
        ([(0.99, 0.1)] * 3, [(0.99, 0.11)] * 3, "rule out Single, and leave Deep M=2 and MIMO"),
    ],
)
def test_the_best_needs_intervals_and_not_only_means(deep, mimo, text, tmp_path, make_run):
    for seed in range(3):
        for method, size in ("single", 1), ("deep", 2), ("mimo", 2):
            make_run(tmp_path / f"{method}{seed}", method, size, seed, images=300, unknown=())
    study = load([tmp_path])
    for group, runs in zip(study.groups, ([(0.9, 0.5)] * 3, deep, mimo), strict=True):
        group.measures = [exact(accuracy=accuracy, nll=nll) for accuracy, nll in runs]
    assert text in dict(findings(study, None))["Best"]


def test_a_tie_is_no_lead_and_a_tiny_gap_is_level(tmp_path, make_run):
    for seed in range(3):
        make_run(tmp_path / f"a{seed}", seed=seed)
        make_run(tmp_path / f"b{seed}", "deep", 2, seed)
    study = load([tmp_path])
    for group, nll in zip(study.groups, (1e-5, 2e-5), strict=True):
        group.measures = [exact(accuracy=1.0, nll=nll)] * 3
    said = dict(findings(study, None))
    assert said["Accuracy"].startswith("Single shares the lead")
    assert said["NLL"].endswith("It is level with Deep M=2 (+0.000, from +0.000 to +0.000).")


def test_a_backbone_is_named_and_has_its_own_curve_of_sizes(tmp_path, make_run):
    for backbone, size in ("a", 2), ("a", 4), ("b", 2), ("b", 4):
        make_run(tmp_path / backbone / str(size), "deep", size, config={"backbone": backbone})
    one, both = load([tmp_path / "a"]), load([tmp_path])
    assert "backbone=a" in one.setting and "backbone=a" not in both.setting
    assert "backbone" in cost_tables.cost(costs.compare(one, WEIGHTS)).caption
    assert len(training_figures.sizes(both).panels["nll"].axes[0].containers) == 2


def test_a_swept_option_gets_a_line_for_each_value_of_the_others(tmp_path, make_run):
    for i, (rate, flips) in enumerate([(0.1, True), (0.5, True), (0.1, False), (0.3, False)]):
        make_run(tmp_path / str(i), "dropout", 2, config={"rate": rate, "flips": flips})
    study = load([tmp_path])
    lines = training_figures.sweeps(study).panels["rate_nll"].axes[0].containers
    assert [list(line[0].get_xdata()) for line in lines] == [[0.1, 0.5], [0.1, 0.3]]
    assert training_figures.sizes(study) is None


def test_the_axis_of_a_flawless_learning_curve_ends_near_100(tmp_path, make_run):
    history = {"step": [1, 2], "validation/accuracy": [1.0, 1.0]}
    make_run(tmp_path, history=history | {"validation/negative_log_likelihood": [0.1, 0.1]})
    figure = training_figures.learning_curves(load([tmp_path])).panels["accuracy"]
    assert 100 < figure.axes[0].get_ylim()[1] < 100.5


def test_diversity_alone_does_not_make_a_poor_ensemble_the_best(tmp_path, make_run):
    for seed in range(3):
        make_run(tmp_path / f"single{seed}", seed=seed, skill=6)
        make_run(tmp_path / f"deep{seed}", "deep", 4, seed, skill=0.4)
    said = dict(findings(load([tmp_path]), None))
    assert said["Best"].startswith("Single.") and "better than Single" in said["DQ₁"]


def group_of(values, seeds=range(9)):
    test = types.SimpleNamespace(labels=np.arange(9), ids=np.arange(9))
    runs = [
        types.SimpleNamespace(config={"seed": seed}, test=test) for seed in seeds[: len(values)]
    ]
    return Group("", {}, runs, [{} if np.isnan(x) else exact(accuracy=x) for x in values])


@given(st.lists(st.integers(-30, 30), min_size=3, max_size=6, unique=True), st.integers(0, 99))
def test_the_interval_is_scipys_for_paired_samples_whatever_the_runs_order(gaps, seed):
    b = np.random.default_rng(seed).random(len(gaps))
    a = b + np.array(gaps) / 100
    found = Difference.of(CRITERIA[0], group_of(a), group_of(b[::-1], range(len(b))[::-1]))
    assert found.interval == pytest.approx(tuple(scipy.stats.ttest_rel(a, b).confidence_interval()))


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([0.9, 0.58], [0.35, 0.35], "cannot tell"),
        ([0.9, 0.9], [0.35, 0.35], "cannot tell"),
        ([0.95, 0.4, 0.87], [0.35, 0.35, 0.35], "cannot tell"),
        ([1, 1, 1], [0.999] * 3, "level"),
        ([0.995, 0.995, 0.995], [0.99] * 3, "level"),
        ([0.5, 0.7, 0.9], [0.52, 0.721, 0.92], "worse"),
        ([0.9, np.nan, 0.91, 0.9], [0.5, 0.5, 0.5, 0.5], "better"),
    ],
)
def test_a_verdict_needs_enough_seeds_that_agree(a, b, verdict):
    assert Difference.of(CRITERIA[0], group_of(a), group_of(b)).verdict == verdict


def test_undertrained_and_collapsed_runs_are_named(tmp_path, make_run):
    def curve(nll):
        return {"step": [500, 1000, 1500, 2000], "validation/negative_log_likelihood": nll}

    short = {"train_epochs": 300, "per_core_batch_size": 512}
    make_run(tmp_path / "a", "deep", 2, skill=1, config=short)
    make_run(tmp_path / "b", "mimo", 2, history=curve([1.0, 0.8, 0.6, 0.4]))
    make_run(tmp_path / "c", history=curve([1.0, 0.5, 0.41, 0.4]))
    foreign(tmp_path / "x/dead.npz", probs=np.eye(3)[[[0, 0], [1, 0], [2, 0]]])
    foreign(tmp_path / "x/twins.npz", probs=np.eye(3)[[[0, 0], [1, 1], [2, 2]]])
    said = dict(findings(load([tmp_path]), None))
    assert said["Warning: undertrained"].startswith(
        "Under 1,000 steps: Deep M=2 (1 of 1 runs). "
        "Validation NLL still falling at the end: MIMO M=2 (1 of 1 runs). Raise"
    )
    assert "Warning: collapsed" not in said
    said = dict(findings(load(list(tmp_path.glob("x/*"))), None))
    assert re.search(r"every image: dead M=2 [^:]*alike: twins", said["Warning: collapsed"])


def test_a_seed_whose_curve_ends_early_does_not_end_the_others_and_densities_sum_to_one(tmp_path):
    for seed, sure in enumerate([0.5, 0.999]):
        probs = np.tile([sure, 1 - sure, 0], (30, 1))
        foreign(tmp_path / f"seed_{seed}/test.npz", [0] * 30, probs=probs)
    study = load([tmp_path])
    bits, nra = uncertainty_figures.nra(study).panels["threshold"].axes[0].lines[0].get_data()
    assert set(nra[(bits > 0.1) & (bits < 0.9)]) == {100}
    assert uncertainty_figures._density(np.array([0.0, 0.1, 1.9]), 2).mean() * 2 == pytest.approx(1)


def test_a_users_own_score_is_measured_and_a_wrong_one_named(tmp_path, make_run):
    run = make_run(tmp_path)
    (group,) = load([run], {"cheat": lambda split: split.labels < 0}).groups
    assert group["auroc/cheat"].mean == 1 and group["auroc/energy"].mean > 0.8
    with pytest.raises(InputError, match=r"'flat' gives shape \(\) for 40 images"):
        load([run], {"flat": lambda split: 0})


def test_a_method_keeps_its_colour_and_new_methods_get_their_own(tmp_path):
    for name in ["deep", "mimo", *"abcdefghij"]:
        foreign(tmp_path / name / "test.npz")
    study, alone = load([tmp_path]), load([tmp_path / "mimo"])
    colors = [style.color(study, group) for group in study.groups]
    assert len(set(colors)) == 12
    assert colors[1] == style.color(alone, alone.groups[0])
