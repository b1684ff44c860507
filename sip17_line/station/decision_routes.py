"""`/v1/decisions`: make one, look one up, list them."""

import asyncio
import csv
import datetime
import io
import sys
import typing
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from metrics.storage import files
from sip17_line.station import log, schemas
from sip17_line.station.model import preview
from sip17_line.station.refusal import Refusal
from sip17_line.station.station import Station

Number = Annotated[int, Path(alias="id", ge=1, lt=2**63)]

_FIRST = ["id", "time", "part_id"]
_COLUMNS = [
    *_FIRST,
    *(name for name in typing.get_type_hints(schemas.Record) if name not in _FIRST),
]
_BINARY = {"type": "string", "format": "binary"}
_PART_ID = {"type": "string", "maxLength": schemas.MAX_PART_ID}
# By hand, since the route reads its request itself: either kind of body, and no copy of it.
_UPLOAD = {
    "parameters": [{"name": "part_id", "in": "query", "schema": _PART_ID}],
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _BINARY},
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "properties": {"image": _BINARY, "part_id": _PART_ID},
                    "required": ["image"],
                }
            },
        },
    },
}


def as_json(value: Any) -> Response:
    """Returns plain values as they are, which is many times faster than through their model."""
    return Response(msgspec.json.encode(value), media_type="application/json")


def router(station: Station, deciders: Executor) -> APIRouter:
    """Returns the routes. `deciders` are the threads that run the model."""
    routes = APIRouter(tags=["decisions"])

    @routes.post("/v1/decisions", response_model=schemas.Record, openapi_extra=_UPLOAD)
    async def decide(request: Request) -> Response:
        """Decides on an image, sent as the body or as a form's one file.

        The same image with the same `part_id` gets its first answer again, so a retry is safe.
        """
        data, part_id = await _upload(request)
        loop = asyncio.get_running_loop()
        return as_json(await loop.run_in_executor(deciders, station.decide, data, part_id))

    @routes.get(
        "/v1/decisions",
        response_model=schemas.Page,
        responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
    )
    def find(
        request: Request,
        since: datetime.datetime | None = None,
        until: datetime.datetime | None = None,
        part_id: str | None = None,
        label: str | None = None,
        decision: schemas.Verdict | None = None,
        model: str | None = None,
        parts: Annotated[bool, Query(description="List parts in place of `multiple`.")] = False,
        before: Annotated[int | None, Query(ge=1, lt=2**63)] = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        format: Literal["json", "csv"] | None = None,
    ) -> Response:
        """Lists decisions, the newest first. A time without a zone is in UTC.

        As CSV, by `format` or the `Accept` header, it holds all that match unless `limit` is given.
        """
        times = (_milliseconds(since), _milliseconds(until))
        wanted = log.Filter(*times, part_id, label, decision, model, parts)
        if format == "json" or not (format or "text/csv" in request.headers.get("accept", "")):
            found = station.log.find(wanted, limit + 1, before)
            after = found[limit - 1]["id"] if len(found) > limit else None
            return as_json({"decisions": found[:limit], "next": after})
        pages = station.log.everything(wanted, before)
        if "limit" in request.query_params:
            pages = iter([station.log.find(wanted, limit, before)])
        headers = {"Content-Disposition": 'attachment; filename="decisions.csv"'}
        return StreamingResponse(_csv(pages), headers=headers, media_type="text/csv")

    @routes.get("/v1/decisions/{id}", response_model=schemas.Record)
    def get(number: Number) -> Response:
        """Returns one decision."""
        return as_json(recorded(station, number))

    @routes.get(
        "/v1/decisions/{id}/image",
        response_class=Response,
        responses={200: {"content": {"image/jpeg": {}, "application/octet-stream": {}}}},
    )
    def image(number: Number, view: Literal["original", "frame", "part"] = "original") -> Response:
        """Returns the file as it was sent, or a JPEG of the whole frame or of the part."""
        record, data = recorded(station, number), kept_image(station, number)
        if view == "original":
            return Response(data, media_type="application/octet-stream")
        scale = station.versions.manifest(record["model"]).pixel_scale
        jpeg = preview(data, record, scale, view == "part")
        return Response(jpeg, 200, {"Cache-Control": "private, max-age=60"}, "image/jpeg")

    return routes


def recorded(station: Station, number: int) -> log.Record:
    """Returns a decision, or refuses an id that has none."""
    if record := station.log.get(number):
        return record
    raise Refusal(404, f"There is no decision {number}.")


def kept_image(station: Station, number: int) -> bytes:
    """Returns a decision's image, or refuses if it is gone."""
    if data := station.log.image(number):
        return data
    raise Refusal(404, f"The image of decision {number} is not kept.")


async def _upload(request: Request) -> tuple[bytes, str | None]:
    part_id: Any = request.query_params.get("part_id")
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        parser = MultiPartParser(request.headers, request.stream(), max_files=1, max_fields=20)
        parser.spool_max_size = sys.maxsize  # Never on a disk, which may be full.
        try:
            form = await parser.parse()
        except MultiPartException as error:
            raise Refusal(400, f"The form is malformed: {error.message}") from error
        uploads = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
        data = await uploads[0].read() if uploads else b""
        part_id = part_id or form.get("part_id")
        await form.close()
    else:
        data = await request.body()
    if not data:
        raise Refusal(422, "No image came; send it as the body, or as a form's file.")
    if part_id and not (isinstance(part_id, str) and len(part_id) <= schemas.MAX_PART_ID):
        raise Refusal(422, f"part_id must be text of at most {schemas.MAX_PART_ID} characters.")
    return data, part_id or None


def _milliseconds(moment: datetime.datetime | None) -> int | None:
    if moment is None:
        return None
    return round(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp() * 1000)


def _csv(pages: Iterator[list[log.Record]]) -> Iterator[str]:
    yield ",".join(_COLUMNS) + "\r\n"
    for page in pages:
        text = io.StringIO()
        csv.writer(text).writerows([_cell(row.get(name)) for name in _COLUMNS] for row in page)
        yield text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return msgspec.json.encode(value).decode() if value else None
    return files.spreadsheet_text(value) if isinstance(value, str) else value
