"""Slow work beside the running line, one job at a time."""

import collections
import contextlib
import dataclasses
import logging
import os
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from sip17_core.errors import Sip17Error, UsageError, one_line
from sip17_line.station.core.errors import Conflict, Unsaved
from sip17_line.station.core.workers import Mailbox
from sip17_line.station.learning import fit_process
from sip17_line.station.store.database import Transaction, remember
from sip17_line.station.store.store import Store

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    """The last update, comparison or new normal.

    `is_live` says whether the job itself put `model` live. With `asks` it was to, and a person must
    first agree to what the message says.
    """

    state: Literal["idle", "running", "done", "failed"] = "idle"
    message: str = ""
    model: str | None = None
    is_live: bool = False
    asks: bool = False


class Jobs:
    """Any thread may call it.

    Attributes:
        mailbox: That of the thread which does the jobs.
        last: The state of the last job, also from before a restart.
    """

    def __init__(self, store: Store) -> None:
        self._store, self.mailbox, self._stop = store, Mailbox(), threading.Event()
        self._process: subprocess.Popen[str] | None = None
        self.last = store.database.recall("job", Job, Job())
        if self.last.state == "running":
            self.last = self._interrupted()

    def interrupt(self) -> None:
        """Ends the job that is running, and any that follows."""
        self._stop.set()
        if process := self._process:
            process.kill()

    def check_idle(self) -> None:
        """Refuses while a job runs."""
        if self.last.state == "running":
            raise Conflict("An update or a comparison is under way; wait for it.")

    def start(self, message: str, work: Callable[[], Job]) -> Job:
        """Starts a job, unless one runs."""
        job, database = Job("running", message), self._store.database

        def claim() -> None:
            self.check_idle()
            with database.transaction(flush=True) as store:
                remember(store, "job", job)
            self.last = job

        database.writer.call(claim)
        self.mailbox.post(self._do, work)
        return job

    def say(self, message: str) -> None:
        """States the running job's progress, or ends it if the station is stopping."""
        if self._stop.is_set():
            raise UsageError("The station was stopped.")
        self.last = Job("running", message)

    def fit(self, request: Path, output_dir: Path, log: Path) -> None:
        """Runs `sip17 fit`, and says each line that it prints."""
        last = collections.deque(["It printed nothing."], maxlen=1)
        self._process = process = subprocess.Popen(
            fit_process.command(f"--request={request}", f"--output_dir={output_dir}"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
            encoding="utf-8",
            errors="replace",
        )
        with process, contextlib.ExitStack() as stack:
            stack.callback(process.kill)
            file = stack.enter_context(log.open("w", encoding="utf-8"))
            self.say("Starting to train")
            for line in process.stdout or ():
                file.write(line)
                if line.strip():
                    last.append(line.strip()[:400])
                    self.say(last[0])
            process.wait()
        if process.returncode:
            raise UsageError(f"Training failed: {last[0].removeprefix('Error: ')}")

    def _do(self, work: Callable[[], Job]) -> None:
        try:
            job = work()
        except Exception as error:  # The line goes on, and the page says what happened.
            rest = " The live model is unchanged." if self._store.setups.current.live else ""
            job = (
                self._interrupted()
                if self._stop.is_set()
                else Job("failed", one_line(error) + rest)
            )
            _log.warning(job.message, exc_info=not isinstance(error, Sip17Error))

        def keep(store: Transaction) -> None:
            remember(store, "job", job)

        with contextlib.suppress(Unsaved):
            self._store.database.write(keep)
        self.last = job

    def _interrupted(self) -> Job:
        if self._store.setups.current.live:
            return Job("failed", "Interrupted; the live model is unchanged. Start it again.")
        return Job("failed", "The first fit was interrupted. The pictures are kept; fit again.")
