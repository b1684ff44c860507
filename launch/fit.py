"""Makes a model of your parts from a folder of photos, with a threshold and a report.

    sip17 fit PHOTOS --output_dir=model
    sip17 predict --model_dir=model/export NEW_PHOTOS
    sip17 fit [PHOTOS] --cad=MESHES [--unlabelled=MORE_PHOTOS] --output_dir=model

PHOTOS has a folder for each part. Twelve photos of each are enough to start. No flag is needed.
"""

import dataclasses
import importlib
from collections.abc import Iterator
from pathlib import Path

from sip17_core import flags
from sip17_core.options import option
from sip17_line import fitting
from sip17_line.exports import card, labelled, rules
from sip17_line.fitting.workflow import EXPORT, REPORT
from sip17_tfds import Source

_Data = dataclasses.make_dataclass(
    "_Data",
    [
        (f.name, f.type, dataclasses.field(default=f.default, metadata=f.metadata))
        for f in dataclasses.fields(Source)
        if f.name not in ("dataset", "manual_dir", "image_size", "color", "test_on_real")
    ],
)
_PATHS = (
    "backbone",
    "background",
    "cad",
    "unlabelled",
    "data_dir",
    "labels",
    "ood_dataset",
    "unknown_dir",
)


@dataclasses.dataclass(frozen=True)
class _Output:
    output_dir: str = option(dataclasses.MISSING, "Where to write: a new or empty folder.")


def main(given: flags.Given) -> None:
    """Fits, and prints what the export does to each class."""
    output, extra = Path(given.build(_Output).output_dir), given.build(rules.Flags)
    options, data = given.build(fitting.Options), given.of(_Data)
    fit = importlib.import_module("baselines.experiments.fit") if options.small else fitting
    manifest = fit.fit(
        Source(**data) if options.cad and not given.paths else labelled.source(given.paths, data),
        output,
        rules.policy(given.values),
        options,
        unknown_dir=extra.unknown_dir,
        formats=extra.formats,
        arguments=list(_repeatable(given)),
    )
    print(card.summary(manifest))
    print(f"\nExported {manifest.id} to {output / EXPORT}. The report is {output / REPORT}")


def _repeatable(given: flags.Given) -> Iterator[str]:
    """Yields the flags with which another fit, from any folder, repeats this one."""
    for name, value in given.values.items():
        if name in _PATHS and Path(value).exists():
            value = Path(value).absolute()
        if name not in ("output_dir", "reviewed_dir"):
            yield f"--{name}={','.join(map(str, value)) if isinstance(value, tuple) else value}"


def command() -> None:
    """The entry point of `sip17 fit`."""
    flags.run(main, __doc__, _Output, fitting.Options, rules.Flags, _Data, takes_paths=True)


if __name__ == "__main__":
    command()
