"""Who may ask: the tokens, what an operator's allows, and other sites' pages."""

import hashlib
import hmac
from typing import Literal

from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.types import Scope

from sip17_core.errors import UsageError
from sip17_line.station.core import ports
from sip17_line.station.core.settings import Settings
from sip17_line.station.web.replies import Refusal

Role = Literal["engineer", "operator"]

NOT_FOR_OPERATORS = "An operator's token can only watch and label; this takes the station's own."

_OPEN = ("/", "/v1/session")  # With the pages' empty frame, which asks for the token.
_LABELLING = ("/v1/labels", "/v1/labels/undo", "/v1/review/alike")
_LEAST_TOKEN = 8


class Access:
    """Raises `UsageError` for tokens that are unsafe, or missing where they are needed."""

    def __init__(self, settings: Settings) -> None:
        given: dict[Role, str | None] = {
            "engineer": settings.token,
            "operator": settings.operator_token,
        }
        self._tokens = {role: token for role, token in given.items() if token is not None}
        if settings.token is None and not ports.is_loopback(settings.host):
            raise UsageError(
                f"--host={settings.host} opens the station to other machines, which needs a token; "
                "set SIP17_TOKEN, or give --token."
            )
        for token in self._tokens.values():
            if len(token) < _LEAST_TOKEN or not all("!" <= letter <= "~" for letter in token):
                raise UsageError(
                    f"A token is too short or not plain ASCII; use {_LEAST_TOKEN} or more letters, "
                    "digits and signs, without spaces."
                )
        if settings.operator_token and settings.token in (None, settings.operator_token):
            raise UsageError("An operator's token needs another for the engineer; set SIP17_TOKEN.")

    def cookie(self, typed: str) -> tuple[str, str] | None:
        """Returns the name and the value of the cookie that stands for a token, if one is set."""
        for token in self._tokens.values():
            if _same(typed.strip(), token):
                return self._cookie_name(), _digest(token)[64:]
        if self._tokens:
            raise Refusal(401, "That is not this station's token.")
        return None

    def role(self, scope: Scope, headers: Headers) -> Role:
        """Returns who asks, or raises `Refusal` if they may not."""
        path, role = scope["path"], "engineer"
        if not self._tokens:
            _check_host(headers.get("host", ""))
        elif not (path in _OPEN or path.startswith("/pages/")):
            role = self._holder(headers)
        _check_site(scope, headers)
        is_watching = scope["method"] == "GET" and not path.endswith(".zip")
        if role == "operator" and not (is_watching or path in _LABELLING):
            raise Refusal(403, NOT_FOR_OPERATORS)
        return role  # type: ignore[return-value]

    def _cookie_name(self) -> str:
        """Browsers share cookies among a host's ports, so each station has a name of its own."""
        return f"sip17_{_digest(self._tokens['engineer'])[:8]}"

    def _holder(self, headers: Headers) -> Role:
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        cookie = cookie_parser(headers.get("cookie", "")).get(self._cookie_name(), "")
        for role, token in self._tokens.items():
            is_borne = scheme.lower() == "bearer" and _same(bearer.strip(), token)
            if is_borne or _same(cookie, _digest(token)[64:]):
                return role
        raise Refusal(401, "This station needs its token: send `Authorization: Bearer ...`.")


def _digest(token: str) -> str:
    return hmac.new(token.encode(), b"sip17 session", hashlib.sha512).hexdigest()


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _check_host(host: str) -> None:
    """A site can point its own name at 127.0.0.1, and its pages would then be same-origin."""
    name = host[1 : host.find("]")] if host.startswith("[") else host.partition(":")[0]
    if not ports.is_loopback(name.lower()):
        raise Refusal(403, "Without --token, the `Host` header must be 127.0.0.1 or localhost.")


def _check_site(scope: Scope, headers: Headers) -> None:
    # Browsers send `Sec-Fetch-Site` only to localhost and over HTTPS, and `Origin` anywhere.
    # Another site's page cannot add a header, so ours counts where a proxy changes `Host`.
    origin, is_get = headers.get("origin"), scope["method"] == "GET"
    if is_get and scope["path"] == "/":
        return
    if site := headers.get("sec-fetch-site"):
        if site not in ("same-origin", "none"):
            raise Refusal(403, "Another site's page may not use the station.")
    elif origin is not None and origin.partition("://")[2] != headers.get("host", ""):
        is_script = is_get and scope["path"].startswith("/pages/")
        if not (is_script or "x-sip17-page" in headers):
            raise Refusal(
                403, "Another site's page may not use the station: `Origin` is not `Host`."
            )
