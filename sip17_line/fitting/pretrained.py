"""Fits the ensemble on a pretrained backbone, and scores every photo with it."""

import dataclasses
import functools

import numpy as np
import threadpoolctl

from sip17_core.errors import UsageError
from sip17_line import backbones
from sip17_line.backbones.resnet import ResNet
from sip17_line.exports import card, networks
from sip17_line.exports.inputs import Measured
from sip17_line.exports.learnt import Learnt
from sip17_line.exports.manifest import DAMAGE, FITTED_SCORE, LEARNT, NEIGHBOURS, NETWORK, SIZE
from sip17_line.exports.networks import Outputs
from sip17_line.exports.outcomes import Judged
from sip17_line.exports.thumbnails import Thumbnails
from sip17_line.fitting import choosing, from_cad
from sip17_line.fitting.ensemble.head import Raw, Rows
from sip17_line.fitting.examples import repeats, sessions
from sip17_line.fitting.features import changes, light
from sip17_line.fitting.features.framing import Framing
from sip17_line.fitting.fitted import Fitted, Task, judged
from sip17_line.fitting.inspection import Inspection
from sip17_line.fitting.sampling import FOLDS, assign_folds, balanced, in_threads, shuffled
from sip17_line.fitting.score import size
from sip17_line.fitting.score.damage import Inspector, Patches
from sip17_line.fitting.score.network import Network
from sip17_line.fitting.score.signals import MARGIN
from sip17_line.fitting.selection import choices, folds
from sip17_line.fitting.selection.design import MOST_VARIED
from sip17_line.fitting.threshold import left_out

_MOST_CROSS_VALIDATED = 1500
_FOLDS_FOR_FEW, _FEW, _FEW_WITH_COPIES = 12, 300, 600
_LEAST_TO_SCALE = 20
_CHANGED, _CHANGED_IF_INSPECTED = 36, 10  # Photos on which the report tries each everyday change.
_MOST_THUMBNAILS = 1000
_TOLERANCE = 0.02  # Of a score, whose spread is about 1.


# NumPy's and SciPy's BLAS threads spin against each other and against the backbone's.
@threadpoolctl.threadpool_limits.wrap(limits=1)
def train(task: Task) -> Fitted:
    """Chooses a design, fits it, and stages the network and the thumbnails."""
    return _Trainer(task).fitted()


