"""Measures fits in which only some parts have a CAD file, or photos.

    python tests/benchmarks/mixes.py unknown SCRATCH CAD PHOTOS TEST   # A third are unknown parts.
    python tests/benchmarks/mixes.py added SCRATCH CAD PHOTOS TEST     # Each part by CAD alone.

PHOTOS and TEST have a folder for each part. `added` renders once, for the scene of all the photos,
and then refits only the ensemble.
"""

import dataclasses
import shutil
import sys
from pathlib import Path

import lines
import numpy as np

from metrics import scores
from sip17_line import backbones
from sip17_line.fitting import Options, from_cad
from sip17_line.fitting.ensemble import transfer
from sip17_line.fitting.ensemble.head import Rows
from sip17_line.fitting.examples.photos import Photos
from sip17_line.fitting.features import changes, light
from sip17_line.fitting.features.pooled import Features
from sip17_line.fitting.selection.design import Design
from sip17_tfds import Source
from sip17_tfds.images import read_image


def unknown(scratch, cad, photos, test):
    names = sorted(folder.name for folder in photos.iterdir())
    held = names[1::3]
    for name in set(names) - set(held):
        shutil.copytree(photos / name, scratch / "known" / name, dirs_exist_ok=True)
        (scratch / "meshes").mkdir(exist_ok=True)
        shutil.copy(next(cad.glob(f"{name}.*")), scratch / "meshes")
    files = sorted(test.glob("*/*"))
    is_held = np.array([file.parent.name in held for file in files])
    for title, flags in {"With CAD": [f"--cad={scratch}/meshes"], "Photos alone": []}.items():
        for classifier in lines.fits(scratch, scratch / "known", *flags):
            found = np.array([row.score for row in classifier.predict(files)])
            print(f"{title}: AUROC {scores.auroc(found[~is_held], found[is_held]):.3f}")


def added(scratch, cad, photos, test):
    found = Photos(Source(manual_dir=photos), Options(cad=cad))
    data = found.read(112, True, found.canvases()[0], carve=False)
    train, drawn = data.train, found.renders.split(data, from_cad.RENDERS)
    features = Features.of(backbones.load(backbones.DEFAULT), 112, found.source.cache_dir)
    features = dataclasses.replace(features, belt=light.belt_of(train.images))
    ignored = frozenset(changes.EVERYDAY)
    design = Design(backbones.DEFAULT, data.canvas, True, features.framing, invariances=ignored)
    rows = Rows(features(train.images, design.views), train.labels, train.groups)
    training = design.training_set(features, train.images, rows, np.arange(len(train)))
    print("| Part | The others have CAD files too | They have none |")
    table = []
    for label, name in enumerate(data.class_names):
        images = np.stack([read_image(f, 112, True, data.canvas) for f in (test / name).iterdir()])
        own, shares = training.take(train.labels != label), []
        for which in (slice(None), drawn.labels == label):
            renders, moves = from_cad._rows_of(from_cad._taken(drawn, which), design, features)
            extra, moves = transfer.aligned(renders, own.photos), own.moves.plus(moves)
            ensemble = dataclasses.replace(own, extra=extra, moves=moves).learn(0)
            votes = ensemble(features(images, design.views)).votes
            shares.append(np.mean(votes.mean(axis=1).argmax(axis=1) == label))
        table.append(shares)
        lines.row(name, shares)
    lines.row("Mean", np.mean(table, axis=0))


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    commands = {part.__name__: part for part in (unknown, added)}
    if len(sys.argv) != 6 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*(Path(folder).absolute() for folder in sys.argv[2:]))
