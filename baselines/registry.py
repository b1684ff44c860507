"""The methods by name. A new method is one file and one line here."""

from baselines.batchensemble import BatchEnsemble
from baselines.deep import Deep
from baselines.dropout import Dropout
from baselines.laplace import Laplace
from baselines.method import Method
from baselines.mimo import Mimo
from baselines.options import plugins
from baselines.packed import Packed
from baselines.rank1 import Rank1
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
    Packed.name: Packed,
    Laplace.name: Laplace,
    Rank1.name: Rank1,
}


def method_class(name: str) -> type[Method]:
    """Returns the method called `name` or defined in that Python file, or raises `UsageError`."""
    return plugins.find(Method, METHODS, name)  # type: ignore[type-abstract]
