"""Saves all that a station keeps as one file. The station may go on running.

    sip17 backup --state_dir=station --output=backup.zip

`sip17 restore` brings it back.
"""

import dataclasses
from pathlib import Path

from sip17_core import flags
from sip17_core.errors import UsageError
from sip17_core.options import option


@dataclasses.dataclass(frozen=True)
class Settings:
    """The flags."""

    state_dir: str = option("", "That of sip17 serve.")
    output: str = option("", "The zip file to write, best on another disk. It must be a new one.")


def main(given: flags.Given) -> None:
    """Writes the backup."""
    settings = Settings(**given.values)
    if not (settings.state_dir and settings.output):
        raise UsageError("--state_dir and --output are required; give both.")
    if (output := Path(settings.output)).exists():
        raise UsageError(f"--output={output} exists already; give a new name.")
    from sip17_line.station.store import backup  # Not at the top, so that --help does not wait.

    backup.write(Path(settings.state_dir), output)
    print(f"Saved {output} ({output.stat().st_size / 2**20:,.1f} MB).")


def command() -> None:
    """The entry point of `sip17 backup`."""
    flags.run(main, __doc__, Settings)


if __name__ == "__main__":
    command()
