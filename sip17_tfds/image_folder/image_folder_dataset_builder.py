"""The TFDS builder `image_folder`."""

from sip17_tfds.builder import PartsBuilder


class Builder(PartsBuilder):
    """A user's own photos, labelled by their folders, their names, a table or boxes."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = "Name the folder or zip with your photos as `manual_dir`."
