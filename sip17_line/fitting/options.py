"""What a user may set about a fit, and need not."""

import dataclasses

from metrics.uncertainty import SCORES
from sip17_core.errors import UsageError
from sip17_core.options import check, option
from sip17_line.backbones import NAMES
from sip17_line.exports.manifest import FITTED_SCORE

FOR_CAD = ("unlabelled", "pixels_per_mm", "camera_tilt")


@dataclasses.dataclass(frozen=True)
class Options:
    """Each field is a flag of `sip17 fit`."""

    backbone: str | None = option(
        None,
        f"Pretrained weights: {', '.join(NAMES)}, or a folder. By default the first, or the last "
        "where that is clearly better.",
    )
    small: bool = option(
        False, "Train a LeNet, which decides in a few milliseconds. It downloads nothing."
    )
    score: str | None = option(
        None,
        "What the threshold applies to. By default, what suits the photos and the rule.",
        choices=(FITTED_SCORE, *SCORES),
    )
    image_size: int | None = option(None, "The input's side. By default 112, or 32 with --small.")
    color: bool | None = option(None, "Whether to use colour. By default both are tried.")
    reviewed_dir: str | None = option(
        None, "More photos, in CLASS/ or train/CLASS/ to learn from and validation/CLASS/ to check."
    )
    background: str | None = option(
        None, "Shots of the empty belt, which help to find the parts. It implies --frames."
    )
    roi: tuple[int, ...] = option((), "The region of a frame to look at: left,top,right,bottom.")
    seed: int = option(0, "Seed for the folds and the samples.", low=0)
    frames: bool = option(
        False, "The photos are whole frames, and every part in a frame is of the frame's class."
    )
    cad: str | None = option(
        None, "A folder of STL, OBJ, PLY, 3MF or STEP files, each named after its class."
    )
    unlabelled: str | None = option(None, "With --cad, photos of the line that nobody has named.")
    pixels_per_mm: float | None = option(None, "With --cad, the scale, if it is not to be found.")
    camera_tilt: float | None = option(
        None, "With --cad, the degrees from straight down, likewise."
    )

    def __post_init__(self) -> None:
        check(self)
        for name in ("backbone", "cad"):
            if self.small and (value := getattr(self, name)):
                raise UsageError(f"--small has no use for --{name}={value}; drop one.")
        for name in FOR_CAD:
            if (value := getattr(self, name)) is not None and not self.cad:
                raise UsageError(f"--{name}={value} serves only CAD files; give --cad with it.")
        if self.small and self.score == FITTED_SCORE:
            raise UsageError(f"--small has no {FITTED_SCORE} score; use {', '.join(SCORES)}.")
