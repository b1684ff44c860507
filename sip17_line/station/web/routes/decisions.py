"""`/v1/decisions`, `/v1/trigger` and `/v1/report`: make one, look one up, list them, sum them."""

import asyncio
import dataclasses
import datetime
import functools
import time
import zoneinfo
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from sip17_line.station.core import clock
from sip17_line.station.core.errors import Busy, Invalid
from sip17_line.station.core.line import Receipt
from sip17_line.station.core.records import Arrival, Outcome, Record
from sip17_line.station.core.settings import MB
from sip17_line.station.store.log import Filter
from sip17_line.station.web import previews, replies, report, spreadsheet, uploads
from sip17_line.station.web.schemas import MAX_PART_ID, Before, Number
from sip17_line.station.web.station import Station

Zone = Annotated[str | None, Query(description="For CSV, such as Asia/Tokyo.")]

MOST_TRIGGERS = 32

_SHIFT = 8 * 3_600_000
_TRIGGER_SECONDS = 30  # Beyond any delay, and far beyond a camera that has failed.
_BINARY = {"type": "string", "format": "binary"}
_PART_ID = {"type": "string", "maxLength": MAX_PART_ID}


@dataclasses.dataclass(frozen=True)
class Page:
    """Decisions, the newest first. Pass `next` as `before` to go on; it is null at the end."""

    decisions: list[Record]
    next: int | None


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


