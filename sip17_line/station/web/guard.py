"""How much a caller may ask: the size and the rate of a body, downloads, and overload."""

import asyncio
import collections
import contextlib
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sip17_line.station.web.access import Access
from sip17_line.station.web.replies import Refusal

MAX_EXPORT_BYTES, MAX_CAD_BYTES = 2**30, 200 * 2**20
MAX_IN_FLIGHT = 32
BODY_SECONDS = 10.0  # The longest pause within a body, and how far it may fall behind this rate:
LEAST_BYTES_A_SECOND = 2**14
MOST_DOWNLOADS = 2  # Of each zip, at a time.
DOWNLOAD_SECONDS = 60.0  # The longest pause within one.

_MAX_JSON_BYTES = 2**16
_MAX_HELD_BYTES = 2**28  # Of all the images that are arriving or waiting.
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    ),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


class Guard:
    """ASGI middleware that refuses a request before its body is read. `refuse` words the answer."""

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        max_image_bytes: int,
        refuse: Callable[[Scope, Refusal], ASGIApp],
    ) -> None:
        self._app, self._access, self._refuse = app, access, refuse
        self._downloads = collections.Counter[str]()
        self._in_flight = self._held = 0
        self._limits = {"/v1/decisions": max_image_bytes, "/v1/models": MAX_EXPORT_BYTES}
        self._limits["/v1/teach/cad"] = MAX_CAD_BYTES

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        headers, limit = Headers(scope=scope), self._limits.get(scope["path"], _MAX_JSON_BYTES)
        try:
            scope["role"] = self._access.role(scope, headers)
            if self._downloads[scope["path"]] >= MOST_DOWNLOADS:
                raise Refusal(503, "This file is being downloaded already; try again after that.")
            if int(headers.get("content-length", 0)) > limit:
                raise _too_large(scope, limit)
        except Refusal as refusal:
            return await self._refuse(scope, refusal)(scope, receive, send_with_headers)
        if scope["path"].endswith(".zip"):
            return await self._download(scope, _limited(scope, receive, limit), send_with_headers)
        receive, held, is_waiting = _limited(scope, receive, limit), 0, False

        async def receive_image() -> Message:
            """Only a whole image takes one of the places, so that slow callers block nobody."""
            nonlocal held, is_waiting
            message = await receive()
            size = len(message.get("body", b""))
            held, self._held = held + size, self._held + size
            if self._held > max(_MAX_HELD_BYTES, limit):
                raise Refusal(503, "Too many large images are waiting; send this one again.")
            if not (message.get("more_body") or is_waiting):
                if self._in_flight >= MAX_IN_FLIGHT:
                    raise Refusal(503, f"{MAX_IN_FLIGHT} images are waiting; send this one again.")
                self._in_flight, is_waiting = self._in_flight + 1, True
            return message

        try:
            await self._app(scope, receive_image if is_frame(scope) else receive, send_with_headers)
        finally:
            self._in_flight, self._held = self._in_flight - is_waiting, self._held - held

    async def _download(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A caller who stops reading holds its place only for a while."""

        async def send_in_time(message: Message) -> None:
            patience.reschedule(asyncio.get_running_loop().time() + DOWNLOAD_SECONDS)
            await send(message)
            patience.reschedule(None)

        self._downloads[scope["path"]] += 1
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as patience:
                    await self._app(scope, receive, send_in_time)
        finally:
            self._downloads -= collections.Counter([scope["path"]])


def is_frame(scope: Scope) -> bool:
    """Returns whether a request brings an image to decide on."""
    return scope["path"] == "/v1/decisions" and scope["method"] == "POST"


def _limited(scope: Scope, receive: Receive, limit: int) -> Receive:
    """Holds a body to the limit also where no header declares its length, and to the least rate."""
    left, whole, clock = limit, False, asyncio.get_running_loop().time
    deadline = clock() + BODY_SECONDS

    async def counted() -> Message:
        nonlocal left, whole, deadline
        try:
            async with asyncio.timeout_at(None if whole else deadline):
                message = await receive()
        except TimeoutError:
            raise Refusal(408, "The body stalled, or came too slowly; send it again.") from None
        size = len(message.get("body", b""))
        deadline = min(deadline + size / LEAST_BYTES_A_SECOND, clock() + BODY_SECONDS)
        left, whole = left - size, not message.get("more_body")
        if left < 0:
            raise _too_large(scope, limit)
        return message

    return counted


def _too_large(scope: Scope, limit: int) -> Refusal:
    fix = "send a smaller image, or raise --max_image_mb"
    fix = fix if scope["path"] == "/v1/decisions" else "send less"
    return Refusal(413, f"The body is over the limit of {limit:,} bytes; {fix}.")
