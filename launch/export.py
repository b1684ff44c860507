"""Turns a finished run into a model that names a part or asks for a person.

    sip17 export --run_dir=runs/first --output_dir=export

The threshold is picked on the validation split, by one of three rules:

    --accept_rate=0.95
    --max_error=0.02 --confidence=0.95
    --missort_cost=20 --check_cost=1 --unknown_share=0.05 --unknown_dir=odd_parts
"""

import dataclasses

from baselines.errors import UsageError
from baselines.exporting import card
from baselines.exporting.export import export
from baselines.options import flags
from baselines.options.fields import check, option
from metrics.policy import AcceptRate, LeastCost, MaxError, Policy
from metrics.uncertainty import SCORES
from sip17_line.manifest import DEFAULT_SCORE, DEFAULT_VOTING, VOTING


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `sip17 export`."""

    run_dir: str = option(dataclasses.MISSING, "The folder of a finished run.")
    output_dir: str = option(dataclasses.MISSING, "Where to write: a new or empty folder.")
    score: str = option(DEFAULT_SCORE, "What the threshold applies to.", choices=SCORES)
    voting: str = option(DEFAULT_VOTING, "How the members pick the label.", choices=tuple(VOTING))
    accept_rate: float = option(AcceptRate.accept_rate, "The share of known parts to accept.")
    max_error: float | None = option(None, "A bound on the error among accepted known parts.")
    confidence: float = option(MaxError.confidence, "How sure the bound of --max_error must be.")
    missort_cost: float | None = option(None, "The cost of accepting a wrong label.")
    check_cost: float | None = option(None, "The cost of a manual check, in the same unit.")
    unknown_share: float = option(
        LeastCost.unknown_share, "The share of unknown parts that the costs should expect."
    )
    unknown_dir: str | None = option(
        None, "Photos of unknown parts for --unknown_share, none of them from the ood split."
    )

    def __post_init__(self) -> None:
        check(self)


def main(given: flags.Given) -> None:
    """Writes the export and prints what its policy does."""
    options = given.build(Options)
    manifest = export(
        options.run_dir,
        options.output_dir,
        _policy(given),
        score=options.score,
        voting=options.voting,
        unknown_dir=options.unknown_dir,
    )
    print(card.summary(manifest), f"Exported to {options.output_dir}", sep="\n")


def _policy(given: flags.Given) -> Policy:
    """Returns the rule whose flags were given."""
    rules = [rule for rule in (AcceptRate, MaxError, LeastCost) if given.of(rule)] or [AcceptRate]
    typed = [f"--{name}" for rule in rules for name in list(given.of(rule))[:1]]
    if len(rules) > 1:
        raise UsageError(f"{' and '.join(typed)} belong to different rules; give one rule.")
    for field in dataclasses.fields(rules[0]):
        if field.default is dataclasses.MISSING and field.name not in given.values:
            raise UsageError(f"{typed[0]} needs --{field.name}; give both.")
    return rules[0](**given.of(rules[0]))


def command() -> None:
    """The entry point of `sip17 export`."""
    flags.run(main, __doc__, Options)


if __name__ == "__main__":
    command()
