"""The error for input that a user can put right."""


class InputError(ValueError):
    """A bad value or file. The message gives the value, the reason and the fix in one line."""
