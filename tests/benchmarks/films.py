"""Films of a running belt, composed from a real belt's empty shots and from real parts.

A part is laid on the belt as its ratio to its own backdrop, so it keeps its shadow and takes the
belt's light. Each frame has motion blur, sensor noise, a drifting exposure and compression.
"""

import collections
import dataclasses

import cv2
import numpy as np
from PIL import Image

from sip17_line.exports import video
from sip17_tfds.files import find_images

WIDTH, HEIGHT, RATE = 640, 480, 30
_LANE = (60, 440)  # The rows between the rails.
_CLOSE, _CLOSE_GAP, _GAP = 0.3, (12, 40), (40, 220)  # Pixels between two parts' boxes.


@dataclasses.dataclass
class Piece:
    """A part: its class, its ratio to the belt `[h, w, 3]` in 128ths, and its box in that."""

    name: str
    ratio: np.ndarray
    box: np.ndarray
    top: int | None  # The row that its shadow and its perspective are of, if they depend on one.


def _piece(name, ratio, weight, box, top=None):
    ratio = cv2.blur(1 + weight[..., None] * (ratio - 1), (3, 1))
    return Piece(name, (128 * ratio).round().clip(0, 255).astype(np.uint8), np.array(box), top)


def from_photo(path):
    """Returns the part in one of the sorter's photos."""
    pixels = cv2.imread(str(path)).astype(np.float32)
    rim = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    ratio = pixels / np.median(rim, axis=0)
    is_part = (abs(cv2.blur(ratio, (5, 5)) - 1).max(axis=2) > 0.2).view(np.uint8)
    x, y, width, height = cv2.boundingRect(is_part)
    edge = [np.minimum(np.arange(n), np.arange(n)[::-1]) for n in ratio.shape[:2]]
    weight = (np.minimum.outer(*edge) / 8).clip(0, 1)
    return _piece(path.parent.name, ratio, weight, (x, y, x + width, y + height))


def from_frame(path, finder):
    """Returns the part in one of the belt's frames, unless it is not alone or lies at a rail."""
    found = finder.find(Image.open(path).convert("RGB"))
    if len(found) != 1:
        return None
    left, top, right, bottom = found[0].box
    if min(left - 25, top - 45, 600 - right, 455 - bottom) < 0:
        return None
    pixels = cv2.imread(str(path))[top - 25 : bottom + 25, left - 25 : right + 25].astype("f")
    outside = np.ones(pixels.shape[:2], np.uint8)
    cv2.fillPoly(outside, [cv2.convexHull(found[0].outline - (left - 25, top - 25))], 0)
    away = cv2.distanceTransform(outside, cv2.DIST_L2, 3)
    y, x = np.mgrid[-1 : 1 : away.shape[0] * 1j, -1 : 1 : away.shape[1] * 1j]
    terms = np.stack([x**0, x, y], axis=-1)
    is_belt = away > 12
    for _ in range(4):  # Shadows are left out of the backdrop.
        backdrop = terms @ np.linalg.lstsq(terms[is_belt], pixels[is_belt])[0]
        is_belt = (away > 12) & ((pixels / backdrop).mean(axis=2) > 0.97)
    if np.quantile((pixels / backdrop)[(away > 12) & (away < 24)], 0.02) < 0.5:
        return None
    box = (25, 25, 25 + right - left, 25 + bottom - top)
    return _piece(path.parent.name, pixels / backdrop, ((24 - away) / 14).clip(0, 1), box, top)


