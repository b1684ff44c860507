"""Measures exports on photos that differ from those they were fitted on, over three seeds.

    python tests/benchmarks/lines.py later SCRATCH PHOTOS LATER [FLAG...]   # LATER/CLASS
    python tests/benchmarks/lines.py trays SCRATCH TRAYS   # TRAYS/{train,mixed,counts.txt}

`later` gives its flags to `sip17 fit`, and PHOTOS may be one, such as --cad=FOLDER. A fit that
SCRATCH holds is not made again.
"""

import collections
import csv
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from sip17_line import Classifier
from sip17_tfds.files import find_images

SEEDS = range(int(os.environ.get("SEEDS", 3)))


def fits(scratch, *arguments):
    """Yields each seed's export."""
    name = hashlib.sha256(repr([*map(str, arguments)]).encode()).hexdigest()[:8]
    for seed in SEEDS:
        out = scratch / f"{name}_{seed}"
        if not (out / "report.html").exists():
            command = [sys.executable, "-m", "sip17_launch.main", "fit", *arguments]
            scratch.mkdir(parents=True, exist_ok=True)
            with out.with_suffix(".log").open("w") as log:
                flags = [f"--seed={seed}", f"--output_dir={out}"]
                subprocess.run([*command, *flags], check=True, stdout=log, stderr=log)
        yield Classifier.load(out)


def shares(classifier, folder):
    """Returns the accuracy, and the shares accepted under the right and under a wrong name."""
    rows = classifier.predict(find_images(Path(folder)))
    right = np.array([row.label == Path(row.path).parent.name for row in rows])
    accepted = np.array([row.decision == "accept" for row in rows])
    return right.mean(), np.mean(accepted & right), np.mean(accepted & ~right)


def row(title, values):
    print(f"| {title} | {' | '.join(f'{value:.1%}' for value in values)} |")


def later(scratch, photos, folder, *flags):
    print("| Seed | Accuracy | Accepted under the right name | Under a wrong one |")
    seeds = [shares(classifier, folder) for classifier in fits(scratch, photos, *flags)]
    for title, values in [*enumerate(seeds), ("Mean", np.mean(seeds, axis=0))]:
        row(title, values)


def trays(scratch, folder):
    with Path(folder, "counts.txt").open(newline="") as file:
        counts = {line.pop("file"): line for line in csv.DictReader(file)}
    for classifier in fits(scratch, Path(folder, "train"), "--frames"):
        for name, truth in counts.items():
            parts = classifier.decide(Path(folder, "mixed", name)).parts
            named = collections.Counter(one.label for one in parts)
            taken = collections.Counter(one.label for one in parts if one.decision == "accept")
            print(f"{truth}: {len(parts)} boxes, named {dict(named)}, accepted {taken.total()}")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    commands = {part.__name__: part for part in (later, trays)}
    if len(sys.argv) < 4 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](Path(sys.argv[2]).absolute(), *sys.argv[3:])
