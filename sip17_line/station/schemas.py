"""What the HTTP interface takes and gives. The OpenAPI description is made from these."""

import dataclasses
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from sip17_line.exports import drift
from sip17_line.exports.classifier import Decision
from sip17_line.station.inputs import Source
from sip17_line.station.reviews import Answer

MAX_PART_ID = 200

Id = Annotated[int, Field(ge=1, lt=2**63)]
Key = Annotated[str, Field(max_length=64)]
Name = Annotated[str, Field(max_length=200)]
Verdict = Literal["accept", "reject", "empty", "multiple", "error", "late"]
Scene = Literal["normal", "new_part", "dim_lamp", "dirty_lens", "camera_moved", "stopped"]


class Problem(BaseModel):
    """Why a request was refused, and what to do about it."""

    detail: str


class Review(BaseModel):
    """A person's answer. `audit` says that the part was drawn at random. `key` names the save."""

    answer: Answer
    label: str | None
    audit: bool
    key: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record(Decision):
    """A decision as the station logged it. `id` is null if it could not be recorded.

    Each of a frame's several `parts` has an `id` of its own, and that frame's as `frame`.
    `bin` is 0 for all that is not accepted, or `late`. `plc` says whether the result was `queued`
    for the PLC, has been `taken` by it, or never reached it for an `overrun`.
    """

    id: int | None
    time: str
    part_id: str | None
    has_image: bool
    review: Review | None
    frame: int | None
    parts: tuple["Record", ...] = ()
    source: Source | None
    bin: int | None
    late: bool
    plc: Literal["queued", "taken", "overrun"] | None


class Page(BaseModel):
    """Decisions, the newest first. Pass `next` as `before` to go on; it is null at the end."""

    decisions: list[Record]
    next: int | None


@dataclasses.dataclass(frozen=True)
class Alarm(drift.Alarm):
    """Something that needs a person: what was seen, its cause if known, and from when to when."""

    since: str
    until: str | None = None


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
    promised_error: float = Field(description="1 where nothing was promised.")
    promise: str
    verdict: Literal["kept", "broken", "open"] = Field(
        description="Whether the interval lies below the promise, above it, or around it."
    )


class Waiting(BaseModel):
    """How many parts wait for a person."""

    rejects: int
    audits: int


class Flow(BaseModel):
    """Whether parts are arriving and being judged."""

    state: Literal["running", "no_parts", "idle"] = Field(
        description="`no_parts`: frames come, but are empty or cannot be judged. `idle`: none come."
    )
    last_frame: str | None
    last_part: str | None
    last_outcome: str | None = Field(description="A `decision`, `refused` or `late`.")
    reason: str | None = Field(description="Why the last frame could not be judged, if so.")


class Status(BaseModel):
    """The station now."""

    model: str | None = Field(description="The id of the live export, if there is one yet.")
    version: int | None = Field(description="Its number on the Models page.")
    classes: list[str]
    bins: dict[str, int] = Field(description="Of each class that is sorted.")
    flow: Flow
    backlog: int = Field(description="Files in the watched folder that wait to be decided.")
    alarms: list[Alarm]
    watched: list[str] = Field(description="The drift alarms that this export's data allows.")
    recording: bool
    decisions: int = Field(description="How many have been recorded.")
    waiting: Waiting
    audit_share: float
    audit: Audit
    camera: bool = Field(description="Whether the station reads a camera of its own.")
    image_bytes: int
    image_cap: int
    demo: str | None = Field(description="What the simulated belt is doing, if there is one.")


class Live(BaseModel):
    """The latest decisions, and counts by decision."""

    latest: list[Record]
    recent: dict[str, int] = Field(description="Of the last 200 frames that were not empty.")
    frames: dict[str, int] = Field(description="Of the last 200 of all, with `refused` and `late`.")
    parts: dict[str, int] = Field(description="Of the last 200 parts.")
    camera: dict[str, int] = Field(description="The last minute's frames that got no record.")
    per_minute: float
    last_hour: list[dict[str, int]]
    bins: dict[int, int] | None = Field(description="What a PLC has taken since the start, by bin.")


