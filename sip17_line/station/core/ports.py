"""The addresses on which the station listens."""

import ipaddress
import os
import socket

from sip17_core.errors import UsageError


def is_loopback(host: str) -> bool:
    """Returns whether a name or an address can only be this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def bind(host: str, port: int, flags: str) -> socket.socket:
    """Takes a port before any slow work, and does not listen yet. An error names the `flags`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # asyncio turns off Nagle's delay only on sockets that name their protocol.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    if os.name == "posix":  # On Windows it would let two stations share a port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise UsageError(f"{flags} cannot be used ({error.strerror}); choose another.") from error
    return listener
