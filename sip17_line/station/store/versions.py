"""The versions of the model, what each came from, and which is live."""

import dataclasses
import itertools
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from sip17_core.errors import Sip17Error
from sip17_line.exports.baseline import Baseline
from sip17_line.station.core import clock
from sip17_line.station.core.errors import Conflict, Missing
from sip17_line.station.core.figures import Comparison
from sip17_line.station.core.model import Model, Version
from sip17_line.station.store import reviews
from sip17_line.station.store.database import Database, as_json
from sip17_line.station.store.exports import Exports
from sip17_line.station.store.setups import Draft, Setups

Origin = Literal["start", "upload", "update", "normal", "limits"]

_ROWS = """
    SELECT json_object('number', number, 'id', id, 'time', time, 'origin', origin,
        'comparison', json(comparison), 'deleted', json(iif(deleted, 'true', 'false')),
        'parent', parent, 'classes', json(classes), 'normal', json(normal),
        'baseline', json(baseline))
    FROM models ORDER BY number DESC"""


@dataclasses.dataclass(frozen=True)
class Row:
    """A version. It stays when its files are deleted, since the log refers to it.

    Attributes:
        number: What the pages call it.
        id: Its export's.
        time: When it came.
        origin: How.
        comparison: With the version that was live at the time.
        deleted: Whether its files are gone.
        parent: The number of the version that was live when it came.
        classes: The class that each of its labels stands for.
        normal: The class of each part that was confirmed for it, as a new normal.
        baseline: What the alarms compare with since a new normal, by class id in place of label.
    """

    number: int
    id: str
    time: int
    origin: Origin
    comparison: Comparison | None
    deleted: bool
    parent: int | None
    classes: dict[str, int]
    normal: dict[int, int]
    baseline: dict[str, Baseline]


