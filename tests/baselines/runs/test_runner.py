import dataclasses
import errno
import json
import shutil

import filelock
import numpy as np
import pytest

from baselines import backend
from baselines.errors import DivergedError, UsageError
from baselines.exporting.export import export
from baselines.models import weights
from baselines.options.runtime import Runtime
from baselines.runs.runner import train, validation_nll
from baselines.single import Single
from baselines.trained import load_run
from metrics.predictions import Predictions
from metrics.report import write_report
from sip17_core.errors import InputError
from sip17_tfds import Source

QUIET = Runtime(progress=False)


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run("single"), tmp_path / "run")


def method_of(run, **changes):
    return Single(**json.loads((run / "run.json").read_text())["config"] | changes)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_finished_run_is_kept_as_it_is(run, splits):
    before = contents(run)
    assert train(method_of(run), splits, run, QUIET).metrics["accuracy"] > 0.9
    assert contents(run) == before


def test_other_settings_or_data_are_refused_by_name(run, splits):
    before = contents(run)
    with pytest.raises(UsageError, match="seed is 0 there and 4 here"):
        train(method_of(run, seed=4), splits, run, QUIET)
    with pytest.raises(UsageError, match="data_fingerprint is"):
        train(method_of(run), dataclasses.replace(splits, fingerprint="new"), run, QUIET)
    assert contents(run) == before


