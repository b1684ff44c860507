"""Images in, TFDS data sets out.

    from sip17_tfds import Source, load

    data = load(Source(manual_dir="photos", ood_classes=("Washer",)))
    data.train.images  # uint8 [N, 32, 32, 1]

Importing this package imports neither TensorFlow nor TFDS. `load` does, and `read` gives the same
without them.
"""

from sip17_tfds.errors import DataError
from sip17_tfds.loading import load, load_extra
from sip17_tfds.reading import read
from sip17_tfds.source import CadSource, Source
from sip17_tfds.splits import Split, Splits

__all__ = ["CadSource", "DataError", "Source", "Split", "Splits", "load", "load_extra", "read"]
