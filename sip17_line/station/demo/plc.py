"""The demo's PLC: a Modbus client that takes each result and drops its part into a bin."""

import collections
import contextlib
import threading

from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

from sip17_line.station.core.records import Outcome
from sip17_line.station.outputs.handshake import CODES, CONTROL, RESULT, Control, Status

_CYCLE_SECONDS = 0.02


class SimulatedPlc:
    """Does what the Structured Text in the manual does, without a trigger.

    Attributes:
        bins: How many parts each holds.
    """

    def __init__(self, address: tuple[str, int]) -> None:
        self.bins: collections.Counter[int] = collections.Counter()
        self._client, self._has_acked = ModbusTcpClient(address[0], port=address[1]), False

    def run(self, stop: threading.Event) -> None:
        """Runs its cycle until `stop` is set."""
        with contextlib.closing(self._client):
            while not stop.wait(_CYCLE_SECONDS):
                with contextlib.suppress(ModbusException, OSError):  # The next cycle connects anew.
                    self._cycle()

    def _cycle(self) -> None:
        answer = self._client.read_holding_registers(RESULT[0], count=len(RESULT))
        status, _heartbeat, _id, bin_, code = answer.registers
        is_valid = bool(status & Status.RESULT_VALID)
        if self._has_acked and not is_valid and code != CODES[Outcome.EMPTY]:
            self.bins[bin_] += 1
        self._has_acked = is_valid
        self._client.write_register(CONTROL, Control.RESULT_ACK * is_valid)
