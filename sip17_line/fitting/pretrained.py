"""Fits the ensemble on a pretrained backbone, and scores every photo with it."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import threadpoolctl

from sip17_core.errors import UsageError
from sip17_line import backbones
from sip17_line.exports import card, networks
from sip17_line.exports.learnt import Learnt
from sip17_line.exports.manifest import FITTED_SCORE, LEARNT, NEIGHBOURS, NETWORK
from sip17_line.exports.networks import Outputs
from sip17_line.exports.outcomes import Judged
from sip17_line.exports.thumbnails import Thumbnails
from sip17_line.fitting import from_cad
from sip17_line.fitting.ensemble.head import Raw, Rows
from sip17_line.fitting.examples import sessions
from sip17_line.fitting.examples.photos import Photos
from sip17_line.fitting.features import changes, light
from sip17_line.fitting.features.pooled import Features
from sip17_line.fitting.fitted import Fitted, Task, judged
from sip17_line.fitting.sampling import FOLDS, assign_folds, balanced, shuffled
from sip17_line.fitting.score.network import Network
from sip17_line.fitting.score.signals import MARGIN
from sip17_line.fitting.selection import choices, folds
from sip17_line.fitting.selection.design import MOST_VARIED, Design
from sip17_tfds import Split, Splits, errors, summary

IMAGE_SIZE = 112

_SAMPLE, _SAMPLE_OF_EACH, _LARGEST_SAMPLE = 300, 8, 1000
_MOST_CROSS_VALIDATED = 1500
_FOLDS_FOR_FEW, _FEW = 12, 300
_LEAST_TO_SCALE = 20
_CHANGED = 36  # Photos on which the report tries each everyday change.
_MOST_THUMBNAILS = 1000
_TOLERANCE = 0.02  # Of a score, whose spread is about 1.


# NumPy's and SciPy's BLAS threads spin against each other and against the backbone's.
@threadpoolctl.threadpool_limits.wrap(limits=1)
def train(task: Task) -> Fitted:
    """Chooses a design, fits it, and stages the network and the thumbnails."""
    options, seed = task.options, task.options.seed
    load = functools.cache(backbones.load)
    data, design, features, tried = _choose(task, load)
    train, groups = data.train, _groups(task, data, warn=False)
    blocks = sessions.blocks(train.labels, groups, task.photos.sessions(train.ids))

    task.say(f"Training on {len(train):,} labelled photos.")
    rows = Rows(features(train.images, design.views, "train"), train.labels, groups)
    varied = balanced(train.labels, task.photos.order(train.ids, seed), MOST_VARIED)
    added = from_cad.Added(
        design.training_set(features, train.images, rows, varied), train, {}, {}, {}
    )
    if task.photos.renders:
        added = from_cad.add(task, data, design, features, added.training)
    training, photos = added.training, added.photos
    blocks = np.append(blocks, training.photos.groups[len(train) :])
    order = task.photos.order(photos.ids, seed)

    crossed = balanced(photos.labels, order, max(_MOST_CROSS_VALIDATED, 10 * training.classes))
    is_few = len(crossed) < _FEW and not task.photos.renders
    labels, count = photos.labels[crossed], _FOLDS_FOR_FEW if is_few else FOLDS
    assigned = assign_folds(labels, blocks[crossed], count, seed)
    looks = design.looks(features, photos.images[crossed])
    unseen = folds.out_of_fold(training.take(crossed), looks, assigned, seed)
    # Guesses and renders would flatter, so they scale the score only where nothing else can.
    is_own = crossed < len(train)
    is_scaling = is_own if is_own.sum() >= _LEAST_TO_SCALE else np.ones_like(is_own)
    scaling = [Raw(*(column[is_scaling] for column in look)) for look in unseen]
    score = choices.for_policy(design.score, task.policy, scaling, labels[is_scaling])
    temperature = folds.temperature(score.outputs(scaling).logits, labels[is_scaling])
    network = Network(features, design.views, training.learn(seed), score, temperature)
    model = _stage(network, photos, training.photos, order, task.staged)

    task.say("Scoring the photos that were held out.")
    name = options.score or FITTED_SCORE
    held = {s: network(getattr(data, s).images, s) for s in ("validation", "test", "ood")}
    probed, probe = next((s for s in (data.test, data.validation) if len(s)), train), network
    spare = np.arange(len(probed))
    if probed is train:
        is_spare = is_own & (assign_folds(labels, blocks[crossed], FOLDS, seed) == 0)
        if len(spare := crossed[is_spare]):
            probe = dataclasses.replace(
                network, ensemble=training.take(crossed[~is_spare]).learn(seed)
            )
    spare = spare[balanced(probed.labels[spare], shuffled(probed.ids[spare], seed), _CHANGED)]
    changed = _changed(
        probed.images[spare],
        lambda x: judged(probe(x), probed.parts[spare], data.class_names, name),
    )
    chosen = dataclasses.replace(design, score=score).words() | added.words
    if name != FITTED_SCORE:
        chosen["Score"] = f"{name}, as given"
    out_of_fold = network.outputs(unseen)
    is_guessed = np.isin(photos.ids[crossed], list(added.guessed))
    guesses = photos.parts[crossed][is_guessed]
    return Fitted(
        data=data,
        outputs=held,
        crossed=crossed[is_own],
        out_of_fold=out_of_fold[is_own],
        blocks=blocks[crossed][is_own],
        score=name,
        signals=score.sums[FITTED_SCORE],
        onnx=model,
        about={
            "Method": f"{features.kinds} kernel ridge members on a frozen backbone",
            "Pretrained weights": card.backbone_line(vars(load(design.backbone))),
        },
        chosen=chosen,
        tried=tried,
        changed=changed,
        guessed=added.guessed,
        guessed_out_of_fold=judged(out_of_fold[is_guessed], guesses, data.class_names, name),
        pairs=added.pairs,
    )


def _choose(
    task: Task, load: Callable[[str], backbones.Backbone]
) -> tuple[Splits, Design, Features, list[choices.Tried]]:
    """Returns all photos as the design that suits a sample of train sees them, and that design."""
    photos, options, seed = task.photos, task.options, task.options.seed
    size, carve = options.image_size or IMAGE_SIZE, photos.carves(task.policy)
    colors = [True, False] if options.color is None else [options.color]
    canvases = photos.canvases()
    data = photos.read(size, colors[0], canvases[0], carve)
    if photos.catalog.items:
        task.say(summary.describe(data))
        photos.source = dataclasses.replace(photos.source, pixel_scale=data.pixel_scale or "16bit")
    features = functools.cache(lambda name: Features.of(load(name), size, photos.source.cache_dir))
    groups, order = _groups(task, data), photos.order(data.train.ids, seed)
    own, labels = np.unique(data.train.labels, return_inverse=True)
    backbone = options.backbone
    if photos.renders:
        # Renders lie any way and come in every colour, which leaves little to choose.
        backbone, canvases = backbone or backbones.DEFAULT, canvases[:1]
        if (
            set(data.class_names) <= set(photos.renders.names)
            or not 2 <= len(own) <= len(labels) / 2
        ):
            shown = data.train if len(labels) else photos.read_unlabelled(data)
            belt = light.belt_of((shown or photos.renders.split(data, 8)).images)
            design = choices.for_renders(backbone, canvases[0], colors[0], bool(belt))
            return data, design, dataclasses.replace(features(backbone), belt=belt), []

    count = max(2 * len(own), min(_LARGEST_SAMPLE, max(_SAMPLE, _SAMPLE_OF_EACH * len(own))))
    rows = balanced(labels, order, count)
    task.say(f"Trying what suits these photos, on {len(rows):,} of train.")
    ids, labels = data.train.ids[rows], labels[rows]
    blocks = sessions.blocks(labels, groups[rows], photos.sessions(ids))
    sample = choices.Sample(
        lambda canvas, color: _again(photos, size, color, canvas, False, ids.tolist()).train.images,
        labels,
        groups[rows],
        assign_folds(labels, blocks, FOLDS, seed),
        balanced(labels, photos.order(ids, seed), MOST_VARIED),
    )
    chooser = choices.Chooser(sample, features, seed)
    design = chooser.choose(backbone, canvases, colors, len(data.train))
    if (design.color, design.canvas) != (colors[0], canvases[0]):
        scale = data.pixel_scale
        del data  # Two copies of all pixels would double the peak of memory.
        data = _again(photos, size, design.color, design.canvas, carve)
        data = dataclasses.replace(data, pixel_scale=scale)
    return data, design, chooser.features(design), chooser.tried


def _stage(network: Network, train: Split, rows: Rows, order: np.ndarray, staged: Path) -> bytes:
    """Writes the export's files, and returns the ONNX model once it is seen to be the network."""
    model, some = network.to_onnx(train.images.shape[1:]), train.images[order[:4]]
    (staged / NETWORK).write_bytes(model)
    shipped = networks.from_onnx(model)
    _check(Outputs.joined([shipped(image) for image in some]), network(some))
    # Upside down and in negative, it is far from the training photos and from any early answer.
    vector = 255 - some[0, ::-1]
    Learnt.of(train.images, vector, shipped(vector)).save(staged / LEARNT)
    shown = balanced(train.labels, order, _MOST_THUMBNAILS)
    points = network.embeddings(rows.features[shown])
    Thumbnails.of(points, train.labels[shown], train.images[shown]).save(staged / NEIGHBOURS)
    return model


