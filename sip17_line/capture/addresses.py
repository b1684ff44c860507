"""A network camera's address, as people type it."""

import dataclasses
import re
from urllib.parse import quote, unquote

PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}

# A password may hold @, #, / and ? as they are. So the login ends at an @ that stands before an IP
# address, or else it is the shortest that leaves a host.
_END = r"(?::(?P<port>[0-9]{1,5}))?(?P<path>[/?].*)?"
_BY_NUMBER = r"(?P<scheme>\w+)://(?!.*://)(?P<login>.*)@(?P<host>[0-9]+(?:\.[0-9]+){3})" + _END
_BY_NAME = r"(?P<scheme>\w+)://(?:(?P<login>.*?)@)??(?P<host>[\w.-]+|\[[\w:.%]+\])" + _END


@dataclasses.dataclass(frozen=True)
class Address:
    """An address in its parts. Some cameras take the password in the path, so that is secret too.

    Attributes:
        scheme: One of `PORTS`.
        host: A name or a number, without the port.
        port: The one given, or the scheme's.
        path: With the query, percent-encoded.
        login: The user and the password, not encoded.
        name: What people are told.
    """

    scheme: str
    host: str = dataclasses.field(repr=False)
    port: int = dataclasses.field(repr=False)
    path: str = dataclasses.field(repr=False)
    login: tuple[str, str] | None = dataclasses.field(repr=False)
    name: str

    def url(self, with_login: bool = False) -> str:
        """Returns the address in the form that every library reads alike."""
        login = self.login if with_login else None
        prefix = ":".join(quote(part, safe="") for part in login) + "@" if login else ""
        return f"{self.scheme}://{prefix}{self.host}:{self.port}{self.path}"

    def refusal(self, status: int) -> str:
        """Returns the cause behind a status that is no success, which HTTP and RTSP share."""
        if status == 401 and not self.login:
            return f"it asks for a login (status 401); give {self.scheme}://USER:PASSWORD@HOST"
        return {
            401: "it refuses the user or the password (status 401)",
            403: "it forbids this user the stream (status 403)",
            404: "it has no stream at this path (status 404); look the path up in its manual",
        }.get(status, f"it answers with status {status}")


def parse(text: str) -> Address | None:
    """Returns the address of a stream, or None if the text is not one."""
    found = re.fullmatch(_BY_NUMBER, text.strip()) or re.fullmatch(_BY_NAME, text.strip())
    if not found or (scheme := found["scheme"].lower()) not in PORTS:
        return None
    if not 0 < (port := int(found["port"] or PORTS[scheme])) < 2**16:
        return None
    user, _, password = (found["login"] or "").partition(":")
    login = (unquote(user), unquote(password)) if found["login"] else None
    path = quote(found["path"] or "", safe="%/?:@!$&'()*+,;=[]")
    shown = found["host"] + (f":{port}" if found["port"] else "")
    # After a further @, what was taken for the host may be part of a password.
    name = f"{scheme}://{'...' if '@' in path else shown}"
    return Address(scheme, found["host"], port, path, login, name)


def without_secrets(text: str) -> str:
    """Returns the start of a text that may be a mistyped address."""
    scheme, separator, rest = text.partition("://") if "://" in text else ("", "", text)
    start = "..." if "@" in rest else re.split("[/?#;]" if separator else "[?;&=]", rest)[0]
    return scheme + separator + start
