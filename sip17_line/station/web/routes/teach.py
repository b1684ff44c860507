"""`/v1/teach`: put the boxes right, show the parts, name them, and fit."""

import dataclasses
import itertools
import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from sip17_line.station.core.errors import Invalid, Missing
from sip17_line.station.learning import advice, meshes
from sip17_line.station.learning.jobs import Job
from sip17_line.station.learning.scene import View
from sip17_line.station.learning.sources import LEAST
from sip17_line.station.learning.training_set import folder_name
from sip17_line.station.store import examples
from sip17_line.station.store.examples import Origin
from sip17_line.station.store.setups import Draft
from sip17_line.station.web import previews, replies, uploads
from sip17_line.station.web.schemas import Id, Name, Number, Parts
from sip17_line.station.web.station import Station
from sip17_line.vision.detections import Box

_FLAGS = b"# taught/examples.json holds all that the fit must be told.\n"


class Naming(BaseModel):
    """The part that is about to be shown."""

    name: Name
    among_others: bool = Field(
        True, description="Leave out the parts that the live model accepts as another class."
    )


class Dropped(BaseModel):
    """Pictures to delete, and a class whose CAD file is to go too."""

    ids: list[Id] = []
    cad: Name | None = None


class Moved(Parts):
    """Taught pictures, and the class that they really show, which may be a new one."""

    to: Name


class Freezing(BaseModel):
    """Whether the picture is to stand still."""

    frozen: bool = True


class Unmarked(BaseModel):
    """The marks to forget, or without `ids` all."""

    ids: list[Id] | None = None


@dataclasses.dataclass(frozen=True)
class Mark:
    """A box in the frozen picture, round one part or else round something that is none."""

    box: Box
    is_part: bool = True
    id: int | None = None


