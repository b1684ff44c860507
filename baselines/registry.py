"""The methods by name. A new method is one file and one line here."""

from baselines.batchensemble import BatchEnsemble
from baselines.deep import Deep
from baselines.errors import UsageError
from baselines.method import Method
from baselines.mimo import Mimo
from baselines.single import Single
from baselines.snapshot import Snapshot

METHODS: dict[str, type[Method]] = {
    Single.name: Single,
    Deep.name: Deep,
    Snapshot.name: Snapshot,
    BatchEnsemble.name: BatchEnsemble,
    Mimo.name: Mimo,
}


def method_class(name: str) -> type[Method]:
    """Returns the method called `name`, or raises `UsageError`."""
    if name not in METHODS:
        raise UsageError(f"The method '{name}' is unknown; use {', '.join(METHODS)}.")
    return METHODS[name]
