"""`/v1/decisions`, `/v1/trigger` and `/v1/report`: make one, look one up, list them, sum them."""

import asyncio
import datetime
import time
import zoneinfo
from concurrent.futures import Executor
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import StreamingResponse

from sip17_line.station import log, previews, schemas, shift, spreadsheet, uploads
from sip17_line.station.inputs import Frame
from sip17_line.station.refusal import Refusal
from sip17_line.station.settings import MB
from sip17_line.station.station import Station

Number = Annotated[int, Path(alias="id", ge=1, lt=2**63)]
Before = Annotated[int | None, Query(ge=1, lt=2**63)]
Zone = Annotated[str | None, Query(description="For CSV, such as Asia/Tokyo.")]

_SHIFT = 8 * 3_600_000
_OR_CSV: dict[int | str, Any] = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}
_BINARY = {"type": "string", "format": "binary"}
_PART_ID = {"type": "string", "maxLength": schemas.MAX_PART_ID}


def _fields(image: dict[str, str]) -> dict[str, Any]:
    properties = {"image": image, "part_id": _PART_ID}
    return {"schema": {"type": "object", "properties": properties, "required": ["image"]}}


# By hand, since the route reads its request itself.
_UPLOAD = {
    "parameters": [{"name": "part_id", "in": "query", "schema": _PART_ID}],
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _BINARY},
            "multipart/form-data": _fields(_BINARY),
            "application/json": _fields({"type": "string", "contentEncoding": "base64"}),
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
        """Decides on an image, sent as the body, as a form's one file, or as base64 in JSON.

        The same image with the same `part_id` gets its first answer again, so a retry is safe.
        """
        body, most_bytes = await request.body(), station.settings.max_image_mb * MB
        arrived, query = time.monotonic(), request.scope["query_string"]

        def work() -> log.Record:
            data, part_id = uploads.read(body, request.headers, query, most_bytes)
            return station.decide(Frame("http", data, arrived, part_id))

        return as_json(await asyncio.get_running_loop().run_in_executor(deciders, work))

    @routes.post("/v1/trigger", response_model=schemas.Record)
    async def trigger(
        part_id: Annotated[str | None, Query(max_length=schemas.MAX_PART_ID)] = None,
    ) -> Response:
        """Decides on a frame that the station's camera takes after this request.

        Each request gets a frame and a record of its own. If no frame comes, that is an `error`.
        """
        return as_json(await asyncio.shield(asyncio.wrap_future(station.trigger(part_id or None))))

    @routes.get("/v1/report", response_model=schemas.Report, responses=_OR_CSV)
    def report(
        since: datetime.datetime | None = None,
        until: datetime.datetime | None = None,
        format: Literal["json", "csv"] = "json",
        zone: Zone = None,
    ) -> Response:
        """Sums up a period: by default the eight hours before `until`, which by default is now."""
        end = log.now() + 1 if until is None else max(_milliseconds(until) or 0, 0)
        start = max(end - _SHIFT if since is None else _milliseconds(since) or 0, 0)
        if not start < min(end, log.now() + 1):
            raise Refusal(422, "The period is empty; let it begin before its end, and before now.")
        found = shift.report(station, start, end)
        if format == "json":
            return as_json(found.model_dump())
        text = spreadsheet.report(found, _zone(zone) if zone else None)
        headers = {"Content-Disposition": 'attachment; filename="report.csv"'}
        return Response(text, headers=headers, media_type="text/csv")

    @routes.get("/v1/decisions", response_model=schemas.Page, responses=_OR_CSV)
    def find(
        request: Request,
        since: datetime.datetime | None = None,
        until: datetime.datetime | None = None,
        part_id: str | None = None,
        label: str | None = None,
        decision: schemas.Verdict | None = None,
        model: str | None = None,
        parts: Annotated[bool, Query(description="List parts in place of `multiple`.")] = False,
        name: Annotated[
            str | None, Query(description="A class that the model or a person gave, by any name.")
        ] = None,
        before: Before = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        format: Literal["json", "csv"] | None = None,
        zone: Zone = None,
    ) -> Response:
        """Lists decisions, the last to arrive first. A time without a zone is in UTC.

        As CSV, by `format` or the `Accept` header, it holds all that match unless `limit` is given.
        """
        times = (_milliseconds(since), _milliseconds(until))
        names = station.classes.aliases(name) if name else ()
        wanted = log.Filter(*times, part_id, label, decision, model, parts, names)
        if format == "json" or not (format or "text/csv" in request.headers.get("accept", "")):
            found = station.log.find(wanted, limit + 1, before)
            after = found[limit - 1]["id"] if len(found) > limit else None
            return as_json({"decisions": found[:limit], "next": after})
        pages = station.log.everything(wanted, before)
        if "limit" in request.query_params:
            pages = iter([station.log.find(wanted, limit, before)])
        headers = {"Content-Disposition": 'attachment; filename="decisions.csv"'}
        rows = spreadsheet.rows(pages, _zone(zone) if zone else None)
        return StreamingResponse(rows, headers=headers, media_type="text/csv")

    @routes.get("/v1/decisions/{id}", response_model=schemas.Record)
    def get(number: Number) -> Response:
        """Returns one decision."""
        return as_json(recorded(station, number))

    @routes.get(
        "/v1/decisions/{id}/image",
        response_class=Response,
        responses={200: {"content": {"image/jpeg": {}, "application/octet-stream": {}}}},
    )
    async def image(
        number: Number, view: Literal["original", "frame", "part"] = "original"
    ) -> Response:
        """Returns the file as it was sent, or a JPEG of the whole frame or of the part."""

        def work() -> Response:
            record, data = recorded(station, number), kept_image(station, number)
            if view == "original":
                return Response(data, media_type="application/octet-stream")
            manifest = station.versions.manifest(record["model"])
            scale = manifest.pixel_scale if manifest else None
            jpeg = previews.preview(data, record, scale, view == "part")
            return Response(jpeg, 200, {"Cache-Control": "private, max-age=60"}, "image/jpeg")

        return await previews.in_turn(work)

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


def _milliseconds(moment: datetime.datetime | None) -> int | None:
    if moment is None:
        return None
    return round(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp() * 1000)


def _zone(name: str) -> datetime.tzinfo:
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise Refusal(422, f"zone={name!r:.60} is unknown; give one such as Asia/Tokyo.") from None
