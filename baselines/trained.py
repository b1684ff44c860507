"""Loads a finished run's model, with no flags.

trained = load_run("runs/first")
logits = trained.network(images)  # [B, H, W, C] in [0, 1] to [B, M, K]
trained.model.summary()  # The same as a Keras model.
"""

import dataclasses
import functools
from pathlib import Path

from baselines import registry
from baselines.backend import keras
from baselines.errors import UsageError
from baselines.method import Method
from baselines.models.architectures import Architecture
from baselines.models.network import Network
from baselines.options import plugins
from baselines.runs import identity, runner
from metrics.neighbours import Reference
from metrics.runs import Record
from sip17_core import files


@dataclasses.dataclass(frozen=True)
class Trained:
    """A run's `run.json`, its options, its ensemble and its reference for distances."""

    record: Record
    method: Method
    network: Network
    reference: Reference

    @functools.cached_property
    def model(self) -> keras.Model:
        """The network as a Keras model, from images in [0, 1] to logits `[B, M, K]`."""
        return self.network.keras_model()


def load_run(run_dir: files.StrPath) -> Trained:
    """Returns what a finished run trained.

    A run of your own method or architecture names its Python file, which is then run.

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
        kind = registry.method_class(record.method, record.sources.get("method"))
        config = dict(record.config)
        if file := record.sources.get("architecture"):
            config["architecture"] = plugins.find(Architecture, {}, config["architecture"], file)
        method = kind.from_config(config)
        identity.warn_of_edits(method, record, path)
        network = runner.load_network(method, record, path)
    except (KeyError, TypeError) as error:
        raise files.damaged(path / "run.json", str(error)) from error
    return Trained(record, method, network, Reference.load(path / "reference.npz"))
