"""Fits the ensemble on a pretrained backbone, and scores every photo with it."""

import dataclasses
import functools
import logging

import numpy as np
import threadpoolctl

from metrics.errors import UsageError
from sip17_line import backbones
from sip17_line.exports import card, networks
from sip17_line.exports.manifest import FITTED_SCORE, NEIGHBOURS, NETWORK
from sip17_line.exports.networks import Outputs
from sip17_line.exports.thumbnails import Thumbnails
from sip17_line.fitting import choices, folds, network
from sip17_line.fitting.features import Features
from sip17_line.fitting.fitted import Fitted, Task
from sip17_line.fitting.head import Head, Raw, Rows
from sip17_line.fitting.photos import Photos, balanced, shuffled
from sip17_line.fitting.signals import MARGIN
from sip17_tfds import Split, Splits, errors, summary

IMAGE_SIZE = 112

_SAMPLE, _SAMPLE_OF_EACH, _LARGEST_SAMPLE = 300, 8, 1000
_MOST_CROSS_VALIDATED = 1500
_FOLDS, _FOLDS_FOR_FEW, _FEW = 5, 12, 300
_MOST_THUMBNAILS = 1000
_TOLERANCE = 0.02  # Of a score, whose spread is about 1.


# NumPy's and SciPy's BLAS threads spin against each other and against the backbone's.
@threadpoolctl.threadpool_limits.wrap(limits=1)
def train(task: Task) -> Fitted:
    """Chooses a design, fits it, and stages the network and the thumbnails."""
    photos, options, policy, staged, say = (
        task.photos,
        task.options,
        task.policy,
        task.staged,
        task.say,
    )
    size, seed = options.image_size or IMAGE_SIZE, options.seed
    colors = [True, False] if options.color is None else [options.color]
    canvases = photos.canvases()
    data = photos.read(size, colors[0], canvases[0], photos.is_plenty)
    say(summary.describe(data))
    groups = _groups(data)
    load = functools.cache(backbones.load)
    features_of = functools.cache(
        lambda name: Features.of(load(name), size, photos.source.cache_dir)
    )

    order, classes = shuffled(data.train.ids, seed), len(data.class_names)
    count = max(2 * classes, min(_LARGEST_SAMPLE, max(_SAMPLE, _SAMPLE_OF_EACH * classes)))
    sample = balanced(data.train.labels, order, count)
    say(f"Trying what suits these photos, on {len(sample):,} of train.")
    photos.source = dataclasses.replace(photos.source, pixel_scale=data.pixel_scale or "16bit")
    ids = data.train.ids[sample].tolist()
    chooser = choices.Chooser(
        lambda canvas, color: _again(photos, size, color, canvas, False, ids).train.images,
        data.train.labels[sample],
        groups[sample],
        features_of,
        seed,
    )
    design = chooser.choose(options.backbone, canvases, colors, len(data.train))
    backbone, features = load(design.backbone), features_of(design.backbone)
    if (design.color, design.canvas) != (colors[0], canvases[0]):
        scale = data.pixel_scale
        del data  # Two copies of all pixels would double the peak of memory.
        data = _again(photos, size, design.color, design.canvas, photos.is_plenty)
        data = dataclasses.replace(data, pixel_scale=scale)
        order, groups = shuffled(data.train.ids, seed), _groups(data)

    def of(name: str) -> np.ndarray:
        images = getattr(data, name).images
        return features(images, design.views, name if len(images) else "")

    say(f"Training on {len(data.train):,} photos.")
    rows = Rows(of("train"), data.train.labels, groups)
    extra = choices.extra_rows(design, data.train.images, rows, features)
    head = Head.fit(rows.plus(extra), classes, features.kinds, seed)
    crossed = balanced(rows.labels, order, max(_MOST_CROSS_VALIDATED, 10 * classes))
    some = rows.take(crossed)
    count = _FOLDS_FOR_FEW if len(crossed) < _FEW else _FOLDS
    extra = extra.take(np.isin(extra.groups, some.groups))
    unseen = folds.out_of_fold(some, extra, classes, features.kinds, count, seed)
    score = choices.for_policy(design.score, policy, unseen, some.labels)
    temperature = folds.temperature(unseen.votes, some.labels)

    def outputs(raw: Raw) -> Outputs:
        distances = np.exp(raw.log_distance)
        return Outputs(raw.votes * temperature, distances, np.empty(0), score.signals(raw))

    shape = data.train.images.shape[1:]
    model = network.build(features.extractor.model, shape, design.views, head, score, temperature)
    (staged / NETWORK).write_bytes(model)
    shipped = networks.from_onnx(model)
    _check(shipped, data.train, outputs(head(rows.features[order[:4]])), order[:4])
    shown = balanced(rows.labels, order, _MOST_THUMBNAILS)
    points = (rows.features[shown] - head.mean) * head.scale @ network.projection(head)
    points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-12
    Thumbnails.of(points, rows.labels[shown], data.train.images[shown]).save(staged / NEIGHBOURS)

    say("Scoring the photos that were held out.")
    held = {name: outputs(head(of(name))) for name in ("validation", "test", "ood")}
    chosen = dataclasses.replace(design, score=score).words()
    if options.score not in (None, FITTED_SCORE):
        chosen["Score"] = f"{options.score}, as given"
    about = {
        "Method": f"{features.kinds} kernel ridge members on a frozen backbone",
        "Pretrained weights": card.backbone_line(vars(backbone)),
    }
    return Fitted(
        data=data,
        outputs=held,
        crossed=crossed,
        out_of_fold=outputs(unseen),
        score=options.score or FITTED_SCORE,
        signals=score.sums[FITTED_SCORE],
        onnx=model,
        about=about,
        chosen=chosen,
        tried=chooser.tried,
    )


