"""The methods by name. A new method is one file and one line here."""

from baselines.batchensemble import BatchEnsemble
from baselines.deep import Deep
from baselines.dropout import Dropout
from baselines.method import Method
from baselines.mimo import Mimo
from baselines.options import plugins
from baselines.single import Single
from baselines.snapshot import Snapshot
from baselines.sngp import Sngp

METHODS: dict[str, type[Method]] = {
    Single.name: Single,
    Deep.name: Deep,
    Snapshot.name: Snapshot,
    BatchEnsemble.name: BatchEnsemble,
    Mimo.name: Mimo,
    Dropout.name: Dropout,
    Sngp.name: Sngp,
}


def method_class(name: str, file: str | None = None) -> type[Method]:
    """Returns the method called `name` or defined in that Python file, or raises `UsageError`."""
    return plugins.find(Method, METHODS, name, file)  # type: ignore[type-abstract]
