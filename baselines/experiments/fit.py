"""`sip17_line.fitting.fit`, with `--small`: a BatchEnsemble of LeNets, trained from nothing."""

import importlib.util
from typing import Any

import numpy as np

from baselines.errors import UsageError
from baselines.exporting import export
from metrics.policy import CannotCertifyError, Policy, images_needed
from sip17_core import files
from sip17_line import fitting
from sip17_line.exports.manifest import DEFAULT_SCORE, Manifest
from sip17_line.exports.networks import Outputs
from sip17_line.exports.request import Options
from sip17_line.fitting.fitted import Fitted, Task
from sip17_line.fitting.threshold import basis
from sip17_line.fitting.workflow import RUN
from sip17_tfds import Source, Splits, reading, summary

__all__ = ["Options", "fit"]

IMAGE_SIZE = 32

_MIN_CHROMA = 2  # Grey levels between a pixel's channels, on average.


def fit(
    photos: files.StrPath | Source,
    output_dir: files.StrPath,
    policy: Policy | None = None,
    options: Options | None = None,
    **rest: Any,
) -> Manifest:
    """Does what `sip17_line.fitting.fit` does, and also takes `Options(small=True)`."""
    trainer = _train if options and options.small else None
    return fitting.fit(photos, output_dir, policy, options, trainer=trainer, **rest)


def _read(task: Task) -> Splits:
    """Returns the pixels, or raises `CannotCertifyError` if training on them would be in vain."""
    photos, options, policy = task.photos, task.options, task.policy
    size, canvas = options.image_size or IMAGE_SIZE, photos.canvases()[0]
    data = photos.read(size, options.color is not False, canvas, carve=True)
    if options.color is None and np.ptp(data.train.images, axis=-1).mean() < _MIN_CHROMA:
        with reading.held_warnings():  # They have been given.
            data = photos.read(size, False, canvas, carve=True)
    task.say(summary.describe(data))
    new = photos.new_classes(data)
    basis.check_classes(policy, data.validation.parts, data.class_names, new)
    if policy and len(data.validation) < images_needed(policy):
        raise CannotCertifyError(
            f"Cannot certify the target ({policy}) from {len(data.validation):,} validation "
            f"photos; at least {images_needed(policy):,} are needed. Add photos, or ask for less."
        )
    return data


def _train(task: Task) -> Fitted:
    """Trains in the fit's folder `run`, from its checkpoint if any, and stages the network."""
    if not importlib.util.find_spec("tensorflow"):
        raise UsageError("--small needs TensorFlow; leave it out, or run `pip install .`.")
    data, options = _read(task), task.options
    run = task.claim() / RUN
    from baselines.batchensemble import BatchEnsemble
    from baselines.runs import runner

    task.say(f"Training on {len(data.train):,} photos.")
    record = runner.train(BatchEnsemble(recipe="line", seed=options.seed), data, run)
    splits = record.predictions(run)
    model = export.stage(run, splits, task.staged, task.as_onnx)
    nothing = np.empty(0)
    return Fitted(
        data=data,
        outputs={k: Outputs(v.logits, np.asarray(v.distances), nothing) for k, v in splits.items()},
        crossed=np.arange(0),
        out_of_fold=Outputs(nothing, nothing, nothing),
        score=options.score or DEFAULT_SCORE,
        onnx=model,
        about={"Method": export.about(record)["Method"]},
        chosen={
            "Colour": "used" if data.preprocessing["color"] else "ignored",
            "Views": "every rotation and flip is taken to keep the label",
        },
    )
