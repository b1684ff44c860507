"""Compares finished runs in one page, with its figures and tables as files beside it.

    sip17 report RUN_OR_STUDY... --output_dir=report

A path is a run folder, a study folder, or another framework's predictions as .npz files. Runs on
different data are set side by side.
"""

import dataclasses

from baselines.options import plugins
from metrics.cost import PAPER_WEIGHTS
from metrics.report import write_report
from metrics.report.choices import COLUMN_WIDTH
from sip17_core import flags
from sip17_core.options import option


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `sip17 report`."""

    output_dir: str = option(
        dataclasses.MISSING, "Where to write: a new or empty folder, or an earlier report's."
    )
    cost_weights: tuple[float, ...] = option(
        PAPER_WEIGHTS,
        "How much training time, evaluation time and parameters count in the cost. "
        "A fourth weight is for FLOPs.",
    )
    scores: tuple[str, ...] = option(
        (), "Your own scores for the report, as FILE.py:FUNCTION. Each takes a Predictions."
    )
    columns: tuple[str, ...] = option(
        (), "The main table's measures, by their keys in summary.json: accuracy,auroc/energy,flops."
    )
    rename: list[str] | None = option(  # noqa: RUF009
        None, "OLD:NEW for a configuration, a data set or a column's heading. May be repeated."
    )
    column_width: float = option(COLUMN_WIDTH, "Of figures and tables, in inches.")


def main(given: flags.Given) -> None:
    """Writes the report and prints the path of its page."""
    options = given.build(Options)
    scores = plugins.functions(options.scores)
    pairs = (text.partition(":") for text in options.rename or ())
    page = write_report(
        given.paths,
        options.output_dir,
        options.cost_weights,
        scores,
        columns=options.columns,
        names={old.strip(): new.strip() for old, _, new in pairs},
        column_width=options.column_width,
    )
    print(page)


def command() -> None:
    """The entry point of `sip17 report`."""
    flags.run(main, __doc__, Options, takes_paths=True)


if __name__ == "__main__":
    command()
