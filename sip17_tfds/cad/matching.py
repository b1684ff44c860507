"""Finds the scale and the camera's tilt at which the meshes' outlines explain those in photos.

An outline is its convex hull's support function: how far it reaches in each direction. That needs
no render, and does not mind the holes that highlights cut into a silhouette. The photos are
modelled as a mixture of the meshes, in shares that are fitted too, and of unknown parts of any
size. So a class may be absent, or be most of the photos.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sip17_tfds.cad import views
from sip17_tfds.cad.meshes import Mesh

TILTS = tuple(range(0, 71, 5))
STEP = 0.02  # Between two scales, in their logarithm.

_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_WAYS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)
_VIEWS = 500
_MOST_CORNERS = 200
_SHAPE_ERROR = 0.03  # The usual root mean square between two outlines of one view, at size 1.
_SPREADS = (0.03, 0.06, 0.1, 0.16, 0.25)
_UNKNOWN_SHARE, _UNKNOWN_RANGE = 0.2, 2.5  # The range of sizes is in their logarithm.
_CLEAR = 4.0  # A gain in log-likelihood that is no accident.


class Match(NamedTuple):
    """The likeliest camera."""

    pixels_per_mm: float
    spread: float  # The standard deviation of the scale's logarithm from photo to photo.
    tilt: float
    tilts: tuple[float, float]  # Those that are about as likely.
    quarter_turns: int
    named: np.ndarray  # Each outline's mesh, or -1 where an unknown part explains it better.
    rival: float | None  # A distant scale that is about as likely.

    @property
    def explained(self) -> float:
        """The share of outlines that have a mesh."""
        return float(np.mean(self.named >= 0))


def match(
    meshes: Sequence[Mesh],
    outlines: Sequence[np.ndarray],
    labels: Sequence[int],
    pixels_per_mm: float | None = None,
    tilt: float | None = None,
) -> Match:
    """Returns the camera for outlines `[N, 2]` whose labels index `meshes`, or are -1 for any."""
    model = _Mixture(meshes, outlines, labels, pixels_per_mm)
    coarse = TILTS[::3] if tilt is None else (tilt,)
    model.set_unknown(coarse)
    turned = [max(model.fit(t, turns, 0.08)[0].max() for t in coarse) for turns in range(4)]
    # Few parts have an outline that tells a picture from one that is upside down.
    handicap = np.array([0, 1, 2, 1]) * (_CLEAR + 0.05 * len(outlines))
    turns = int(np.argmax(turned - handicap))

    tilts = np.array(TILTS if tilt is None else coarse, float)
    scores = np.array([model.fit(t, turns, 0.08)[0] for t in tilts])  # [tilts, scales]
    best = float(tilts[scores.max(axis=1).argmax()])
    likely = tilts[scores.max(axis=1) > scores.max() - _CLEAR / 2]
    fits = {spread: model.fit(best, turns, spread) for spread in _SPREADS}
    # A wider spread must earn its place, or three photos would fit anything.
    spread = max(fits, key=lambda each: fits[each][0].max() - _CLEAR * each)
    by_scale, named = fits[spread]
    at = by_scale.argmax()
    distant = np.where(abs(model.scales - model.scales[at]) > 0.25, scores.max(axis=0), -np.inf)
    is_rivalled = distant.max() > scores.max() - _CLEAR
    return Match(
        float(np.exp(model.scales[at])),
        spread,
        best,
        (float(likely.min()), float(likely.max())),
        turns,
        named[at],
        float(np.exp(model.scales[distant.argmax()])) if is_rivalled else None,
    )


class _Mixture:
    """The likelihood of P outlines under M meshes, at S scales."""

    def __init__(
        self,
        meshes: Sequence[Mesh],
        outlines: Sequence[np.ndarray],
        labels: Sequence[int],
        pixels_per_mm: float | None,
    ) -> None:
        self._meshes, self._labels = meshes, np.array(labels)
        reaches = np.array([(outline @ _WAYS).max(axis=0) for outline in outlines], np.float32)
        self._shapes, self._sizes = _describe(reaches)
        self._seen: dict[float, tuple[np.ndarray, np.ndarray]] = {}
        sizes = np.log([np.linalg.norm(mesh.corners, axis=1).max() for mesh in meshes])
        low, high = np.median(self._sizes) - [sizes.max() + 0.5, sizes.min() - 1.5]
        self.scales = STEP * np.arange(np.floor(low / STEP), np.ceil(high / STEP))
        if pixels_per_mm:
            self.scales = np.log(pixels_per_mm) + STEP * np.arange(-40, 41)
        self._is_settled, self._unknown = bool(pixels_per_mm), np.empty(0)

    def set_unknown(self, tilts: Sequence[float]) -> None:
        """Models an unknown part as one that is shaped like any mesh at any tilt."""
        alike = [self._alike(tilt, turns).mean(axis=1) for tilt in tilts for turns in (0, 1)]
        self._unknown = (np.mean(alike, axis=0) + 1e-4) * STEP / _UNKNOWN_RANGE

    def fit(self, tilt: float, turns: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns for each scale the log-likelihood, and `Match.named`."""
        photos, meshes, count = len(self._sizes), len(self._meshes), len(self.scales)
        ratios = self._sizes[:, None] - self._views(tilt)[1] - np.float32(self.scales[0])
        bins = (ratios / STEP + 1.5).astype(int).clip(0, count + 1)  # The outer two are dropped.
        bins += np.arange(photos * meshes).repeat(_VIEWS).reshape(photos, -1) * (count + 2)
        alike = self._alike(tilt, turns).ravel()
        mass = np.bincount(bins.ravel(), alike, photos * meshes * (count + 2)) / _VIEWS
        kernel = ndimage.gaussian_filter1d(np.eye(count), spread / STEP, mode="constant")
        mass = mass.reshape(-1, count + 2)[:, 1:-1].T.astype(np.float32)
        each = (kernel.astype(np.float32) @ mass).reshape(count, photos, meshes)

        unknown, is_open = (_UNKNOWN_SHARE * self._unknown).astype(np.float32), self._labels < 0
        known = each[:, np.arange(photos), self._labels]  # [S, P]
        named = np.tile(self._labels, (count, 1))
        if is_open.any():
            free, shares = each[:, is_open], np.full((count, meshes, 1), 1 / meshes, np.float32)
            for _ in range(8):  # Expectation and maximisation, with one photo's worth of prior.
                total = free @ shares + unknown[is_open, None]
                shares = shares * (free.transpose(0, 2, 1) @ (1 / total)) + 1 / meshes
                shares /= shares.sum(axis=1, keepdims=True)
            known[:, is_open] = (free @ shares)[..., 0]
            named[:, is_open] = (free * shares.transpose(0, 2, 1)).argmax(axis=2)
        score = np.log(known + unknown).sum(axis=1)
        if self._is_settled:
            score[np.arange(count) != count // 2] = -np.inf
        return score, np.where(known > unknown, named, -1)

    def _alike(self, tilt: float, turns: int) -> np.ndarray:
        """Returns `[P, M * views]`, 1 for the same shape, and falling off with a long tail."""
        own = np.roll(self._shapes, turns * len(_ANGLES) // 4, axis=1)
        shapes = self._views(tilt)[0]
        squares = np.square(own).sum(axis=1)[:, None] + np.square(shapes).sum(axis=1)
        squares -= 2 * own @ shapes.T
        closeness = 1 / (1 + squares / np.float32(len(_ANGLES) * _SHAPE_ERROR**2))
        return np.square(np.square(closeness))

    def _views(self, tilt: float) -> tuple[np.ndarray, np.ndarray]:
        if tilt not in self._seen:
            reaches = []
            for mesh in self._meshes:
                view = views.view(mesh, (abs(tilt - 5), tilt + 5), 0, np.arange(_VIEWS))
                points = view.project(_few(mesh.corners))
                reaches.append((points.transpose(1, 0, 2) @ _WAYS).max(axis=0))
            self._seen[tilt] = _describe(np.concatenate(reaches))
        return self._seen[tilt]


def _few(corners: np.ndarray) -> np.ndarray:
    """Returns the corners that reach furthest in some directions."""
    if len(corners) <= _MOST_CORNERS:
        return corners
    ways = np.random.default_rng(0).normal(size=(3, 2 * _MOST_CORNERS)).astype(np.float32)
    return corners[np.unique((corners @ ways).argmax(axis=0))]


def _describe(reaches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns support functions `[N, D]` centred and at size 1, and the sizes' logarithm."""
    centred = reaches - reaches @ _WAYS.T @ _WAYS * (2 / len(_ANGLES))
    sizes = centred.mean(axis=1)
    return centred / sizes[:, None] - 1, np.log(sizes)
