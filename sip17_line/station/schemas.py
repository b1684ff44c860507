"""What the HTTP interface takes and gives. The OpenAPI description is made from these."""

import dataclasses
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from sip17_line.exports import drift
from sip17_line.exports.classifier import Decision
from sip17_line.station.reviews import Answer

MAX_PART_ID = 200

Id = Annotated[int, Field(ge=1, lt=2**63)]
Verdict = Literal["accept", "reject", "empty", "multiple", "error"]
Scene = Literal["normal", "new_part", "dim_lamp", "dirty_lens", "camera_moved", "stopped"]


class Problem(BaseModel):
    """Why a request was refused, and what to do about it."""

    detail: str


class Review(BaseModel):
    """A person's answer. `audit` says that the part was drawn at random."""

    answer: Answer
    label: str | None
    audit: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record(Decision):
    """A decision as the station logged it. `id` is null if it could not be recorded.

    Each of a frame's several `parts` has an `id` of its own, and that frame's as `frame`.
    """

    id: int | None
    time: str
    part_id: str | None
    has_image: bool
    review: Review | None
    frame: int | None
    parts: tuple["Record", ...] = ()


class Page(BaseModel):
    """Decisions, the newest first. Pass `next` as `before` to go on; it is null at the end."""

    decisions: list[Record]
    next: int | None


@dataclasses.dataclass(frozen=True)
class Alarm(drift.Alarm):
    """Something that needs a person: what was seen, its likely cause, and since when."""

    since: str


class Share(BaseModel):
    """`count` out of `of`, with an exact 95% interval."""

    count: int
    of: int
    value: float | None
    low: float
    high: float


class Audit(BaseModel):
    """What people found in a random sample of one model's parts."""

    labelled: int
    unclear: int
    error: Share = Field(description="Wrong labels and unknown parts among the accepted ones.")
    unknown_accepted: int = Field(description="How many of those errors were unknown parts.")
    known_accepted: Share
    promised_error: float
    promise: str
    verdict: Literal["kept", "broken", "open"] = Field(
        description="Whether the interval lies below the promise, above it, or around it."
    )


class Waiting(BaseModel):
    """How many parts wait for a person."""

    rejects: int
    audits: int


class Status(BaseModel):
    """The station now."""

    model: str = Field(description="The id of the live export.")
    version: int = Field(description="Its number on the Models page.")
    classes: list[str]
    alarms: list[Alarm]
    watched: list[str] = Field(description="The drift alarms that this export's data allows.")
    recording: bool
    decisions: int = Field(description="How many have been recorded.")
    waiting: Waiting
    audit_share: float
    audit: Audit
    image_bytes: int
    image_cap: int
    demo: str | None = Field(description="What the simulated belt is doing, if there is one.")


class Live(BaseModel):
    """The latest decisions, and counts by decision."""

    latest: list[Record]
    recent: dict[str, int] = Field(description="Of the last 200 frames that were not empty.")
    per_minute: float
    last_hour: list[dict[str, int]]


class Queue(BaseModel):
    """What waits for a person. Audited parts come with nothing of the model's answer."""

    groups: list[list[int]] = Field(description="The ids of rejects that look alike.")
    audits: list[int]
    waiting: Waiting
    classes: list[str]


class Neighbour(BaseModel):
    """A training photo, as a `data:` URL."""

    label: str
    image: str


class Parts(BaseModel):
    """Decisions, by id."""

    ids: list[Id] = Field(min_length=1, max_length=1000)


class Labels(Parts):
    """One answer for some parts. `label` goes with the answer `class`, and may be a new one."""

    answer: Answer = "class"
    label: str | None = Field(None, max_length=200)


class Outcome(BaseModel):
    """What a model does with some photos. Any accepted part that is not ours is `wrong`."""

    images: int
    accepted: int
    wrong: int


class Compared(BaseModel):
    """Two models on the same photos, and on how many each did better than the other."""

    photos: Literal["test", "audit", "reviewed", "not_ours"]
    old: Outcome
    new: Outcome
    better: int
    worse: int


class Comparison(BaseModel):
    """A version beside the one that was live."""

    against: str
    sets: list[Compared]


class Version(BaseModel):
    """An export that the station holds."""

    id: str
    version: int
    time: str
    origin: Literal["start", "update", "upload"]
    live: bool
    classes: list[str]
    figures_on: str = Field(description="The split that `by_class` is from.")
    by_class: list[Outcome | None] = Field(description="In the order of `classes`.")
    overall: Outcome
    audit: Audit
    comparison: Comparison | None


class Job(BaseModel):
    """The last update or comparison."""

    state: Literal["idle", "running", "done", "failed"] = "idle"
    message: str = ""
    model: str | None = None


class Models(BaseModel):
    """Every version, the newest first."""

    versions: list[Version]
    previous: str | None = Field(description="The model that a rollback would bring back.")
    labelled: dict[str, int] = Field(description="People's photos of each class.")
    cannot_update: str | None = Field(description="Why this station cannot fit, if it cannot.")
    job: Job


@dataclasses.dataclass
class Controls:
    """What the demo's belt should do."""

    scene: Scene = "normal"


class Login(BaseModel):
    """The station's token."""

    token: str
