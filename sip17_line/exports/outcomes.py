"""What a threshold does to each class, with intervals, and what deserves a warning."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from metrics.policy import CannotCertifyError, Outcome, interval
from sip17_tfds.errors import some

MOST_ERROR = 0.05

Counts = Mapping[str, int]  # The fields of an `Outcome`.


@dataclasses.dataclass(frozen=True, eq=False)
class Judged:
    """A model's answers for N images.

    Attributes:
        parts: The true classes' names.
        labels: The names that the model gave.
        scores: Higher means less trust.
    """

    parts: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, rows: np.ndarray) -> "Judged":
        return Judged(self.parts[rows], self.labels[rows], self.scores[rows])

    def __add__(self, other: "Judged") -> "Judged":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Judged(*map(np.concatenate, pairs))

    @property
    def correct(self) -> np.ndarray:
        """Whether each image got its own class."""
        return self.parts == self.labels

    def outcome(self, threshold: float) -> dict[str, int]:
        """Returns the fields of the threshold's `Outcome`."""
        if not len(self):
            return vars(Outcome(0, 0, 0))
        return vars(Outcome.of(threshold, self.scores, self.correct))

    def by_class(self, threshold: float) -> dict[str, dict[str, int]]:
        """Returns `outcome` for each true class."""
        names, classes = np.unique(self.parts, return_inverse=True)
        accepted = self.scores < threshold
        masks = {"images": classes >= 0, "accepted": accepted, "wrong": accepted & ~self.correct}
        counts = {key: np.bincount(classes, mask).astype(int) for key, mask in masks.items()}
        return {str(n): {k: int(c[i]) for k, c in counts.items()} for i, n in enumerate(names)}


def check_every_class(parts: np.ndarray, class_names: Sequence[str], where: str) -> None:
    """Raises `CannotCertifyError` if a class is not among the images that set a threshold."""
    if absent := sorted(set(class_names).difference(parts.tolist())):
        raise CannotCertifyError(
            f"Cannot certify a threshold: {where} has no image of {some(absent)}, so nothing is "
            "known of how it fares; add images of it there."
        )


def share(count: int, total: int) -> str:
    """Returns a share with its counts and its 95% interval."""
    if not total:
        return "undefined (0 of 0)"
    low, high = interval(count, total)
    return f"{count / total:.1%} ({count:,} of {total:,}) [{low:.1%}, {high:.1%}]"


def total(classes: Mapping[str, Counts]) -> dict[str, int]:
    """Returns the sum of the classes' counts."""
    return {k: sum(c[k] for c in classes.values()) for k in ("images", "accepted", "wrong")}


def known_rows(classes: Mapping[str, Counts]) -> list[tuple[str, ...]]:
    """Returns a table of known classes, with its heading and the sum."""
    return [
        ("Known part", "Accepted", "Error among the accepted"),
        *(
            (name, share(c["accepted"], c["images"]), share(c["wrong"], c["accepted"]))
            for name, c in [*classes.items(), ("(all)", total(classes))]
        ),
    ]


def unknown_rows(
    classes: Mapping[str, Counts], heading: str = "Unknown part"
) -> list[tuple[str, ...]]:
    """Returns a table of unknown classes, the least caught first, with its heading and the sum."""
    ranked = sorted(classes.items(), key=lambda item: -item[1]["accepted"] / item[1]["images"])
    return [
        (heading, "Caught"),
        *(
            (name, share(c["images"] - c["accepted"], c["images"]))
            for name, c in [*ranked, ("(all)", total(classes))]
        ),
    ]


def warnings(known: Mapping[str, Counts], unknown: Mapping[str, Counts]) -> Iterator[str]:
    """Yields a line for each way in which these outcomes should keep a model off the line."""
    both = total(known)
    if both["wrong"] > MOST_ERROR * both["accepted"]:
        yield (
            f"{both['wrong'] / both['accepted']:.1%} of the accepted known parts have the wrong "
            f"label; bound that with --max_error={MOST_ERROR}, or add photos."
        )
    if names := [name for name, c in known.items() if 2 * c["wrong"] > c["accepted"]]:
        yield (
            f"Most accepted photos of {some(names)} get the wrong label; add photos of that "
            "class, and check its labels."
        )
    if names := [name for name, c in known.items() if 2 * c["accepted"] < c["images"]]:
        yield f"Most photos of {some(names)} are rejected; add photos of that class."
    if names := [name for name, c in unknown.items() if 2 * c["accepted"] > c["images"]]:
        yield (
            f"Most photos of the unknown part {some(names)} are accepted as a known one; train "
            "on it as a class, or lower --accept_rate."
        )


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns a table as indented lines, without characters that would steer a terminal."""
    shown = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    return [f"  {'   '.join(map(str.ljust, row, widths))}".rstrip() for row in shown]
