"""What can go wrong that the user can put right. Every package raises these."""


class Sip17Error(ValueError):
    """The base of all. The message gives the value, the reason and the fix in one line."""


class InputError(Sip17Error):
    """A bad value or file."""


class UsageError(Sip17Error):
    """A setting that cannot be used."""


class FolderError(UsageError, InputError):
    """An output folder that holds something else, or that another process is writing to."""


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
