"""Compares finished runs in one page, with its figures and tables as files beside it.

    sip17 report RUN_OR_STUDY... --output_dir=report

A path is a run folder, a study folder, or another framework's predictions as .npz files.
"""

import dataclasses

from baselines.options import plugins
from metrics.cost import PAPER_WEIGHTS
from metrics.report import write_report
from sip17_core import flags
from sip17_core.options import option


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `sip17 report`."""

    output_dir: str = option(
        dataclasses.MISSING, "Where to write: a new or empty folder, or an earlier report's."
    )
    cost_weights: tuple[float, ...] = option(
        PAPER_WEIGHTS, "How much training time, evaluation time and parameters count in the cost."
    )
    scores: tuple[str, ...] = option(
        (), "Your own scores for the report, as FILE.py:FUNCTION. Each takes a Predictions."
    )


def main(given: flags.Given) -> None:
    """Writes the report and prints the path of its page."""
    options = given.build(Options)
    scores = plugins.functions(options.scores)
    print(write_report(given.paths, options.output_dir, options.cost_weights, scores))


def command() -> None:
    """The entry point of `sip17 report`."""
    flags.run(main, __doc__, Options, takes_paths=True)


if __name__ == "__main__":
    command()
