"""What can go wrong that the user can put right."""

from metrics.errors import Sip17Error, UsageError

__all__ = ["DivergedError", "Sip17Error", "UsageError", "one_line"]


class DivergedError(UsageError):
    """Training produced a loss or weights that are not finite."""


def one_line(error: BaseException) -> str:
    """Returns what to tell the user about an error."""
    if isinstance(error, Sip17Error):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        return f"{where}{error.strerror}; check the path, its permissions and the free disk space."
    if isinstance(error, MemoryError):
        return "Out of memory; lower --per_core_batch_size, --image_size or --ensemble_size."
    return f"{type(error).__name__}: {error}"
