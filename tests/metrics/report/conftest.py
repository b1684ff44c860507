"""Made-up run folders for the report's tests."""

import zlib

import numpy as np
import pytest

from metrics.predictions import Predictions
from metrics.runs import Record, save_examples, summarize


def _make_run(
    folder,
    method="single",
    size=1,
    seed=0,
    *,
    skill=3.0,
    images=40,
    classes=("bolt", "gear", "nut"),
    unknown=("cam", "pin"),
    shifts=(),
    config=None,
    dataset=None,
    device="cpu",
    history=None,
    sources=None,
    **cost,
):
    rng = np.random.default_rng([seed, size, zlib.crc32(method.encode())])

    def split(skill, known=True):
        rows = np.arange(images)
        labels = rows % len(classes) if known else np.full(images, -1)
        parts = np.array(classes)[labels] if known else np.array(unknown)[rows % len(unknown)]
        logits = rng.normal(size=(images, 1, len(classes)))
        logits = logits + rng.normal(size=(images, size, len(classes)))
        logits += skill * (labels[:, None, None] == np.arange(len(classes)))
        distances = rng.gamma(2 if known else 6, 0.02, images)
        return Predictions(1.5 * logits, labels, rows, classes, parts, distances)

    test, ood = split(skill), split(0, known=False) if unknown else None
    splits = {"test": test, "validation": split(skill), "ood": ood}
    splits |= {f"shift/{name}": split(skill / (1.2 + i % 5 / 2)) for i, name in enumerate(shifts)}
    for name, predictions in splits.items():
        if predictions:
            predictions.save(folder / "predictions" / f"{name}.npz")
    pictures = rng.integers(0, 256, (images, 8, 8, 1), dtype=np.uint8)
    save_examples(folder, test, pictures, ood, pictures)
    sizes = {"train": 200, "validation": images, "test": images, "ood": images if ood else 0}
    Record(
        method,
        {"ensemble_size": size, "seed": seed, "recipe": "paper", **(config or {})},
        {"name": "toy", "fingerprint": "f00d", "paper_protocol": False, "sizes": sizes}
        | (dataset or {}),
        {"numpy": "2"},
        device,
        summarize(test, ood),
        {"train_seconds": 10, "eval_seconds": 1, "parameters": 100, "comparable": True} | cost,
        history or {},
        sources=sources or {},
    ).save(folder)
    return folder


@pytest.fixture(scope="session")
def make_run():
    """Writes a finished run whose members are right more often the higher its `skill`."""
    return _make_run
