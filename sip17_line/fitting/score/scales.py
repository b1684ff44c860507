"""Brings a signal to one scale for every class: 0 at its median, and 1 at its ninth decile."""

from typing import NamedTuple, Self

import numpy as np

from sip17_line.backbones.graph import Graph

LEAST_SPREAD = 0.02

_SIGNIFICANT = 3.5  # Standard errors by which a class must differ to get a scale of its own.
_LEAST_OF_CLASS = 4


class Scale(NamedTuple):
    """A signal's centre and spread on known parts, `[K]` for the class that an image is named."""

    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        labels: np.ndarray | None,
        classes: int,
        least: float = LEAST_SPREAD,
        tighten: bool = False,
    ) -> Self:
        """Returns the scale of out-of-fold values `[N]`, which are NaN where there is none.

        A class keeps the common scale unless its photos plainly differ. A dozen cannot show a small
        difference, and a class that is lenient by chance draws the unknown parts. It only gets a
        wider one, unless `tighten`: another focus moves a class that varies little as far as any.
        """
        is_there = np.isfinite(values)
        values = values[is_there].astype(float) if is_there.any() else np.zeros(1)
        centre, ratio = np.full(classes, np.median(values)), np.ones(classes)
        if labels is None or not is_there.any():
            spread = np.quantile(values, 0.9) - centre
            return cls(centre, spread.clip(least))
        labels = labels[is_there]
        counts = np.bincount(labels, minlength=classes)
        if len(own := np.flatnonzero(counts >= _LEAST_OF_CLASS)) > 1:
            groups = [values[labels == label] for label in own]
            medians = np.array([np.median(group) for group in groups])
            widths = np.array([np.median(abs(g - m)) for g, m in zip(groups, medians, strict=True)])
            widths, errors = widths.clip(least / 2), 1 / np.sqrt(counts[own])
            width = np.quantile(widths, 0.5, method="lower")
            # The standard errors of a normal sample's median and median deviation.
            low = -np.inf if tighten else 0
            ratio[own] = np.exp(_shrunk(np.log(widths / width), 1.17 * errors).clip(low))
            errors *= 1.86 * width * ratio[own]
            centre[own] += _shrunk(medians - centre[own], errors).clip(low)
        spread = np.quantile((values - centre[labels]) / ratio[labels], 0.9) * ratio
        return cls(centre, spread.clip(least))

    def __call__(self, values: np.ndarray, labels: np.ndarray | int) -> np.ndarray:
        """Returns the values of images that were named `labels`, standardised."""
        return (values - self.centre[labels]) / self.spread[labels]

    def graph(self, g: Graph, values: str, label: str) -> str:
        """Adds the same to a graph."""
        centre, spread = (g("Gather", column, label) for column in self)
        return g("Div", g("Sub", values, centre), spread)


def _shrunk(differences: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Drops small differences and keeps large ones nearly whole: Breiman's non-negative garrote."""
    return differences * (1 - (_SIGNIFICANT * errors) ** 2 / (differences**2 + 1e-12)).clip(0)
