"""What can go wrong that the user can put right. Every package raises these."""


class Sip17Error(ValueError):
    """The base of all. The message gives the value, the reason and the fix in one line."""


class InputError(Sip17Error):
    """A bad value or file."""


class UsageError(Sip17Error):
    """A setting that cannot be used."""


class FolderError(UsageError, InputError):
    """An output folder that holds something else, or that another process is writing to."""
