"""The scorecard's sections on finding and counting parts."""

import collections
import csv
import itertools

import films
import numpy as np
from runs import shares

from sip17_line.capture import videos
from sip17_line.exports import video
from sip17_line.vision import learning, marks, recordings
from sip17_line.vision.detections import overlap
from sip17_line.vision.sampling import Sample
from sip17_line.vision.scanner import Scanner
from sip17_tfds.files import find_images

NEAR_SECONDS = 1.5
PLUGS_SECONDS = 7.5  # The first cone comes into view after this.
LARGE, SMALL = ("Brick_2x2_L", "Plate_1x2_Grill", "Plate_2x2"), "Plate_1x1_Round"


def counted(path, shots, seed):
    """Returns the parts in a video, and those of them that go to a person for a flaw."""
    detector, scanner, flaws = learning.learn(shots, seed=seed), Scanner(), []
    for frame in videos.read(path):
        flaws += [part.views[0].found.flaw for part in scanner.see(frame, detector)]
    flaws += [part.views[0].found.flaw for part in scanner.finish()]
    return len(flaws), sum(map(bool, flaws))


def table(path):
    with path.open(newline="") as file:
        return {row.pop("file"): row for row in csv.DictReader(file)}


def counts(run):
    """Parts counted in six real videos, each learnt from itself. True counts are in brackets."""
    folder, figures = run.data / "belt_videos", {}
    boxes = marks.read(folder / "examples.csv")
    for name, row in table(folder / "counts.csv").items():
        path, own = folder / name, [mark for mark in boxes if mark.file == name]
        shots = recordings.sampled(path) + recordings.marked(path, own)
        title = f"{name} ({'-'.join(sorted({row['least'], row['most']}))})"
        figures[title], figures[f"{name}, flawed"] = counted(path, shots, run.seed)
    return figures


def counts_from_little(run):
    """The two videos with boxes, learnt only from the frames within 1.5 seconds of those."""
    folder, figures = run.data / "belt_videos", {}
    boxes = marks.read(folder / "examples.csv")
    for name in sorted({mark.file for mark in boxes}):
        path, own, sample = folder / name, [mark for mark in boxes if mark.file == name], Sample()
        for frame in videos.read(path):
            if any(abs(frame.time - mark.seconds) < NEAR_SECONDS for mark in own):
                sample.add(frame)
        shots = [*map(learning.Shot.of, sample.jpegs()), *recordings.marked(path, own)]
        figures[name], figures[f"{name}, flawed"] = counted(path, shots, run.seed)
    return figures


def found_in(classifier, folder):
    rows = collections.Counter(row.decision for row in classifier.predict(find_images(folder)))
    one = rows["accept"] + rows["reject"]
    return {"one part": one, "empty": rows["empty"], "several": rows["multiple"]}


def nuts_found(run):
    """Of 84 later frames of nuts on a dark belt, mostly under a brighter lamp, with no box."""
    folder = run.data / "nut_frames"
    return found_in(run.fit(folder / "train", "--frames"), folder / "later")


def belt(run):
    """Whole frames of a real belt: taught in May, and judged in June."""
    folder = run.data / "belt_frames"
    classifier = run.fit(folder / "train", "--frames")
    empty = found_in(classifier, folder / "empty")["empty"]
    return shares(classifier, folder / "later") | {"empty, of 3 empty shots": empty}


def trays(run):
    """Two hand-held photos with 47 screws, nine of them of kind C, from trays of one kind."""
    folder, found = run.data / "screw_trays", collections.Counter()
    classifier = run.fit(folder / "train", "--frames")
    without = run.fit(folder / "train", "--frames", "--ignore=C")
    for name, truth in table(folder / "counts.txt").items():
        parts = classifier.decide(folder / "mixed" / name).parts
        named = collections.Counter(part.label for part in parts)
        found["parts"] += len(parts)
        found["named beyond a kind's count"] += sum(max(named[k] - int(truth[k]), 0) for k in truth)
        found["accepted"] += sum(part.decision == "accept" for part in parts)
        # The model of all three kinds says which screws are of the kind that the other never saw.
        for part, other in itertools.product(parts, without.decide(folder / "mixed" / name).parts):
            if overlap(part.box, other.box) > 0.5:
                kind = "C" if part.label == "C" else "others"
                found[f"without C: {kind} accepted"] += other.decision == "accept"
    return dict(found)


def foreign(run):
    """Taught on the video's start, which shows only plugs: three plugs and then two cones pass."""
    whole, start = run.data / "belt_videos/plugs.mp4", run.scratch / "plugs/plug/start.mp4"
    if not start.exists():
        start.parent.mkdir(parents=True, exist_ok=True)
        with videos.writer(start, videos.rate(whole) / 3) as write:
            for frame in videos.read(whole):
                if frame.time < PLUGS_SECONDS and not frame.number % 3:
                    write(frame.pixels)
    recording = video.Recording(run.fit(start.parents[1], "--frames"), whole)
    found = collections.Counter()
    for sight, part in recording.parts():
        blue, _, red = np.median(sight.cut_out().pixels, axis=(0, 1))
        found["cones" if red > 1.5 * blue else "plugs", part.decision.decision] += 1
    return {f"{k}, {d}": found[k, d] for k in ("plugs", "cones") for d in ("accept", "reject")}


def filmed(run, classifier, pieces, name, count):
    film = films.Film(run.data, pieces, count, seed=2)
    return films.tally(classifier, film, film.save(run.scratch / f"{name}_{count}.mp4"))


def small(run):
    """A composed film of 24 of the sorter's smallest part, taught on three large ones."""
    classifier = run.fit(films.sorter_frames(run.data, run.scratch / "large", LARGE), "--frames")
    paths = find_images(run.data / "sorter_photos/test" / SMALL)
    return filmed(run, classifier, [*map(films.from_photo, paths)], "small", 24)


def film_of_the_belt(run):
    """A composed film of 200 parts that were cut from the real belt's frames of June."""
    classifier = run.fit(run.data / "belt_frames/train", "--frames")
    paths = find_images(run.data / "belt_frames/later")
    pieces = [piece for path in paths if (piece := films.from_frame(path, classifier.finder))]
    return filmed(run, classifier, pieces, f"belt_{classifier.id}", 200)


def film_of_the_sorter(run):
    """A composed film of 200 of the sorter's test photos."""
    classifier = run.fit(films.sorter_frames(run.data, run.scratch / "sorter_frames"), "--frames")
    paths = find_images(run.data / "sorter_photos/test")
    return filmed(run, classifier, [*map(films.from_photo, paths)], "sorter", 200)


SECTIONS = [counts, counts_from_little, nuts_found, belt, trays, foreign, small]
SECTIONS += [film_of_the_belt, film_of_the_sorter]
