"""The TFDS builder `cad`."""

from sip17_tfds.builder import PartsBuilder
from sip17_tfds.source import CadSource


class Builder(PartsBuilder):
    """Renders of your CAD files to train on, and your photos to test on."""

    SOURCE = CadSource
