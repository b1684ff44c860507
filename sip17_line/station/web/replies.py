"""The forms in which the routes answer, and one shape for every refusal."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sip17_core.errors import Sip17Error, UsageError
from sip17_line.station.core import errors

Described = dict[int | str, dict[str, Any]]

JPEG: Described = {200: {"content": {"image/jpeg": {}}}}
ZIP: Described = {200: {"content": {"application/zip": {}}}}
OR_CSV: Described = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}
FORESEEN = (Sip17Error, HTTPException, RequestValidationError, ClientDisconnect, OSError)

_PIECE = 2**18
_STATUSES = {
    errors.Invalid: 422,
    UsageError: 422,
    errors.Missing: 404,
    errors.Busy: 503,
    errors.Unsaved: 507,
    Sip17Error: 409,
}


class Refusal(Sip17Error):
    """A request that is turned down with an HTTP status."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status

    def response(self) -> JSONResponse:
        """Returns it as `schemas.Problem`."""
        headers = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}}
        headers[503] = {"Retry-After": "1"}
        return JSONResponse({"detail": str(self)}, self.status, headers.get(self.status))


def refusal(error: Exception) -> Refusal:
    """Returns the refusal for one of the `FORESEEN` errors."""
    if isinstance(error, HTTPException) and isinstance(error.__cause__, Refusal):
        return error.__cause__  # FastAPI wraps whatever reading a JSON body raises.
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, f"{error.detail.rstrip('.')}.")
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        if isinstance(own := first.get("ctx", {}).get("error"), Sip17Error):
            return Refusal(422, str(own))
        return Refusal(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}.")
    if isinstance(error, ClientDisconnect):
        return Refusal(400, "The caller left before the body was whole.")
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return Refusal(status, str(error))
    return Refusal(507, f"Nothing was saved ({error}); free some space on the station's disk.")


def binary_body(kind: str) -> dict[str, Any]:
    """Describes the body of a route that reads its request itself."""
    content = {kind: {"schema": {"type": "string", "format": "binary"}}}
    return {"requestBody": {"required": True, "content": content}}


def as_json(value: Any) -> Response:
    """Returns values as they are, which is many times faster than through their model."""
    return Response(msgspec.json.encode(value), media_type="application/json")


def as_jpeg(data: bytes, seconds: int) -> Response:
    """Returns a picture that a browser may keep for some time."""
    kept = f"private, max-age={seconds}" if seconds else "no-store"
    return Response(data, 200, {"Cache-Control": kept}, "image/jpeg")


def download(name: str, pieces: Iterable[bytes | str]) -> StreamingResponse:
    """Returns a CSV or a zip file to save."""
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    kind = "text/csv" if name.endswith(".csv") else "application/zip"
    return StreamingResponse(pieces, 200, headers, kind)


def zipped(files: Iterable[tuple[str, bytes | Path]]) -> Iterator[bytes]:
    """Yields a zip in small pieces. A file that has just been deleted is left out."""
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, contents in files:
            try:
                source = contents.open("rb") if isinstance(contents, Path) else io.BytesIO(contents)
            except FileNotFoundError:
                continue
            with source, archive.open(name, "w", force_zip64=isinstance(contents, Path)) as target:
                while piece := source.read(_PIECE):
                    target.write(piece)
                    yield pipe.drain()
    yield pipe.drain()


class _Pipe(io.RawIOBase):
    """A file that cannot seek, so that `zipfile` writes it from start to end."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._pieces.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)
