"""Named sets of defaults. Any option that the user sets wins over them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from sip17_tfds.source import AUTO_CANVAS, CadSource, Source


def table_6(epochs: int, rate: float, l2: float) -> dict[str, Any]:
    """Returns the options that the paper's Table 6 gives for every method."""
    return {"train_epochs": epochs, "base_learning_rate": rate, "l2": l2}


# The single network's row, which the deep ensemble's members use too.
LENET = table_6(200, 0.007586282912758596, 0.00031344095561317286)

# The paper's settings that do not depend on the method.
PAPER: dict[str, Any] = {
    "min_train_steps": 0,
    "per_core_batch_size": 512,
    "lr_schedule": "step",
    "lr_decay_epochs": (60, 120, 160),
    "batch_repetitions": 1,
    "rotation": 0.0,
    "translation": 0.0,
    "zoom": 0.0,
    "lighting": 0.0,
    "outlier_share": 0.0,
    "standardize": False,
    "average_flips": False,
    "balance_classes": False,
    "label_smoothing": 0.0,
}

# For a few hundred or thousand real photos. These replace the method's Table 6 values too. They
# were chosen by leaving each known class out of training in turn. The canvas and the mean of flips
# help the distance to tell unknown parts, and the outliers the entropy, at a cost in NLL.
LINE: dict[str, Any] = {
    "train_epochs": 60,
    "min_train_steps": 4000,
    "per_core_batch_size": 64,
    "base_learning_rate": 0.003,
    "l2": 1e-4,
    "lr_schedule": "cosine",
    "rotation": 180.0,
    "translation": 0.06,
    "zoom": 0.1,
    "lighting": 0.2,
    "outlier_share": 0.2,
    "standardize": True,
    "average_flips": True,
    "balance_classes": True,
}

# `ub` differs from `paper` by each method's `ub_values`.
RECIPES: dict[str, dict[str, Any]] = {"paper": {}, "line": LINE, "ub": {}}
# Of Uncertainty Baselines' baselines/cifar/batchensemble.py and mimo.py.
UB_DECAY_EPOCHS = (80, 160, 180)

ON_BACKBONE: dict[str, Any] = {
    **dict.fromkeys(("rotation", "translation", "zoom", "lighting", "outlier_share"), 0.0),
    "standardize": False,
}


def source_of(typed: Mapping[str, Any], backbone: str | None) -> Source:
    """Returns the source that flags describe. A backbone gets larger images, in colour."""
    defaults: dict[str, Any] = (
        {"image_size": 112, "color": True, "canvas": AUTO_CANVAS} if backbone else {}
    )
    is_plain = typed.keys() <= Source.__dataclass_fields__.keys()
    return (Source if is_plain else CadSource)(**defaults | dict(typed))


def with_canvas(source: Source, recipe: str) -> Source:
    """Returns `source` with the recipe's canvas, unless it names its own."""
    if source.canvas is None and recipe == "line":
        return dataclasses.replace(source, canvas=AUTO_CANVAS)
    return source
