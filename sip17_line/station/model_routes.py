"""`/v1/models`: the versions, new ones, and which is live."""

import sqlite3
import tempfile
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Request
from fastapi import Path as InPath
from starlette.concurrency import run_in_threadpool

from sip17_line.station import normal, schemas
from sip17_line.station.log import iso
from sip17_line.station.model import figures
from sip17_line.station.refusal import Refusal
from sip17_line.station.station import Station
from sip17_line.station.update import Updater

ModelId = Annotated[str, InPath(alias="id")]

_ZIP = {
    "requestBody": {
        "required": True,
        "content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}},
    }
}


def router(station: Station, updater: Updater) -> APIRouter:
    """Returns the routes."""
    routes, versions = APIRouter(tags=["models"]), station.versions

    def version(row: sqlite3.Row) -> schemas.Version:
        manifest, compared = versions.manifest(row["id"]), row["comparison"]
        own: dict[str, Any] = figures(manifest) if manifest else {"classes": []}
        own["classes"] = list(map(station.classes.current, own["classes"]))
        return schemas.Version(
            id=row["id"],
            version=row["number"],
            time=iso(row["time"]),
            origin=row["origin"],
            live=row["id"] == versions.live_id,
            damage=versions.damage(row["id"]),
            audit=station.audit(row["id"]),
            comparison=compared and schemas.Comparison.model_validate_json(compared),
            **own,
        )

    @routes.get("/v1/models")
    def models() -> schemas.Models:
        """Returns every version with its figures, and the state of the last update."""
        job = updater.job  # First, so that a job that is done has its version in the list.
        return schemas.Models(
            versions=[version(row) for row in versions.rows() if not row["deleted"]],
            previous=versions.previous(),
            labelled=station.reviews.classes(),
            cannot_update=updater.obstacle(),
            job=job,
        )

    @routes.post("/v1/models", status_code=202, openapi_extra=_ZIP)
    async def upload(request: Request) -> schemas.Job:
        """Takes in a zipped export and compares it with the live one. It does not go live."""
        updater.check_idle()
        with tempfile.TemporaryDirectory(dir=versions.scratch) as folder:
            archive = Path(folder, "export.zip")
            with archive.open("wb") as file:
                async for piece in request.stream():
                    await run_in_threadpool(file.write, piece)
            model = await run_in_threadpool(versions.add_zip, archive)
        return updater.compare(model.id)

    @routes.post("/v1/models/update", status_code=202)
    def update() -> schemas.Job:
        """Fits again with the labelled photos, and compares. The result does not go live."""
        return updater.update()

    @routes.get("/v1/models/normal")
    def sample() -> schemas.Normal:
        """Returns the newest parts, as a person or else the model named them, to be checked."""
        return schemas.Normal(parts=normal.sample(station))

    @routes.post("/v1/models/normal", status_code=202)
    def renew(given: schemas.Normal) -> schemas.Job:
        """Labels the parts, and puts a version live whose threshold and alarms are set on them."""
        updater.check_idle()
        if len(given.parts) < normal.LEAST:
            raise Refusal(409, f"A new normal takes {normal.LEAST} parts or more; let more pass.")
        classes, known = station.classes, station.class_names()
        answers = {
            p.id: ("class", classes.meant(classes.current(p.label), known)) for p in given.parts
        }
        seen = [part.key for part in given.parts if part.key is not None]
        station.reviews.save(answers, f"normal {max(answers)}", seen)  # type: ignore[arg-type]
        station.labels_changed()
        return updater.renew(list(answers))

    @routes.post("/v1/models/{id}/compare", status_code=202)
    def compare(model: ModelId) -> schemas.Job:
        """Runs a version and the live one on the same photos."""
        versions.number(model)
        return updater.compare(model)

    @routes.post("/v1/models/{id}/activate")
    def activate(model: ModelId, seen: schemas.Switch | None = None) -> schemas.Models:
        """Puts a version live, dropping no request. To roll back, name `previous`."""
        station.activate(model, seen.live if seen else None)
        return models()

    @routes.delete("/v1/models/{id}")
    def delete(model: ModelId) -> schemas.Models:
        """Deletes a version that is not live. Its decisions stay in the log."""
        versions.delete(model)
        return models()

    return routes
