"""Whether a part is rejected, and for which of its signals."""

import numpy as np
from PIL import Image

from sip17_line.exports import baseline
from sip17_line.exports.inputs import Measured
from sip17_line.exports.manifest import DAMAGE, SIZE, Manifest
from sip17_line.exports.networks import UNFAMILIARITY, Outputs
from sip17_line.exports.records import Basis
from sip17_line.reasons import Code, Reason

_MOST_DAMAGED = 0.6  # With a greater share of odd patches, it is another part and not a spot.
_DAMAGED, _ODD_SIZE = 0.25, 1.5  # From here on a signal may be why a part is rejected.


def millimetres(manifest: Manifest, measured: Measured) -> tuple[float, float] | None:
    """Returns a part's length and width, to a hundredth, if the scale and the outline are known."""
    if not (measured.size and (scale := manifest.pixels_per_mm)):
        return None
    return round(measured.size.length / scale, 2), round(measured.size.width / scale, 2)


def reason(
    manifest: Manifest, label: str, picture: Image.Image, measured: Measured, outputs: Outputs
) -> Reason | None:
    """Returns why a whole part that was named `label` is rejected, or None to accept it."""
    if manifest.policy.basis == Basis.NO_PHOTOS:
        return Reason(Code.NO_THRESHOLD)
    limits, size = manifest.limits.get(label), millimetres(manifest, measured)
    if limits and size and (breach := limits.breach(*size)):
        return breach
    if outputs.scores(manifest.score).item() < manifest.threshold:
        return Reason(Code.UNMEASURED) if limits and not size else None

    signals = {name: values.item() for name, values in outputs.signals.items()}
    # Another lamp or focus makes every signal odd, so it is named before any of them.
    oddity = baseline.oddity(picture, manifest.baselines, label)
    is_damaged = signals.get(DAMAGE, -np.inf) >= min(_DAMAGED, manifest.threshold)
    if is_damaged and outputs.heat is not None and measured.window:
        odd = outputs.heat[0][measured.window.mask] >= manifest.threshold
        if odd.mean() <= _MOST_DAMAGED and not oddity:
            return Reason(Code.DAMAGED)
    if signals.get(SIZE, -np.inf) > max(_ODD_SIZE, signals.get(UNFAMILIARITY, 0)) and not oddity:
        return Reason(Code.ODD_SIZE)
    if (
        outputs.is_ambiguous(manifest.score).item()
        and signals.get(DAMAGE, -np.inf) < manifest.threshold
    ):
        return Reason(Code.AMBIGUOUS)
    return Reason(Code.UNFAMILIAR, {"detail": oddity} if oddity else {})