class Versions:
    """Any thread may call it.

    Attributes:
        rows: By their export's id, the newest first.
    """

    def __init__(self, database: Database, setups: Setups, exports: Exports, most: int) -> None:
        self._database, self._setups, self._exports, self._most = database, setups, exports, most
        self._read()
        setups.listeners.append(self._read)

    def start(self, model_dir: Path | None) -> None:
        """Puts `model_dir` live, unless the last start named it too: then people's choice holds."""
        switches = self._database.rows("SELECT * FROM switches ORDER BY rowid DESC", strict=True)
        if not self._database.damage:
            self._exports.tidy(self.rows)
        given = self.add(self._exports.add(model_dir), "start") if model_dir else None
        started = next((row["model"] for row in switches if row["cause"] == "start"), None)
        if given and started != given.model.id:
            self.activate(given, cause="start")
        elif switches:
            chosen, live, why = switches[0]["model"], given, None
            try:
                live = given if given and given.model.id == chosen else self.load(chosen)
            except Sip17Error as error:
                why = str(error)
            self._setups.resume(live, why)

    def held(self, model: str) -> Row:
        """Returns a version, or refuses an id that the station does not hold."""
        if not (row := self.rows.get(model)) or row.deleted:
            raise Missing(f"The station holds no model {model!r:.40}; /v1/models lists them.")
        return row

    def load(self, model: str) -> Version:
        """Opens a version, or refuses one that is damaged."""
        row = self.held(model)
        try:
            return _version(self._exports.load(model), row)
        except Sip17Error as error:
            raise Conflict(f"Version {row.number} is damaged: {error}") from error

    def add(
        self,
        model: Model,
        origin: Origin,
        class_ids: Mapping[str, int] | None = None,
        parent: Version | None = None,
        normal: Mapping[int, int] | None = None,
    ) -> Version:
        """Makes a version, which does not go live.

        Args:
            model: From `Exports.add`.
            origin: How it came.
            class_ids: What its labels stood for when the station made it. Others go by name.
            parent: The version that it was made from, whose baseline it takes over.
            normal: As in `Row`.
        """
        row = self.rows.get(model.id)
        if row and not row.deleted and set(row.classes) == set(model.manifest.class_names):
            return _version(model, row)

        def work(draft: Draft) -> None:
            ids = dict(class_ids or {})
            for label in model.manifest.class_names:
                ids[label] = ids.get(label) or draft.classes.for_label(label, ids.values())
            above = parent or draft.live
            draft.store.execute(
                "INSERT INTO models VALUES (NULL, ?, ?, ?, NULL, 0, ?, ?, ?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET deleted = 0, classes = excluded.classes",
                (
                    *(model.id, clock.now(), origin, above and above.number),
                    model.manifest.threshold,
                    as_json({label: ids[label] for label in model.manifest.class_names}),
                    as_json(normal or {}),
                    as_json(self.rows[parent.model.id].baseline if parent else {}),
                ),
            )

        self._setups.edit(work)
        needed = {model.id, self._setups.current.live_id, self.previous()} - {None}
        spare = [row.id for row in self.rows.values() if not (row.deleted or row.id in needed)]
        # Of a run of changes to the limits, only the last two are kept.
        run = itertools.takewhile(lambda row: row.origin == "limits", self.lineage(model.id))
        superseded = [row.id for row in run if row.id in spare]
        spare = [old for old in spare if old not in superseded]
        for old in (*superseded, *spare[max(self._most - len(needed), 0) :] * (origin != "start")):
            self.delete(old)
        return _version(model, self.rows[model.id])

    def activate(self, version: Version, seen: str | None = None, cause: str = "person") -> None:
        """Puts a version live in one step, unless another than the `seen` one is by now."""

        def work(draft: Draft) -> None:
            live, row = draft.live, self.held(version.model.id)
            if live and live.number == row.number and not draft.stand_in:
                return
            if live and seen not in (None, live.model.id):
                raise Conflict(f"Version {live.number} has gone live since. Look again.")
            draft.store.execute(
                "INSERT INTO switches VALUES (?, ?, ?)", (clock.now(), row.id, cause)
            )
            confirmed = {k: v for each in self.lineage(row.id) for k, v in each.normal.items()}
            reviews.set_normal(draft.store, confirmed)
            draft.live, draft.stand_in = _version(version.model, row), None

        self._setups.edit(work)

    def delete(self, model: str) -> None:
        """Removes a version's files."""

        def work(draft: Draft) -> None:
            if draft.live and model == draft.live.model.id:
                raise Conflict("That version is live; put another one live first.")
            row = self.rows.get(model) or self.held(model)
            draft.store.execute("UPDATE models SET deleted = 1 WHERE id = ?", [row.id])

        self._setups.edit(work)
        self._exports.delete(model)

    def set_comparison(self, model: str, comparison: Comparison) -> None:
        """Stores how a version did beside the live one."""
        self._setups.edit(lambda draft: _set(draft.store, model, "comparison", comparison))

    def set_baseline(self, version: Version, baseline: Mapping[str, Baseline]) -> None:
        """Has the alarms compare with these looks, which are by label, while a version is live."""
        ids = {label: str(own) for label, own in version.class_ids.items()}
        stored = {name: _rekeyed(own, ids) for name, own in baseline.items()}

        def work(draft: Draft) -> None:
            _set(draft.store, version.model.id, "baseline", stored)
            if draft.live and draft.live.number == version.number:
                row = dataclasses.replace(self.rows[version.model.id], baseline=stored)
                draft.live = _version(draft.live.model, row)

        self._setups.edit(work)

    def lineage(self, model: str | None) -> list[Row]:
        """Returns a version and those that led to it. One that was rolled back led to nothing."""
        by_number = {row.number: row for row in self.rows.values()}
        found = [self.rows[model]] if model in self.rows else []
        while found and (parent := found[-1].parent):
            found.append(by_number[parent])
        return found

    def chosen(self) -> str | None:
        """Returns the model that was last put live, even if it is damaged by now."""
        return self._database.value("SELECT model FROM switches ORDER BY rowid DESC LIMIT 1")

    def previous(self) -> str | None:
        """Returns the model that was live before this one, of those that are still held."""
        return self._database.value(
            "SELECT model FROM switches s CROSS JOIN models ON id = model "
            "WHERE model != ? AND NOT deleted ORDER BY s.rowid DESC LIMIT 1",
            self._setups.current.live_id,
        )

    def switches(self, since: int, until: int) -> Sequence[tuple[int, Row]]:
        """Returns the version that was live at a period's start and each next, with their times."""
        rows = self._database.rows(
            "SELECT time, model FROM switches WHERE time < ?2 AND time >= coalesce("
            "(SELECT max(time) FROM switches WHERE time <= ?1), ?1) ORDER BY rowid",
            *(since, until),
        )
        return [(time, self.rows[model]) for time, model in rows]

    def _read(self) -> None:
        found = self._database.rows(_ROWS, strict=True)
        self.rows = {row.id: row for row in (msgspec.json.decode(t, type=Row) for (t,) in found)}


def _version(model: Model, row: Row) -> Version:
    """A class that came after the new normal was taught in that light, and keeps its own values."""
    baseline = dict(model.manifest.baselines)
    labels = {str(own): label for label, own in row.classes.items()}
    for name, stored in row.baseline.items():
        fitted = baseline[name].by_class if name in baseline else {}
        by_class = fitted | _rekeyed(stored, labels).by_class
        baseline[name] = dataclasses.replace(stored, by_class=by_class)
    return Version(model, row.number, row.classes, baseline)


def _rekeyed(baseline: Baseline, keys: Mapping[str, str]) -> Baseline:
    by_class = {keys[key]: value for key, value in baseline.by_class.items() if key in keys}
    return dataclasses.replace(baseline, by_class=by_class)


def _set(store: sqlite3.Connection, model: str, column: str, value: object) -> None:
    store.execute(f"UPDATE models SET {column} = ? WHERE id = ?", (as_json(value), model))
