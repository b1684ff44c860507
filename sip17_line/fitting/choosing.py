"""Reads a fit's photos in the way that suits them."""

import dataclasses
import functools
import logging
from collections.abc import Callable

import numpy as np

from sip17_core.errors import UsageError
from sip17_line import backbones
from sip17_line.backbones.resnet import ResNet
from sip17_line.fitting import from_cad
from sip17_line.fitting.examples import repeats, sessions
from sip17_line.fitting.examples.photos import Photos
from sip17_line.fitting.features.pooled import Features
from sip17_line.fitting.fitted import Task
from sip17_line.fitting.sampling import FOLDS, assign_folds, balanced
from sip17_line.fitting.selection import choices
from sip17_line.fitting.selection.design import MOST_VARIED, Design
from sip17_tfds import Splits, errors, summary

IMAGE_SIZE = 112

_QUICK_SIDE = 64
_SAMPLE, _SAMPLE_OF_EACH, _LARGEST_SAMPLE = 300, 8, 1000


def choose(
    task: Task, load: Callable[[str], backbones.Backbone]
) -> tuple[Splits, Design, Features, list[choices.Tried]]:
    """Returns all photos as the design that suits a sample of train sees them, and that design."""
    photos, options, seed = task.photos, task.options, task.options.seed
    size, carve = options.image_size or IMAGE_SIZE, photos.carves(task.policy)
    colors = [True, False] if options.color is None else [options.color]
    canvases = photos.canvases(roomy=not photos.renders)
    data = photos.read(size, colors[0], canvases[0], carve)
    if photos.catalog.items:
        task.say(summary.describe(data))
        photos.source = dataclasses.replace(photos.source, pixel_scale=data.pixel_scale or "16bit")
    cache_dir = photos.source.cache_dir
    features = functools.cache(lambda name, side: Features.of(load(name), side, cache_dir))
    groups, order = groups_of(task, data), photos.order(data.train.ids, seed)
    own, labels = np.unique(data.train.labels, return_inverse=True)
    backbone = options.backbone
    if photos.renders:
        # Renders lie any way and come in every colour, which leaves little to choose.
        backbone, canvases = backbone or backbones.DEFAULT, canvases[:1]
        if not from_cad.photos_have_a_say(photos.renders, data):
            design, belt = from_cad.design(task, data, backbone, canvases[0], colors[0])
            return data, design, dataclasses.replace(features(backbone, size), belt=belt), []

    if not (measurer := photos.measurer(data)).has_sizes and not photos.renders:
        canvases = photos.canvases()
    count = max(2 * len(own), min(_LARGEST_SAMPLE, max(_SAMPLE, _SAMPLE_OF_EACH * len(own))))
    rows = balanced(labels, order, count)
    task.say(f"Trying what suits these photos, on {len(rows):,} of train.")
    ids, labels = data.train.ids[rows], labels[rows]
    blocks = sessions.blocks(labels, groups[rows], photos.sessions(ids))
    # No trial shows what another framing costs in damage found, for one class, or with renders.
    is_tried = len(own) > 1 and not (photos.inspect or photos.renders)
    sample = choices.Sample(
        lambda canvas, color: _again(photos, size, color, canvas, False, ids.tolist()).train.images,
        labels,
        groups[rows],
        assign_folds(labels, blocks, FOLDS, seed),
        balanced(labels, photos.order(ids, seed), MOST_VARIED),
        may_turn=measurer.has_outline and is_tried,
        has_sizes=measurer.has_sizes,
    )
    is_resnet = not backbone or load(backbone).kind is ResNet
    sides = [_QUICK_SIDE, size] if is_tried and is_resnet and not options.image_size else [size]
    chooser = choices.Chooser(sample, features, seed)
    design = chooser.choose(backbone, canvases, colors, sides, len(data.train))
    if (design.color, design.canvas) != (colors[0], data.canvas):
        scale = data.pixel_scale
        del data  # Two copies of all pixels would double the peak of memory.
        data = _again(photos, size, design.color, design.canvas, carve)
        data = dataclasses.replace(data, pixel_scale=scale)
    return data, design, chooser.features(design), chooser.tried


def groups_of(task: Task, data: Splits, repeated: np.ndarray | None = None) -> np.ndarray:
    """Returns the training photos' groups, or raises `UsageError` if they are too few.

    Once their repeats are known, those join the groups, and the warnings have been given.
    """
    train, groups = data.train, data.train.groups
    say = logging.getLogger(__name__).warning if repeated is None else lambda line: None
    if repeated is not None and len(train):
        groups = repeated if groups is None else repeats.joined(groups, repeated)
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
    # Where a group is too large to hold out, its repeats still stay together.
    apart = np.arange(len(train)) if repeated is None else repeated
    if groups is None or len(np.unique(groups)) < 2 * len(names):
        say(
            "Nearly all training photos are copies of a few, or parts of a few frames, so the "
            "out-of-fold figures will flatter; take photos in other poses."
        )
        return apart
    # Held out whole, a class would score as an unknown part and lift the threshold over those.
    whole = [
        name
        for label, name in enumerate(data.class_names)
        if len(own := groups[train.labels == label]) > 1 and (own == own[0]).all()
    ]
    if whole:
        say(
            f"All training photos of {errors.some(whole)} are copies or of one group, so their "
            "out-of-fold figures will flatter; take photos in other poses."
        )
    return np.where(np.isin(train.parts, whole), groups.max(initial=0) + 1 + apart, groups)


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
