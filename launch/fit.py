"""Makes a model of your parts from a folder of photos, with a threshold and a report.

    sip17 fit PHOTOS --output_dir=model
    sip17 predict --model_dir=model/export NEW_PHOTOS
    sip17 fit [PHOTOS] --cad=MESHES [--unlabelled=MORE_PHOTOS] --output_dir=model

PHOTOS has a folder for each part. Twelve photos of each are enough to start. No flag is needed.
"""

import dataclasses
import importlib
from pathlib import Path

from sip17_core import flags
from sip17_core.errors import UsageError
from sip17_core.options import option
from sip17_line import fitting
from sip17_line.exports import card, labelled, request, rules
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


@dataclasses.dataclass(frozen=True)
class _Output:
    output_dir: str = option(dataclasses.MISSING, "Where to write: a new or empty folder.")
    request: str | None = option(None, "A JSON file that holds the photos and all other flags.")


def main(given: flags.Given) -> None:
    """Fits, and prints what the export does to each class."""
    output, asked = Path(given.build(_Output).output_dir), _request(given)
    fit = importlib.import_module("baselines.experiments.fit") if asked.options.small else fitting
    manifest = fit.fit(
        asked.source,
        output,
        asked.rule.policy(),
        asked.options,
        unknown_dir=asked.unknown_dir,
        formats=asked.formats,
    )
    print(card.summary(manifest))
    print(f"\nExported {manifest.id} to {output / EXPORT}. The report is {output / REPORT}")


def _request(given: flags.Given) -> request.Request:
    if file := given.build(_Output).request:
        if others := [
            *given.paths,
            *(f"--{n}" for n in given.values if n not in given.of(_Output)),
        ]:
            raise UsageError(f"--request would ignore {others[0]}; drop one of the two.")
        return request.FORMAT.read_json(file)
    options, data, extra = given.build(fitting.Options), given.of(_Data), given.build(rules.Flags)
    needs_photos = given.paths or not (options.cad or options.reviewed_dir)
    source = labelled.source(given.paths, data) if needs_photos else Source(**data)
    rule = request.Rule.of(rules.policy(given.values))
    return request.Request(source, options, rule, extra.unknown_dir, extra.formats)


def command() -> None:
    """The entry point of `sip17 fit`."""
    flags.run(main, __doc__, _Output, fitting.Options, rules.Flags, _Data, takes_paths=True)


if __name__ == "__main__":
    command()
