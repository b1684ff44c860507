"""`/v1/classes` and `/v1/limits`: each class's name, bin and sizes."""

from collections.abc import Callable

from fastapi import APIRouter
from pydantic import BaseModel, Field

from sip17_line.exports.limits import Limits
from sip17_line.station.core import classes as core
from sip17_line.station.core.errors import Invalid
from sip17_line.station.core.records import Outcome
from sip17_line.station.store.log import Filter
from sip17_line.station.web.schemas import Id, Name, Switch
from sip17_line.station.web.station import Station


class Class(BaseModel):
    """A class, by today's name."""

    name: Name


class Renaming(Class):
    """Its new name. Only with `merge` may that be another class's."""

    to: Name
    merge: bool = False


class Bin(Class):
    """Its new bin. If it is no longer in the one that was `seen`, nothing changes."""

    bin: int = Field(ge=0, lt=2**16)
    seen: int | None = None


class Classes(BaseModel):
    """The classes in the order of their keys on the Review page, and those that were given up."""

    names: list[str]
    retired: list[str]
    merged: dict[str, str] = Field(description="Each with the class that it is now part of.")
    bins: dict[str, int] = Field(description="A class gets one when it goes live, at the latest.")
    needs_update: list[str] = Field(description="The live model does not know these.")


class Measured(BaseModel):
    """The longer side of the part in a decision or a taught picture, which gives the scale."""

    id: Id
    length_mm: float = Field(gt=0, lt=1e6)


class Sizes(BaseModel):
    """The live model's scale, and the lengths and widths that each class may have."""

    pixels_per_mm: float | None = Field(default=None, gt=0, lt=1e6)
    limits: dict[Name, Limits] = {}


class StatedSizes(Sizes):
    """`measures` says whether the model sees sizes at all."""

    measures: bool
    example: int | None = Field(description="The newest accepted part, to type a length for.")


class NewSizes(Sizes, Switch):
    """They replace all that the live model has."""

    measured: Measured | None = None


def router(station: Station) -> APIRouter:
    """Returns the routes."""
    routes, store = APIRouter(tags=["classes"]), station.store

    def change(work: Callable[[core.Classes], None]) -> Classes:
        store.setups.edit(lambda draft: work(draft.classes))
        return classes()

    @routes.get("/v1/classes")
    def classes() -> Classes:
        """Returns the live model's classes, and those that people have added or given up."""
        sources = station.updater.sources()
        own, listed = sources.setup.classes, sources.listed()
        known = own.listed(sources.live)
        return Classes(
            names=[each.name for each in listed],
            retired=[each.name for each in own.by_id.values() if each.retired],
            merged={
                own.own_name(c.id): own.name(c.id) for c in own.by_id.values() if c.merged_into
            },
            bins={each.name: each.bin for each in listed if each.bin is not None},
            needs_update=[each.name for each in listed if each not in known],
        )

    @routes.post("/v1/classes/bin")
    def set_bin(given: Bin) -> Classes:
        """Sends a class's accepted parts to a bin from now on. Classes may share one."""
        return change(lambda own: own.set_bin(given.name, given.bin, given.seen))

    @routes.post("/v1/classes/rename")
    def rename(given: Renaming) -> Classes:
        """Renames a class, or merges it into another. No photo changes its class."""

        def work(own: core.Classes) -> None:
            known = {each for row in store.versions.rows.values() for each in row.classes.values()}
            own.rename(given.name, given.to, given.merge, known, station.updater.sources().in_use)

        return change(work)

    @routes.post("/v1/classes/retire")
    def retire(given: Class) -> Classes:
        """Rejects a class's parts from now on, and leaves it out of updates."""
        return change(lambda own: own.retire(given.name))

    @routes.post("/v1/classes/restore")
    def restore(given: Class) -> Classes:
        """Takes back a merge or a retirement."""
        return change(lambda own: own.restore(given.name))

    @routes.get("/v1/limits")
    def sizes() -> StatedSizes:
        """Returns the live model's scale and limits."""
        setup = store.setups.current
        if not (live := setup.live):
            return StatedSizes(measures=False, example=None)
        manifest, wanted = live.model.manifest, Filter(outcome=Outcome.ACCEPT, parts=True)
        return StatedSizes(
            pixels_per_mm=manifest.pixels_per_mm,
            limits=station.updater.limits(),
            measures=manifest.measures,
            example=next((r.id for r in store.log.find(wanted, 1) if r.has_image), None),
        )

    @routes.post("/v1/limits")
    def set_sizes(given: NewSizes) -> StatedSizes:
        """Puts a copy of the live model live, with this scale and these limits and no new fit."""
        scale = given.pixels_per_mm
        if given.measured:
            scale = pixels_long(given.measured.id) / given.measured.length_mm
        station.updater.set_limits(scale, given.limits, given.live)
        return sizes()

    def pixels_long(number: int) -> float:
        model, taught = store.setups.current.needed().model, store.examples.get(number)
        data = store.examples.image(taught) if taught else station.kept_image(number)
        box = taught.box if taught else station.recorded(number).box
        if not (length := model.length_at(model.read(data), box)):
            raise Invalid("That picture shows no one whole outline to measure; choose another.")
        return length

    return routes
