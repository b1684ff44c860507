"""`/v1/review` and `/v1/labels`: what waits for a person, and their answers."""

import base64
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from sip17_line.station.core.errors import Invalid
from sip17_line.station.core.recording import Kind
from sip17_line.station.core.records import Answer
from sip17_line.station.core.status import Waiting
from sip17_line.station.learning import review
from sip17_line.station.web import previews, replies
from sip17_line.station.web.schemas import Before, Id, Key, Name, Number, Parts
from sip17_line.station.web.station import Station

_NEIGHBOURS, _AUDITS, _ALIKE = 4, 50, 24


class Queue(BaseModel):
    """What waits for a person. Audited parts come with nothing of the model's answer."""

    groups: list[list[int]] = Field(description="The ids of rejects that look alike.")
    audits: list[int]
    next: dict[str, int | None] = Field(
        description="The `before` for older `rejects` and `audits`."
    )
    waiting: Waiting
    classes: list[str]


class Neighbour(BaseModel):
    """A training photo, as a `data:` URL."""

    label: str
    image: str


class Saved(Parts):
    """Parts, and the save that labelled them. With a `key`, only its own labels are meant."""

    key: Key | None = None


class Labels(Saved):
    """One answer for some parts.

    `label` goes with the answer `class`, and may be a new one. `good` and `damaged` may have one,
    and otherwise keep the model's. With a `key` of your own making, the request is safe to repeat,
    and is refused if a part has an answer other than those that it `replaces`.
    """

    answer: Answer | Literal["good"] = "class"
    label: Name | None = None
    replaces: list[Key] = Field([])


class Undone(BaseModel):
    """The parts that now have no label."""

    ids: list[int]


class Examples(Parts):
    """Parts of one kind, and others that a person has seen not to be of it."""

    left_out: list[Id] = Field([], max_length=1000)


class Alike(BaseModel):
    """Waiting rejects, those most like the examples first, and the ones that seem of their kind."""

    ids: list[int]
    likely: list[int]


def router(station: Station) -> APIRouter:
    """Returns the routes."""
    routes, store = APIRouter(tags=["review"]), station.store

    @routes.get("/v1/review")
    def queue(before: Before = None) -> Queue:
        """Returns the newest rejects in groups that look alike, and the audit's newest parts."""
        station.settle()
        waiting, kept = store.reviews.waiting, store.counts.kept()
        rejects = waiting(Kind.REJECT, review.MOST_GROUPED, before)
        audits = waiting(Kind.AUDIT, _AUDITS, before)

        def older(kind: Kind, ids: list[int]) -> int | None:
            return ids[-1] if ids and waiting(kind, 1, ids[-1]) else None

        return Queue(
            groups=review.groups(store, rejects),
            audits=audits,
            next={"rejects": older(Kind.REJECT, rejects), "audits": older(Kind.AUDIT, audits)},
            waiting=Waiting(kept[Kind.REJECT].parts, kept[Kind.AUDIT].parts),
            classes=[each.name for each in station.updater.sources().listed()],
        )

    @routes.post("/v1/review/alike")
    def alike(given: Examples) -> Alike:
        """Finds more parts of one kind among the rejects. It changes nothing."""
        found = review.like(store, given.ids, given.left_out)[:_ALIKE]
        return Alike(ids=[i for i, _ in found], likely=[i for i, is_so in found if is_so])

    @routes.get("/v1/decisions/{id}/nearest")
    async def nearest(number: Number) -> list[Neighbour]:
        """Returns the training photos that the live model finds most like a part, if it has any."""
        setup = station.line.setup
        live = setup.needed()

        def work() -> list[tuple[str, bytes]]:
            box = station.recorded(number).box
            return live.model.nearest(station.kept_image(number), box, _NEIGHBOURS)

        return [
            Neighbour(
                label=setup.classes.name(live.class_ids[label]),
                image=f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}",
            )
            for label, jpeg in await previews.in_turn(work)
        ]

    @routes.post("/v1/labels")
    def label(given: Labels, request: Request) -> Labels:
        """Saves a person's answer for some parts, and returns it as it was saved."""
        answer, name = given.answer, given.label
        if answer not in ("good", "damaged") and (answer == "class") != (name is not None):
            raise Invalid(
                "Give a label with the answer `class`, and none for a part that has none."
            )
        if name is not None and request.scope["role"] == "operator":
            sources = station.updater.sources()
            if not ((own := sources.setup.classes.find(name)) and own.id in sources.in_use):
                raise replies.Refusal(
                    403, "An operator's token cannot add a class; skip this part."
                )
        saved = "class" if answer == "good" else answer
        given.label, given.key = review.label(
            store, given.ids, saved, name, given.key, given.replaces
        )
        return given

    @routes.post("/v1/labels/undo")
    def undo(given: Saved) -> Undone:
        """Removes some parts' labels. Rejected and audited parts wait for review again."""
        return Undone(ids=review.undo(store, given.ids, given.key))

    @routes.get("/v1/labels/photos.zip", response_class=Response, responses=replies.ZIP)
    def photos() -> Response:
        """Hands out all that an update fits on, for `sip17 fit --reviewed_dir` on another PC."""
        files = station.updater.training_set(station.updater.sources()).files()
        return replies.download(
            "reviewed.zip", replies.zipped((f"reviewed/{n}", d) for n, d in files)
        )

    return routes