def _groups(data: Splits) -> np.ndarray:
    """Returns the training photos' groups, or raises `UsageError` if they are too few."""
    train = data.train
    if lost := sorted(set(data.class_names).difference(train.parts.tolist())):
        raise UsageError(f"Class {lost[0]!r} has no training photo that can be used; add some.")
    if len(train) < 2 * len(data.class_names):
        raise UsageError(
            f"{len(train)} photos of {len(data.class_names)} classes leave none to check the model "
            "on; take about twelve of each part."
        )
    if train.groups is None or len(np.unique(train.groups)) < 2 * len(data.class_names):
        logging.getLogger(__name__).warning(
            "Nearly all training photos are copies of a few, so the out-of-fold figures will "
            "flatter; take photos in other poses."
        )
        return np.arange(len(train))
    # Held out whole, a class would score as an unknown part and lift the threshold over those.
    whole = [
        name
        for label, name in enumerate(data.class_names)
        if len(own := train.groups[train.labels == label]) > 1 and (own == own[0]).all()
    ]
    if whole:
        logging.getLogger(__name__).warning(
            f"All training photos of {errors.some(whole)} are copies or of one group, so their "
            "out-of-fold figures will flatter; take photos in other poses."
        )
    apart = train.groups.max() + 1 + np.arange(len(train))
    return np.where(np.isin(train.parts, whole), apart, train.groups)


def _again(
    photos: Photos, size: int, color: bool, canvas: int, carve: bool, only: list[str] | None = None
) -> Splits:
    """Reads photos once more, without the warnings that the first reading gave."""
    logger = logging.getLogger("sip17_tfds")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        return photos.read(size, color, canvas, carve, only)
    finally:
        logger.setLevel(level)


def _check(shipped: networks.Network, train: Split, expected: Outputs, rows: np.ndarray) -> None:
    found = Outputs.joined([shipped(image) for image in train.images[rows]])

    # A training photo's distance to itself is all rounding, so the margin and the logits must do.
    gap = max(
        abs(found.signals[MARGIN] - expected.signals[MARGIN]).max(),
        abs(found.probs - expected.probs).max(),
    )
    if not gap <= _TOLERANCE or not np.allclose(found.distances, expected.distances, 1e-2, 1e-3):
        raise UsageError(
            f"The exported network differs from the fitted one (by {gap:.2g}), so nothing was "
            "exported; delete sip17_features in --data_dir, and fit again."
        )
