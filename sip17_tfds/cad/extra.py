"""The packages of the `cad` extra, which are imported only when they are needed."""

import importlib
import platform
from typing import Any

from sip17_core import optional
from sip17_core.errors import UsageError
from sip17_tfds.errors import DataError


def module(name: str) -> Any:
    """Returns a module of the extra, or raises an error with the command that installs it."""
    is_linux_arm = (platform.system(), platform.machine()) == ("Linux", "aarch64")
    try:
        with optional.imports("Reading CAD files", "cad"):
            return importlib.import_module(name)
    except UsageError as error:
        if name.startswith("embreex") and is_linux_arm:
            raise DataError(
                "CAD files cannot be rendered on Linux ARM64, for which embreex has no wheel; "
                "fit on another machine, and copy the export here."
            ) from error
        raise DataError(str(error)) from error
