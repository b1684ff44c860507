"""Measures the way from a camera to a decision, on the films that `films.py` composes.

python tests/benchmarks/video.py DATA SCRATCH [once] [tuning] [pace] [teach] [memory]

DATA holds `belt_frames` and `sorter_photos`. SCRATCH keeps the fits and the films for the next run.
`tuning` is `once` on other parts and films, for whoever changes the follower.
"""

import collections
import functools
import sys
from pathlib import Path

import films
import numpy as np

from sip17_line.exports import video
from sip17_line.frames import cameras

PARTS = 500


def filmed(data, scratch, name, is_tuning=False, count=PARTS, stops=True):
    classifier, pieces = getattr(films, name)(data, scratch, is_tuning)
    seed = 1 if is_tuning else 2
    film = films.Film(data, pieces, count, seed, stops)
    path = scratch / f"{name}_{seed}_{count}{'' if stops else '_steady'}.mp4"
    return classifier, film, film.save(path)


def on_single_frames(classifier, film, path):
    """Returns each part's decisions in the one frame that shows it nearest the middle."""
    middles = film.boxes[:, ::2].mean(axis=1)[:, None] + film.travel
    best, decided = abs(middles - films.WIDTH / 2).argmin(axis=1), collections.defaultdict(list)
    for number, shot in enumerate(cameras.recording(str(path)).shots()):
        if number in best:
            picture = cameras.Frame(*shot, number).picture
            for found in classifier.finder.find(picture):
                if (part := film.part_at(number, found.box)) >= 0 and best[part] == number:
                    decided[part].append(classifier.judge(picture, found).decision)
    return decided


def naming(film, decided):
    """Returns the shares of all parts that were accepted under the right name, and a wrong one."""
    right = wrong = 0
    for part, piece in enumerate(film.pieces):
        names = {one.label for one in decided.get(part, ()) if one.decision == "accept"}
        right, wrong = right + (names == {piece.name}), wrong + bool(names - {piece.name})
    return f"{right / len(film.pieces):.1%} | {wrong / len(film.pieces):.1%}"


def once(data, scratch, is_tuning=False):
    print("| Parts | Once | Missed | Twice | Of no part | Out of order ", end="")
    print("| Right | Wrong | Right, one frame | Wrong, one frame |")
    for name in ("belt", "sorter"):
        classifier, film, path = filmed(data, scratch, name, is_tuning)
        decided, order = collections.defaultdict(list), []
        for sight, part in video.parts(classifier, str(path)):
            order.append(film.part_at(sight.frame.number, part.decision.box))
            decided[order[-1]].append(part.decision)
        counts = np.array([len(decided.get(part, ())) for part in range(PARTS)])
        swaps = (np.diff([part for part in order if part >= 0]) < 0).sum()
        faults = ((counts == 0).sum(), (counts > 1).sum(), order.count(-1), swaps)
        single = on_single_frames(classifier, film, path)
        print(f"| {name} | {(counts == 1).mean():.1%} |", *(f"{n} |" for n in faults), end=" ")
        print(f"{naming(film, decided)} | {naming(film, single)} |", flush=True)


if __name__ == "__main__":
    parts = {"once": once, "tuning": functools.partial(once, is_tuning=True)}
    if len(sys.argv) < 4 or set(sys.argv[3:]) - set(parts):
        sys.exit(__doc__)
    Path(sys.argv[2]).mkdir(exist_ok=True)
    for name in sys.argv[3:]:
        parts[name](*map(Path, sys.argv[1:3]))
