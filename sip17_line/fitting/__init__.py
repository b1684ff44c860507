"""From a folder of photos to an export, with nothing to set.

    from sip17_line.fitting import fit

    manifest = fit("photos", "model")

In order: `photos` reads, `features` runs the backbone, `choices` tries what suits the photos,
`head` is the ensemble, `folds` scores it on photos that it has not seen, `network` makes one ONNX
model of it all, and `workflow` sets the threshold and writes the export and the `report`.
"""

from sip17_line.exports.request import Options
from sip17_line.fitting.gathering import held_out
from sip17_line.fitting.workflow import fit

__all__ = ["Options", "fit", "held_out"]
