"""What CAD files and unlabelled photos add to the training set of the labelled photos."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sip17_line.exports.records import Concern, Notice
from sip17_line.fitting.ensemble import transfer
from sip17_line.fitting.ensemble.head import Rows, spread_of
from sip17_line.fitting.ensemble.training_set import TrainingSet
from sip17_line.fitting.features import changes, light
from sip17_line.fitting.features.framing import Framing
from sip17_line.fitting.features.pooled import Features, chunks
from sip17_line.fitting.fitted import Fitted, Pair, Task
from sip17_line.fitting.sampling import balanced, shuffled
from sip17_line.fitting.score.signals import Score
from sip17_line.fitting.selection.design import MOST_VARIED, Design
from sip17_tfds import Split, Splits
from sip17_tfds.errors import some

if TYPE_CHECKING:  # It needs the `cad` extra.
    from sip17_line.fitting.examples.renders import Renders

RENDERS = 150  # Of each part.

_PAIRS = 4  # For each part, in the report.
_STAND_INS = 8  # Renders of a part without a photo that take the place of some.


class Added(NamedTuple):
    """The training with renders and guessed labels.

    Attributes:
        training: All that is learnt.
        photos: The images of `training.photos`: the labelled, the guessed, and then the stand-ins.
        guessed: The class of each unlabelled photo that was named, by its id.
        pairs: For each part with a CAD file, some of its photos beside their nearest renders.
        words: What was found, as a user is told it.
    """

    training: TrainingSet
    photos: Split
    guessed: dict[str, str]
    pairs: dict[str, list[Pair]]
    words: dict[str, str]


def photos_have_a_say(renders: "Renders", data: Splits) -> bool:
    """Returns whether the labelled photos are needed, and enough, to choose a design by."""
    classes = len(np.unique(data.train.labels))
    return not set(data.class_names) <= set(renders.names) and 2 <= classes <= len(data.train) / 2


def design(
    task: Task, data: Splits, backbone: str, canvas: int, color: bool
) -> tuple[Design, light.Belt]:
    """Returns the design where they are not, and its light. Renders take the copies' place."""
    assert task.photos.renders
    shown = data.train or task.photos.read_unlabelled(data) or task.photos.renders.split(data, 8)
    belt, score = light.belt_of(shown.images), Score(sure_below=0.0)
    ignored, whole = frozenset(changes.EVERYDAY), Framing(shown.images.shape[1])
    return Design(
        backbone, canvas, color, whole, match_light=bool(belt), invariances=ignored, score=score
    ), belt


def warnings(task: Task, fitted: Fitted) -> Iterator[Notice]:
    """Yields what a user must know of a model that has classes from CAD files."""
    if drawn := sorted(set(fitted.data.class_names).difference(task.photos.catalog.class_names)):
        text = (
            f"No labelled photo shows {some(drawn)}, so the accuracy on it is unmeasured. The "
            "station's audit measures it."
        )
        yield Notice(text, Concern.UNMEASURED, drawn)
    has_photos = len(fitted.data.train) or fitted.guessed
    if has_photos and fitted.pairs and all(own[0].photo is None for own in fitted.pairs.values()):
        yield Notice(
            "No photo shows a part that has a CAD file, so the model may know those parts by "
            "being rendered, and miss them on the line; add some to --unlabelled."
        )


