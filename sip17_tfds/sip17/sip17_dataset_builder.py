"""The TFDS builder `sip17`."""

from sip17_tfds.builder import PartsBuilder
from sip17_tfds.sip17 import layout


class Builder(PartsBuilder):
    """Use cases 1 to 4 of the Synthetic Industrial Parts data set."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = f"""
    Download {layout.URL} and put the zip, or its
    unpacked folder, in TFDS's manual folder, or name it as the builder's `manual_dir`.
    """
