"""The TFDS builder `image_folder`."""

from sip17_tfds.builder import PartsBuilder
from sip17_tfds.catalog import Catalog
from sip17_tfds.image_folder import layout
from sip17_tfds.source import Source


class Builder(PartsBuilder):
    """A user's own photos, with a folder for each class."""

    def _find_images(self, source: Source) -> Catalog:
        assert source.manual_dir, "Source refuses image_folder without it."
        return layout.find(source.manual_dir)
