"""Stored files: written whole or not at all, and never pickled. `formats` says what they hold."""

import contextlib
import io
import json
import math
import os
import re
import secrets
import time
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from sip17_core.errors import InputError

StrPath = str | os.PathLike[str]

# How the name of a file ends while `atomic_write` writes it.
PARTIAL = re.compile(r"\.[0-9a-f]{8}\.partial$")

MAX_NPZ_BYTES = 8 * 2**30
_LONGEST_HEADER = 2**14
_WAITS = (0.02, 0.08, 0.3, 0.6)

# What `zipfile` and NumPy's header parser raise, depending on which byte is wrong.
_NPZ_DAMAGE = (
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextlib.contextmanager
def atomic_write(path: StrPath, rescue: bool = False) -> Iterator[BinaryIO]:
    """Yields a binary file that takes the place of `path` once the block has ended well.

    Parent folders are made. Until then the bytes lie beside `path`, under a name that ends in
    `.partial`. An exception removes that file; only a killed process leaves it behind.

    Windows does not replace a file that another program has open. That is tried for a second,
    and with `rescue` the bytes then get a name of their own, which an `InputError` gives.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not `tempfile`, whose files only their owner can read.
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path, rescue)
    except BaseException as error:
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


def _replace(partial: Path, path: Path, rescue: bool) -> None:
    for seconds in _WAITS:
        with contextlib.suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(seconds)
    try:
        partial.replace(path)
    except PermissionError as error:
        if not rescue:
            raise
        spare = partial.rename(path.with_stem(f"{path.stem}.{secrets.token_hex(4)}"))
        raise InputError(
            f"{path} cannot be replaced, as when another program has it open, so all was written "
            f"to {spare}; close that program and rename the file."
        ) from error


def write_json(path: StrPath, value: Any) -> None:
    """Writes strict JSON atomically. NumPy values become plain ones, NaN and infinity `null`."""
    text = json.dumps(_jsonable(value), indent=2, allow_nan=False)
    with atomic_write(path) as file:
        file.write(f"{text}\n".encode())


def read_json(path: StrPath) -> dict[str, Any]:
    """Reads a JSON object, in UTF-8 or as Windows editors save it.

    Raises:
        InputError: The file is missing or damaged.
    """
    with _open(path) as file:
        try:
            value = json.loads(file.read())
        except (ValueError, RecursionError) as error:
            raise damaged(path, f"not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise damaged(path, "not a JSON object")
    return value


def write_npz(path: StrPath, arrays: Mapping[str, ArrayLike], compress: bool = True) -> None:
    """Writes arrays atomically.

    Raises:
        TypeError: An array holds Python objects, which would need a pickle.
    """
    stored: dict[str, Any] = {name: np.asarray(array) for name, array in arrays.items()}
    for name, array in stored.items():
        if array.dtype.hasobject:
            raise TypeError(f"{name} holds Python objects; convert it to numbers or str.")
    with atomic_write(path) as file:
        (np.savez_compressed if compress else np.savez)(file, **stored)


def read_npz(path: StrPath, most_bytes: int = MAX_NPZ_BYTES) -> dict[str, np.ndarray]:
    """Returns every array of an `.npz` file.

    Raises:
        InputError: The file is missing, damaged or pickled, or declares over `most_bytes`.
    """
    with _npz(path) as archive:
        size = sum(math.prod(shape) * width for shape, width in _headers(archive.zip).values())
        if size > most_bytes:
            raise InputError(
                f"{path} declares {size / 2**30:,.1f} GiB of arrays, over the limit of "
                f"{most_bytes / 2**30:g} GiB; save fewer."
            )
        return {name: np.asarray(archive[name]) for name in archive.files}


def npz_shapes(path: StrPath) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each array from its header alone. It raises what `read_npz` does."""
    with _npz(path) as archive:
        return {name: shape for name, (shape, _) in _headers(archive.zip).items()}


def _headers(archive: zipfile.ZipFile) -> dict[str, tuple[tuple[int, ...], int]]:
    """Returns each member's shape and the bytes of one value."""
    found = {}
    for member in archive.infolist():
        # NumPy writes no other method, and `zipfile` does not bound what those inflate to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("an unusual compression")
        shape: tuple[int, ...] = (member.file_size,)
        width = 1
        with archive.open(member) as file:
            start = io.BytesIO(file.read(_LONGEST_HEADER))
        if start.getvalue().startswith(np.lib.format.MAGIC_PREFIX):
            is_first = np.lib.format.read_magic(start) == (1, 0)
            readers = np.lib.format.read_array_header_2_0, np.lib.format.read_array_header_1_0
            shape, _, dtype = readers[is_first](start)
            width = max(1, dtype.itemsize)
        found[member.filename.removesuffix(".npy")] = tuple(map(abs, shape)), width
    return found


@contextlib.contextmanager
def _npz(path: StrPath) -> Iterator[Any]:
    with _open(path) as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                yield archive
        except InputError:
            raise
        except MemoryError as error:
            raise damaged(path, "it declares more data than fits in memory") from error
        except _NPZ_DAMAGE as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{path} holds pickled objects, which are never loaded; "
                    "save names with np.array(names, dtype=str)."
                ) from error
            raise damaged(path, "not a readable .npz archive") from error


def damaged(path: StrPath, reason: str) -> InputError:
    """Returns the error to raise for a file whose contents make no sense."""
    return InputError(f"{path} is damaged ({reason}); restore it or make it again.")


def spreadsheet_text(text: str) -> str:
    """Returns a CSV cell that spreadsheets show as text: `=1+1` gains a leading apostrophe."""
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text


def _open(path: StrPath) -> BinaryIO:
    try:
        return Path(path).open("rb")
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist; check the path.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check the path.") from error


def _jsonable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value