@dataclasses.dataclass(frozen=True)
class Lesson:
    """The part that is being shown, with the counts since it was named."""

    name: str
    among_others: bool
    taken: int
    left_out: dict[str, int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Teaching:
    """What was taught, and what is missing.

    `view` is what people have set of `region`, `whole_frames` and `inspect`. `size` is the
    picture's.
    While that is `frozen`, `found` has its boxes and `marks` its marks.
    `marked` counts the marks on all pictures, and `is_learning` says that they are being learnt.
    A part begins well with `wanted` pictures, and a new one with fewer than `least` is left out.
    """

    camera: bool
    size: tuple[int, int] | None
    region: Box | None
    whole_frames: bool
    inspect: bool
    view: View
    frozen: bool
    found: list[Box]
    marks: list[Mark]
    marked: int
    is_learning: bool
    lesson: Lesson | None
    notice: str | None
    cautions: list[str]
    parts: list[advice.TaughtPart]
    least: int
    wanted: int
    cannot_fit: str | None
    job: Job


def router(station: Station) -> APIRouter:
    """Returns the routes."""
    routes, store = APIRouter(tags=["teach"], prefix="/v1/teach"), station.store
    teacher, updater, scene = station.teacher, station.updater, station.teacher.scene
    adviser, in_turn = advice.Adviser(store.examples), teacher.mailbox.call

    def state() -> Teaching:
        # First, so that a fit that is done has its figures, and a mark that is learnt its boxes.
        job, lesson, is_learning = station.jobs.last, teacher.lesson, bool(len(scene.learner))
        taught, sources = store.examples.of(Origin.TAUGHT), updater.sources()
        frozen, shown, live = scene.frozen, scene.frozen or scene.newest, sources.setup.live
        inspects = live.model.manifest.inspects if live else len(sources.listed()) == 1
        name = sources.setup.classes.name(lesson.class_id) if lesson else ""
        return Teaching(
            camera=teacher.has_camera,
            size=shown.picture.size if shown else None,
            region=tuple(scene.region) or None,  # type: ignore[arg-type]
            whole_frames=teacher.look(taught).are_frames,
            inspect=inspects if scene.view.inspect is None else scene.view.inspect,
            view=scene.view,
            frozen=bool(frozen),
            found=[part.box for part in frozen.found] if frozen else [],
            marks=[Mark(m.box, m.answer == "class", m.id) for m in scene.marks if m.box],
            marked=len(store.examples.of(Origin.MARK)),
            is_learning=is_learning,
            lesson=Lesson(name, lesson.among_others, lesson.taken, lesson.left_out)
            if lesson
            else None,
            notice=scene.trouble or teacher.notice,
            cautions=advice.cautions(sources),
            parts=adviser.parts(sources, taught),
            least=LEAST,
            wanted=advice.WANTED,
            cannot_fit=updater.obstacle(sources, taught),
            job=job,
        )

    @routes.get("", response_model=Teaching)
    async def teaching() -> Response:
        """Returns the pictures of each part, what each lacks, and the state of the last fit."""
        return replies.as_json(await previews.in_turn(state))

    @routes.post("/start", status_code=204)
    def start_lesson(naming: Naming) -> None:
        """Keeps each part that is seen from now on, at any input, as a picture of this class."""
        in_turn(teacher.start, naming.name, naming.among_others)

    @routes.post("/stop", status_code=204)
    def stop_lesson() -> None:
        """Keeps no more pictures."""
        in_turn(teacher.stop)

    @routes.post("/view", status_code=204)
    def set_view(view: View) -> None:
        """Sets the region, the kind of the pictures and the damage check, for the next fit."""
        in_turn(scene.set_view, view)

    @routes.post("/empty", status_code=204)
    def belt_is_empty() -> None:
        """Says that the belt is empty now. The scene is learnt anew, without any earlier mark."""
        in_turn(scene.belt_is_empty)

    @routes.post("/freeze", status_code=204)
    def freeze(given: Freezing) -> None:
        """Holds the picture still, for marks, or lets it run again."""
        in_turn(scene.freeze, given.frozen)

    @routes.post("/mark", status_code=204)
    def mark(given: Mark) -> None:
        """Puts the detector right on the frozen picture. The line takes that up at the next fit."""
        in_turn(scene.mark, given.box, given.is_part)

    @routes.post("/unmark", status_code=204)
    def unmark(given: Unmarked) -> None:
        """Forgets marks."""
        in_turn(scene.unmark, given.ids)

    @routes.post("/drop", status_code=204)
    def drop_pictures(dropped: Dropped) -> None:
        """Deletes pictures, or a CAD file."""

        def work(draft: Draft) -> None:
            examples.drop(draft.store, dropped.ids)
            examples.drop_meshes(draft.store, draft.classes.called(dropped.cad or ""))

        store.setups.edit(work)

    @routes.post("/move", status_code=204)
    def move_pictures(moved: Moved) -> None:
        """Gives taught pictures another class."""
        store.setups.edit(
            lambda own: examples.move(own.store, moved.ids, own.classes.meant(moved.to))
        )

    @routes.post(
        "/cad", status_code=204, openapi_extra=replies.binary_body("application/octet-stream")
    )
    async def add_cad(
        request: Request,
        file: Annotated[str, Query(max_length=200, description="Its class and ending: Nut.stl")],
    ) -> None:
        """Takes a part's STL, OBJ, PLY, 3MF or STEP file, from which every later fit learns."""
        name, _, ending = file.rpartition(".")
        if not (name and ending.isascii() and ending.isalnum()):
            raise Invalid(f"{file!r} is not a CAD file's name; give one such as Nut.stl.")
        with tempfile.TemporaryDirectory(dir=store.scratch) as folder:
            upload = Path(folder, f"{folder_name(name)}.{ending.lower()[:8]}")
            await uploads.save(request, upload)
            await run_in_threadpool(meshes.check, upload)

            def work(draft: Draft) -> None:
                class_id = draft.classes.meant(name)
                examples.set_mesh(draft.store, class_id, upload.suffix, upload.read_bytes())

            await run_in_threadpool(store.setups.edit, work)

    @routes.post("/fit", status_code=202)
    def fit_taught() -> Job:
        """Ends the lesson and fits. That goes live, unless it lets more unknown parts through."""
        in_turn(teacher.stop)
        return updater.update(go_live=True)

    @routes.get("/picture", response_class=Response, responses=replies.JPEG)
    async def live_picture() -> Response:
        """Returns the newest or the frozen picture, with an outline around each part."""
        if not (shown := scene.shown()):
            raise Missing("No picture has come yet.")
        return replies.as_jpeg(await previews.in_turn(lambda: previews.live(shown)), 0)

    @routes.get("/pictures/{id}", response_class=Response, responses=replies.JPEG)
    async def taught_picture(number: Number) -> Response:
        """Returns a small JPEG of a taught part."""

        def work() -> bytes:
            if not (one := store.examples.get(number)):
                raise Missing(f"There is no taught picture {number}.")
            live = store.setups.current.live
            scale = live.model.manifest.pixel_scale if live else None
            return previews.part(store.examples.image(one), scale, one.box, previews.THUMBNAIL)

        return replies.as_jpeg(await previews.in_turn(work), 3600)

    @routes.get("/photos.zip", response_class=Response, responses=replies.ZIP)
    def taught_photos() -> Response:
        """Returns all that an update fits on, as a folder that `sip17 fit` reads."""
        files = (
            (f"taught/{n}", data) for n, data in updater.training_set(updater.sources()).files()
        )
        named = itertools.chain([("taught.flags", _FLAGS)], files)
        return replies.download("taught.zip", replies.zipped(named))

    return routes
