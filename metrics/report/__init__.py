"""One page, with its figures and tables as files, from finished runs or bare predictions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from metrics.cost import PAPER_WEIGHTS, normalize_weights
from metrics.predictions import Predictions
from sip17_core.files import StrPath

__all__ = ["write_report"]


def write_report(
    paths: Iterable[StrPath] | StrPath,
    output_dir: StrPath,
    cost_weights: Sequence[float] = PAPER_WEIGHTS,
    scores: Mapping[str, Callable[[Predictions], ArrayLike]] | None = None,
) -> Path:
    """Writes `report.html`, `summary.json`, `figures/` and `tables/`, and returns the page's path.

    Args:
        paths: Run folders, study folders, or other frameworks' predictions, all on the same data.
        output_dir: A new or empty folder, or one that holds an earlier report.
        cost_weights: How much training time, evaluation time and parameters count.
        scores: Your own scores by name. Each gives a number for every image, higher for less trust.

    Raises:
        InputError: There is no finished run, a file is damaged or too new, the runs differ in their
            data, or `output_dir` holds other files or cannot be written.
    """
    # Matplotlib and scikit-learn take seconds to import, and commands import this for `--help`.
    from metrics.report import folder, page, study

    weights = normalize_weights(cost_weights)
    output = Path(output_dir).expanduser()
    folder.check(output)
    paths = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    contents = page.build(study.load([Path(path).expanduser() for path in paths], scores), weights)
    return folder.write(output, contents)
