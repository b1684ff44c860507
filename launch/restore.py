"""Makes a folder the station that a backup holds. Stop the station first.

    sip17 restore backup.zip --state_dir=station

The backup may also be a copy of a stopped station's folder. It is checked before anything changes,
and what --state_dir held is moved to replaced/ inside it.
"""

import dataclasses
from pathlib import Path

from sip17_core import flags
from sip17_core.errors import UsageError
from sip17_core.options import option


@dataclasses.dataclass(frozen=True)
class Settings:
    """The flags."""

    state_dir: str = option("", "That of sip17 serve, or a new folder.")


def main(given: flags.Given) -> None:
    """Restores the backup."""
    settings = Settings(**given.values)
    if not (settings.state_dir and len(given.paths) == 1):
        raise UsageError("Give one backup, and --state_dir.")
    from sip17_line.station.store import backup  # Not at the top, so that --help does not wait.

    aside = backup.restore(Path(given.paths[0]), Path(settings.state_dir))
    print(f"Restored {settings.state_dir}." + (f" What it held is in {aside}." if aside else ""))


def command() -> None:
    """The entry point of `sip17 restore`."""
    flags.run(main, __doc__, Settings, takes_paths=True)


if __name__ == "__main__":
    command()
