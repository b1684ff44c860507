"""Loads a finished run's model, with no flags.

trained = load_run("runs/first")
logits = trained.network(images)  # [B, H, W, C] in [0, 1] to [B, M, K]
trained.model.summary()  # The same as a Keras model.
"""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from baselines.backend import keras
from baselines.errors import UsageError
from baselines.method import Method
from baselines.models.architectures import ARCHITECTURES, Architecture
from baselines.models.network import Network
from baselines.options import plugins
from baselines.registry import METHODS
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


def load_run(run_dir: files.StrPath, code: Sequence[files.StrPath] = ()) -> Trained:
    """Returns what a finished run trained.

    Args:
        run_dir: The run's folder.
        code: The Python files of its method or architecture, if you have not trained with them.

    Raises:
        UsageError: The folder holds no finished run, or it needs code that you have not named.
        InputError: One of its files is damaged, or of a newer format.
    """
    path = Path(run_dir)
    if not (path / "run.json").exists():
        begun = (path / "config.json").exists()
        fix = "run its training command again" if begun else "give the folder that training printed"
        raise UsageError(f"{path} holds no finished run; {fix}.")
    record = Record.load(path)
    try:
        named, sources = [Path(file).expanduser().resolve() for file in code], record.sources
        kind = plugins.find_stored(Method, METHODS, record.method, sources.get("method"), named)  # type: ignore[type-abstract]
        config = dict(record.config)
        if name := config.get("architecture"):
            file = sources.get("architecture")
            found = plugins.find_stored(Architecture, ARCHITECTURES, name, file, named)  # type: ignore[type-abstract]
            config["architecture"] = found
        method = kind.from_config(config)
        identity.warn_of_edits(method, record, path)
        network = runner.load_network(method, record, path)
    except (KeyError, TypeError) as error:
        raise files.damaged(path / "run.json", str(error)) from error
    return Trained(record, method, network, Reference.load(path / "reference.npz"))
