"""`/v1/models`: the versions, new ones, and which is live."""

import collections
import dataclasses
import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Request, Response
from fastapi import Path as InPath
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from sip17_line.station.core import clock
from sip17_line.station.core.figures import Comparison, Figures
from sip17_line.station.core.records import Record
from sip17_line.station.core.status import Audit
from sip17_line.station.learning import normal
from sip17_line.station.learning.jobs import Job
from sip17_line.station.store.versions import Origin, Row
from sip17_line.station.web import replies, uploads
from sip17_line.station.web.schemas import Id, Key, Name, Switch
from sip17_line.station.web.station import Station

ModelId = Annotated[str, InPath(alias="id")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Version(Figures):
    """An export that the station holds. `damage` says why it cannot go live, if it cannot."""

    id: str
    version: int
    time: str
    origin: Origin
    live: bool
    damage: str | None
    audit: Audit
    comparison: Comparison | None


@dataclasses.dataclass(frozen=True)
class Models:
    """Every version, the newest first, and the `previous` one that a rollback would bring back.

    `labelled` counts people's photos of each class. `cannot_update` says why no fit can run here.
    """

    versions: list[Version]
    previous: str | None
    labelled: dict[str, int]
    cannot_update: str | None
    job: Job


class Named(BaseModel):
    """A part, its class, and the `key` of the label that it has already, if any."""

    id: Id
    label: Name
    key: Key | None = None


class Normal(BaseModel):
    """A fair sample of the parts since a planned change, each under its right name."""

    parts: list[Named] = Field(max_length=1000)
    doubtful: list[Named] = Field([], description="They stand out, and count only among `parts`.")


def router(station: Station) -> APIRouter:
    """Returns the routes."""
    routes, store, updater = APIRouter(tags=["models"]), station.store, station.updater

    def version(row: Row) -> Version:
        manifest, setup = store.exports.manifest(row.id), store.setups.current
        figures = Figures.of(manifest) if manifest and row.classes else Figures()
        names = [setup.classes.name(row.classes[label]) for label in figures.classes]
        return Version(
            **vars(dataclasses.replace(figures, classes=names)),
            id=row.id,
            version=row.number,
            time=clock.iso(row.time),
            origin=row.origin,
            live=row.id == setup.live_id,
            damage=store.exports.damage(row.id),
            audit=station.auditor.of(row.id),
            comparison=row.comparison,
        )

    @routes.get("/v1/models", response_model=Models)
    def models() -> Response:
        """Returns every version with its figures, and the state of the last update."""
        job = station.jobs.last  # First, so that a job that is done has its version in the list.
        sources, labelled = updater.sources(), collections.Counter[str]()
        for class_id, count in sources.labelled.items():
            labelled[sources.setup.classes.name(class_id)] += count
        held = [version(row) for row in store.versions.rows.values() if not row.deleted]
        previous = store.versions.previous()
        return replies.as_json(Models(held, previous, labelled, updater.obstacle(sources), job))

    @routes.post(
        "/v1/models", status_code=202, openapi_extra=replies.binary_body("application/zip")
    )
    async def upload(request: Request) -> Job:
        """Takes in a zipped export and compares it with the live one. It does not go live."""
        station.jobs.check_idle()
        with tempfile.TemporaryDirectory(dir=store.scratch) as folder:
            await uploads.save(request, archive := Path(folder, "export.zip"))
            return await run_in_threadpool(updater.upload, archive)

    @routes.post("/v1/models/update", status_code=202)
    def update() -> Job:
        """Fits again with the labelled photos, and compares. The result does not go live."""
        return updater.update()

    @routes.get("/v1/models/normal")
    def sample() -> Normal:
        """Returns the newest parts, as a person or else the model named them, to be checked."""

        def named(record: Record) -> Named:
            key = record.review.key if record.review else None
            return Named(id=record.id or 0, label=normal.name_of(record) or "", key=key)

        station.settle()
        usual, doubtful = normal.sample(store, station.line)
        return Normal(parts=[*map(named, usual)], doubtful=[*map(named, doubtful)])

    @routes.post("/v1/models/normal", status_code=202)
    def renew(given: Normal) -> Job:
        """Fits with these parts, and goes live unless that lets more unknown parts through."""
        doubtful = normal.sample(store, station.line).doubtful
        return updater.renew({part.id: part.label for part in given.parts}, doubtful)

    @routes.post("/v1/models/{id}/compare", status_code=202)
    def compare(model: ModelId) -> Job:
        """Runs a version and the live one on the same photos."""
        return updater.compare(model)

    @routes.post("/v1/models/{id}/activate", response_model=Models)
    def activate(model: ModelId, seen: Switch | None = None) -> Response:
        """Puts a version live, dropping no request. To roll back, name `previous`."""
        store.versions.activate(store.versions.load(model), seen.live if seen else None)
        return models()

    @routes.delete("/v1/models/{id}", response_model=Models)
    def delete(model: ModelId) -> Response:
        """Deletes a version that is not live. Its decisions stay in the log."""
        store.versions.delete(model)
        return models()

    return routes
