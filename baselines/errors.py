"""What can go wrong that the user can put right."""

from sip17_core.errors import Sip17Error, UsageError

__all__ = ["DivergedError", "Sip17Error", "UsageError"]


class DivergedError(UsageError):
    """Training produced a loss or weights that are not finite."""
