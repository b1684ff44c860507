"""The parts of the store, opened and closed together."""

import contextlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sip17_line.station.core import activity
from sip17_line.station.core.line import Past
from sip17_line.station.core.settings import Settings
from sip17_line.station.core.workers import Mailbox, Supervisor
from sip17_line.station.store import exports
from sip17_line.station.store.counts import Counts
from sip17_line.station.store.database import STORE, Database
from sip17_line.station.store.examples import Examples
from sip17_line.station.store.journal import Journal
from sip17_line.station.store.log import Filter, Log
from sip17_line.station.store.reviews import Reviews
from sip17_line.station.store.setups import Setups
from sip17_line.station.store.versions import Versions

_log = logging.getLogger(__name__)


class Store:
    """All that lies in `--state_dir`.

    Attributes:
        scratch: A folder on the same disk, which each start empties.
    """

    def __init__(self, settings: Settings) -> None:
        """Raises `InputError` if the store is missing, too new, or too damaged to decide with."""
        self.folder = folder = Path(settings.state_dir).absolute()
        writer = Mailbox(lambda: self.journal.tick())
        self.database = Database(folder / STORE, not (folder / exports.FOLDER).exists(), writer)
        try:
            self.setups, self.exports = Setups(self.database), exports.Exports(folder)
            self.versions = Versions(self.database, self.setups, self.exports, settings.keep_models)
        except BaseException:
            self.database.close()
            raise
        self.log = Log(self.database, lambda: self.setups.current.classes)
        self.journal = Journal(self.database, self.log, settings)
        self.counts, self.reviews = Counts(self.database), Reviews(self.database)
        self.examples, self.scratch = Examples(self.database), folder / "scratch"

    @contextlib.contextmanager
    def running(self, supervisor: Supervisor, model_dir: Path | None) -> Iterator[None]:
        """Takes changes for the length of the block, with a model live if there is one."""
        database = self.database
        with (
            contextlib.closing(database),
            supervisor.running("disk", database.keep_flushing),
            supervisor.running("store", database.writer),
        ):
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(exist_ok=True)
            self.journal.open()
            try:
                self.versions.start(model_dir)
                yield
            finally:
                self.journal.close()
                if not self.journal.is_recording:
                    _log.warning("The newest decisions could not be logged before the stop.")

    def past(self) -> Past:
        """Returns what the line goes on from."""
        return Past(
            last_id=self.log.newest(),
            records=self.log.find(Filter(), activity.RECENT)[::-1],
            alarms=self.counts.standing_alarms(),
            activity=self.database.recall("activity", activity.Memory, activity.Memory()),
            monitor=self.database.recall("monitor", dict[str, Any], {}),
        )
