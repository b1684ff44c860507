"""Finds the runs under some paths, reads them, and parts them by their data."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metrics.errors import InputError
from metrics.predictions import UNKNOWN, Predictions
from metrics.runs import FIT, Record

_SEED_FOLDER = re.compile(r"seed_(\d+)")


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """One trained model's predictions. Those of another framework have no `record`."""

    path: Path
    folder: Path | None  # Where its splits lie; None for a lone file.
    method: str
    config: dict[str, Any]
    record: Record | None
    test: Predictions
    ood: Predictions | None
    validation: Predictions | None


def load_runs(paths: Sequence[Path]) -> tuple[list[Entry], list[Path]]:
    """Returns the finished runs under `paths`, each once, and the folders of unfinished ones."""
    if not paths:
        raise InputError("There is nothing to report on; name a run folder or a study folder.")
    found: dict[Path, bool] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist; name a run folder or a study folder.")
        here = dict(_search(path))
        if not any(here.values()):
            raise InputError(
                f"{path} holds no finished run (no run.json); let training finish, or for another "
                "framework's predictions name the folder that holds test.npz."
            )
        found |= here
    runs = [_read(path) for path, finished in found.items() if finished]
    return runs, [path for path, finished in found.items() if not finished]


def by_data(runs: Sequence[Entry]) -> list[list[Entry]]:
    """Returns the runs of each data set, those first that know the most about it."""
    sets: list[list[Entry]] = []
    for run in sorted(runs, key=lambda r: (not r.record, r.method == FIT, _is_numbered(r.test))):
        fitting = [same for same in sets if all(_same_data(run, other) for other in same)]
        if not fitting:
            sets.append([run])
            continue
        # Another framework's counts may fit several, and then the nearest folder tells.
        max(fitting, key=lambda same: _shared_folders(run.path, same[0].path)).append(run)
    return sorted(sets, key=lambda same: min(map(runs.index, same)))


def read_split(path: Path, test: Predictions, known: bool = True) -> Predictions | None:
    """Reads another split of the model that gave `test`, if the file is there."""
    if not path.exists():
        return None
    split = Predictions.load(path)
    if split.logits.shape[1:] != test.logits.shape[1:] or not _same_classes(split, test):
        raise InputError(
            f"{path} has other members or classes than test.npz; save all splits from one model."
        )
    if known and (split.labels == UNKNOWN).any():
        raise InputError(f"{path} has labels of -1; move unknown parts to ood.npz.")
    if not known and (split.labels != UNKNOWN).any():
        raise InputError(f"{path} has labels of known classes; label every unknown part -1.")
    return split


def _search(root: Path) -> Iterator[tuple[Path, bool]]:
    """Yields each run's path, and whether it is finished."""
    if root.is_file():
        yield (root.parent if root.name == "run.json" else root).resolve(), True
        return
    seen = set()
    for name, folders, files in os.walk(root, followlinks=True):
        path = Path(name).resolve()
        if path in seen:  # Links can form a loop.
            folders.clear()
        elif "run.json" in files or "test.npz" in files:
            folders.clear()
            yield path, True
        seen.add(path)
        # Without run.json beside it, `predictions` belongs to a run that is still being written.
        folders[:] = sorted(set(folders) - {"predictions", "tuning"})
        begun = _SEED_FOLDER.fullmatch(path.name) or "config.json" in files
        if begun and not {"run.json", "test.npz"} & set(files):
            yield path, False


def _read(path: Path) -> Entry:
    record = Record.load(path) if (path / "run.json").exists() else None
    if record:
        record.check_files(path)
    folder = path / "predictions" if record else path if path.is_dir() else None
    file = folder / "test.npz" if folder else path
    test, ood = separate(Predictions.load(file), file)
    validation = None
    if folder:
        validation = read_split(folder / "validation.npz", test)
        if ood and (folder / "ood.npz").exists():
            raise InputError(
                f"{folder} has unknown parts in test.npz and ood.npz; keep them in one."
            )
        ood = ood or read_split(folder / "ood.npz", test, known=False)
    method, config = (record.method, record.config) if record else _identify(path)
    config = config | {"ensemble_size": test.logits.shape[1]}
    return Entry(path, folder, method, config, record, test, ood, validation)


def _identify(path: Path) -> tuple[str, dict[str, Any]]:
    """Names foreign predictions after their file or folder; `<name>/seed_<n>` gives a seed."""
    if path.is_file():
        path = path.with_suffix("")
    while path.name in ("test", "predictions"):
        path = path.parent
    seed = _SEED_FOLDER.fullmatch(path.name)
    return (path.parent.name, {"seed": int(seed[1])}) if seed else (path.name, {})


def separate(both: Predictions, name: object) -> tuple[Predictions, Predictions | None]:
    """Parts the known rows of a test split from its unknown ones."""
    known = both.labels != UNKNOWN
    if known.all():
        return both, None
    if not known.any():
        raise InputError(f"{name} holds unknown parts only; give the known test images too.")
    names = ("logits", "labels", "ids", "parts", "distances", "mahalanobis")
    columns = {name: getattr(both, name) for name in names if getattr(both, name) is not None}
    test, ood = (
        dataclasses.replace(both, **{name: column[rows] for name, column in columns.items()})
        for rows in (known, ~known)
    )
    return test, ood


def _same_classes(a: Predictions, b: Predictions) -> bool:
    if _is_numbered(a) or _is_numbered(b):
        return len(a.class_names) == len(b.class_names)
    return np.array_equal(a.class_names, b.class_names)


def _is_numbered(split: Predictions) -> bool:
    return all(name == str(k) for k, name in enumerate(split.class_names))


def _same_data(a: Entry, b: Entry) -> bool:
    # A fit chooses its own size and colours, which the fingerprint covers, so its names count.
    same_photos = FIT in (a.method, b.method) and np.array_equal(a.test.ids, b.test.ids)
    if a.record and b.record and _data_name(a.record) != _data_name(b.record) and not same_photos:
        return False
    return (
        _same_classes(a.test, b.test)
        and np.array_equal(np.bincount(a.test.labels), np.bincount(b.test.labels))
        and not (a.ood and b.ood and len(a.ood.labels) != len(b.ood.labels))
    )


def _shared_folders(a: Path, b: Path) -> int:
    return len({*a.parents} & {*b.parents})


def _data_name(record: Record) -> str:
    return f"{record.dataset.get('name')} {record.dataset.get('fingerprint')}"
