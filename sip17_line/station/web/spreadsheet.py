"""The log and the shift report as CSV."""

import csv
import dataclasses
import datetime
import io
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from sip17_core import files
from sip17_line.station.core.records import Record
from sip17_line.station.web.report import Report

# Programs may count the columns, so new ones follow these.
_FIRST = (
    "id time part_id path label decision confidence score total aleatoric epistemic reason model "
    "runner_up box parts has_image review frame source bin late plc"
)
_COLUMNS = [
    *dict.fromkeys([*_FIRST.split(), *(field.name for field in dataclasses.fields(Record))])
]
_REPORT_COLUMNS = ["section", "name", "outcome", "value", "from", "until", "seconds"]


def rows(pages: Iterable[list[Record]], zone: datetime.tzinfo | None) -> Iterator[str]:
    """Yields the file in pieces.

    With a `zone` it is for a person: `time` has that zone's offset, `local_time` is the same in a
    form that spreadsheets take for a date, and a byte order mark tells Excel that it is UTF-8.
    """
    columns = [*_COLUMNS, "local_time"] if zone else _COLUMNS
    yield ("\ufeff" if zone else "") + ",".join(columns) + "\r\n"
    for page in pages:
        text, records = io.StringIO(), (_local(r, zone) if zone else vars(r) for r in page)
        csv.writer(text).writerows([_cell(row.get(name)) for name in columns] for row in records)
        yield text.getvalue()


def report(found: Report, zone: datetime.tzinfo | None) -> str:
    """Returns the report as one table, whose column `section` says what a row is."""

    def at(time: str | None) -> str | None:
        if not time:
            return None
        moment = datetime.datetime.fromisoformat(time).astimezone(zone or datetime.UTC)
        return moment.isoformat(timespec="seconds")

    error = found.error
    table: list[dict[str, Any]] = [{"section": "period", "from": found.since, "until": found.until}]
    if found.missing_before:
        table.append({"section": "missing", "from": found.since, "until": found.missing_before})
    for name, counts in found.classes.items():
        table += [
            {"section": "parts", "name": name, "outcome": outcome, "value": count}
            for outcome, count in counts.items()
        ]
    table += [{"section": "frames", "outcome": k, "value": n} for k, n in found.frames.items()]
    table += [{"section": "bin", "name": k, "value": n} for k, n in found.bins.items()]
    audit = {"audited": error.of, "wrong": error.count, "error": error.value}
    audit |= {"error_low": error.low, "error_high": error.high}
    table += [{"section": "audit", "name": name, "value": value} for name, value in audit.items()]
    for section, spans in (("alarm", found.alarms), ("stop", found.stops)):
        table += [{"section": section, "name": s.what, "from": s.since} | vars(s) for s in spans]
    table += [
        {"section": "model", "name": each.model, "value": each.version, "from": each.time}
        for each in found.models
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, _REPORT_COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for row in table:
        times = {key: at(row.get(key)) for key in ("from", "until")}
        writer.writerow({key: _cell(value) for key, value in row.items()} | times)
    return ("\ufeff" if zone else "") + text.getvalue()


def _local(record: Record, zone: datetime.tzinfo) -> dict[str, Any]:
    moment = datetime.datetime.fromisoformat(record.time).astimezone(zone)
    plain = moment.strftime("%Y-%m-%d %H:%M:%S")
    return vars(record) | {"time": moment.isoformat(timespec="milliseconds"), "local_time": plain}


def _cell(value: Any) -> Any:
    if isinstance(value, tuple) or dataclasses.is_dataclass(value):
        return msgspec.json.encode(value).decode() if value else None
    return files.spreadsheet_text(value) if isinstance(value, str) else value
