"""What version 2 of the store kept by name or in files: the classes, and the folder `taught/`."""

import contextlib
import datetime
import json
import re
import sqlite3
import urllib.parse
from pathlib import Path
from typing import Any

from sip17_core import files
from sip17_core.errors import InputError

TAUGHT = "taught"

_PICTURE = re.compile(r"(\d{8}_\d{9})(?:@(\d+,\d+,\d+,\d+))?\.\w+")


class Format2:
    """Gives the script `class_of(name)`, and afterwards does what SQL cannot."""

    def __init__(self, store: sqlite3.Connection, folder: Path) -> None:
        self._store, self._folder, self._ids = store, folder, dict[str, int]()
        self._memory = {
            key: json.loads(value) for key, value in store.execute("SELECT * FROM memory")
        }
        none: dict[str, Any] = {"became": {}, "merged": [], "retired": [], "bins": {}}
        self._changes = none | (self._memory.get("classes") or {})
        self._last_image = 0
        for name in self._memory.get("class_order") or ():
            self._class_of(name)
        store.create_function("class_of", 1, self._class_of)

    def carry_over(self) -> None:
        """Fills the new tables."""
        self._models()
        self._taught()
        self._classes()
        self._store.execute("DELETE FROM memory WHERE key IN ('classes', 'class_order')")

    def _own(self, name: str) -> str:
        """Returns a class's last name, through its renamings but not through a merge."""
        became, merged = self._changes["became"], self._changes["merged"]
        return self._own(became[name]) if name in became and name not in merged else name

    def _class_of(self, name: str | None) -> int | None:
        return None if name is None else self._ids.setdefault(self._own(name), len(self._ids) + 1)

    def _classes(self) -> None:
        became, merged = self._changes["became"], self._changes["merged"]
        for name in (*became, *became.values(), *self._changes["retired"], *self._changes["bins"]):
            self._class_of(name)
        for name, number in self._ids.items():
            earlier = [each for each in became if each != name and self._own(each) == name]
            attributes = {
                "id": number,
                "names": [*earlier, name],
                "bin": self._changes["bins"].get(name),
                "merged_into": self._class_of(became[name]) if name in merged else None,
                "retired": name in self._changes["retired"],
            }
            self._store.execute(
                "INSERT INTO classes VALUES (?, ?)", (number, json.dumps(attributes))
            )

    def _models(self) -> None:
        for (model,) in self._store.execute("SELECT id FROM models ORDER BY number").fetchall():
            with contextlib.suppress(InputError, KeyError, TypeError):  # It shows as damaged.
                manifest = files.read_json(self._folder / "models" / model / "export.json")
                classes = {name: self._class_of(name) for name in manifest["class_names"]}
                looks = manifest["usual"] if manifest.get("source", {}).get("normal") else {}
                baseline = {
                    name: usual
                    | {"by_class": {classes[k]: v for k, v in usual["by_class"].items()}}
                    for name, usual in looks.items()
                    if name != "score"
                }
                self._store.execute(
                    "UPDATE models SET threshold = ?, classes = ?, baseline = ? WHERE id = ?",
                    (manifest["threshold"], json.dumps(classes), json.dumps(baseline), model),
                )

    def _taught(self) -> None:
        taught, found = self._folder / TAUGHT, []
        for path in taught.glob("train/*/*"):
            if named := _PICTURE.fullmatch(path.name):
                moment = datetime.datetime.strptime(f"{named[1]}Z", "%Y%m%d_%H%M%S%f%z")
                found.append((round(1000 * moment.timestamp()), path, named[2] and f"[{named[2]}]"))
        for time, path, box in sorted(found):
            self._add(time, path, box, urllib.parse.unquote(path.parent.name), "taught")
        for path in sorted(taught.glob(".background/*.jpg")):
            self._add(path.stat().st_mtime_ns // 10**6, path, None, None, "background")
        for path in sorted(taught.glob("cad/[!.]*.*")):
            mesh = self._class_of(urllib.parse.unquote(path.stem)), path.suffix, path.read_bytes()
            self._store.execute("INSERT OR REPLACE INTO meshes VALUES (?, ?, ?)", mesh)
        if (taught / "view.json").exists():
            self._remember("view", files.read_json(taught / "view.json"))

    def _add(self, time: int, path: Path, box: str | None, name: str | None, origin: str) -> None:
        data, self._last_image = path.read_bytes(), max(time, self._last_image + 1, 10**12)
        number, class_id = self._last_image, self._class_of(name)
        self._store.execute("INSERT INTO images VALUES (?, 4, ?)", (number, len(data)))
        self._store.execute("INSERT INTO contents VALUES (?, NULL, ?)", (number, data))
        self._store.execute(
            "INSERT INTO examples VALUES (?, ?, ?, ?, 'class', ?, ?, '')",
            (number, number, box, class_id, origin, time),
        )

    def _remember(self, key: str, value: Any) -> None:
        self._store.execute("INSERT INTO memory VALUES (?, ?)", (key, json.dumps(value)))
