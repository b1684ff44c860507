"""Turns a finished run into a model that names a part or asks for a person.

    sip17 export --run_dir=runs/first --output_dir=export

The threshold is picked on the validation split, by one of three rules:

    --accept_rate=0.95
    --max_error=0.02 --confidence=0.95
    --missort_cost=20 --check_cost=1 --unknown_share=0.05 --unknown_dir=odd_parts
"""

import dataclasses

from baselines.exporting.export import export
from metrics.uncertainty import SCORES
from sip17_core import flags
from sip17_core.options import check, option
from sip17_line.exports import card, rules
from sip17_line.exports.manifest import DEFAULT_SCORE, DEFAULT_VOTING, VOTING


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `sip17 export`."""

    run_dir: str = option(dataclasses.MISSING, "The folder of a finished run.")
    output_dir: str = option(dataclasses.MISSING, "Where to write: a new or empty folder.")
    score: str = option(DEFAULT_SCORE, "What the threshold applies to.", choices=SCORES)
    voting: str = option(DEFAULT_VOTING, "How the members pick the label.", choices=tuple(VOTING))
    code: tuple[str, ...] = option(
        (), "The Python files of the run's method or architecture, if you did not train with them."
    )

    def __post_init__(self) -> None:
        check(self)


def main(given: flags.Given) -> None:
    """Writes the export and prints what its policy does."""
    options, extra = given.build(Options), given.build(rules.Flags)
    manifest = export(
        options.run_dir,
        options.output_dir,
        rules.policy(given.values),
        score=options.score,
        voting=options.voting,
        unknown_dir=extra.unknown_dir,
        formats=extra.formats,
        code=options.code,
    )
    print(card.summary(manifest), f"\nExported {manifest.id} to {options.output_dir}", sep="\n")


def command() -> None:
    """The entry point of `sip17 export`."""
    flags.run(main, __doc__, Options, rules.Flags)


if __name__ == "__main__":
    command()
