"""uvicorn's HTTP connection, with bounds on those that do nothing."""

import asyncio
import re
import time

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

IDLE_SECONDS = 75
MOST_OPEN = 256  # Well under Linux's usual 1,024 files, and the 512 sockets of Windows's `select`.

_OFFER = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)


class Connection(HttpToolsProtocol):
    """Closes when it has been idle for too long, or longest of too many."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Makes room for this one."""
        super().connection_made(transport)
        self.used = time.monotonic()
        self._timer = self.loop.call_later(IDLE_SECONDS, self._expire)
        if len(self.connections) > MOST_OPEN:
            idle = (c for c in self.connections if isinstance(c, Connection) and not c.is_owed)
            oldest = min(idle, key=lambda connection: connection.used)
            self.connections.discard(oldest)
            oldest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        """Lets go of it."""
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """Java's client offers HTTP/2 with each request, upon which the parser drops the body."""
        if data.startswith(b"POST ") and (
            offer := _OFFER.search(data, 0, data.find(b"\r\n\r\n") + 2)
        ):
            data = data[: offer.start()] + data[offer.end() :]
        super().data_received(data)

    def on_response_complete(self) -> None:
        """Only a whole request counts as use, and not a byte now and then."""
        self.used = time.monotonic()
        super().on_response_complete()

    @property
    def is_owed(self) -> bool:
        """Whether the caller has sent a whole request, and waits for the answer."""
        cycle = self.cycle
        return cycle is not None and not (cycle.response_complete or cycle.more_body)

    def _expire(self) -> None:
        is_busy = self.cycle is not None and not self.cycle.response_complete  # The guard times it.
        left = IDLE_SECONDS if is_busy else self.used + IDLE_SECONDS - time.monotonic()
        if left > 0:
            self._timer = self.loop.call_later(left, self._expire)
        else:
            self.transport.close()
