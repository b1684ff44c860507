"""Measures an export on labelled photos, or compares two exports photo by photo.

    sip17 evaluate --model_dir=model/export PHOTOS
    sip17 evaluate --model_dir=old/export --model_dir=new/export PHOTOS --output=photos.csv

PHOTOS has a folder for each part. A part that an export does not know counts as unknown to it.
"""

import dataclasses
from pathlib import Path

from sip17_core import flags
from sip17_core.errors import UsageError
from sip17_core.options import option
from sip17_line.exports import evaluate, labelled
from sip17_tfds import Source


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `sip17 evaluate`."""

    model_dir: list[str] = option(dataclasses.MISSING, "An export. Give it twice to compare two.")  # noqa: RUF009
    output: str | None = option(None, "A CSV file to write, with a row for each photo.")


def main(given: flags.Given) -> None:
    """Prints each export's figures, and then their differences."""
    options = given.build(Options)
    if len(options.model_dir) > 2:
        raise UsageError(f"--model_dir was given {len(options.model_dir)} times; give one or two.")
    found = evaluate.evaluate(options.model_dir, labelled.source(given.paths, given.of(Source)))
    for name, folder, each in zip("AB", options.model_dir, found, strict=False):
        title = f"{name}: export {each.manifest.id} in {folder}, on {len(each.ids):,} photos"
        print(f"{title}, with 95% intervals", each.summary(), "", sep="\n")
    if len(found) == 2:
        print(evaluate.comparison(*found))
    if options.output:
        evaluate.write_rows(Path(options.output), found)


def command() -> None:
    """The entry point of `sip17 evaluate`."""
    flags.run(main, __doc__, Options, Source, exclude=labelled.NOT_FLAGS, takes_paths=True)


if __name__ == "__main__":
    command()