class Film:
    """Parts one behind the other, three in ten of them close, on a belt that stops now and then.

    Attributes:
        pieces: The parts in their order.
        boxes: Each one's box `[N, 4]` before the belt has moved.
        travel: How far the belt has moved at each frame.
    """

    def __init__(self, data, pieces, count, seed, stops=True, parts_a_second=5):
        rng = self._rng = np.random.default_rng(seed)
        self._empty = [cv2.imread(str(path)) for path in find_images(data / "belt_frames/empty")]
        self._noise = rng.normal(0, 2, (2 * HEIGHT, WIDTH, 3)).round().astype(np.int8)
        self.pieces = [pieces[i % len(pieces)] for i in rng.permutation(max(count, len(pieces)))]
        self.pieces, boxes, right = self.pieces[:count], [], -300
        for piece in self.pieces:
            width, height = piece.box[2:] - piece.box[:2]
            top = piece.top or rng.integers(_LANE[0], max(_LANE[1] - height, _LANE[0] + 1))
            boxes.append((right - width, top, right, top + height))
            right -= width + rng.integers(*(_CLOSE_GAP if rng.random() < _CLOSE else _GAP))
        self.boxes = np.array(boxes)
        speed, steps = (-300 - right) / count * parts_a_second / RATE, []
        while sum(steps) < WIDTH - right:
            steps += [speed] * rng.integers(2 * RATE, 8 * RATE)
            if stops:  # At once, or over up to a third of a second.
                ramp = np.linspace(speed, 0, rng.choice([1, 4, 10]) + 1)[1:].tolist()
                steps += ramp + [0] * rng.integers(RATE // 5, 2 * RATE) + ramp[::-1]
        travel = np.cumsum(steps).round().astype(int)
        self.travel = travel[: np.searchsorted(travel, WIDTH - right) + 5]

    def frame(self, placed, shot=0, exposure=1.0):
        """Returns the BGR pixels of the belt with each piece's box at a left and top."""
        scene = cv2.convertScaleAbs(self._empty[shot], alpha=exposure)
        for piece, corner in placed:
            x, y = corner - piece.box[:2]
            ratio = piece.ratio[max(-y, 0) : HEIGHT - y, max(-x, 0) : max(WIDTH - x, 0)]
            if ratio.size:
                place = scene[max(y, 0) :, max(x, 0) :][: ratio.shape[0], : ratio.shape[1]]
                place[:] = cv2.multiply(place, ratio, scale=1 / 128)
        start = self._rng.integers(HEIGHT)
        return cv2.add(scene, self._noise[start : start + HEIGHT], dtype=cv2.CV_8U)

    def frames(self):
        for number, moved in enumerate(self.travel):
            boxes = self.boxes + moved * np.array([1, 0, 1, 0])
            near = np.flatnonzero((boxes[:, 2] > -80) & (boxes[:, 0] < WIDTH + 80))
            placed = [(self.pieces[i], boxes[i, :2]) for i in near]
            yield self.frame(placed, exposure=0.95 + 0.05 * np.sin(number / 40))

    def save(self, path):
        if not path.exists():
            partial = path.with_stem("partial")
            writer = cv2.VideoWriter(
                str(partial), cv2.VideoWriter.fourcc(*"mp4v"), RATE, (WIDTH, HEIGHT)
            )
            for pixels in self.frames():
                writer.write(pixels)
            writer.release()
            partial.rename(path)
        return path

    def part_at(self, number, box):
        """Returns the index of the part whose box holds the middle of a box in a frame, or -1."""
        middle = np.add(box[:2], box[2:]) / 2 - (self.travel[number], 0)
        is_in = ((self.boxes[:, :2] <= middle) & (middle <= self.boxes[:, 2:])).all(axis=1)
        return int(is_in.argmax()) if is_in.any() else -1


def sorter_frames(data, photos, names=None):
    """Writes 40 frames of each of the sorter's parts, or of those that are named."""
    rng = np.random.default_rng(0)
    for folder in sorted((data / "sorter_photos/train").iterdir()):
        if not (photos / folder.name).exists() and folder.name in (names or [folder.name]):
            (photos / folder.name).mkdir(parents=True)
            pieces = [from_photo(path) for path in rng.permutation([*find_images(folder)])[:40]]
            film = Film(data, pieces, len(pieces), 0)
            for i, (piece, box) in enumerate(zip(film.pieces, film.boxes, strict=True)):
                corner = np.array([rng.integers(30, 570 - box[2] + box[0]), box[1]])
                pixels = film.frame([(piece, corner)], i % 3, rng.uniform(0.9, 1))
                cv2.imwrite(str(photos / folder.name / f"{i}.jpg"), pixels)
    return photos


def tally(classifier, film, path):
    """Returns the shares of a film's parts by what became of them, and the rows of no part."""
    decided = collections.defaultdict(list)
    for sight, part in video.Recording(classifier, path).parts():
        decided[film.part_at(sight.frame.number, part.decision.box)].append(part.decision)
    rows = [decided[part] for part in range(len(film.pieces))]
    names = [{one.label for one in own if one.decision == "accept"} for own in rows]
    truths = [{piece.name} for piece in film.pieces]
    return {
        "decided once": np.mean([len(own) == 1 for own in rows]),
        "missed": np.mean([not own for own in rows]),
        "rows of no part": len(decided[-1]),
        "accepted, right name": np.mean([a == b for a, b in zip(names, truths, strict=True)]),
        "accepted, wrong name": np.mean([bool(a - b) for a, b in zip(names, truths, strict=True)]),
    }
