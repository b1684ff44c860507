"""`/v1/review`, `/v1/labels` and `/v1/classes`: what waits for a person, and their answers."""

import base64

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from sip17_line.station import handout, previews, reviews, schemas
from sip17_line.station.decision_routes import Before, Number, kept_image, recorded
from sip17_line.station.refusal import Refusal
from sip17_line.station.station import Station
from sip17_line.station.tables import AUDIT, REJECT

_NEIGHBOURS = 4
_AUDITS = 50
_ALIKE = 24
_MOST_FOLDER_BYTES = 255


def router(station: Station) -> APIRouter:
    """Returns the routes."""
    routes = APIRouter(tags=["review"])

    @routes.get("/v1/review")
    def queue(before: Before = None) -> schemas.Queue:
        """Returns the newest rejects in groups that look alike, and the audit's newest parts."""
        rejects = station.reviews.waiting(REJECT, reviews.MOST_GROUPED, before)
        audits, live = station.reviews.waiting(AUDIT, _AUDITS, before), station.versions.current

        def older(kind: int, ids: list[int]) -> int | None:
            return ids[-1] if ids and station.reviews.waiting(kind, 1, ids[-1]) else None

        return schemas.Queue(
            groups=station.reviews.groups(rejects, live.radius if live else 0),
            audits=audits,
            next={"rejects": older(REJECT, rejects), "audits": older(AUDIT, audits)},
            waiting=station.waiting(),
            classes=station.class_names(),
        )

    @routes.post("/v1/review/alike")
    def alike(given: schemas.Examples) -> schemas.Alike:
        """Finds more parts of one kind among the rejects. It changes nothing."""
        found = station.reviews.like(given.ids, given.left_out)[:_ALIKE]
        return schemas.Alike(ids=[i for i, _ in found], likely=[i for i, is_so in found if is_so])

    @routes.get("/v1/decisions/{id}/nearest")
    async def nearest(number: Number) -> list[schemas.Neighbour]:
        """Returns the training photos that the live model finds most like a part, if it has any."""

        def work() -> list[tuple[str, bytes]]:
            box = recorded(station, number)["box"]
            return station.versions.live.nearest(kept_image(station, number), box, _NEIGHBOURS)

        return [
            schemas.Neighbour(
                label=station.classes.current(label),
                image=f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}",
            )
            for label, jpeg in await previews.in_turn(work)
        ]

    @routes.post("/v1/labels")
    def label(given: schemas.Labels) -> schemas.Labels:
        """Saves a person's answer for some parts, and returns it as it was saved."""
        if (given.answer == "class") != (given.label is not None):
            raise Refusal(422, "Give a label with the answer `class`, and with no other.")
        if given.label is not None:
            given.label = _fitting(station.classes.meant(given.label, station.class_names()))
        answers = dict.fromkeys(given.ids, (given.answer, given.label))
        given.key = station.reviews.save(answers, given.key, given.replaces)
        station.labels_changed()
        return given

    @routes.post("/v1/labels/undo")
    def undo(given: schemas.Saved) -> schemas.Undone:
        """Removes some parts' labels. Rejected and audited parts wait for review again."""
        undone = station.reviews.undo(given.ids, given.key)
        station.labels_changed()
        return schemas.Undone(ids=undone)

    @routes.get("/v1/classes")
    def classes() -> schemas.Classes:
        """Returns the live model's classes, and those that people have added or given up."""
        station.labels_changed()
        own, names = station.classes, station.class_names()
        bins = {name: number for name, number in own.bins.items() if name in names}
        return schemas.Classes(names=names, retired=own.retired, merged=own.merged, bins=bins)

    @routes.post("/v1/classes/bin")
    def set_bin(given: schemas.Bin) -> schemas.Classes:
        """Sends a class's accepted parts to a bin from now on. Classes may share one."""
        station.classes.set_bin(given.name, given.bin, given.seen, station.class_names())
        return classes()

    @routes.post("/v1/classes/rename")
    def rename(given: schemas.Renaming) -> schemas.Classes:
        """Renames a class or merges it into another, in all labels and in decisions from now on."""
        station.classes.rename(given.name, _fitting(given.to), station.class_names(), given.merge)
        return classes()

    @routes.post("/v1/classes/retire")
    def retire(given: schemas.Class) -> schemas.Classes:
        """Rejects a class's parts from now on, and leaves it out of updates."""
        station.classes.retire(given.name, station.class_names())
        return classes()

    @routes.post("/v1/classes/restore")
    def restore(given: schemas.Class) -> schemas.Classes:
        """Takes back a merge or a retirement."""
        station.classes.restore(given.name)
        return classes()

    @routes.get(
        "/v1/labels/photos.zip",
        response_class=StreamingResponse,
        responses={200: {"content": {"application/zip": {}}}},
    )
    def photos() -> StreamingResponse:
        """Hands out the labelled photos, for `sip17 fit --reviewed_dir` on another machine."""
        headers = {"Content-Disposition": 'attachment; filename="reviewed.zip"'}
        return StreamingResponse(handout.zipped(station), 200, headers, "application/zip")

    return routes


def _fitting(name: str) -> str:
    if len(handout.folder_name(name).encode()) > _MOST_FOLDER_BYTES:
        raise Refusal(422, "The class's name is too long for a folder; shorten it.")
    return name
