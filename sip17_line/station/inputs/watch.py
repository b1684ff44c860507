"""Decides each file that a camera drops in a folder: once, and not before it is whole."""

import contextlib
import dataclasses
import hashlib
import heapq
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path

import watchfiles

from sip17_line.exports.drift import Alarm
from sip17_line.reasons import Code, Reason
from sip17_line.station.core.errors import Invalid
from sip17_line.station.core.inspector import Inspector
from sip17_line.station.core.line import Line
from sip17_line.station.core.records import Arrival
from sip17_line.station.core.settings import MB
from sip17_line.station.store.store import Store
from sip17_line.station.store.watched import Seen, Watched
from sip17_tfds.files import is_photo, is_picture
from sip17_tfds.layouts.walking import walk

SETTLE_SECONDS = 0.3  # A file must stay as it is for this long,
PATIENCE_SECONDS = 10.0  # and for this long before it is called damaged.
FORGET_SECONDS = 3600.0  # A file that has been gone for this long was deleted, and not moved.
BATCH = 25  # With more files than this waiting, the newest go first.
_RESCAN_SECONDS = 2.0  # At the least. A network share sends no events.
_OVERLAYS = (".svg", ".svgz")  # Some cameras save what they drew on a picture beside it.


@dataclasses.dataclass
class _Pending:
    stamp: str
    since: float  # When it was first seen with that stamp.
    due: float  # When it will have settled. The deadline counts from then.
    is_out_of_step: bool = False  # It came while nobody watched, or it overtakes others.


