import dataclasses
import functools
import json

import pytest

from baselines import registry
from baselines.errors import UsageError
from baselines.experiments import study as study_module
from baselines.experiments.search import Search, run_search
from baselines.experiments.study import Study, run_study
from baselines.runs import identity, runner
from baselines.single import Single
from metrics.runs import Record
from sip17_tfds import Source

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(autouse=True)
def trained(monkeypatch):
    """Puts a bare record in the place of training and of the report, and lists what is trained."""
    names = []

    def train(method, data, run_dir, runtime):
        names.append(f"{run_dir.parent.name}/{run_dir.name}")
        if method.ensemble_size == 2:
            raise UsageError("Two is too few.")
        record = Record(
            method.name,
            vars(method),
            {},
            {},
            "",
            {"accuracy": 1},
            {"train_seconds": 1},
            sources=identity.sources(method),
        )
        with identity.claim(run_dir, method, data):
            record.save(run_dir)
        return record

    monkeypatch.setattr(runner, "train", train)
    monkeypatch.setattr(study_module, "write_report", lambda _, report, scores: report)
    return names


def test_runs_go_seed_by_seed_and_a_rerun_adds_only_what_is_new(trained, splits, tmp_path):
    run_study(Study(methods=("single", "mimo"), seeds=2), splits, tmp_path)
    assert trained == ["single/seed_0", "mimo_3/seed_0", "single/seed_1", "mimo_3/seed_1"]
    result = run_study(Study(methods=("single", "deep_4"), seeds=3), splits, tmp_path)
    assert trained[4:] == ["deep_4/seed_0", "deep_4/seed_1", "single/seed_2", "deep_4/seed_2"]
    assert [record.config["seed"] for record in result.records["single"]] == [0, 1, 2]


def test_a_failed_run_is_reported_and_the_rest_go_on(splits, tmp_path):
    result = run_study(Study(methods=("deep_2", "single"), seeds=1), splits, tmp_path)
    assert result.failures == {"deep_2/seed_0": "Two is too few."}
    assert (list(result.records), result.report) == (["single"], tmp_path / "report")


def test_a_finished_run_is_reused_only_for_its_own_settings_and_data(trained, splits, tmp_path):
    run_study(Study(methods="single", seeds=1), splits, tmp_path)
    more = Study(methods="mimo,single", seeds=1)
    with pytest.raises(UsageError, match="train_epochs is unset there and 3 here"):
        run_study(more, splits, tmp_path, settings={"train_epochs": 3})
    with pytest.raises(UsageError, match=r"data_fingerprint is \w+ there and other here"):
        run_study(more, dataclasses.replace(splits, fingerprint="other"), tmp_path)
    with pytest.raises(UsageError, match=r"l2 is 0\.0003\d+ there and 0\.5 here"):
        run_study(more, splits, tmp_path, tuned={"single": {"l2": 0.5}})
    with pytest.raises(UsageError, match="tuning is off there and 20 bayesian trials here"):
        run_study(more, splits, tmp_path, search=Search())
    assert trained == ["single/seed_0"]


def test_the_line_recipe_brings_its_canvas_to_every_run(photos, tmp_path):
    study, source = Study(methods="single,mimo", seeds=1), Source(manual_dir=photos)
    with pytest.raises(UsageError, match="set --recipe or --canvas"):
        run_study(study, source, tmp_path, tuned={"mimo": {"recipe": "line"}})
    run_study(study, source, tmp_path, settings={"recipe": "line"})
    assert json.loads((tmp_path / "mimo_3/seed_0/config.json").read_text())["canvas"] != 0


