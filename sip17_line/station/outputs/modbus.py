"""Serves the handshake by Modbus TCP, to the listed clients alone.

It is the five functions for registers, in the frames of the Modbus Application Protocol 1.1b3. A
general server would not say who asks, on which the handshake depends.
"""

import asyncio
import contextlib
import ipaddress
import re
import socket
import struct
import threading
import time
from collections.abc import Callable
from typing import Any

from sip17_core.errors import UsageError
from sip17_line.station.core import ports
from sip17_line.station.core.errors import Busy
from sip17_line.station.core.line import Line
from sip17_line.station.core.settings import Settings
from sip17_line.station.outputs.handshake import CONTROL, PLACE, RESULT, Caller, Handshake

MOST_CONNECTIONS = 16

_HEADER = struct.Struct(">HHHB")  # The transaction, the protocol, the bytes to follow, the unit.
_ILLEGAL_FUNCTION, _ILLEGAL_ADDRESS, _ILLEGAL_VALUE = 1, 2, 3
_USED = (CONTROL, *RESULT, *PLACE)


class _Illegal(Exception):
    """Its arguments are Modbus's exception code, and what was asked for."""


def bind(settings: Settings) -> socket.socket:
    """Checks `--modbus` and `--modbus_clients`, and takes the port."""
    flag = f"--modbus={settings.modbus}"
    found = re.fullmatch(r"(?:\[(.+)\]:|([^:]+):)?([0-9]{1,5})", settings.modbus or "0")
    if not found or int(found[3]) >= 2**16:
        raise UsageError(f"{flag} is not [HOST:]PORT; write one such as 5020 or 10.0.0.2:502.")
    host = found[1] or found[2] or "127.0.0.1"
    if not (_clients(settings) or ports.is_loopback(host)):
        raise UsageError(
            f"{flag} opens the station to other machines, and Modbus has no login; list the "
            "PLC's IP address in --modbus_clients."
        )
    return ports.bind(host, int(found[3]), flag)


class Server:
    """Answers any unit id, from the line's thread. Only register 0 can be written.

    Attributes:
        address: Its host and port.
    """

    def __init__(self, line: Line, handshake: Handshake, listener: socket.socket) -> None:
        self.address, self._listener = listener.getsockname()[:2], listener
        self._line, self._handshake, self._clients = line, handshake, _clients(line.settings)
        listener.listen()

    def run(self, stop: threading.Event) -> None:
        """Serves until `stop` is set. An unforeseen error in any connection ends it."""
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self._serve(stop))

    def answer(self, caller: Caller, request: bytes) -> bytes:
        """Returns the reply to a request, both without their header."""
        now = time.monotonic()
        try:
            try:
                return request[:1] + self._answer(caller, request[0], request[1:], now)
            except struct.error:
                raise _Illegal(_ILLEGAL_VALUE, f"sends a malformed function {request[0]}") from None
        except _Illegal as illegal:
            code, asked = illegal.args
            self._handshake.complain(caller, asked, now)
            return bytes([request[0] | 0x80, code])

    async def _serve(self, stop: threading.Event) -> None:
        used: dict[asyncio.StreamWriter, None] = {}  # The last to ask, last.
        async with asyncio.TaskGroup() as tasks:

            def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                used[writer] = None
                if len(used) > MOST_CONNECTIONS:  # A PLC that loses its power never closes its own.
                    del used[oldest := next(iter(used))]
                    oldest.transport.abort()
                tasks.create_task(self._converse(reader, writer, used))

            server = await asyncio.start_server(accept, sock=self._listener.dup())
            try:
                while not stop.is_set():
                    await asyncio.sleep(0.05)
            finally:
                server.close()
                for writer in used:
                    writer.transport.abort()

    async def _converse(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        used: dict[asyncio.StreamWriter, None],
    ) -> None:
        host, port, *_ = writer.get_extra_info("peername") or ("0.0.0.0", 0)
        caller = Caller(_address(host), port)
        with contextlib.suppress(asyncio.IncompleteReadError, OSError, Busy):
            if self._clients and caller.host not in self._clients:
                await self._in_turn(self._handshake.turn_away, caller)
            while not self._clients or caller.host in self._clients:
                number, protocol, size, unit = _HEADER.unpack(
                    await reader.readexactly(_HEADER.size)
                )
                if protocol or not 2 <= size <= 254:  # It is not Modbus.
                    break
                request = await reader.readexactly(size - 1)
                used[writer] = used.pop(writer, None)
                reply = await self._in_turn(self.answer, caller, request)
                writer.write(_HEADER.pack(number, 0, len(reply) + 1, unit) + reply)
                await writer.drain()
        used.pop(writer, None)
        writer.close()

    def _in_turn(self, work: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        return asyncio.wrap_future(self._line.mailbox.post(work, *args))

    def _answer(self, caller: Caller, function: int, data: bytes, now: float) -> bytes:
        def read(wanted: range) -> bytes:
            values = self._handshake.read(caller, wanted, now)
            return struct.pack(f">B{len(values)}H", 2 * len(values), *values)

        def write(first: int, count: int, value: int, kept: int = 0) -> None:
            if (first, count) != (CONTROL, 1):
                raise _Illegal(_ILLEGAL_ADDRESS, f"writes {_named(first, count)}")
            self._handshake.write(caller, value, now, kept)

        if function in (3, 4):  # Holding and input registers are the same ones.
            return read(_readable(*struct.unpack(">HH", data)))
        if function == 6:
            first, value = struct.unpack(">HH", data)
            write(first, 1, value)
            return data
        if function == 16:
            write(*struct.unpack_from(">HHxH", data))
            return data[:4]
        if function == 22:
            first, kept, value = struct.unpack(">HHH", data)
            write(first, 1, value, kept)
            return data
        if function == 23:
            wanted = _readable(*struct.unpack_from(">HH", data))
            write(*struct.unpack_from(">HHxH", data, 4))
            return read(wanted)
        raise _Illegal(_ILLEGAL_FUNCTION, f"uses function {function}, and not 3 or 6")


def _readable(first: int, count: int) -> range:
    """Refuses a read that is off by some registers, which would put the id in the bin's place."""
    wanted = range(first, first + count)
    has_result = set(RESULT) <= set(wanted[:125])
    if not 1 <= count <= 125:
        raise _Illegal(_ILLEGAL_VALUE, f"reads {count} registers at once")
    if not (first in _USED and (has_result or wanted[-1] in _USED)):
        raise _Illegal(_ILLEGAL_ADDRESS, f"reads {_named(first, count)}")
    return wanted


def _named(first: int, count: int) -> str:
    return f"register {first}" if count == 1 else f"registers {first} to {first + count - 1}"


def _clients(settings: Settings) -> set[str]:
    try:
        return set(map(_address, settings.modbus_clients))
    except ValueError:
        raise UsageError(
            f"--modbus_clients={','.join(settings.modbus_clients)} is no list of IP addresses; "
            "write one such as 10.0.0.5,10.0.0.6."
        ) from None


def _address(text: str) -> str:
    address = ipaddress.ip_address(text.strip())
    return str(getattr(address, "ipv4_mapped", None) or address)
