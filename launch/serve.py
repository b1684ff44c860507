"""Runs an export on a line: an HTTP service, a log, drift alarms, and pages for the operator.

    sip17 serve --model_dir=export --state_dir=station
    sip17 serve --demo

It needs the `station` extra, and no TensorFlow. Ctrl+C stops it.
"""

import contextlib
import dataclasses
import os
import signal

from metrics.errors import UsageError
from sip17_line.options import flags
from sip17_line.options.fields import check, option
from sip17_line.station.settings import Settings

_DEMO = {"state_dir": "sip17_demo", "audit_share": 0.05}


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `sip17 serve`."""

    model_dir: str | None = option(None, "The export to put live.")
    state_dir: str | None = option(None, "A folder for the log, images, labels and models.")
    port: int = option(Settings.port, "With 0, any free one.", low=0, high=65535)
    host: str = option(Settings.host, "The address to bind. Any other than this needs a token.")
    token: str | None = option(
        None, "What callers and pages must give. Prefer SIP17_TOKEN, which others cannot list."
    )
    watch: str | None = option(None, "A folder in which to decide each image that a camera drops.")
    mqtt: str | None = option(
        None, "Where to publish: mqtt://[user:password@]host[:port][/prefix], or mqtts://."
    )
    photos: str | None = option(
        None, "The training photos for updates, if they are no longer where sip17 fit read them."
    )
    audit_share: float = option(
        Settings.audit_share, "The share of parts that a person labels blind.", low=0, high=1
    )
    keep_images_mb: int = option(Settings.keep_images_mb, "The cap on kept images.", low=1)
    max_image_mb: int = option(Settings.max_image_mb, "The largest upload.", low=1, high=512)
    demo: bool = option(False, "Show it all on rendered parts, with a simulated belt.")

    def __post_init__(self) -> None:
        check(self)
        if self.demo and self.model_dir:
            raise UsageError("--demo brings its own model; leave out --model_dir.")
        for name in () if self.demo else ("model_dir", "state_dir"):
            if not getattr(self, name):
                raise UsageError(f"--{name} is required; give it, or try `sip17 serve --demo`.")


def main(given: flags.Given) -> None:
    """Serves until it is stopped."""
    defaults = {"token": os.environ.get("SIP17_TOKEN") or None}
    defaults |= _DEMO if given.values.get("demo") else {}  # type: ignore[arg-type]
    settings = Settings(**vars(Options(**defaults | given.values)))  # type: ignore[arg-type]
    try:
        from sip17_line.station import server
    except ModuleNotFoundError as error:
        raise UsageError(
            f"The station needs {error.name}, which is not installed; in a checkout, run "
            "`pip install -r requirements-station.txt`."
        ) from error

    # uvicorn raises the signal again when it has stopped, and the rest must still be closed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server.opened(settings) as running, contextlib.suppress(KeyboardInterrupt):
        status = running.station.status()
        print(f"Version {status.version} ({status.model}) is live at {running.url}", flush=True)
        running.serve()


def command() -> None:
    """The entry point of `sip17 serve`."""
    flags.run(main, __doc__, Options)


if __name__ == "__main__":
    command()
