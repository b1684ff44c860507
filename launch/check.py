"""Shows what is understood of your photos, and trains nothing.

    sip17 check PHOTOS
    sip17 check FRAMES --frames
    sip17 check [PHOTOS] --cad=MESHES
    sip17 check PHOTOS --backbone=timm/resnet18.a1_in1k

It prints the layout, each class with its counts, what is left out, and the copies. It writes a
page with each class as the network will see it. Give it the data flags that you will train with.

The exit status is 0 if every image was read, 2 if some were not, and 1 if the data is refused.
"""

import dataclasses
from pathlib import Path
from typing import Any

from sip17_core import flags, folder
from sip17_core.errors import UsageError
from sip17_core.options import option
from sip17_line import fitting
from sip17_tfds import Source
from sip17_tfds.source import AUTO_CANVAS

SOME_UNREADABLE = 2

# What `sip17 fit` shows its backbone.
_FOR_A_BACKBONE: dict[str, Any] = {"image_size": 112, "color": True, "canvas": AUTO_CANVAS}


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `sip17 check`."""

    output_dir: str = option("check", "Where to write: a new or empty folder, or a check's.")
    backbone: str | None = option(
        None,
        "A pretrained network, such as timm/resnet18.a1_in1k, that looks for wrong labels. "
        "Images are then by default 112 pixels wide, in colour and on a canvas.",
    )
    frames: bool = option(False, "The photos are whole frames: show the parts that are found.")
    background: str | None = option(None, "Shots of the empty belt. It implies --frames.")
    examples: str | None = option(
        None, "A CSV file with boxes round a few single parts. It implies --frames."
    )
    roi: tuple[int, ...] = option((), "The region of a frame to look at: left,top,right,bottom.")
    cad: str | None = option(
        None, "CAD files: show their sizes and renders, and name any two that look the same."
    )
    unlabelled: str | None = option(None, "With --cad, photos of the line that nobody has named.")
    pixels_per_mm: float | None = option(None, "With --cad, the scale, if it is not to be found.")
    camera_tilt: float | None = option(
        None, "With --cad, the degrees from straight down, likewise."
    )


def main(given: flags.Given) -> int:
    """Prints the findings and writes the page."""
    options, values = given.build(Options), given.of(Source)
    if len(given.paths) + ("manual_dir" in values) > 1:
        raise UsageError("Several folders were named; give the one that holds all the photos.")
    if given.paths:
        values["manual_dir"] = given.paths[0]
    named = [values[key] for key in ("manual_dir", "labels", "dataset") if values.get(key)]
    named += filter(None, [options.cad])
    if not named:
        raise UsageError("No photos were named; give their folder, as in: sip17 check photos")
    as_fit = fitting.Options(**{k: v for k, v in vars(options).items() if k != "output_dir"})
    source = Source(**(_FOR_A_BACKBONE if as_fit != fitting.Options() else {}) | values)
    output = Path(options.output_dir)
    folder.check(output, "check.json", {})

    from sip17_line.fitting.checking import findings, page, suspects  # `--help` does without them.

    found = findings.examine(source, as_fit)
    if options.backbone and len(found.data.train) and not found.is_belt:
        wrong = suspects.find(found.data, options.backbone, source.cache_dir)
        found = dataclasses.replace(found, suspects=wrong)
    print(found.text(), flush=True)
    with folder.claim(output, "check.json", {}):
        print(f"\nPage: {page.write(output, found, Path(named[0]).absolute().name)}")
    return SOME_UNREADABLE if found.damaged and not source.skip_damaged else 0


def command() -> None:
    """The entry point of `sip17 check`."""
    flags.run(main, __doc__, Options, Source, takes_paths=True)


if __name__ == "__main__":
    command()
