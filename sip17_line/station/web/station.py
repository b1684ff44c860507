"""The parts of a station that the routes use."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

from sip17_line.station.core.errors import Missing
from sip17_line.station.core.inspector import Inspector
from sip17_line.station.core.line import Line
from sip17_line.station.core.recording import Kind
from sip17_line.station.core.records import Record
from sip17_line.station.core.status import Status, Waiting
from sip17_line.station.learning.audit import Auditor
from sip17_line.station.learning.jobs import Jobs
from sip17_line.station.learning.teaching import Teacher
from sip17_line.station.learning.update import Updater
from sip17_line.station.store.store import Store

T = TypeVar("T")

_SETTLE_SECONDS = 0.5  # A page waits no longer for a disk that has stalled.


@dataclasses.dataclass(frozen=True)
class Station:
    """Any thread may call it."""

    store: Store
    line: Line
    inspector: Inspector
    teacher: Teacher
    jobs: Jobs
    updater: Updater
    auditor: Auditor

    def settle(self) -> None:
        """Waits until the store holds all that the line has done so far."""
        if len(self.line.mailbox):
            self.line.mailbox.call(lambda: None)
        self.store.journal.settle(_SETTLE_SECONDS)

    def look(self, at: Callable[[], T]) -> T:
        """Returns a look at the line's state, with the alarms and the store up to date."""

        def work() -> T:
            self.line.attend()
            return at()

        seen = self.line.mailbox.call(work)
        self.store.journal.settle(_SETTLE_SECONDS)
        return seen

    def status(self) -> Status:
        """Returns the station's state."""
        line, store = self.line, self.store
        flow, setup, kept = self.look(line.activity.flow), line.setup, store.counts.kept()
        live = setup.live
        known = live.class_ids.values() if live else ()
        return Status(
            model=setup.live_id,
            version=live.number if live else None,
            ready=line.is_ready,
            classes=list(dict.fromkeys(map(setup.classes.name, known))),
            bins={each.name: each.bin or 0 for each in setup.classes.listed(known)},
            flow=flow,
            backlog=line.backlog,
            alarms=line.alarms.standing,
            watched=line.watched,
            recording=store.journal.is_recording,
            decisions=store.counts.frames(),
            waiting=Waiting(kept[Kind.REJECT].parts, kept[Kind.AUDIT].parts),
            audit_share=self.inspector.audit_share,
            audit=self.auditor.of(setup.live_id),
            camera=self.teacher.has_camera,
            inspects=bool(live and live.model.manifest.inspects),
            image_bytes=sum(own.size for kind, own in kept.items() if kind != Kind.TAUGHT),
            image_cap=store.journal.image_cap,
        )

    def recorded(self, number: int) -> Record:
        """Returns a record, or refuses an id that has none."""
        self.settle()
        if record := self.store.log.get(number):
            return record
        raise Missing(f"There is no decision {number}.")

    def kept_image(self, number: int) -> bytes:
        """Returns a record's image, or refuses if it is gone."""
        if data := self.store.log.image(number):
            return data
        raise Missing(f"The image of decision {number} is not kept.")
