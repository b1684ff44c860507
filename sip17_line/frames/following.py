"""Follows parts across the view, so that each is decided once.

The belt's step between two frames is the shift that lays most of the known boxes on new ones. A
part is due when it has passed the middle of the view, has come to rest, or is gone.
"""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np

from sip17_line.frames.cameras import Frame
from sip17_line.frames.found import BLIND, Box, Found, with_margin

_LEAST_OVERLAP, _SURE_OVERLAP, _SAME_BOX = 0.2, 0.7, 0.8  # As intersection over union.
_INSIDE = 0.6  # A box lies in another if this share of it does.
_REACH = 0.3  # Of the view. A step this far from any expected one is never believed.
_CONFIRMED = 3  # Sightings that tell a part from a flicker.
_REST_SECONDS, _LOST_SECONDS = 0.3, 0.5
_STILL = 0.006  # Of the view: how far a box at rest may wander.
_MOST_SIGHTS, _MOST_VOTERS = 7, 4
_ALIKE = 0.6  # The correlation between two thumbnails of one part at rest.


@dataclasses.dataclass(frozen=True, eq=False)
class Sight:
    """A part as one frame shows it."""

    frame: Frame
    found: Found

    def cut_out(self) -> Frame:
        """Returns the part with a margin, as a photo of it alone would show it."""
        left, top, right, bottom = with_margin(self.found.box, (0, 0, *self.frame.picture.size))
        return dataclasses.replace(self.frame, pixels=self.frame.pixels[top:bottom, left:right])


@dataclasses.dataclass(eq=False)
class _Track:
    """One part. Boxes are left, top, right and bottom, and steps are in pixels a frame."""

    box: np.ndarray  # Where it is thought to be.
    cut: np.ndarray  # The sides on which the view's edge cut it when it was last seen.
    step: np.ndarray
    origin: np.ndarray  # Its centre when it was first seen.
    seen_at: float
    anchor: tuple[np.ndarray, float]  # The box from which it has not moved, and since when.
    sights: list[Sight] = dataclasses.field(default_factory=list)
    seen: int = 0
    whole: int = 0  # Sightings without a flaw or a cut.
    against: int = 0  # Frames that showed bare belt there, or showed it as a piece of another.
    unseen: int = 0
    moves: int = 0  # Since it last rested.
    look: np.ndarray | None = None  # A thumbnail of it at rest.
    is_done: bool = False
    was_sound: bool = False  # Whether it was decided as one whole part.


