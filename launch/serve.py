"""Runs a line: a camera or an HTTP service, bins for a PLC, a log, alarms, and the pages.

    sip17 serve --camera=0 --state_dir=station
    sip17 serve --model_dir=export --state_dir=station
    sip17 serve --demo

Ctrl+C stops it.
"""

import contextlib
import os
import signal
import sys
from typing import Any

from sip17_core import flags
from sip17_core.errors import UsageError
from sip17_line.station.core.settings import Settings

_DEMO = {"state_dir": "sip17_demo", "audit_share": 0.05}


def main(given: flags.Given) -> None:
    """Serves until it is stopped."""
    tokens = ("token", "operator_token")
    values: dict[str, Any] = {n: os.environ.get(f"SIP17_{n.upper()}") or None for n in tokens}
    values.update(_DEMO if given.values.get("demo") else {}, **given.values)
    settings = Settings(**values)
    if settings.demo and settings.model_dir:
        raise UsageError("--demo brings its own model; leave out --model_dir.")
    if not settings.state_dir:
        raise UsageError("--state_dir is required; give it, or try `sip17 serve --demo`.")
    from sip17_line.station import server  # Not at the top, so that --help does not wait for it.

    # uvicorn raises the signal again when it has stopped, and the rest must still be closed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server.opened(settings) as running, contextlib.suppress(KeyboardInterrupt):
        status = running.station.status()
        if running.plc and settings.modbus:
            print("A PLC may connect to {}, port {}.".format(*running.plc.address), file=sys.stderr)
        live = f"Version {status.version} ({status.model}) is live"
        print(f"{live if status.model else 'Teach the parts'} at {running.url}", flush=True)
        running.serve()
    # A detector may still be learning, in native code that Python's own exit would abort.
    sys.stdout.flush()
    os._exit(0)


def command() -> None:
    """The entry point of `sip17 serve`."""
    flags.run(main, __doc__, Settings)


if __name__ == "__main__":
    command()
