"""From a folder of photos to an export, with nothing to set.

    from sip17_line.fitting import fit

    manifest = fit("photos", "model")

In order: `examples` reads, `features` runs the backbone, `selection` tries what suits the photos,
`ensemble` votes, `score` joins its signals in one ONNX model, `threshold` picks where to reject,
and `workflow` writes the export and the `report`.
"""

from sip17_line.exports.request import Options
from sip17_line.fitting.examples.gathering import held_out
from sip17_line.fitting.workflow import fit

__all__ = ["Options", "fit", "held_out"]
