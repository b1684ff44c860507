"""Who may ask, and how much: the token, other sites' pages, the size of a body, and overload."""

import asyncio
import hashlib
import hmac
import ipaddress
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sip17_line.station.refusal import Refusal

MAX_EXPORT_BYTES, MAX_CAD_BYTES = 2**30, 200 * 2**20
MAX_IN_FLIGHT = 32
BODY_SECONDS = 10.0  # The longest pause within a body, and how far it may fall behind this rate:
LEAST_BYTES_A_SECOND = 2**14

_MAX_JSON_BYTES = 2**16
_MAX_HELD_BYTES = 2**28  # Of all the images that are arriving or waiting.
# The empty frame of the pages, which asks for the token.
_OPEN = ("/", "/v1/session")
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    ),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


def is_loopback(host: str) -> bool:
    """Returns whether a name or an address can only be this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def session(token: str) -> tuple[str, str]:
    """Returns the name and the value of the cookie that stands for a token.

    Browsers share cookies among a host's ports, so each token has a name of its own.
    """
    digest = hmac.new(token.encode(), b"sip17 session", hashlib.sha512).hexdigest()
    return f"sip17_{digest[:8]}", digest[64:]


def same(given: str, secret: str) -> bool:
    """Compares in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


class Guard:
    """ASGI middleware that refuses a request before its body is read. `refuse` words the answer."""

    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        max_image_bytes: int,
        refuse: Callable[[Scope, Refusal], ASGIApp],
    ) -> None:
        self._app, self._token, self._refuse = app, token, refuse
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
            self._check_caller(scope, headers)
            if int(headers.get("content-length", 0)) > limit:
                raise _too_large(scope, limit)
        except Refusal as refusal:
            return await self._refuse(scope, refusal)(scope, receive, send_with_headers)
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

    def _check_caller(self, scope: Scope, headers: Headers) -> None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if self._token is None:
            # A site can point its own name at 127.0.0.1, and its pages would then be same-origin.
            name = host[1 : host.find("]")] if host.startswith("[") else host.partition(":")[0]
            if not is_loopback(name.lower()):
                raise Refusal(
                    403, "Without --token, the `Host` header must be 127.0.0.1 or localhost."
                )
        elif not (scope["path"] in _OPEN or scope["path"].startswith("/pages/")):
            name, value = session(self._token)
            scheme, _, bearer = headers.get("authorization", "").partition(" ")
            known = scheme.lower() == "bearer" and same(bearer.strip(), self._token)
            if not (known or same(cookie_parser(headers.get("cookie", "")).get(name, ""), value)):
                raise Refusal(
                    401, "This station needs its token: send `Authorization: Bearer ...`."
                )
        # Browsers send `Sec-Fetch-Site` only to localhost and over HTTPS, and `Origin` anywhere.
        # Another site's page cannot add a header, so ours counts where a proxy changes `Host`.
        if scope["method"] == "GET" and scope["path"] == "/":
            return
        if site := headers.get("sec-fetch-site"):
            if site not in ("same-origin", "none"):
                raise Refusal(403, "Another site's page may not use the station.")
        elif origin is not None and origin.partition("://")[2] != host:
            is_script = scope["method"] == "GET" and scope["path"].startswith("/pages/")
            if not (is_script or "x-sip17-page" in headers):
                raise Refusal(
                    403, "Another site's page may not use the station: `Origin` is not `Host`."
                )


def is_frame(scope: Scope) -> bool:
    """Returns whether a request brings an image to decide on."""
    return scope["path"] == "/v1/decisions" and scope["method"] == "POST"


def response(refusal: Refusal) -> JSONResponse:
    """Returns a refusal as `schemas.Problem`."""
    headers = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}}
    headers[503] = {"Retry-After": "1"}
    return JSONResponse({"detail": str(refusal)}, refusal.status, headers.get(refusal.status))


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
