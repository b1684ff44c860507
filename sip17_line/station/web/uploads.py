"""Files out of requests: above all one image and its `part_id`, in the forms that clients send."""

import base64
import binascii
import re
import sys
import urllib.parse
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from python_multipart import multipart
from python_multipart.exceptions import FormParserError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from sip17_line.station.web.replies import Refusal
from sip17_line.station.web.schemas import MAX_PART_ID

# No image file begins with so many of base64's letters, but for Netpbm's.
_BASE64 = re.compile(rb'"?(?:data:[^,]{0,100};base64,)?(?=[\w+/\\ -]{24})(?!P\d )')
_FORM = re.compile(rb"(?:\w+=[!-%'-~]{0,1000}&){0,20}image=")
_BOM = b"\xef\xbb\xbf"
_MOST_NESTED_BYTES = 2**22  # A list or an object takes many times its text in memory.


class _Fields(msgspec.Struct):
    image: msgspec.Raw = msgspec.Raw(b"null")
    part_id: msgspec.Raw = msgspec.Raw(b"null")


def read(
    body: bytes, headers: Mapping[str, str], query: bytes, most_bytes: int
) -> tuple[bytes, str | None]:
    """Returns the image's file and the id, if any, or raises `Refusal`.

    Clients often state the wrong type, so for all but a multipart form the contents decide.
    """
    if headers.get("content-encoding", "").lower() in ("gzip", "deflate"):
        body = _inflated(body, most_bytes)
    kind, options = multipart.parse_options_header(headers.get("content-type"))
    fields: Mapping[str, Any]
    if kind.lower() == b"multipart/form-data":
        fields = _multipart(body, options.get(b"boundary"))
    elif body[:100].removeprefix(_BOM).lstrip().startswith(b"{"):
        fields = _json(body)
    else:
        fields = _encoded(body) if _FORM.match(body) else {"image": body}
    return _image(fields.get("image")), _part_id(
        _encoded(query).get("part_id") or fields.get("part_id")
    )


async def save(request: Request, path: Path) -> None:
    """Writes a request's body to a file, piece by piece."""
    with path.open("wb") as file:
        async for piece in request.stream():
            await run_in_threadpool(file.write, piece)


def _inflated(body: bytes, most_bytes: int) -> bytes:
    try:
        whole = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, most_bytes + 1)
    except zlib.error as error:
        raise Refusal(400, f"The body is not packed as Content-Encoding says ({error}).") from error
    if len(whole) > most_bytes:
        raise Refusal(413, f"The body unpacks to over {most_bytes:,} bytes; raise --max_image_mb.")
    return whole


def _multipart(body: bytes, boundary: bytes | None) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    uploads: list[Any] = []

    def on_field(field: multipart.Field) -> None:
        fields[(field.field_name or b"").decode(errors="replace")] = field.value

    # Never on a disk, which may be full. Some clients send the image as a field.
    sizes = {"MAX_MEMORY_FILE_SIZE": sys.maxsize, "MAX_FIELD_SIZE": sys.maxsize}
    try:
        multipart.FormParser(
            "multipart/form-data", on_field, uploads.append, boundary=boundary, config=sizes
        ).write(body)
    except (FormParserError, binascii.Error) as error:
        raise Refusal(400, f"The form is malformed: {error}.") from error
    if not (fields or uploads):
        raise Refusal(400, "The form is malformed: it holds no whole part.")
    images = []
    for upload in uploads:
        if upload.field_name == b"part_id":  # Some libraries send every field as a file.
            fields["part_id"] = upload.file_object.getvalue()
        else:
            images.append(upload.file_object.getvalue())
    if len(images) > 1:
        raise Refusal(400, "Too many files are in the form; send one image at a time.")
    return fields | {"image": images[0]} if images else fields


def _json(body: bytes) -> dict[str, Any]:
    try:
        fields = msgspec.structs.asdict(msgspec.json.decode(body.removeprefix(_BOM), type=_Fields))
        if all(len(t) <= _MOST_NESTED_BYTES or memoryview(t)[:1] == b'"' for t in fields.values()):
            return {name: msgspec.json.decode(text) for name, text in fields.items()}
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The JSON is malformed: {error}.") from error
    raise Refusal(413, "A JSON list is over 4 MB; send the image as the body, or in base64.")


def _encoded(text: bytes) -> dict[str, bytes]:
    """Returns the fields of a query or a plain form as bytes, so that no two ids become one."""
    pairs = urllib.parse.parse_qsl(text.decode("latin-1"), encoding="latin-1")
    return {name: value.encode("latin-1") for name, value in pairs}


def _image(value: Any) -> bytes:
    if isinstance(value, dict):  # How Node.js writes a Buffer as JSON.
        value = value.get("data")
    try:
        value = value.encode() if isinstance(value, str) else value
        data = bytes(value) if isinstance(value, bytes | list) else b""
        if start := _BASE64.match(data):
            # A form that was not escaped has turned each + into a space.
            letters = data[start.end() :].translate(bytes.maketrans(b"-_ ", b"+/+"))
            data = base64.b64decode(letters + b"==")
    except (TypeError, ValueError) as error:
        raise Refusal(422, f"`image` is neither a file nor base64 ({error}).") from error
    if not data:
        raise Refusal(
            422, "No image came; send it as the body, as a form's file, or in base64 as `image`."
        )
    return data


def _part_id(value: Any) -> str | None:
    try:
        text = value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        raise Refusal(422, f"part_id {value!r:.60} is not UTF-8; encode it as that.") from None
    text = str(text) if type(text) is int else text
    if text and not (isinstance(text, str) and len(text) <= MAX_PART_ID):
        raise Refusal(422, f"part_id must be text of at most {MAX_PART_ID} characters.")
    return text or None
