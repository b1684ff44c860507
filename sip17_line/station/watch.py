"""Decides each file that a camera drops in a folder: once, and not before it is whole."""

import contextlib
import os
import signal
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import watchfiles

from sip17_line.exports.drift import Alarm
from sip17_line.station.refusal import Refusal
from sip17_line.station.station import Station
from sip17_tfds.layouts.files import is_picture

SETTLE_SECONDS = 0.3  # A file must stay as it is for this long,
PATIENCE_SECONDS = 10.0  # and for this long before it is called damaged.
_RESCAN_SECONDS = 2.0  # At the least. A network share sends no events.


class Watcher:
    """Leaves the files as they are. The store remembers them, so a restart repeats none."""

    def __init__(self, station: Station, folder: Path, max_bytes: int) -> None:
        self._station, self._folder, self._max_bytes = station, folder.resolve(), max_bytes
        self._pending: dict[Path, tuple[str, float]] = {}  # Its stamp, and since when it has it.
        self._unrecorded: dict[Path, str] = {}

    def run(self, stop: threading.Event) -> None:
        """Watches until `stop` is set, also across a time in which the folder is gone."""
        while not stop.is_set():
            try:
                self._follow(stop)
            except Exception as error:  # Whatever it is, a dead watcher must not be silent.
                cause = f"{getattr(error, 'strerror', None) or error}. Check the folder or share."
                alarm = Alarm("watch", f"{self._folder} cannot be watched", cause)
                self._station.alarms.set("watch", [alarm])
                stop.wait(1)

    def _follow(self, stop: threading.Event) -> None:
        due, place = 0.0, self._folder.stat().st_ino
        for changes in watchfiles.watch(
            self._folder,
            watch_filter=None,
            debounce=100,
            step=20,
            rust_timeout=100,
            yield_on_timeout=True,
            stop_event=stop,
            raise_interrupt=False,
        ):
            if self._folder.stat().st_ino != place:  # Made anew, so its events do not reach us.
                return
            for _, name in changes:
                self._notice(Path(name))
            if (start := time.monotonic()) > due:
                for path in _files(self._folder):
                    self._notice(path)
                self._station.alarms.set("watch", [])
                due = time.monotonic() + max(_RESCAN_SECONDS, 50 * (time.monotonic() - start))
            for path in sorted(self._pending, key=self._pending.__getitem__):  # The oldest first.
                if stop.is_set():
                    return
                self._attend(path)

    def _notice(self, path: Path) -> None:
        hidden = any(part.startswith(".") for part in path.relative_to(self._folder).parts)
        if path in self._pending or hidden or not is_picture(path.name):
            return
        query = "SELECT 1 FROM watched WHERE path = ? AND stamp = ?"
        stamp = _stamp(path)
        if not stamp or self._unrecorded.get(path) == stamp:
            return
        if not self._station.database.rows(query, os.fsencode(path), stamp):
            self._pending[path] = (stamp, time.monotonic())

    def _attend(self, path: Path) -> None:
        stamp, since = self._pending[path]
        current, waited = _stamp(path), time.monotonic() - since
        if not current:
            del self._pending[path]
        elif current != stamp:
            self._pending[path] = (current, time.monotonic())
        elif waited > SETTLE_SECONDS and self._decide(path, stamp, waited > PATIENCE_SECONDS):
            del self._pending[path]
            try:
                with self._station.database.write() as store:
                    values = (os.fsencode(path), stamp)
                    store.execute("INSERT OR REPLACE INTO watched VALUES (?, ?)", values)
            except sqlite3.Error:
                self._unrecorded[path] = stamp

    def _decide(self, path: Path, stamp: str, last_try: bool) -> bool:
        """Returns whether the file is done with. The name makes a repeat after a crash safe."""
        full, name = (
            text.encode(errors="backslashreplace").decode()
            for text in (str(path), path.relative_to(self._folder).as_posix())
        )
        try:
            with path.open("rb") as file:
                # Not for ever: some shares refuse every lease, and some cameras never close.
                if not last_try and _is_open_for_writing(file.fileno()):
                    return False
                too_large = os.fstat(file.fileno()).st_size > self._max_bytes
                data = b"" if too_large else file.read()
            if too_large:
                raise Refusal(413, f"over {self._max_bytes // 2**20} MB; raise --max_image_mb")
            if _stamp(path) != stamp:
                return False
            self._station.decide(data, name, full)
        except (Refusal, OSError) as error:
            if not last_try:
                return False
            self._station.record_error(str(error), name, full, stamp.encode())
        return True


def _files(folder: Path) -> Iterator[Path]:
    os.scandir(folder).close()  # `walk` passes over a folder that it cannot list.
    for parent, _, names in os.walk(folder):
        yield from (Path(parent, name) for name in names)


def _stamp(path: Path) -> str:
    """Returns what changes when a file is written, in order of time, or "" if it is no file."""
    with contextlib.suppress(OSError):
        if path.is_file():
            status = path.stat()
            return f"{status.st_mtime_ns:020}:{status.st_size}"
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
