"""`/v1/status`, `/v1/live`, `/v1/alarms` and `/v1/backup.zip`: the station as a whole."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from sip17_line.station.core import clock
from sip17_line.station.core.activity import Recent
from sip17_line.station.core.alarms import Alarm
from sip17_line.station.core.settings import Controls
from sip17_line.station.core.status import Status
from sip17_line.station.store import backup
from sip17_line.station.store.writing import MOST_ALARMS
from sip17_line.station.web import replies, report
from sip17_line.station.web.station import Station


@dataclasses.dataclass(frozen=True)
class Live(Recent):
    """The latest records, and counts.

    `outcomes` and `bins` count all parts since `since`. Of the last 200, `recent` counts the
    decisions of the frames that were not empty, `frames` the outcomes of all frames, and `parts`
    those of the parts. `camera` counts the last minute's frames that got no record.
    """

    last_hour: list[dict[str, int]]
    since: str | None
    outcomes: dict[str, int]
    bins: dict[int, int]


def router(station: Station, demo: Controls | None) -> APIRouter:
    """Returns the routes."""
    routes, store, line = APIRouter(tags=["station"]), station.store, station.line

    @routes.get("/v1/status", response_model=Status)
    def status(request: Request) -> Response:
        """Returns whether parts are flowing, the live model, the alarms and the audit."""
        own = {"role": request.scope["role"], "demo": demo.scene if demo else None}
        return replies.as_json(vars(station.status()) | own)

    @routes.get("/v1/live", response_model=Live)
    def live() -> Response:
        """Returns the latest decisions, the rates and the counts."""
        recent, name_of = station.look(line.activity.recent), line.setup.classes.name_of
        latest = [
            vars(record) | {"class_name": name_of(record.class_id)} for record in recent.latest
        ]
        since, counts = store.counts.current()
        outcomes, bins = report.of_parts(counts)
        counted = {"since": since and clock.iso(since), "outcomes": outcomes, "bins": bins}
        more = {"latest": latest, "last_hour": store.counts.last_hour()}
        return replies.as_json(vars(recent) | counted | more)

    @routes.post("/v1/live/restart", status_code=204)
    def restart_count() -> None:
        """Sets the counts of `/v1/live` to 0, as after emptying the bins. Nothing else changes."""
        station.settle()
        store.counts.restart()

    @routes.get("/v1/alarms")
    def alarms(limit: Annotated[int, Query(ge=1, le=MOST_ALARMS)] = 100) -> list[Alarm]:
        """Returns the alarms that stand or stood, the newest first."""
        station.look(lambda: None)
        return store.counts.alarms(limit)

    @routes.get("/v1/backup.zip", response_class=Response, responses=replies.ZIP)
    def download_backup(stack: Annotated[contextlib.ExitStack, Depends(_until_sent)]) -> Response:
        """Returns all that the station keeps as of this moment, for `sip17 restore`."""
        station.settle()
        named = stack.enter_context(backup.snapshot(store.folder, store.scratch))
        return replies.download("backup.zip", replies.zipped(named.items()))

    if demo:

        @routes.post("/v1/demo")
        def stage(controls: Controls) -> Controls:
            """Changes what the simulated belt does."""
            demo.scene = controls.scene
            return demo

    return routes


async def _until_sent() -> AsyncIterator[contextlib.ExitStack]:
    """FastAPI ends a dependency after the answer, also one that the caller has left."""
    with contextlib.ExitStack() as stack:
        yield stack