def _changed(
    images: np.ndarray, judge: Callable[[np.ndarray], Judged]
) -> dict[str, dict[str, Judged]]:
    """Returns `Fitted.changed`."""
    if not len(images):
        return {}
    unchanged = {"unchanged": judge(images)}
    return {
        title: unchanged
        | {sweep.words.format(s): judge(changes.copies(images, sweep.at(s))) for s in sweep.steps}
        for title, sweep in changes.SWEEPS.items()
    }


def _groups(task: Task, data: Splits, warn: bool = True) -> np.ndarray:
    """Returns the training photos' groups, or raises `UsageError` if they are too few."""
    train, say = data.train, logging.getLogger(__name__).warning if warn else lambda line: None
    drawn = task.photos.renders.names if task.photos.renders else []
    names = [name for name in data.class_names if name not in drawn or name in train.parts]
    if lost := sorted(set(names).difference(train.parts.tolist())):
        raise UsageError(f"Class {lost[0]!r} has no training photo that can be used; add some.")
    if len(train) < 2 * len(names):
        if drawn:
            return np.arange(len(train))
        raise UsageError(
            f"{len(train)} photos of {len(names)} classes leave none to check the model "
            "on; take about twelve of each part."
        )
    if train.groups is None or len(np.unique(train.groups)) < 2 * len(names):
        say(
            "Nearly all training photos are copies of a few, or parts of a few frames, so the "
            "out-of-fold figures will flatter; take photos in other poses."
        )
        return np.arange(len(train))
    # Held out whole, a class would score as an unknown part and lift the threshold over those.
    whole = [
        name
        for label, name in enumerate(data.class_names)
        if len(own := train.groups[train.labels == label]) > 1 and (own == own[0]).all()
    ]
    if whole:
        say(
            f"All training photos of {errors.some(whole)} are copies or of one group, so their "
            "out-of-fold figures will flatter; take photos in other poses."
        )
    apart = train.groups.max(initial=0) + 1 + np.arange(len(train))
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


def _check(found: Outputs, expected: Outputs) -> None:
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
