"""Loads a finished run's model, with no flags.

model = load_run("runs/first")
logits = model.network(images)  # [B, H, W, C] in [0, 1] to [B, M, K]
"""

import dataclasses
from pathlib import Path

from baselines import registry
from baselines.errors import UsageError
from baselines.method import Method
from baselines.models.network import Network
from baselines.runs import runner
from metrics import files
from metrics.neighbours import Reference
from metrics.runs import Record


@dataclasses.dataclass(frozen=True)
class Trained:
    """A run's `run.json`, its options, its ensemble and its reference for distances."""

    record: Record
    method: Method
    network: Network
    reference: Reference


def load_run(run_dir: files.StrPath) -> Trained:
    """Returns what a finished run trained.

    Raises:
        UsageError: The folder holds no finished run.
        InputError: One of its files is damaged, or of a newer format.
    """
    path = Path(run_dir)
    if not (path / "run.json").exists():
        begun = (path / "config.json").exists()
        fix = "run its training command again" if begun else "give the folder that training printed"
        raise UsageError(f"{path} holds no finished run; {fix}.")
    record = Record.load(path)
    try:
        method = registry.method_class(record.method)(**record.config)
        network = runner.load_network(method, record, path)
    except (KeyError, TypeError) as error:
        raise files.damaged(path / "run.json", str(error)) from error
    return Trained(record, method, network, Reference.load(path / "reference.npz"))