def test_someones_files_are_refused_and_left_alone(splits, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(UsageError, match=r"other files, such as thesis\.tex"):
        train(Single(), splits, tmp_path, QUIET)
    with pytest.raises(UsageError, match="is a file"):
        train(Single(), splits, tmp_path / "thesis.tex", QUIET)
    assert contents(tmp_path) == {tmp_path / "thesis.tex": b"mine"}


def test_a_run_has_one_writer(run, splits):
    with filelock.FileLock(run / ".lock"), pytest.raises(UsageError, match="Another process"):
        train(method_of(run), splits, run, QUIET)


def test_a_diverged_run_gives_advice_and_is_not_finished(splits, tmp_path):
    with pytest.raises(DivergedError, match="try a tenth"):
        train(Single(base_learning_rate=1e4, train_epochs=5), splits, tmp_path, QUIET)
    with pytest.raises(UsageError, match="no finished run"):
        load_run(tmp_path)


def test_a_full_disk_leaves_the_last_checkpoint_to_go_on_from(run, splits, tmp_path, monkeypatch):
    folder, saves, savez = tmp_path / "full", [], np.savez

    def fill_up(file, **arrays):
        saves.append(file)
        if len(saves) == 3:
            file.write(b"PK")
            raise OSError(errno.ENOSPC, "No space left on device")
        savez(file, **arrays)

    monkeypatch.setattr(np, "savez", fill_up)
    runtime = Runtime(progress=False, checkpoint_interval=5)
    with pytest.raises(OSError, match=r"No space.*fit_0"):
        train(method_of(run), splits, folder, runtime)
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["fit_0.npz"]
    assert weights.restore(folder / "checkpoints/fit_0.npz", {})["steps"] == 40
    train(method_of(run), splits, folder, runtime)
    resumed, whole = (Predictions.load(f / "predictions/ood.npz").logits for f in (folder, run))
    np.testing.assert_array_equal(resumed, whole)


def test_a_damaged_or_newer_model_is_refused(run):
    with np.load(run / "model.npz") as stored:
        arrays = dict(stored)
    np.savez(run / "model.npz", **arrays | {"format_version": 3})
    with pytest.raises(InputError, match="newer"):
        load_run(run)
    np.savez(run / "model.npz", **arrays | {"member_0/conv_0/kernel": np.zeros(3, np.float32)})
    with pytest.raises(InputError, match=r"damaged.*conv_0/kernel"):
        load_run(run)


def test_colour_and_another_size_train_without_unknown_parts(photos, tmp_path):
    source = Source(manual_dir=photos / "train", image_size=41, color=True)
    record = train(Single(train_epochs=2), source, tmp_path, QUIET)
    assert not {"dq1", "nra", "ood_auroc"} & record.metrics.keys()
    assert not (tmp_path / "predictions/ood.npz").exists()
    assert load_run(tmp_path).network(np.zeros((2, 41, 41, 3))).shape == (2, 1, 3)


def test_shift_evaluation_can_be_added_to_a_finished_run(run, splits, photos):
    runtime = Runtime(progress=False, eval_shift=True, shift_dir=str(photos / "test"))
    train(method_of(run), splits, run, runtime)
    stored = {path.stem: Predictions.load(path) for path in run.glob("predictions/shift/*.npz")}
    clean = Predictions.load(run / "predictions/test.npz")
    assert len(stored) == 21
    np.testing.assert_allclose(stored["extra"].logits, clean.logits, atol=1e-5)
    assert clean.distances.mean() < stored["occlusion_1"].distances.mean()
    assert stored["occlusion_1"].distances.mean() < stored["occlusion_5"].distances.mean()


def test_a_trial_needs_neither_test_nor_ood(run, splits, tmp_path):
    blind = dataclasses.replace(splits, test=None, ood=None)
    expected = json.loads((run / "run.json").read_text())["metrics"]["validation_nll"]
    assert validation_nll(method_of(run), blind, tmp_path / "trial", QUIET) == pytest.approx(
        expected
    )


def test_asking_for_an_absent_gpu_is_an_error(splits, tmp_path):
    if backend.tf.config.list_physical_devices("GPU"):
        pytest.skip("this machine has a GPU")
    with pytest.raises(UsageError, match="no CUDA GPU"):
        train(Single(), splits, tmp_path, Runtime(use_gpu=True))


def test_an_extra_folder_skips_damage_warns_of_leaks_and_replaces_no_other(
    run, splits, photos, tmp_path, caplog
):
    extra = shutil.copytree(photos / "train", tmp_path / "extra")
    (extra / "bar/junk.png").write_text("junk")
    lenient = dataclasses.replace(splits, skip_damaged=True)
    train(method_of(run), lenient, run, Runtime(shift_dir=str(extra)))
    assert "72 of 72 --shift_dir images are identical" in caplog.text
    with pytest.raises(UsageError, match="of other images"):
        train(method_of(run), splits, run, Runtime(shift_dir=str(photos / "test")))


def test_a_run_that_lost_a_file_says_how_to_make_it_again(run, splits, tmp_path):
    method, before = method_of(run), Predictions.load(run / "predictions/ood.npz")
    (run / "predictions/ood.npz").unlink()
    for use in (lambda: train(method, splits, run), lambda: write_report(run, tmp_path / "report")):
        with pytest.raises(InputError, match=r"ood\.npz is missing or damaged.*delete"):
            use()
    (run / "run.json").unlink()
    train(method, splits, run, QUIET)
    np.testing.assert_array_equal(
        Predictions.load(run / "predictions/ood.npz").logits, before.logits
    )


def test_a_record_that_lacks_an_inner_key_is_damaged(run, tmp_path):
    (run / "run.json").write_text((run / "run.json").read_text().replace('"canvas"', '"other"'))
    with pytest.raises(InputError, match=r"damaged \('canvas' is missing"):
        export(run, tmp_path / "export")


def test_a_score_that_never_varies_is_not_exported(run, tmp_path):
    with pytest.raises(UsageError, match="could reject nothing"):
        export(run, tmp_path / "export", score="epistemic")


def test_a_loaded_network_takes_bytes_as_well_as_floats(run, splits):
    network, images = load_run(run).network, splits.test.images
    np.testing.assert_allclose(network(images), network(images / 255), atol=1e-4)


def test_a_report_names_an_unfinished_run_whatever_its_folder(run, tmp_path, unrendered):
    (shutil.copytree(run, tmp_path / "half_done") / "run.json").unlink()
    assert "half_done" in write_report(tmp_path, tmp_path / "report").read_text()