def add(task: Task, data: Splits, design: Design, features: Features, own: TrainingSet) -> Added:
    """Returns `own`, the training set of `data.train`, with all that any CAD files teach."""
    if not task.photos.renders:
        return Added(own, data.train, {}, {}, {})
    words = task.photos.renders.estimate.words()
    task.say(f"Rendering. Scale: {words['Scale']}. Camera tilt: {words['Camera tilt']}.")
    drawn, names = task.photos.renders.split(data, RENDERS), np.array(data.class_names)
    plain, moves = _rows_of(drawn, design, features)
    own = dataclasses.replace(own, moves=own.moves.plus(moves), classes=len(names))

    unnamed = task.photos.read_unlabelled(data)
    points = features(unnamed.images, design.views, "unlabelled")
    labels = _guessed(own, plain, points)
    is_named = labels != transfer.UNNAMED
    guessed = _taken(dataclasses.replace(unnamed, labels=labels, parts=names[labels]), is_named)
    start = own.photos.groups.max(initial=-1) + 1
    rows = Rows(points[is_named], guessed.labels, start + np.asarray(guessed.groups))
    real, photos = own.photos.plus(rows), _joined(data.train, guessed)
    renders = transfer.aligned(plain, real)

    # The folds, the everyday copies and the thumbnails need images of every part.
    absent = np.flatnonzero(~np.isin(drawn.labels, real.labels))
    count = _STAND_INS * len(np.unique(drawn.labels[absent]))
    stand_ins = absent[balanced(drawn.labels[absent], np.arange(len(absent)), count)]
    start = real.groups.max(initial=-1) + 1
    rows = rows.plus(renders.take(stand_ins)._replace(groups=start + np.arange(len(stand_ins))))
    further = _joined(guessed, _taken(drawn, stand_ins))
    order = shuffled(further.ids, task.options.seed)
    varied = balanced(further.labels, order, max(0, MOST_VARIED - len(data.train)))
    without_copies = dataclasses.replace(
        design, turned=0, recoloured=0, mirror=False, outliers=False
    )
    training = own.plus(without_copies.training_set(features, further.images, rows, varied))
    others = renders.take(np.setdiff1d(np.arange(len(drawn)), stand_ins))

    near = transfer.partners(real, renders, spread_of(renders.features))[:, 0]
    pairs = {
        name: [
            Pair(photos.images[row], drawn.images[near[row]], row < len(data.train))
            for row in np.flatnonzero(photos.parts == name)[:_PAIRS]
        ]
        or [Pair(None, image, False) for image in drawn.images[drawn.parts == name][:_PAIRS]]
        for name in task.photos.renders.names
    }
    words["Renders"] = f"{len(drawn) // len(pairs)} of each of {len(pairs)} parts"
    if len(unnamed):
        words["Unlabelled photos"] = f"{len(guessed):,} of {len(unnamed):,} named by the model"
    return Added(
        dataclasses.replace(training, extra=training.extra.plus(others)),
        _joined(data.train, further),
        dict(zip(guessed.ids.tolist(), guessed.parts.tolist(), strict=True)),
        pairs,
        words,
    )


def _rows_of(drawn: Split, design: Design, features: Features) -> tuple[Rows, Rows]:
    """Returns the renders' rows, and the moves that they show."""
    each = np.concatenate([features.each(x, design.views) for x in chunks(drawn.images, "renders")])
    mean = each.mean(axis=1)  # Over the views.
    some = slice(None, None, 1 + len(mean) // MOST_VARIED)
    moves = [each[some, 0] - mean[some]] * (len(design.views) > 1)
    # The parts' renders of one number share their light, colour and belt, and little else.
    if (parts := len(np.unique(drawn.labels))) > 2:
        looks = mean.reshape(parts, -1, mean.shape[1]).mean(axis=0)
        moves.append(looks - looks.mean(axis=0))
    moved = np.concatenate([mean[:0], *moves])
    return (
        Rows(mean, drawn.labels, -1 - np.arange(len(mean))),
        Rows(moved, np.zeros(len(moved), int), np.full(len(moved), -1)),
    )


def _guessed(own: TrainingSet, renders: Rows, points: np.ndarray) -> np.ndarray:
    """Names unlabelled photos twice: the first names show how far the renders are from them."""
    labels = np.full(len(points), transfer.UNNAMED)
    if not len(points):
        return labels
    nuisance = dataclasses.replace(own, extra=renders).nuisance()
    for _ in range(2):
        named = Rows(points, labels, labels).take(labels != transfer.UNNAMED)
        known = own.photos.plus(transfer.aligned(renders, own.photos.plus(named)))
        known = known._replace(features=nuisance(known.features))
        labels = transfer.guess(known, nuisance(points), own.classes)
    return labels


def _taken(split: Split, rows: np.ndarray) -> Split:
    return Split(*(column[rows] for column in vars(split).values()))


def _joined(first: Split, second: Split) -> Split:
    columns = zip(vars(first).values(), vars(second).values(), strict=True)
    return Split(*map(np.concatenate, columns))
