"""The settings that Thuy and Benoit trained with, under the names of this project's options."""

from collections.abc import Mapping
from typing import Any


def _row(epochs: int, rate: float, l2: float, **own: float) -> dict[str, Any]:
    return {"train_epochs": epochs, "base_learning_rate": rate, "l2": l2, **own}


# The single network's row, which the deep ensemble's members use too.
LENET = _row(200, 0.007586282912758596, 0.00031344095561317286)

# The selected values, by method and ensemble size.
TABLE_6: dict[str, dict[int, dict[str, Any]]] = {
    "snapshot": {
        4: _row(200, 0.011457405014309335, 0.00020652854145967596),
        6: _row(200, 0.0029668598676528242, 0.028438406320732502),
        8: _row(200, 0.003375136675278424, 0.00010579456188450328),
    },
    "batchensemble": {
        4: _row(
            300,
            0.0011109584915055496,
            0.00013166781723713105,
            fast_weight_lr_multiplier=0.4900455429086983,
        ),
        8: _row(
            300,
            0.002051399683699425,
            0.00016721222946668377,
            fast_weight_lr_multiplier=0.3896106424999362,
        ),
    },
    "mimo": {
        3: _row(
            300, 0.007615313992857735, 0.00018068343404486047, input_repetition_probability=0.3
        ),
        4: _row(
            300, 0.0010379115268074602, 0.0000014291715250459657, input_repetition_probability=0.8
        ),
    },
}

# What does not depend on the method. docs/paper/methods.md says where the paper is silent.
SHARED: dict[str, Any] = {
    "architecture": "lenet",
    "backbone": None,
    "min_train_steps": 0,
    "per_core_batch_size": 512,
    "lr_schedule": "step",
    "lr_warmup_epochs": 1,
    "lr_decay_epochs": (60, 120, 160),
    "lr_decay_ratio": 0.2,
    "flips": True,
    "rotation": 0.0,
    "translation": 0.0,
    "zoom": 0.0,
    "lighting": 0.0,
    "outlier_share": 0.0,
    "standardize": False,
    "average_flips": False,
    "balance_classes": False,
    "label_smoothing": 0.0,
    "bfloat16": False,
    "batch_repetitions": 1,
    "random_sign_init": 0.5,
    "member_batches": "repeat",
}
IMAGES = {"image_size": 32, "color": False, "canvas": 0}


def nearest_row(rows: Mapping[int, dict[str, Any]], size: int) -> dict[str, Any]:
    """Returns the row of this ensemble size or else of the nearest, the larger of two."""
    return rows[min(rows, key=lambda listed: (abs(listed - size), -listed))]


def departures(method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of a run's options, and of its images', that are not the paper's.

    A method that the paper lacks is held against its single network.

    >>> departures("deep", {"ensemble_size": 8, "train_epochs": 32, "flips": True})
    {'train_epochs': 32}
    """
    row = nearest_row(TABLE_6.get(method, {1: LENET}), options["ensemble_size"])
    usual = row | SHARED | IMAGES | ({"lr_schedule": "cyclic"} if method == "snapshot" else {})
    plain = {k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
    return {name: options[name] for name in usual if plain.get(name, usual[name]) != usual[name]}