class Span(BaseModel):
    """An alarm or a stop, as far as it lies in the report's period."""

    since: str
    until: str
    seconds: float
    what: str


class Change(BaseModel):
    """A version that went live."""

    time: str
    model: str
    version: int


class Report(BaseModel):
    """What the line did in a period."""

    since: str
    until: str
    missing_before: str | None = Field(description="Older rows have left the log, if any have.")
    classes: dict[str, dict[str, int]] = Field(description="Parts by class and outcome.")
    frames: dict[str, int] = Field(description="Those that are not one part's, by outcome.")
    error: Share = Field(description="Among the period's accepted parts that were audited.")
    alarms: list[Span]
    stops: list[Span] = Field(description="Each time of two minutes or more without a part.")
    models: list[Change] = Field(description="The one that was live at the start, and each next.")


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


class Parts(BaseModel):
    """Decisions, by id."""

    ids: list[Id] = Field(min_length=1, max_length=1000)


class Saved(Parts):
    """Parts, and the save that labelled them. With a `key`, only its own labels are meant."""

    key: Key | None = None


class Labels(Saved):
    """One answer for some parts. `label` goes with the answer `class`, and may be a new one.

    With a `key` of your own making, the request is safe to repeat, and is refused if a part has an
    answer other than those that it `replaces`.
    """

    answer: Answer = "class"
    label: Name | None = None
    replaces: list[Key] = []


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


class Named(BaseModel):
    """A part, its class, and the `key` of the label that it has already, if any."""

    id: Id
    label: Name
    key: Key | None = None


class Normal(BaseModel):
    """A fair sample of the parts since a planned change, each under its right name."""

    parts: list[Named] = Field(max_length=1000)


class Class(BaseModel):
    """A class, by today's name."""

    name: Name


class Renaming(Class):
    """Its new name. Only with `merge` may that be another class's."""

    to: Name
    merge: bool = False


class Classes(BaseModel):
    """The classes in the order of their keys on the Review page, and those that were given up."""

    names: list[str]
    retired: list[str]
    merged: dict[str, str] = Field(description="Each with the class that it is now part of.")
    bins: dict[str, int] = Field(description="A class gets one when it goes live, at the latest.")


class Bin(Class):
    """Its new bin. If it is no longer in the one that was `seen`, nothing changes."""

    bin: int = Field(ge=0, lt=2**16)
    seen: int | None = None


class Outcome(BaseModel):
    """What a model does with some photos. Any accepted part that is not ours is `wrong`."""

    images: int
    accepted: int
    wrong: int


class Compared(BaseModel):
    """Two models on the same photos, and on how many each did better than the other."""

    photos: Literal["test", "unknown", "audit", "reviewed", "not_ours"]
    old: Outcome
    new: Outcome
    better: int
    worse: int


class Comparison(BaseModel):
    """A version beside the one that was live."""

    against: str
    sets: list[Compared]


class Figures(BaseModel):
    """What an export says of itself. A damaged one may say nothing."""

    classes: list[str] = []
    figures_on: str = Field("", description="The split that `by_class` is from.")
    by_class: list[Outcome | None] = Field([], description="In the order of `classes`.")
    overall: Outcome = Outcome(images=0, accepted=0, wrong=0)
    unknown: Outcome | None = None
    threshold: float | None = None
    warnings: list[str] = []


class Version(Figures):
    """An export that the station holds."""

    id: str
    version: int
    time: str
    origin: Literal["start", "update", "upload", "normal"]
    live: bool
    damage: str | None = Field(description="Why it cannot go live, if it cannot.")
    audit: Audit
    comparison: Comparison | None


class Switch(BaseModel):
    """The model that the caller has seen live. If another one is by now, nothing changes."""

    live: str | None = None


class Job(BaseModel):
    """The last update, comparison or new normal."""

    state: Literal["idle", "running", "done", "failed"] = "idle"
    message: str = ""
    model: str | None = None
    is_live: bool = Field(default=False, description="Whether the job itself put `model` live.")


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
