"""Named sets of defaults. Any option that the user sets wins over them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from metrics.protocol import LENET
from metrics.protocol import SHARED as PAPER
from sip17_tfds.source import AUTO_CANVAS, CadSource, Source

__all__ = ["LENET", "ON_BACKBONE", "PAPER", "RECIPES", "source_of", "with_canvas"]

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
