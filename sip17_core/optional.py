"""Parts that only some flags need are imported where they are used, so that they stop no other."""

import contextlib
from collections.abc import Iterator

from sip17_core.errors import UsageError


@contextlib.contextmanager
def imports(user: str, *requirements: str) -> Iterator[None]:
    """Turns a failed import in its block into a `UsageError` with the command that mends it.

        with optional.imports("--mqtt"):
            from sip17_line.station.outputs import mqtt

    Args:
        user: The flag or the thing that needs the import.
        *requirements: The NAME of each `requirements-NAME.txt` that it needs; by default "line".
    """
    try:
        yield
    except ImportError as error:
        cause = str(error).strip().partition("\n")[0]
        lists = " ".join(f"-r requirements-{name}.txt" for name in requirements or ["line"])
        raise UsageError(
            f"{user} needs a package that cannot be imported ({cause}); in the project's folder, "
            f"run `pip install -c constraints.txt {lists}`."
        ) from error
