"""The error for mistakes in a user's data, and the wording that its messages share."""

from collections.abc import Iterable

from sip17_core.errors import Sip17Error


class DataError(Sip17Error):
    """A mistake that the user can fix. The message gives the value, the reason and the fix."""


def some(names: Iterable[object], most: int = 8) -> str:
    """Returns the first few names, quoted and on one line, and how many more there are."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more
