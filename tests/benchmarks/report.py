"""CPU time of a report at the paper's sizes: the release's of 5 methods, and this tree's of 8."""

import os
import statistics
import subprocess

import numpy as np
import release

from metrics.predictions import Predictions
from metrics.runs import Record, save_examples, summarize

METHODS = release.METHODS | {"packed": 4, "laplace": 16, "rank1": 4}
SIZES = {"train": 5100, "validation": 900, "test": 1500, "ood": 3000}


def make_run(folder, method, size, seed):
    """Writes made-up predictions. Only their shapes matter here."""
    rng, splits = np.random.default_rng([seed, size, len(method)]), {}
    for name in "validation", "test", "ood":
        rows = np.arange(SIZES[name])
        labels = np.full(len(rows), -1) if name == "ood" else rows % 5
        logits = rng.normal(size=(len(rows), 1, 5)) + rng.normal(size=(len(rows), size, 5)) / 2
        logits = 2 * (logits + 3.5 * (labels[:, None, None] == np.arange(5))).astype(np.float32)
        parts = np.char.add("Part", (5 + rows % 10 if name == "ood" else labels).astype(str))
        distances = rng.gamma(2 + (name == "ood"), 0.02, (2, len(rows)))
        classes = [f"Part{k}" for k in range(5)]
        splits[name] = Predictions(logits, labels, rows, classes, parts, *distances)
        splits[name].save(folder / "predictions" / f"{name}.npz")
    images = rng.integers(0, 256, (3000, 32, 32, 1), dtype=np.uint8)
    save_examples(folder, splits["test"], images, splits["ood"], images)
    curve = np.linspace(0.1, 1, 20)
    history = {"step": 1800 * curve, "validation/accuracy": curve**0.1}
    history["validation/negative_log_likelihood"] = 0.1 / curve
    cost = {"train_seconds": size + rng.random(), "eval_seconds": size, "parameters": 1000 * size}
    Record(
        method,
        {"ensemble_size": size, "seed": seed, "recipe": "paper"},
        {"name": "made_up", "fingerprint": "0", "sizes": SIZES},
        {},
        "cpu",
        summarize(splits["test"], splits["ood"]),
        cost | {"flops": 5e5 * size, "comparable": True},
        {tag: values.tolist() for tag, values in history.items()},
    ).save(folder)


def run(scratch, rounds=3):
    for method, size in METHODS.items():
        for seed in range(5):
            make_run(scratch / "study" / method / f"seed_{seed}", method, size, seed)

    def seconds(tree, methods):
        folders = [scratch / "study" / method for method in methods]
        arguments = [
            "-m",
            "launch.report",
            *folders,
            f"--output_dir={scratch}/{len(methods)}",
        ]
        process = release.start(tree, *arguments, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_utime + usage.ru_stime

    sides = list(zip(release.trees(scratch), (release.METHODS, METHODS), strict=True))
    samples = [[seconds(*side) for side in sides] for _ in range(rounds)]
    old, new = map(statistics.median, zip(*samples, strict=True))
    print(
        f"\n| {release.RELEASE}, 5 methods, CPU s | This tree, 8 methods | Ratio |\n|---|---|---|"
    )
    print(f"| {old:.1f} | {new:.1f} | {new / old:.2f} |")
