"""One page, with its figures and tables as files, from finished runs, predictions or arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from metrics.cost import PAPER_WEIGHTS, normalize_weights
from metrics.errors import InputError
from metrics.predictions import Predictions
from metrics.report.choices import COLUMN_WIDTH, Choices
from sip17_core.files import StrPath

if TYPE_CHECKING:
    from metrics.report.notebook import Report

__all__ = ["evaluate", "write_report"]

Outputs = ArrayLike | Mapping[str, ArrayLike]


def write_report(
    paths: Iterable[StrPath] | StrPath,
    output_dir: StrPath,
    cost_weights: Sequence[float] = PAPER_WEIGHTS,
    scores: Mapping[str, Callable[[Predictions], ArrayLike]] | None = None,
    *,
    columns: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    column_width: float = COLUMN_WIDTH,
) -> Path:
    """Writes `report.html`, `summary.json`, `figures/` and `tables/`, and returns the page's path.

    Args:
        paths: Run folders, study folders, or other frameworks' predictions. Those on different data
            are set side by side.
        output_dir: A new or empty folder, or one that holds an earlier report.
        cost_weights: How much training time, evaluation time, parameters and any FLOPs count.
        scores: Your own scores by name. Each gives a number for every image, higher for less trust.
        columns: The measures of the main table, by their keys in `summary.json`.
        names: New names of configurations, data sets and columns, by their usual ones.
        column_width: Of figures and tables, in inches.

    Raises:
        InputError: There is no finished run, a file is damaged or too new, a column or name is
            unknown, or `output_dir` holds other files or cannot be written.
    """
    # Matplotlib and scikit-learn take seconds to import, and commands import this for `--help`.
    from metrics.report import folder, outline, page, study

    weights, choices = normalize_weights(cost_weights), Choices(columns, names or {}, column_width)
    output = Path(output_dir).expanduser()
    folder.check(output)
    paths = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    studies = study.load([Path(path).expanduser() for path in paths], scores)
    return folder.write(output, page.build(outline.outline(studies, weights, choices)))


def evaluate(
    *,
    labels: ArrayLike,
    probs: Outputs | None = None,
    logits: Outputs | None = None,
    unknown: Outputs | None = None,
    validation: tuple[Outputs, ArrayLike] | None = None,
    class_names: Sequence[str] | None = None,
    scores: Mapping[str, Callable[[Predictions], ArrayLike]] | None = None,
    columns: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    column_width: float = COLUMN_WIDTH,
) -> "Report":
    """Returns the report's `metrics`, `figures` and `tables` for arrays, and writes nothing.

    >>> report = evaluate(probs=[[0.9, 0.1], [0.4, 0.6], [0.5, 0.5]], labels=[0, 0, -1])
    >>> report.metrics["Model"]["accuracy"].mean
    0.5

    Args:
        labels: The test images' classes [N], and -1 for an unknown part.
        probs: Their probabilities as [N, K], [N, M, K] or [seeds, N, M, K], or a dict of several
            models' by name.
        logits: In place of `probs`.
        unknown: The same for unknown parts, if they are not among the test images.
        validation: The same for validation images, and their labels. With them come calibration,
            fitted voting rules and conformal sets.
        class_names: [K].
        scores: As for `write_report`.
        columns: Likewise.
        names: Likewise.
        column_width: Likewise.

    Raises:
        InputError: The arrays do not fit each other, or are not what they are given as.
    """
    from metrics.report import notebook, outline, study

    choices = Choices(columns, names or {}, column_width)
    if (probs is None) == (logits is None):
        raise InputError("Give either probs or logits, as in evaluate(probs=p, labels=y).")
    if validation is not None and not (isinstance(validation, tuple) and len(validation) == 2):
        raise InputError("validation is not a pair; give (outputs, labels).")
    key, values = ("probs", probs) if logits is None else ("logits", logits)
    splits: dict[str, tuple[object, object]] = {key: (values, labels)}
    splits |= {} if unknown is None else {"unknown": (unknown, None)}
    splits |= {} if validation is None else {"validation": validation}
    compared = study.compare(notebook.entries(key, splits, class_names), scores or {})
    return notebook.Report(outline.outline([compared], PAPER_WEIGHTS, choices))
