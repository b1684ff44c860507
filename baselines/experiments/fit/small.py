"""`--small`: the line recipe's BatchEnsemble of LeNets, trained from nothing."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from baselines.experiments.fit import threshold
from baselines.experiments.fit.fitted import Fitted
from baselines.experiments.fit.options import Options
from baselines.experiments.fit.photos import Photos
from baselines.exporting import export
from metrics.policy import CannotCertifyError, Policy, images_needed
from metrics.predictions import Predictions
from sip17_line.manifest import DEFAULT_SCORE
from sip17_line.networks import Outputs
from sip17_tfds import Splits, reading, summary

IMAGE_SIZE = 32

_LEAST_TINT = 2  # Grey levels between a pixel's channels, on average.


def read(
    photos: Photos, options: Options, policy: Policy | None, say: Callable[[str], None]
) -> Splits:
    """Returns the pixels, or raises `CannotCertifyError` if training on them would be in vain."""
    size, canvas = options.image_size or IMAGE_SIZE, photos.canvases()[0]
    data = photos.read(size, options.color is not False, canvas, carve=True)
    if options.color is None and np.ptp(data.train.images, axis=-1).mean() < _LEAST_TINT:
        with reading.held_warnings():  # They have been given.
            data = photos.read(size, False, canvas, carve=True)
    say(summary.describe(data))
    new = photos.new_classes(data)
    threshold.check_classes(policy, data.validation.parts, data.class_names, new)
    if policy and len(data.validation) < images_needed(policy):
        raise CannotCertifyError(
            f"Cannot certify the target ({policy}) from {len(data.validation):,} validation "
            f"photos; at least {images_needed(policy):,} are needed. Add photos, or ask for less."
        )
    return data


def train(
    data: Splits,
    options: Options,
    run: Path,
    staged: Path,
    onnx: bool,
    say: Callable[[str], None],
) -> Fitted:
    """Trains in the folder `run`, from its checkpoint if any, and converts into `staged`."""
    from baselines.batchensemble import BatchEnsemble
    from baselines.runs import runner

    say(f"Training on {len(data.train):,} photos.")
    record = runner.train(BatchEnsemble(recipe="line", seed=options.seed), data, run)
    names = [name for name in ("validation", "test", "ood") if len(getattr(data, name))]
    splits = {name: Predictions.load(run / "predictions" / f"{name}.npz") for name in names}
    exported, model = export.stage(run, splits, staged, onnx)
    nothing = np.empty(0)
    return Fitted(
        data=data,
        outputs={k: Outputs(v.logits, np.asarray(v.distances), nothing) for k, v in splits.items()},
        crossed=np.arange(0),
        out_of_fold=Outputs(nothing, nothing, nothing),
        score=options.score or DEFAULT_SCORE,
        network=lambda pixels: Outputs(*exported(pixels), nothing),
        onnx=model,
        about={"Method": export.about(record)["Method"]},
        chosen={
            "Colour": "used" if data.preprocessing["color"] else "ignored",
            "Views": "every rotation and flip is taken to keep the label",
        },
    )
