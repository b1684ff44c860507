"""Tries a CAD file in a process of its own, since that may take a core and gigabytes."""

import subprocess
import sys
from pathlib import Path

from sip17_line.station.core.errors import Invalid
from sip17_tfds.errors import DataError

_SECONDS = 300


def check(path: Path) -> None:
    """Raises `Invalid` unless a fit can use this file."""
    command = [sys.executable, "-P", "-X", "utf8", "-m", __name__, path.name]
    try:
        done = subprocess.run(
            command, cwd=path.parent, capture_output=True, encoding="utf-8", timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Invalid(f"{path.name} takes too long to read; export it more coarsely.") from None
    if done.returncode:
        raise Invalid(done.stdout.strip() or f"{path.name} cannot be read; export it again.")


if __name__ == "__main__":
    from sip17_tfds.cad import read_mesh

    try:
        read_mesh(sys.argv[1])
    except DataError as error:
        print(error)
        sys.exit(1)
