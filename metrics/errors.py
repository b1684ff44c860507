"""The error that every metric raises for a bad value or file."""

from sip17_core.errors import InputError

__all__ = ["InputError"]