def test_a_folder_with_other_files_is_left_alone(splits, tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(UsageError, match=r"such as thesis\.tex"):
        run_study(Study(), splits, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_flag_that_the_processor_lacks_is_refused_before_it_enters_the_folder(
    monkeypatch, splits, tmp_path
):
    monkeypatch.setattr("baselines.models.convolutions.has_bfloat16", lambda: False)
    for start in (functools.partial(run_study, Study()), functools.partial(run_search, "single")):
        with pytest.raises(UsageError, match="--bfloat16 needs"):
            start(splits, tmp_path, settings={"bfloat16": True})
        assert not list(tmp_path.iterdir())


def test_tuning_first_serves_deep_and_a_newly_registered_method(monkeypatch, splits, tmp_path):
    class Novel(Single):
        name = "novel"

    asked = []

    def validation_nll(method, data, output_dir, runtime):
        asked.append(method)
        return 1 / len(asked)

    monkeypatch.setitem(registry.METHODS, "novel", Novel)
    monkeypatch.setattr(runner, "validation_nll", validation_nll)
    study = Study(methods=("deep", "single", "mimo_4", "novel"), seeds=1)
    result = run_study(study, splits, tmp_path, search=Search(trials=2))
    searches = [("single", 1), ("mimo", 4), ("novel", 1)]
    assert [(m.name, m.ensemble_size) for m in asked] == [s for s in searches for _ in range(2)]
    assert {name: runs[0].config["l2"] for name, runs in result.records.items()} == {
        "deep_8": asked[1].l2,
        "single": asked[1].l2,
        "mimo_4": asked[3].l2,
        "novel": asked[5].l2,
    }
    folders = sorted(path.name for path in (tmp_path / "tuning").iterdir())
    assert folders == ["mimo_4", "novel", "single"]


def test_a_shared_schedule_leaves_the_snapshots_their_cycles(trained, splits, tmp_path):
    study, settings = Study(methods=("single", "snapshot"), seeds=1), {"lr_schedule": "cosine"}
    records = run_study(study, splits, tmp_path, settings=settings).records
    assert [runs[0].config["lr_schedule"] for runs in records.values()] == ["cosine", "cyclic"]


def own_method(file, name):
    file.write_text(
        "import dataclasses\nfrom baselines.single import Single\n"
        "@dataclasses.dataclass(frozen=True, kw_only=True)\n"
        f"class Mine(Single):\n    name = {name!r}\n    knob: float = 1.0\nWIDTH = 8\n"
    )
    return file


def test_no_seed_is_added_to_a_method_whose_code_has_changed(trained, splits, tmp_path):
    file, folder = own_method(tmp_path / "mine.py", "edited"), tmp_path / "study"
    run_study(Study(methods=[file], seeds=1), splits, folder)
    file.write_text(file.read_text() + "# A comment is no change.\n")
    run_study(Study(methods=[file], seeds=2), splits, folder)
    file.write_text(file.read_text().replace("8", "16"))
    run_study(Study(methods=[file, "single"], seeds=1), splits, folder)
    with pytest.raises(UsageError, match=r"mine\.py has changed since .* move .*edited away"):
        run_study(Study(methods=[file], seeds=3), splits, folder)
    assert trained == ["edited/seed_0", "edited/seed_1", "single/seed_0"]


def test_an_edit_drops_a_runs_checkpoints_and_ends_a_search(splits, tmp_path, monkeypatch):
    file, checkpoint = own_method(tmp_path / "mine.py", "changed"), tmp_path / "checkpoints/fit.npz"
    monkeypatch.setattr("baselines.runs.runner.validation_nll", lambda *_: 1.0)
    run_search(str(file), splits, tmp_path / "search", Search(trials=1))
    for edit, is_kept in [("", False), ("# A comment.\n", True), ("DEPTH = 2\n", False)]:
        file.write_text(file.read_text() + edit)
        identity.drop_stale_checkpoints(registry.method_class(file)(), tmp_path)
        assert checkpoint.exists() == is_kept
        checkpoint.touch()
    with pytest.raises(UsageError, match="has changed since the trials"):
        run_search(str(file), splits, tmp_path / "search", Search(trials=2))


def test_a_sweep_varies_each_option_for_the_methods_that_have_it(splits, tmp_path):
    study = Study(methods=[own_method(tmp_path / "mine.py", "swept"), "mimo"], seeds=1)
    sweep = {"knob": ["2", 0.5], "lr_decay_epochs": ["5+9"]}
    records = run_study(study, splits, tmp_path / "study", sweep=sweep).records
    assert {name: runs[0].config.get("knob") for name, runs in records.items()} == {
        "swept,knob=2.0,lr_decay_epochs=5+9": 2,
        "swept,knob=0.5,lr_decay_epochs=5+9": 0.5,
        "mimo_3,lr_decay_epochs=5+9": None,
    }
    assert {runs[0].config["lr_decay_epochs"] for runs in records.values()} == {(5, 9)}
