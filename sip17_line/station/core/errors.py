"""Why the station will not do what it was asked. Each says so in one line."""

from sip17_core.errors import Sip17Error


class Invalid(Sip17Error):
    """An image or a value that cannot be used."""


class Missing(Sip17Error):
    """A decision, a picture or a version that the station does not hold."""


class Conflict(Sip17Error):
    """Something that the station's state does not allow now."""


class Busy(Sip17Error):
    """Something to ask for again in a moment."""


class Unsaved(Sip17Error):
    """A change that the store did not take, since the disk is full or the file is damaged."""