class _Trainer:
    """Holds what the steps share: all that is learnt, and the photos that are cross-validated."""

    def __init__(self, task: Task) -> None:
        self.task, self.seed, self.load = task, task.options.seed, functools.cache(backbones.load)
        self.data, self.design, self.features, self.tried = choosing.choose(task, self.load)
        self.measurer, train = task.photos.measurer(self.data), self.data.train

        task.say(f"Training on {len(train):,} labelled photos.")
        points = self.features(train.images, self.design.views, "train")
        self.repeats = repeats.find(self._as_they_lie(points), train.labels)
        groups = choosing.groups_of(
            task, self.data, repeats.to_hold_out(self.repeats, train.labels)
        )
        varied = balanced(train.labels, task.photos.order(train.ids, self.seed), MOST_VARIED)
        rows = Rows(points, train.labels, groups)
        own = self.design.training_set(self.features, train.images, rows, varied)
        self.added = from_cad.add(task, self.data, self.design, self.features, own)
        self.training, self.photos = self.added.training, self.added.photos
        blocks = sessions.blocks(train.labels, groups, task.photos.sessions(train.ids))
        self.blocks = np.append(blocks, self.training.photos.groups[len(train) :])
        self.order = task.photos.order(self.photos.ids, self.seed)

        most = max(_MOST_CROSS_VALIDATED, 10 * self.training.classes)
        self.crossed = balanced(self.photos.labels, self.order, most)
        self.labels, self.is_own = self.photos.labels[self.crossed], self.crossed < len(train)

    def fitted(self) -> Fitted:
        """Returns the model's answers, once its files are staged."""
        task, data, crossed, is_own = self.task, self.data, self.crossed, self.is_own
        inspector, damage = self._inspected() if task.photos.inspect else (None, None)
        looks = self.design.looks(self.features, self.photos.images[crossed])
        network, unseen, distances = self._network(looks)
        network = dataclasses.replace(network, inspector=inspector)
        model = self._stage(network)

        task.say("Scoring the photos that were held out.")
        name, held = task.options.score or FITTED_SCORE, {}
        for title in ("validation", "test", "ood"):
            split = getattr(data, title)
            held[title] = network(split.images, self.measurer(split.ids), title)
        strangers = np.empty(0)
        if len(data.class_names) > 1 and name == FITTED_SCORE and is_own.any():
            shared = self.training.take(crossed), network.ensemble.nuisance, looks, distances
            strangers = left_out.scores(*shared, network.score, self.seed)
        chosen = dataclasses.replace(self.design, score=network.score).words() | self.added.words
        if name != FITTED_SCORE:
            chosen["Score"] = f"{name}, as given"
        if window := self.measurer.measuring.window:
            chosen["Damage"] = f"sought in patches of the whole {window}"
        out_of_fold = network.outputs(unseen, damage)
        is_guessed = np.isin(self.photos.ids[crossed], list(self.added.guessed))
        guesses = self.photos.parts[crossed][is_guessed]
        return Fitted(
            data=data,
            outputs=held,
            crossed=crossed[is_own],
            out_of_fold=out_of_fold[is_own],
            blocks=self.blocks[crossed][is_own],
            repeats=self.repeats,
            left_out=strangers,
            score=name,
            signals=network.score.weights | ({DAMAGE: 1.0} if inspector else {}),
            onnx=model,
            about={
                "Method": f"{self.features.kinds} kernel ridge members on a frozen backbone",
                "Pretrained weights": card.backbone_line(vars(self.load(self.design.backbone))),
            },
            chosen=chosen,
            tried=self.tried,
            changed=self._changed(network, name),
            guessed=self.added.guessed,
            guessed_out_of_fold=judged(out_of_fold[is_guessed], guesses, data.class_names, name),
            pairs=self.added.pairs,
        )

    def _as_they_lie(self, points: np.ndarray) -> np.ndarray:
        """Returns train's features without turning, after which equal parts would seem repeats."""
        if not self.design.framing.turned:
            return points
        whole = dataclasses.replace(self.features, framing=Framing(self.design.framing.side))
        return whole(self.data.train.images, [0])

    def _folds(self, count: int) -> np.ndarray:
        return assign_folds(self.labels, self.blocks[self.crossed], count, self.seed)

    def _network(self, looks: np.ndarray) -> tuple[Network, list[Raw], np.ndarray | None]:
        """Returns the network, its out-of-fold looks, and their distances to each class's sizes."""
        labels, classes, score = self.labels, self.training.classes, self.design.score
        rows = len(labels) + len(self.training.extra.labels)
        is_few = len(labels) < _FEW and rows <= _FEW_WITH_COPIES and not self.added.pairs
        assigned = self._folds(_FOLDS_FOR_FEW if is_few else FOLDS)
        unseen = folds.out_of_fold(self.training.take(self.crossed), looks, assigned, self.seed)
        gauge = distances = None
        if self.measurer.has_sizes:
            sizes = self.features.sizes(self.photos.images[self.crossed])
            sizes[~self.is_own] = np.nan  # A render's scale is a guess, and so is a guessed label.
            may_zoom = "size" in self.design.invariances
            gauge, distances, weight = size.learn(sizes, labels, classes, assigned, may_zoom)
            unseen = [size.weighed(look, distances) for look in unseen]
            score = dataclasses.replace(score, size=weight)
        # Guesses and renders would flatter, so they scale the score only where nothing else can.
        is_scaling = self.is_own | (self.is_own.sum() < _LEAST_TO_SCALE)
        scaling = [Raw(*(column[is_scaling] for column in look)) for look in unseen]
        score = choices.for_policy(score, self.task.policy, scaling, labels[is_scaling])
        temperature = folds.temperature(score.outputs(scaling).logits, labels[is_scaling])
        ensemble = self.training.learn(self.seed)
        network = Network(self.features, self.design.views, ensemble, score, temperature, gauge)
        return network, unseen, distances

    def _inspected(self) -> tuple[Inspector, np.ndarray]:
        """Returns the inspector, and the out-of-fold damage of the cross-validated photos."""
        self.task.say("Learning what good parts look like up close.")
        train, backbone = self.data.train, self.load(self.design.backbone)
        backbone = backbone if backbone.kind is ResNet else self.load(backbones.DEFAULT)
        rows, signals = self.order[self.order < len(train)], np.full(len(self.photos), np.nan)
        patches = Patches.of(backbone, self.task.photos.source.cache_dir)
        gains = light.gains(train.images, self.features.belt)[rows]
        inspector, signals[rows] = Inspection(
            patches, self.measurer, train.ids[rows], gains, self.seed
        ).learn(train.labels[rows], self.blocks[rows], np.isin(rows, self.crossed))
        return inspector, signals[self.crossed]

    def _stage(self, network: Network) -> bytes:
        """Writes the export's files, and returns the ONNX model once it is seen to be right."""
        photos, staged, rows = self.photos, self.task.staged, self.order[:4]
        model, some = network.to_onnx(photos.images.shape[1:]), photos.images[rows]
        (staged / NETWORK).write_bytes(model)
        shipped, measured = networks.from_onnx(model), list(self.measurer(photos.ids[rows]))
        _check(Outputs.joined([*map(shipped, some, measured)]), network(some, measured))
        # Upside down and in negative, it is far from the training photos and from any early answer.
        vector = 255 - some[0, ::-1]
        Learnt.of(photos.images, vector, shipped(vector)).save(staged / LEARNT)
        shown = balanced(photos.labels, self.order, _MOST_THUMBNAILS)
        points = network.embeddings(self.training.photos.features[shown])
        Thumbnails.of(points, photos.labels[shown], photos.images[shown]).save(staged / NEIGHBOURS)
        return model

    def _changed(self, network: Network, score: str) -> dict[str, dict[str, Judged]]:
        """Returns `Fitted.changed`."""
        data = self.data
        split = next((s for s in (data.test, data.validation) if len(s)), data.train)
        rows = np.arange(len(split))
        if split is data.train:
            is_spare = self.is_own & (self._folds(FOLDS) == 0)
            rest = self.training.take(self.crossed[~is_spare])
            if len(rows := self.crossed[is_spare]):
                network = dataclasses.replace(network, ensemble=rest.learn(self.seed))
        if not len(rows):
            return {}
        count = _CHANGED_IF_INSPECTED if network.inspector else _CHANGED
        rows = rows[balanced(split.labels[rows], shuffled(split.ids[rows], self.seed), count)]
        images, measured = split.images[rows], list(self.measurer(split.ids[rows]))

        def judge(images: np.ndarray, measured: list[Measured]) -> Judged:
            return judged(network(images, measured), split.parts[rows], data.class_names, score)

        unchanged = {"unchanged": judge(images, measured)}

        def swept(sweep: changes.Sweep) -> dict[str, Judged]:
            steps = {sweep.words.format(s): judge(*sweep(images, measured, s)) for s in sweep.steps}
            return unchanged | steps

        return dict(zip(changes.SWEEPS, in_threads(swept, changes.SWEEPS.values()), strict=True))


def _check(found: Outputs, expected: Outputs) -> None:
    # A training photo's distance to itself is all rounding, so the margin and the logits must do.
    names = {MARGIN, SIZE, DAMAGE}.intersection(expected.signals)
    gaps = [np.nan_to_num(found.signals[name] - expected.signals[name]) for name in names]
    gap = max(abs(own).max() for own in (*gaps, found.probs - expected.probs))
    if not gap <= _TOLERANCE or not np.allclose(found.distances, expected.distances, 1e-2, 1e-3):
        raise UsageError(
            f"The exported network differs from the fitted one (by {gap:.2g}), so nothing was "
            "exported; delete sip17_features in --data_dir, and fit again."
        )
