"""Makes a new export of the same model, with a threshold from new labelled photos.

    sip17 calibrate --model_dir=model/export PHOTOS --output_dir=strict --max_error=0.02

PHOTOS has a folder for each part, and must not have trained the model. No TensorFlow is needed.
"""

import dataclasses

from metrics.uncertainty import SCORES
from sip17_core import flags
from sip17_core.options import check, option
from sip17_line.exports import card, labelled, rules
from sip17_line.exports.calibrate import calibrate
from sip17_line.exports.manifest import FITTED_SCORE
from sip17_tfds import Source


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `sip17 calibrate`."""

    model_dir: str = option(dataclasses.MISSING, "An export, which stays as it is.")
    output_dir: str = option(dataclasses.MISSING, "Where to write: a new or empty folder.")
    score: str | None = option(None, "By default the export's.", choices=(FITTED_SCORE, *SCORES))

    def __post_init__(self) -> None:
        check(self)


def main(given: flags.Given) -> None:
    """Writes the export and prints what its policy does."""
    options, extra = given.build(Options), given.build(rules.Flags)
    manifest = calibrate(
        options.model_dir,
        labelled.source(given.paths, given.of(Source)),
        options.output_dir,
        rules.policy(given.values),
        score=options.score,
        unknown_dir=extra.unknown_dir,
        formats=extra.formats,
    )
    print(card.summary(manifest), f"\nExported {manifest.id} to {options.output_dir}", sep="\n")


def command() -> None:
    """The entry point of `sip17 calibrate`."""
    classes = (Options, rules.Flags, Source)
    flags.run(main, __doc__, *classes, exclude=labelled.NOT_FLAGS, takes_paths=True)


if __name__ == "__main__":
    command()