def router(station: Station, deciders: Executor) -> APIRouter:
    """Returns the routes. `deciders` are the threads that run the model."""
    routes, line, store = APIRouter(tags=["decisions"]), station.line, station.store
    earlier_model = functools.lru_cache(1)(lambda model: store.versions.load(model).model)

    def pass_on_failure(work: Future[None]) -> None:
        if work.exception():  # The line's supervisor then raises the alarm.
            line.mailbox.post(work.result)

    async def answered(arrival: Arrival, receipt: Future[Receipt]) -> Response:
        """As `Inspector.stored`, but no thread waits."""
        record, stored = receipt.result() if receipt.done() else await asyncio.wrap_future(receipt)
        if not stored.done():
            await asyncio.wait(
                [asyncio.wrap_future(stored)], timeout=station.inspector.patience(arrival)
            )
        return replies.as_json(stored.result() if stored.done() else record.stored(has_id=False))

    @routes.post("/v1/decisions", response_model=Record, openapi_extra=_UPLOAD)
    async def decide(request: Request) -> Response:
        """Decides on an image, sent as the body, as a form's one file, or as base64 in JSON.

        The same image with the same `part_id` gets its first answer again, so a retry is safe.
        """
        body, most_bytes = await request.body(), line.settings.max_image_mb * MB
        arrived, query = time.monotonic(), request.scope["query_string"]

        def work() -> tuple[Arrival, Future[Receipt], Callable[[], None]]:
            data, part_id = uploads.read(body, request.headers, query, most_bytes)
            arrival = Arrival("http", data, arrived, part_id)
            return arrival, *station.inspector.submit(arrival)

        loop = asyncio.get_running_loop()
        arrival, receipt, afterwards = await loop.run_in_executor(deciders, work)
        answer = await answered(arrival, receipt)
        loop.call_soon(lambda: deciders.submit(afterwards).add_done_callback(pass_on_failure))
        return answer

    @routes.post("/v1/trigger", response_model=Record)
    async def trigger(
        part_id: Annotated[str | None, Query(max_length=MAX_PART_ID)] = None,
    ) -> Response:
        """Decides on a frame that the station's camera takes after this request.

        Each request gets a frame and a record of its own. If no frame comes, that is an `error`.
        """
        if len(line.triggers) >= MOST_TRIGGERS:
            raise Busy("The camera cannot take another trigger now; send it again.")
        own = line.trigger(part_id or None)
        seconds = _TRIGGER_SECONDS + line.settings.trigger_delay_ms / 1000
        if not (await asyncio.wait([asyncio.wrap_future(own.receipt)], timeout=seconds))[0]:
            raise Busy("The camera's input is stuck; restart the station.")
        return await answered(own.arrival, own.receipt.result())

    @routes.get("/v1/report", response_model=report.Report, responses=replies.OR_CSV)
    def shift_report(
        since: datetime.datetime | None = None,
        until: datetime.datetime | None = None,
        format: Literal["json", "csv"] = "json",
        zone: Zone = None,
    ) -> Response:
        """Sums up a period: by default the eight hours before `until`, which by default is now."""
        end = clock.now() + 1 if until is None else max(_milliseconds(until) or 0, 0)
        start = max(end - _SHIFT if since is None else _milliseconds(since) or 0, 0)
        if not start < min(end, clock.now() + 1):
            raise Invalid("The period is empty; let it begin before its end, and before now.")
        found = report.report(station, start, end)
        if format == "json":
            return replies.as_json(found)
        return replies.download("report.csv", [spreadsheet.report(found, _zone(zone))])

    @routes.get("/v1/decisions", response_model=Page, responses=replies.OR_CSV)
    def find(
        request: Request,
        since: datetime.datetime | None = None,
        until: datetime.datetime | None = None,
        part_id: str | None = None,
        label: Annotated[str | None, Query(description="The model's class, by any name.")] = None,
        decision: Annotated[Outcome | None, Query(description="The `outcome`.")] = None,
        model: str | None = None,
        parts: Annotated[bool, Query(description="List parts in place of `multiple`.")] = False,
        name: Annotated[str | None, Query(description="The model's class or a person's.")] = None,
        before: Before = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        format: Literal["json", "csv"] | None = None,
        zone: Zone = None,
    ) -> Response:
        """Lists decisions, the last to arrive first. A time without a zone is in UTC.

        As CSV, by `format` or the `Accept` header, it holds all that match unless `limit` is given.
        """
        station.settle()
        times, called = (_milliseconds(since), _milliseconds(until)), name or label
        classes = None if called is None else line.setup.classes.called(called)
        wanted = Filter(*times, part_id, decision, model, parts, classes, bool(name))
        if format == "json" or not (format or "text/csv" in request.headers.get("accept", "")):
            found = store.log.find(wanted, limit + 1, before)
            after = found[limit - 1].id if len(found) > limit else None
            return replies.as_json(Page(found[:limit], after))
        pages = store.log.everything(wanted, before)
        if "limit" in request.query_params:
            pages = iter([store.log.find(wanted, limit, before)])
        return replies.download("decisions.csv", spreadsheet.rows(pages, _zone(zone)))

    @routes.get("/v1/decisions/{id}", response_model=Record)
    def get(number: Number) -> Response:
        """Returns one decision."""
        return replies.as_json(station.recorded(number))

    @routes.get(
        "/v1/decisions/{id}/image",
        response_class=Response,
        responses={200: {"content": {"image/jpeg": {}, "application/octet-stream": {}}}},
    )
    async def image(
        number: Number, view: Literal["original", "frame", "part", "heat"] = "original"
    ) -> Response:
        """Returns the file as it was sent, or a JPEG of the frame, the part or its damage."""

        def work() -> Response:
            record, data = station.recorded(number), station.kept_image(number)
            if view == "original":
                return Response(data, media_type="application/octet-stream")
            manifest, live = store.exports.manifest(record.model or ""), line.setup.live
            scale = manifest.pixel_scale if manifest else None
            if view == "heat":
                is_live = live and live.model.id == record.model
                model = live.model if live and is_live else earlier_model(record.model)
                return replies.as_jpeg(previews.heat(data, model, record.box), 60)
            if view == "part" and not record.parts:
                return replies.as_jpeg(previews.part(data, scale, record.box, previews.PART), 60)
            boxes = [row.box for row in record.rows if row.box]
            return replies.as_jpeg(previews.frame(data, scale, boxes), 60)

        return await previews.in_turn(work)

    return routes


def _milliseconds(moment: datetime.datetime | None) -> int | None:
    if moment is None:
        return None
    return round(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp() * 1000)


def _zone(name: str | None) -> datetime.tzinfo | None:
    try:
        return zoneinfo.ZoneInfo(name) if name else None
    except (KeyError, ValueError, OSError):
        raise Invalid(f"zone={name!r:.60} is unknown; give one such as Asia/Tokyo.") from None
