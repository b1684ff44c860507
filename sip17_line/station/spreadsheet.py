"""The log as CSV."""

import csv
import datetime
import io
import typing
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from metrics.storage import files
from sip17_line.station import log, schemas

_FIRST = ["id", "time", "part_id"]
_COLUMNS = [
    *_FIRST,
    *(name for name in typing.get_type_hints(schemas.Record) if name not in _FIRST),
]


def rows(pages: Iterable[list[log.Record]], zone: datetime.tzinfo | None) -> Iterator[str]:
    """Yields the file in pieces.

    With a `zone` it is for a person: `time` has that zone's offset, `local_time` is the same in a
    form that spreadsheets take for a date, and a byte order mark tells Excel that it is UTF-8.
    """
    columns = [*_COLUMNS, "local_time"] if zone else _COLUMNS
    yield ("\ufeff" if zone else "") + ",".join(columns) + "\r\n"
    for page in pages:
        text, records = io.StringIO(), (_local(r, zone) if zone else r for r in page)
        csv.writer(text).writerows([_cell(row.get(name)) for name in columns] for row in records)
        yield text.getvalue()


def _local(record: log.Record, zone: datetime.tzinfo) -> log.Record:
    moment = datetime.datetime.fromisoformat(record["time"]).astimezone(zone)
    plain = moment.strftime("%Y-%m-%d %H:%M:%S")
    return record | {"time": moment.isoformat(timespec="milliseconds"), "local_time": plain}


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return msgspec.json.encode(value).decode() if value else None
    return files.spreadsheet_text(value) if isinstance(value, str) else value
