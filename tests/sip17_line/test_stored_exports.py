"""What a release's `sip17 fit` stored must open in every later one. Never make it anew.

Release 232f86a stored `format_2`, and d5fecd7 `format_3`.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from metrics.policy import AcceptRate
from sip17_line import Classifier, onnx_model
from sip17_line.exports.calibrate import calibrate

TESTS = Path(__file__).parents[1]
STORED = TESTS / "format_2"


def assert_same(decision, stored):
    for name in ("label", "decision", "reason", "model", "runner_up"):
        assert getattr(decision, name) == stored[name]
    assert decision.box == (stored["box"] and tuple(stored["box"]))
    assert decision.score == pytest.approx(stored["score"], abs=0.05)
    for part, expected in zip(decision.parts, stored["parts"], strict=True):
        assert_same(part, expected)


@pytest.mark.parametrize(
    "name", ["format_2/fit", "format_2/frame_fit", "format_3/frame_fit", "format_3/cad_fit"]
)
def test_an_export_decides_as_it_did(name):
    fit = TESTS / name
    classifier = Classifier.load(fit)
    answers = json.loads(fit.with_name("answers.json").read_text())
    for sample, stored in answers[fit.name].items():
        assert_same(classifier.decide(fit.parent / "samples" / sample), stored)


def test_it_is_calibrated_twice_with_its_onnx_folder(photos, tmp_path):
    calibrate(STORED / "fit", photos / "test", tmp_path / "once", AcceptRate(0.5))
    calibrate(tmp_path / "once", photos / "validation", tmp_path / "twice")
    session = onnx_model.session((tmp_path / "twice/onnx/model.onnx").read_bytes())
    pixels = np.fromfile(tmp_path / "twice/onnx/vectors/00.raw", np.uint8).reshape(1, 48, 48, 3)
    expected = Classifier.load(STORED / "fit").decide(pixels[0]).score
    assert session.run(["score"], {"images": pixels})[0] == pytest.approx(expected, abs=1e-3)
