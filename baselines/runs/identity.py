"""What makes two runs the same run, and the folder that a run gets by default."""

import dataclasses
import hashlib
import json
import logging
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from baselines.method import Method
from baselines.options import fields, trust
from metrics.runs import OWN_CODE, Record, edited
from sip17_core import files, folder
from sip17_core.errors import Sip17Error
from sip17_tfds import Splits

MARKER = "config.json"


def identity(method: Method, data: Splits) -> dict[str, Any]:
    """Returns the method, its options and the data's fingerprint."""
    return {
        "method": method.name,
        "dataset": data.name,
        **data.preprocessing,
        **dataclasses.asdict(method),
        "data_fingerprint": data.fingerprint,
    }


def sources(method: Method) -> dict[str, str]:
    """Returns the file of a user's own `method` or `architecture`, and its hashes."""
    found: dict[str, str] = {}
    for key, kind in ("method", type(method)), ("architecture", type(method.make_architecture())):
        if kind.source_file and (digests := kind.source_digests):
            found |= {key: kind.source_file} | {f"{key}_{k}": v for k, v in digests.items()}
    return found


def trust_sources(method: Method) -> None:
    """Lets this user's later commands run the files that `method` is trained with."""
    for key, file in sources(method).items():
        if key in OWN_CODE:
            trust.remember(Path(file))


def warn_of_edits(method: Method, record: Record, path: Path) -> None:
    """Names a user's file whose code has changed since a run. An edit may be harmless."""
    now = sources(method)
    for key in edited(record.sources, now):
        logging.getLogger(__name__).warning(
            f"{now[key]} has changed since {path} was trained; if the {key} is another now, "
            "train it in a new --output_dir."
        )


def drop_stale_checkpoints(method: Method, path: Path) -> None:
    """Starts an unfinished run afresh if a user's code has changed since it was begun."""
    note, now = path / "checkpoints" / "sources.json", sources(method)
    if note.exists() and edited(files.read_json(note), now):
        shutil.rmtree(note.parent)
    if now:
        files.write_json(note, now)


def claim(path: Path, method: Method, data: Splits) -> AbstractContextManager[None]:
    """Locks a run's folder, unless it holds something else."""
    return folder.claim(path, MARKER, identity(method, data), fields.values_before(type(method)))


def as_begun(method: Method, path: Path) -> Method:
    """Returns `method` with an earlier release's defaults, if the run in `path` has those."""
    with suppress(Sip17Error):
        stored = files.read_json(path / MARKER)
        earlier = method.earlier_values.items()
        if kept := {k: v for k, v in earlier if method.given.get(k) is None and stored.get(k) == v}:
            return dataclasses.replace(method, **kept)
    return method


def default_folder(method: Method, data: Splits) -> Path:
    """Returns the folder under `runs/` that holds this run, or a new one named after it."""
    parent, wanted = Path("runs", data.name), identity(method, data)
    stem = f"{method.name}_{method.ensemble_size}_seed{method.seed}_"
    # By its contents, since an added option gives the same run another digest.
    for path in sorted(parent.glob(stem + "[0-9a-f]" * 8)):
        with suppress(Sip17Error):
            if folder.check(path, MARKER, wanted, fields.values_before(type(method))):
                return path
    digest = hashlib.sha256(json.dumps(wanted, sort_keys=True).encode()).hexdigest()
    return parent / (stem + digest[:8])


def begun_in(marker: Path) -> Callable[[Splits], bool] | None:
    """Returns a test of whether a folder's work is on some splits, or None if it holds no work."""
    try:
        fingerprint = files.read_json(marker).get("data_fingerprint")
    except Sip17Error:
        return None
    return lambda data: data.fingerprint == fingerprint


def begun_by_default(method: Method) -> Callable[[Splits], bool] | None:
    """Returns the same for the runs of `method` in their default folders."""
    if not any(Path("runs").glob(f"**/{method.name}_{method.ensemble_size}_seed{method.seed}_*")):
        return None
    return lambda data: (default_folder(method, data) / MARKER).exists()
