"""Serves the handshake by Modbus TCP, to the listed clients alone."""

import asyncio
import functools
import ipaddress
import logging
import re
import socket
import threading
import time
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.pdu import ExceptionResponse, ModbusPDU
from pymodbus.server import ModbusTcpServer
from pymodbus.server.requesthandler import ServerRequestHandler
from pymodbus.simulator import DataType, SimData, SimDevice

from sip17_core.errors import UsageError
from sip17_line.station import connections, guard
from sip17_line.station.handshake import CONTROL, REGISTERS, Handshake
from sip17_line.station.settings import Settings
from sip17_line.station.station import Station

MOST_CONNECTIONS = 16

_READS, _WRITES = (3, 23), (6, 16, 22, 23)  # The function codes of holding registers.
_ATTEND_SECONDS = 0.05

# It would log each wrong request, which a PLC repeats in every cycle. The PLC is told.
logging.getLogger("pymodbus").setLevel(logging.CRITICAL)


def bind(settings: Settings) -> socket.socket:
    """Checks `--modbus` and `--modbus_clients`, and takes the port."""
    flag = f"--modbus={settings.modbus}"
    found = re.fullmatch(r"(?:\[(.+)\]:|([^:]+):)?([0-9]{1,5})", settings.modbus or "0")
    if not found or int(found[3]) >= 2**16:
        raise UsageError(f"{flag} is not [HOST:]PORT; write one such as 5020 or 10.0.0.2:502.")
    host = found[1] or found[2] or "127.0.0.1"
    if not (_clients(settings) or guard.is_loopback(host)):
        raise UsageError(
            f"{flag} opens the station to other machines, and Modbus has no login; list the "
            "PLC's IP address in --modbus_clients."
        )
    return connections.bind(host, int(found[3]), flag)


class Server:
    """Answers any unit id. Only register 0 can be written.

    Attributes:
        address: Its host and port.
    """

    def __init__(self, station: Station, listener: socket.socket) -> None:
        self.address, self._listener = listener.getsockname()[:2], listener
        self.clients = _clients(station.settings)
        self.handshake = station.buffer = Handshake(station)
        listener.listen()

    def run(self, stop: threading.Event) -> None:
        """Serves until `stop` is set."""
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self._serve(stop))
        self.handshake.attend()

    async def _serve(self, stop: threading.Event) -> None:
        own = SimData(CONTROL, datatype=DataType.REGISTERS)
        rest = SimData(CONTROL + 1, REGISTERS - 1, datatype=DataType.REGISTERS, readonly=True)
        server = ModbusTcpServer(SimDevice(0, [own, rest], action=self._act), address=self.address)
        server.callback_new_connection = lambda: _Connection(server, self)  # type: ignore[method-assign]
        server.call_create = functools.partial(
            server.loop.create_server, server.handle_new_connection, sock=self._listener
        )
        await server.serve_forever(background=True)

        def attend() -> None:
            while not stop.wait(_ATTEND_SECONDS):
                self.handshake.attend()

        try:
            await asyncio.to_thread(attend)  # The disk must not hold up an answer.
        finally:
            await server.shutdown()

    async def _act(
        self, code: int, _first: int, _address: int, _count: int, registers: list[int], values: Any
    ) -> None:
        """pymodbus calls it before each read, and before each write that it allows."""
        if values:
            self.handshake.write(values[0])
        elif code in _READS:
            registers[:REGISTERS] = self.handshake.read()


class _Connection(ServerRequestHandler):
    def __init__(self, server: ModbusTcpServer, owner: Server) -> None:
        super().__init__(server, None, None, None)
        self._owner, self.last_request = owner, time.monotonic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        peer, clients = transport.get_extra_info("peername"), self._owner.clients
        if clients and not (peer and _address(peer[0]) in clients):
            self._owner.handshake.stranger = peer and peer[0]
            return self.close()
        # A PLC that loses its power never closes its connection.
        opened = [each for each in self.server.active_connections.values() if each.transport]
        if len(opened) > MOST_CONNECTIONS:
            min(opened, key=lambda each: each.last_request).close()

    async def handle_request(self, pdu: ModbusPDU, addr: tuple[Any, ...] | None = None) -> None:
        self.last_request = time.monotonic()
        if pdu.function_code in (*_READS, *_WRITES):  # A coil would lie in the same memory.
            return await super().handle_request(pdu, addr)
        refusal = (pdu.function_code, ExcCodes.ILLEGAL_FUNCTION, pdu.dev_id, pdu.transaction_id)
        self.server_send(ExceptionResponse(*refusal), addr)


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
