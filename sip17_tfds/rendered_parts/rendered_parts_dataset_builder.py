"""The TFDS builder `rendered_parts`."""

import tensorflow_datasets as tfds

from sip17_tfds.builder import PartsBuilder


class Builder(PartsBuilder):
    """Fifteen machine parts, rendered offline. A change to the pictures needs a new `VERSION`."""

    VERSION = tfds.core.Version("1.2.0")
