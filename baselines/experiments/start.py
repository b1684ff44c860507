"""What a study and a search both begin with: a pool, the data, and a folder of their own."""

import contextlib
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import sip17_tfds
from baselines import binary
from baselines.errors import UsageError
from baselines.experiments.configurations import Configuration, describe_before
from baselines.experiments.pool import LocalPool, Placement, Pool
from baselines.experiments.progress import Log
from baselines.options import recipes
from baselines.options.runtime import Runtime
from baselines.runs.identity import begun_in
from metrics.storage import folder
from sip17_tfds import Source, Splits


def open_pool(
    placement: Placement, runtime: Runtime, chosen: Sequence[Configuration], marker: Path, log: Log
) -> Pool:
    """Returns the pool that `placement` names, or raises `UsageError`."""
    if placement.scheduler is None:
        from baselines import backend
        from baselines.training.compute import Compute

        # Refused before it is in the marker. A finished folder opens on any processor.
        bfloat16 = not marker.exists() and any(each.build().bfloat16 for each in chosen)
        log(f"Device: {backend.device_name(Compute.choose(runtime, bfloat16=bfloat16).device)}")
        return LocalPool(placement.jobs or 1)
    if not importlib.util.find_spec("distributed"):
        raise UsageError("--scheduler needs Dask; install the `cluster` extra, or drop the flag.")
    from baselines.experiments.cluster import ClusterPool

    return ClusterPool(placement.scheduler, placement.jobs, log)


def load_data(
    data: Source | Splits, chosen: Sequence[Configuration], marker: Path, log: Log
) -> Splits:
    """Returns the data in memory. Every job gets this copy, whatever happens to the files."""
    if isinstance(data, Source):
        sources = {recipes.with_canvas(data, each.build().recipe) for each in chosen}
        if len(sources) > 1:
            raise UsageError(
                "The tuned files give recipes with different canvases, and a study has one data "
                "set; set --recipe or --canvas for all."
            )
        (data,) = sources
    # Before TFDS can import TensorFlow in another state.
    from baselines import backend  # noqa: F401

    splits = sip17_tfds.load(data, begun_in(marker)) if isinstance(data, Source) else data
    log(binary.describe(splits))
    return splits


@contextlib.contextmanager
def claim(
    path: Path, marker: str, data: Splits, settings: Mapping[str, Any], method: type
) -> Iterator[None]:
    """Locks the folder of a study or a search, unless it was begun with other data or settings."""
    identity = {"dataset": data.name, **data.preprocessing, **settings}
    before = {name: value for name, value in describe_before(method).items() if name in settings}
    with folder.claim(path, marker, identity | {"data_fingerprint": data.fingerprint}, before):
        yield
