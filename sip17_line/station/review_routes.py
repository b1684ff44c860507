"""`/v1/review` and `/v1/labels`: what waits for a person, and their answers."""

import base64

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from sip17_line.station import handout, reviews, schemas
from sip17_line.station.decision_routes import Number, kept_image, recorded
from sip17_line.station.refusal import Refusal
from sip17_line.station.station import Station

_NEIGHBOURS = 4
_AUDITS = 50
_MOST_FOLDER_BYTES = 255


def router(station: Station) -> APIRouter:
    """Returns the routes."""
    routes = APIRouter(tags=["review"])

    @routes.get("/v1/review")
    def queue() -> schemas.Queue:
        """Returns the newest rejects in groups that look alike, and the audit's newest parts."""
        return schemas.Queue(
            groups=station.reviews.groups(station.versions.live.radius),
            audits=station.reviews.audits(_AUDITS),
            waiting=station.waiting(),
            classes=station.classes(),
        )

    @routes.get("/v1/decisions/{id}/nearest")
    def nearest(number: Number) -> list[schemas.Neighbour]:
        """Returns the training photos that the live model finds most like a part, if it has any."""
        box = recorded(station, number)["box"]
        found = station.versions.live.nearest(kept_image(station, number), box, _NEIGHBOURS)
        return [
            schemas.Neighbour(
                label=label, image=f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
            )
            for label, jpeg in found
        ]

    @routes.post("/v1/labels")
    def label(given: schemas.Labels) -> schemas.Labels:
        """Saves a person's answer for some parts, and returns it as it was saved."""
        if (given.answer == "class") != (given.label is not None):
            raise Refusal(422, "Give a label with the answer `class`, and with no other.")
        if given.label is not None:
            given.label = reviews.class_name(given.label, station.classes())
            if len(handout.folder_name(given.label).encode()) > _MOST_FOLDER_BYTES:
                raise Refusal(422, "The class's name is too long for a folder; shorten it.")
        station.reviews.save(given.ids, given.answer, given.label)
        station.check_audit()
        return given

    @routes.post("/v1/labels/undo")
    def undo(given: schemas.Parts) -> schemas.Parts:
        """Removes some parts' labels. Rejected and audited parts wait for review again."""
        station.reviews.undo(given.ids)
        station.check_audit()
        return given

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
