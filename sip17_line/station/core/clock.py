"""The time of day, for what is stored and shown. Durations come from `time.monotonic` instead."""

import datetime
import time
from time import gmtime, strftime


def now() -> int:
    """Returns the time as the store keeps it: milliseconds since 1970."""
    return time.time_ns() // 1_000_000


def iso(stored: int) -> str:
    """Returns a stored time as ISO 8601 in UTC."""
    return f"{strftime('%Y-%m-%dT%H:%M:%S', gmtime(stored // 1000))}.{stored % 1000:03}Z"


def milliseconds(text: str) -> int:
    """Returns what `iso` gave as a stored time."""
    return round(1000 * datetime.datetime.fromisoformat(text).timestamp())


def as_monotonic(stored: int) -> float:
    """Returns a time from before this start on `time.monotonic`'s clock, and never ahead of it."""
    return time.monotonic() - max(now() - stored, 0) / 1000
