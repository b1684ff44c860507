"""The packages of the `cad` extra, which are imported only when they are needed."""

import importlib
from typing import Any

from sip17_tfds.errors import DataError


def module(name: str) -> Any:
    """Returns a module of the extra, or raises `DataError` with the command that installs it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise DataError(
            f"CAD files need {name.partition('.')[0]}, which cannot be imported ({error}); run "
            "`pip install '.[cad]'` in the project's folder, or on a line PC "
            "`pip install -r requirements-cad.txt`."
        ) from error
