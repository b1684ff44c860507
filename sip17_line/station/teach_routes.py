"""`/v1/teach`: show the parts, name them, and fit."""

import pathlib
import tempfile
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from sip17_line.station import handout, previews, schemas
from sip17_line.station.refusal import Refusal
from sip17_line.station.station import Station
from sip17_line.station.teach import LEAST, WANTED, Teacher
from sip17_line.station.teach_advice import Adviser, TaughtPart
from sip17_line.station.teach_store import View
from sip17_line.station.update import Updater
from sip17_line.vision.detections import Box
from sip17_tfds.errors import DataError

_JPEG: dict[int | str, dict[str, Any]] = {200: {"content": {"image/jpeg": {}}}}
_ZIP: dict[int | str, dict[str, Any]] = {200: {"content": {"application/zip": {}}}}
_FILE = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


class Naming(BaseModel):
    """The part that is about to be shown."""

    name: schemas.Name
    among_others: bool = Field(
        True, description="Leave out the parts that the live model accepts as another class."
    )


class Lesson(Naming):
    """The part that is being shown, with the counts since it was named."""

    taken: int
    left_out: dict[str, int]


class Dropped(BaseModel):
    """Pictures to delete, and a class whose CAD file is to go too."""

    ids: list[schemas.Id] = []
    cad: schemas.Name | None = None


class Teaching(BaseModel):
    """What was taught, and what is missing."""

    camera: bool
    size: tuple[int, int] | None = Field(description="Of the newest picture.")
    region: Box | None
    whole_frames: bool
    lesson: Lesson | None
    notice: str | None
    parts: list[TaughtPart]
    least: int = Field(description="A new part with fewer pictures is left out of a fit.")
    wanted: int = Field(description="The pictures with which a part begins well.")
    cannot_fit: str | None
    job: schemas.Job


def router(station: Station, updater: Updater, teacher: Teacher) -> APIRouter:
    """Returns the routes."""
    routes, adviser = APIRouter(tags=["teach"], prefix="/v1/teach"), Adviser(station)

    @routes.get("")
    def teaching() -> Teaching:
        """Returns the pictures of each part, what each lacks, and the state of the last fit."""
        job, lesson = updater.job, teacher.lesson  # First, so that a fit that is done has figures.
        return Teaching(
            camera=teacher.has_camera,
            size=teacher.size,
            region=teacher.region or None,  # type: ignore[arg-type]
            whole_frames=teacher.are_frames,
            lesson=Lesson.model_validate(vars(lesson)) if lesson else None,
            notice=teacher.notice,
            parts=adviser.parts(teacher.by_class(), teacher.meshes()),
            least=LEAST,
            wanted=WANTED,
            cannot_fit=updater.obstacle(),
            job=job,
        )

    @routes.post("/start", status_code=204)
    def start_lesson(naming: Naming) -> None:
        """Keeps each part that is seen from now on, at any input, as a picture of this class."""
        teacher.start(naming.name, naming.among_others)

    @routes.post("/stop", status_code=204)
    def stop_lesson() -> None:
        """Keeps no more pictures."""
        teacher.stop()

    @routes.post("/view", status_code=204)
    def set_view(view: View) -> None:
        """Sets the region and the kind of the pictures. The line takes them up at the next fit."""
        teacher.set_view(view)

    @routes.post("/empty", status_code=204)
    def belt_is_empty() -> None:
        """Says that the belt is empty now, so that what the camera sees is no part."""
        teacher.belt_is_empty()

    @routes.post("/drop", status_code=204)
    def drop_pictures(dropped: Dropped) -> None:
        """Deletes pictures, or a CAD file."""
        teacher.store.drop(dropped.ids)
        teacher.drop_mesh(dropped.cad or "")

    @routes.post("/cad", status_code=204, openapi_extra=_FILE)
    async def add_cad(
        request: Request,
        file: Annotated[str, Query(max_length=200, description="Its class and ending: Nut.stl")],
    ) -> None:
        """Takes a part's STL, OBJ, PLY, 3MF or STEP file, from which every later fit learns."""
        name, _, ending = file.rpartition(".")
        if not (name and ending.isascii() and ending.isalnum()):
            raise Refusal(422, f"{file!r} is not a CAD file's name; give one such as Nut.stl.")
        with tempfile.TemporaryDirectory(dir=station.versions.scratch) as folder:
            upload = pathlib.Path(folder, f"{handout.folder_name(name[:40])}.{ending.lower()[:8]}")
            with upload.open("wb") as target:
                async for piece in request.stream():
                    await run_in_threadpool(target.write, piece)
            await run_in_threadpool(teacher.add_mesh, name, upload)

    @routes.post("/fit", status_code=202)
    def fit_taught() -> schemas.Job:
        """Ends the lesson, fits on all that is known, and puts the result live."""
        teacher.stop()
        return updater.update(go_live=True)

    @routes.get("/picture", response_class=Response, responses=_JPEG)
    async def live_picture() -> Response:
        """Returns the newest picture, with a box around each part."""
        jpeg = await previews.in_turn(teacher.live_picture)
        return Response(jpeg, 200, {"Cache-Control": "no-store"}, "image/jpeg")

    @routes.get("/pictures/{id}", response_class=Response, responses=_JPEG)
    async def taught_picture(number: Annotated[int, Path(alias="id")]) -> Response:
        """Returns a small JPEG of a taught part."""
        if not (picture := teacher.store.pictures.get(number)):
            raise Refusal(404, f"There is no taught picture {number}.")
        live = station.versions.current
        scale = live.manifest.pixel_scale if live else None
        try:
            jpeg = await previews.in_turn(lambda: picture.thumbnail(scale))
        except DataError as error:
            raise Refusal(404, f"The picture {number} is damaged: {error}.") from error
        return Response(jpeg, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    @routes.get("/photos.zip", response_class=Response, responses=_ZIP)
    def taught_photos() -> Response:
        """Returns what was taught, as a folder that `sip17 fit` reads."""
        headers = {"Content-Disposition": 'attachment; filename="taught.zip"'}
        return StreamingResponse(handout.zip_of(teacher.files()), 200, headers, "application/zip")

    return routes
