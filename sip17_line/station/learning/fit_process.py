"""`sip17 fit` in a process of its own, which yields to the line and ends with the station.

Its memory goes back afterwards, and its crash is not the line's.
"""

import contextlib
import os
import runpy
import sys
import threading
import time

import psutil


def command(*arguments: str) -> list[str]:
    """Returns the command that runs `sip17 fit` with these arguments for this process."""
    # With -P, no folder that happens to be the current one can stand in for a package.
    return [sys.executable, "-P", "-m", __name__, str(os.getpid()), "fit", *arguments]


def _end_with(station: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(station)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.3)
    os._exit(1)


if __name__ == "__main__":
    # From within, because on Windows a venv's python.exe only launches the process that works.
    with contextlib.suppress(psutil.AccessDenied):  # It is lower already.
        psutil.Process().nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 10))
    threading.Thread(target=_end_with, args=[int(sys.argv.pop(1))], daemon=True).start()
    runpy.run_module("sip17_launch.main", run_name="__main__")
