"""`/v1/models`: the versions, new ones, and which is live."""

import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Request
from fastapi import Path as InPath
from starlette.concurrency import run_in_threadpool

from sip17_line.station import schemas
from sip17_line.station.log import iso
from sip17_line.station.model import figures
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

    @routes.get("/v1/models")
    def models() -> schemas.Models:
        """Returns every version with its figures, and the state of the last update."""
        job = updater.job  # First, so that a job that is done has its version in the list.
        listed = [
            schemas.Version(
                id=row["id"],
                version=row["number"],
                time=iso(row["time"]),
                origin=row["origin"],
                live=row["id"] == versions.live.id,
                audit=station.audit(row["id"]),
                comparison=row["comparison"]
                and schemas.Comparison.model_validate_json(row["comparison"]),
                **figures(versions.manifest(row["id"])),
            )
            for row in versions.rows()
        ]
        return schemas.Models(
            versions=listed,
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

    @routes.post("/v1/models/{id}/compare", status_code=202)
    def compare(model: ModelId) -> schemas.Job:
        """Runs a version and the live one on the same photos."""
        versions.number(model)
        return updater.compare(model)

    @routes.post("/v1/models/{id}/activate")
    def activate(model: ModelId) -> schemas.Models:
        """Puts a version live, dropping no request. To roll back, name `previous`."""
        station.activate(model)
        return models()

    return routes