class Watcher:
    """Leaves the files as they are. The store remembers them, so a restart repeats none."""

    def __init__(self, line: Line, inspector: Inspector, store: Store) -> None:
        self._line, self._inspector = line, inspector
        self._given, self._most_mb = Path(line.settings.watch or ""), line.settings.max_image_mb
        self._folder, self._watched = self._given.resolve(), Watched(store.database, store.journal)
        self._pending: dict[Path, _Pending] = {}
        self._missing: dict[bytes, float] = {}

    def run(self, stop: threading.Event) -> None:
        """Watches until `stop` is set, also across a time in which the folder is gone."""
        while not stop.is_set():
            try:
                self._follow(stop)
            except (OSError, RuntimeError) as error:
                cause = f"{getattr(error, 'strerror', None) or error}. Check the folder or share."
                alarm = Alarm("watch", f"{self._given} cannot be watched", cause)
                self._line.set_sight("watch", 0)
                self._line.set_alarms("watch", [alarm])
                stop.wait(1)

    def _follow(self, stop: threading.Event) -> None:
        self._folder, self._pending = self._given.resolve(), {}
        due, place = 0.0, self._folder.stat()
        for changes in watchfiles.watch(
            self._folder,
            watch_filter=None,
            debounce=100,
            step=20,
            rust_timeout=40,
            yield_on_timeout=True,
            stop_event=stop,
            raise_interrupt=False,
            ignore_permission_denied=True,
        ):
            if not os.path.samestat(self._given.stat(), place):  # Made anew, or a link repointed.
                return
            for path in {Path(name) for _, name in changes}.difference(self._pending):
                if is_photo(self._folder, path):
                    self._notice(path)
            if (start := time.monotonic()) > due:
                self._scan(is_first=not due)
                self._line.set_sight("watch", math.inf)
                due = time.monotonic() + max(_RESCAN_SECONDS, 50 * (time.monotonic() - start))
            ready = [path for path, file in self._pending.items() if file.due <= start]
            newest = heapq.nlargest(BATCH, ready, key=lambda path: self._pending[path].stamp)
            for path in newest if len(ready) > BATCH else reversed(newest):
                if stop.is_set():
                    break
                self._pending[path].is_out_of_step |= len(ready) > BATCH
                self._attend(path)
            self._line.backlog = len(self._pending)

    def _scan(self, is_first: bool) -> None:
        os.scandir(self._folder).close()  # A folder that cannot be listed is the whole fault.
        faults: list[str] = []
        names = walk(str(self._folder), lambda _, reason: faults.append(reason))
        paths = [self._folder / name for name in names if is_picture(name)]
        for path in paths:
            self._notice(path, is_old=is_first)
        message = f"A part of {self._given} cannot be watched; the rest is"
        self._line.set_alarms("watch", [Alarm("watch", message, why) for why in faults[:1]])
        if not faults:
            self._forget(set(map(os.fsencode, paths)))

    def _forget(self, present: set[bytes]) -> None:
        now, gone = time.monotonic(), self._watched.absent(present)
        self._missing = {path: self._missing.get(path, now) for path in gone}
        if old := [path for path, since in self._missing.items() if now - since >= FORGET_SECONDS]:
            self._watched.forget(old)

    def _notice(self, path: Path, is_old: bool = False) -> None:
        if path in self._pending or path.suffix.lower() in _OVERLAYS:
            return
        if (stamp := _stamp(path)) not in ("", self._watched.get(path).stamp):
            now = time.monotonic()
            self._pending[path] = _Pending(stamp, now, now + SETTLE_SECONDS, is_old)

    def _attend(self, path: Path) -> None:
        file, now = self._pending.pop(path), time.monotonic()
        if _stamp(path) != file.stamp:
            self._notice(path)
        elif content := self._decide(path, file, now - file.since > PATIENCE_SECONDS):
            self._watched.add(path, Seen(file.stamp, content))
        else:
            self._pending[path] = dataclasses.replace(file, due=now + SETTLE_SECONDS)

    def _decide(self, path: Path, pending: _Pending, last_try: bool) -> str | None:
        """Returns what stands for the file's content under any name, once the file is done with."""
        full, name = (
            text.encode(errors="backslashreplace").decode()
            for text in (str(path), path.relative_to(self._folder).as_posix())
        )
        arrival = Arrival(
            "watch", b"", pending.due, name, full, is_out_of_step=pending.is_out_of_step
        )  # The name makes a repeat safe.
        content = written = pending.stamp.partition(":")[2]
        try:
            with path.open("rb") as file:
                # Not for ever: some shares refuse every lease, and some cameras never close.
                if not last_try and _is_open_for_writing(file.fileno()):
                    return None
                too_large = os.fstat(file.fileno()).st_size > self._most_mb * MB
                data = b"" if too_large else file.read()
            if _stamp(path) != pending.stamp:
                return None
            content += f":{hashlib.sha256(data).hexdigest()[:32]}"
            if self._was_moved(path, content):
                return content
            if too_large:
                raise Invalid(f"over {self._most_mb} MB; raise --max_image_mb")
            self._inspector.decide(dataclasses.replace(arrival, data=data))
        except (Invalid, OSError) as error:
            if not last_try:
                return None
            why = Reason(Code.UNREADABLE, {"detail": str(error)})
            self._inspector.fail(dataclasses.replace(arrival, digest=written.encode()), why)
        return content

    def _was_moved(self, path: Path, content: str) -> bool:
        """Returns whether this file was decided where it lay before. A copy is another file."""
        # A hard link is the same file, under a second name such as `last.jpg`.
        earlier = self._watched.places(content)
        return any(not other.exists() or other.samefile(path) for other in earlier)


def _stamp(path: Path) -> str:
    """Returns what changes when a file is written or replaced, or "" for a link or no file.

    Stamps sort by the time of that change. After the first colon is what a move leaves alone.
    """
    with contextlib.suppress(OSError):
        if path.is_file() and not path.is_symlink():
            status = path.stat()
            changed = max(status.st_ctime_ns, status.st_mtime_ns * (os.name == "nt"))
            return f"{changed:020}-{status.st_ino}:{status.st_mtime_ns:020}:{status.st_size}"
    return ""


def _is_open_for_writing(descriptor: int) -> bool:
    """Asks Linux for a read lease, which it refuses while any process has the file open to write.

    A camera that sizes its file first and then stalls leaves a file that decodes and is not whole.
    """
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        # A writer that comes during the lease sends us a signal, and the usual one would kill.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:  # Other errors: another user's file, or a share without leases.
        return isinstance(error, BlockingIOError)
    return False
