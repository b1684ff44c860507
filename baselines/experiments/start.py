"""What a study and a search both begin with: the data, a pool, and a folder of their own."""

import contextlib
import dataclasses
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
from sip17_core import folder
from sip17_tfds import Source, Splits


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What all jobs share. Each gets this copy of the data, whatever happens to the files."""

    data: Splits
    runtime: Runtime
    pool: Pool
    log: Log

    def claim(
        self, marker: Path, settings: Mapping[str, Any], method: type
    ) -> contextlib.AbstractContextManager[None]:
        """Locks the marker's folder, unless it was begun with other data or settings."""
        identity = {"dataset": self.data.name, **self.data.preprocessing, **settings}
        identity["data_fingerprint"] = self.data.fingerprint
        before = {k: value for k, value in describe_before(method).items() if k in settings}
        return folder.claim(marker.parent, marker.name, identity, before)


@contextlib.contextmanager
def start(
    chosen: Sequence[Configuration],
    data: Source | Splits,
    marker: Path,
    runtime: Runtime | None,
    placement: Placement | None,
    log: Log,
) -> Iterator[Experiment]:
    """Opens the pool and loads the data, or raises `UsageError`."""
    from baselines import backend  # Before TFDS can import TensorFlow in another state.
    from baselines.training.compute import Compute

    runtime, placement = (runtime or Runtime()).caching_beside(data), placement or Placement()
    if placement.scheduler is None:
        # Refused before it is in the marker. A finished folder opens on any processor.
        bfloat16 = not marker.exists() and any(each.build().bfloat16 for each in chosen)
        log(f"Device: {backend.device_name(Compute.choose(runtime, bfloat16=bfloat16).device)}")
        pool: Pool = LocalPool(placement.jobs or 1)
    elif importlib.util.find_spec("distributed"):
        from baselines.experiments.cluster import ClusterPool

        pool = ClusterPool(placement.scheduler, placement.jobs, log)
    else:
        raise UsageError("--scheduler needs Dask; install the `cluster` extra, or drop the flag.")
    with pool:
        if isinstance(data, Source):
            source, *others = {recipes.with_canvas(data, each.build().recipe) for each in chosen}
            if others:
                raise UsageError(
                    "The tuned files or the sweep give recipes with different canvases, and a "
                    "study has one data set; set --recipe or --canvas for all."
                )
            data = sip17_tfds.load(source, begun_in(marker))
        log(binary.describe(data))
        yield Experiment(data, pool.adapt(runtime), pool, log)