class Follower:
    """Takes the frames of one camera in order, with the parts that were found in them."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._step, self._cruise = np.zeros(2), np.zeros(2)  # Now, and when the belt last ran.
        self._view, self._number = np.zeros(4), -1

    def see(self, frame: Frame, found: Sequence[Found], region: Box) -> list[list[Sight]]:
        """Returns the parts that are due, the leading one first, each with its best sights first.

        Args:
            frame: The next frame. Some may have been skipped.
            found: The parts in it.
            region: Where they were looked for.
        """
        gap, self._number = max(frame.number - self._number, 1), frame.number
        self._view = np.array(region, float)
        if any(part.flaw == BLIND for part in found):
            for track in self._tracks:
                track.box, track.seen_at = _shifted(track.box, gap * track.step), frame.time
        else:
            self._match(frame, found, gap)
        due = [track for track in self._tracks if self._is_due(track, frame)]
        self._tracks = [track for track in self._tracks if not self._is_gone(track, frame)]
        return self._hand_over(due)

    def finish(self) -> list[list[Sight]]:
        """Returns the parts that were seen whole and are not decided, as when a recording ends."""
        return self._hand_over([t for t in self._tracks if t.whole and _is_real(t, 2)])

    @property
    def _side(self) -> float:
        return float(max(self._view[2:] - self._view[:2]))

    def _match(self, frame: Frame, found: Sequence[Found], gap: int) -> None:
        tracks, boxes = self._tracks, np.array([part.box for part in found], float).reshape(-1, 4)
        cuts = abs(boxes - self._view) <= 1
        pairs: dict[int, int] = {}
        if tracks and found:
            own = gap * np.array([track.step for track in tracks])
            by_own = self._overlaps(tracks, own, boxes)
            sure = _paired(by_own * ~cuts.any(axis=1), _SURE_OVERLAP)
            by_belt, shift = np.zeros_like(by_own), gap * self._step
            rows = [i for i in range(len(tracks)) if i not in sure]
            if rows and (free := sorted(set(range(len(found))) - set(sure.values()))):
                others = [tracks[i] for i in rows]
                is_steady = any(self._is_moving(tracks[i].step) for i in sure)
                shift = self._shift(others, boxes[free], gap, is_steady)
                by_belt[np.ix_(rows, free)] = self._overlaps(others, shift, boxes[free])
            overlaps = np.maximum(by_own, by_belt)
            pairs = _paired(overlaps, _LEAST_OVERLAP)
            for i, j in pairs.items():
                guess = shift if by_belt[i, j] > by_own[i, j] else own[i]
                tracks[i].step = self._moved(tracks[i], boxes[j], cuts[j], guess) / gap
            self._note_steps([tracks[i].step for i in pairs])
        for i, track in enumerate(tracks):
            if i not in pairs and track.look is not None and _looks_as_before(track, frame):
                track.step, track.seen_at = np.zeros(2), frame.time  # Only the finder has lost it.
            elif i not in pairs and pairs:
                track.step = self._step
            track.box = _shifted(track.box, gap * track.step)

        expected = np.array([track.box for track in tracks]).reshape(-1, 4)
        shared = _shared(expected[:, None], boxes)  # [T, D]
        born = []
        for j in sorted(set(range(len(found))) - set(pairs.values())):
            place = boxes[j]
            track = _Track(place, cuts[j], self._step, _centre(place), 0, (place, frame.time))
            for i in np.flatnonzero(shared[:, j] > _INSIDE * _area(place)).tolist():
                if i in pairs and overlaps[i, pairs[i]] < _SAME_BOX:  # That part has come apart.
                    track.against, track.is_done = tracks[i].whole, tracks[i].was_sound
                    track.was_sound = track.is_done
            self._sight(track, Sight(frame, found[j]), cuts[j])
            born.append(track)
        for i, track in enumerate(tracks):
            if i in pairs:
                self._sight(track, Sight(frame, found[pairs[i]]), cuts[pairs[i]])
            elif track.seen_at < frame.time:
                visible = _shared(track.box, self._view)
                if around := np.flatnonzero(shared[i] > _INSIDE * visible).tolist():
                    track.seen_at = frame.time  # It lies in another's box.
                    track.against += _is_whole(found[around[0]])
                else:
                    track.unseen += 1
                    track.against += bool(visible > 0.9 * _area(track.box))
        self._tracks += born

    def _overlaps(self, tracks: list[_Track], shift: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Returns the intersection over union `[T, D]` of the shifted tracks and the boxes."""
        moved = _shifted(np.array([track.box for track in tracks]), shift)[:, None]
        # What the edge had cut off may have come into view.
        grown = np.concatenate(
            [np.minimum(moved, boxes)[..., :2], np.maximum(moved, boxes)[..., 2:]], axis=-1
        )
        full = np.where(np.array([track.cut for track in tracks])[:, None], grown, moved)
        full = full.clip(np.tile(self._view[:2], 2), np.tile(self._view[2:], 2))
        shared = _shared(full, boxes)
        return shared / (_area(full) + _area(boxes) - shared + 1e-9) * (_shared(moved, boxes) > 0)

    def _shift(
        self, tracks: list[_Track], boxes: np.ndarray, gap: int, is_steady: bool
    ) -> np.ndarray:
        """Returns the shift that lays tracks on boxes. `is_steady` if others kept their pace."""
        likely = gap * np.array([self._step, (0, 0), self._cruise])
        guesses = [likely]
        for track in tracks[:_MOST_VOTERS]:
            moves = boxes - track.box
            moves = np.where(track.cut, moves[:, (2, 3, 0, 1)], moves).reshape(-1, 2)
            guesses.append(moves[np.argsort(np.hypot(*(moves - likely[0]).T))[:6]])
        shifts = np.concatenate(guesses)[:, None]  # [G, 1, 2]
        # Only what is in view in both frames can agree.
        known = _shifted(np.array([track.box for track in tracks]), shifts)  # [G, T, 4]
        areas = _shared(known, self._view).sum(axis=1)
        areas += _shared(boxes, _shifted(self._view, shifts)).sum(axis=1)
        agreed = 2 * _shared(known[:, :, None], boxes).sum(axis=(1, 2))
        fits = np.minimum((agreed + 1) / (areas + 1), 1)
        # Like parts at even distances fit several shifts. A belt keeps its speed, stops or resumes.
        reach = _REACH * self._side * gap**0.5 / (4 if is_steady else 1)
        costs = (np.linalg.norm(shifts - likely, axis=2) / reach + (0, 0.05, 0.05)).min(axis=1)
        return shifts[(fits - costs).argmax(), 0]

    @staticmethod
    def _moved(track: _Track, box: np.ndarray, cut: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """Returns a part's shift by the sides nearest the guess: a rail may hide the others."""
        misses = np.where(track.cut | cut, np.inf, box - _shifted(track.box, guess)).reshape(2, 2)
        nearest = misses[abs(misses).argmin(axis=0), (0, 1)]
        return guess + np.where(np.isfinite(nearest), nearest, 0)

    def _is_moving(self, step: np.ndarray) -> bool:
        return bool(np.hypot(*step) > _STILL * self._side)

    def _note_steps(self, steps: list[np.ndarray]) -> None:
        # What stands still while others move is a stain, or is stuck.
        moving = list(filter(self._is_moving, steps))
        if steps:
            self._step = np.median(moving or steps, axis=0)
        if moving:
            self._cruise = self._cruise + 0.3 * (self._step - self._cruise)

    def _sight(self, track: _Track, sight: Sight, cut: np.ndarray) -> None:
        track.box, track.cut = np.array(sight.found.box, float), cut
        track.seen, track.seen_at, track.unseen = track.seen + 1, sight.frame.time, 0
        track.whole += _is_whole(sight.found)
        # One side of each axis is enough, since a shadow comes and goes on the other.
        wander = abs(track.box - track.anchor[0]).reshape(2, 2).min(axis=0).max()
        if wander > _STILL * self._side:
            track.anchor, track.moves = (track.box, sight.frame.time), track.moves + 1
            track.look = track.look if track.moves < _CONFIRMED else None
        elif _is_resting(track, sight.frame) and _is_whole(sight.found):
            if track.look is not None and not _looks_as_before(track, sight.frame):
                track.is_done, track.sights = False, []  # Another part has been put in its place.
            track.look, track.moves = _thumbnail(sight.frame, track.box), 0
        if not track.is_done:
            track.sights.append(sight)
            if len(track.sights) > _MOST_SIGHTS:
                track.sights.remove(max(track.sights[:-1], key=lambda old: _faults(old.found)))

    def _is_due(self, track: _Track, frame: Frame) -> bool:
        if self._is_gone(track, frame):
            has_left = not _shared(track.box, self._view)
            # A sliver at the edge is a part that has not come in yet, or one that has left.
            return _is_real(track, 1 if has_left else _CONFIRMED) and (
                track.whole > 0 or self._has_crossed(track)
            )
        if not _is_real(track, _CONFIRMED):
            return False
        if _is_resting(track, frame):  # A part that is half in view waits for the belt.
            return not track.cut.any() or self._is_cut_sideways(track)
        return self._has_crossed(track)

    def _is_cut_sideways(self, track: _Track) -> bool:
        """Returns whether the belt will show no more of a cut part than the frames taught."""
        along = abs(self._cruise).argmax()
        is_coming = self._cruise.any() and track.cut[along::2].any()
        return not is_coming and not track.sights[-1].found.flaw and not track.moves

    def _has_crossed(self, track: _Track) -> bool:
        path = _centre(track.box) - track.origin
        along = abs(path).argmax()
        beyond = (_centre(track.box) - _centre(self._view))[along] * np.sign(path[along])
        return bool(abs(path[along]) > 0.05 * self._side and beyond >= 0)

    def _is_gone(self, track: _Track, frame: Frame) -> bool:
        is_lost = frame.time - track.seen_at > _LOST_SECONDS and track.unseen >= _CONFIRMED
        return is_lost or not _shared(track.box, self._view)

    def _hand_over(self, due: list[_Track]) -> list[list[Sight]]:
        parts = []
        for track in sorted(due, key=lambda track: -_centre(track.box) @ self._cruise):
            sights, track.sights, track.is_done = self._ranked(track.sights), [], True
            track.was_sound = not sights[0].found.flaw
            parts.append(sights)
        return parts

    def _ranked(self, sights: list[Sight]) -> list[Sight]:
        """Returns those with the fewest faults: of the usual size first, and then by the middle."""
        fewest = min(_faults(sight.found) for sight in sights)
        sights = [sight for sight in reversed(sights) if _faults(sight.found) == fewest]
        boxes = np.array([sight.found.box for sight in sights], float)
        is_odd = abs(np.log(_area(boxes) / np.median(_area(boxes)))) > 0.15
        away = np.hypot(*(_centre(boxes) - _centre(self._view)).T) // (4 * _STILL * self._side)
        return [sights[i] for i in np.lexsort((away, is_odd))]


def _is_real(track: _Track, least: int) -> bool:
    return not track.is_done and track.seen >= least and track.seen > track.against


def _is_resting(track: _Track, frame: Frame) -> bool:
    return track.seen_at == frame.time and frame.time - track.anchor[1] >= _REST_SECONDS


def _is_whole(found: Found) -> bool:
    return not any(_faults(found))


def _faults(found: Found) -> tuple[bool, bool]:
    return bool(found.flaw), found.is_cut


def _thumbnail(frame: Frame, box: np.ndarray) -> np.ndarray:
    """Returns a box and its surroundings as a unit vector, which the light does not change."""
    margin = 0.1 * max(box[2:] - box[:2])
    left, top, right, bottom = (box + margin * np.array([-1, -1, 1, 1])).clip(0).astype(int)
    pixels = frame.pixels[top : bottom + 1, left : right + 1]
    if not pixels.size:
        return np.zeros(1)
    small = cv2.resize(pixels, (12, 12), interpolation=cv2.INTER_AREA).ravel().astype(float)
    return (small - small.mean()) / (np.linalg.norm(small - small.mean()) + 1e-9)


def _looks_as_before(track: _Track, frame: Frame) -> bool:
    return bool((_thumbnail(frame, track.box) * track.look).sum() > _ALIKE)


def _paired(overlaps: np.ndarray, least: float) -> dict[int, int]:
    """Returns a box for each track that has one. The best fits choose first."""
    pairs: dict[int, int] = {}
    taken = set()
    rows, columns = np.nonzero(overlaps > least)
    for at in np.argsort(-overlaps[rows, columns], kind="stable"):
        if rows[at] not in pairs and columns[at] not in taken:
            pairs[int(rows[at])] = int(columns[at])
            taken.add(columns[at])
    return pairs


def _shifted(boxes: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return boxes + np.concatenate([shift, shift], axis=-1)


def _centre(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _shared(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    sides = np.minimum(one[..., 2:], other[..., 2:]) - np.maximum(one[..., :2], other[..., :2])
    return np.maximum(sides, 0).prod(axis=-1)
