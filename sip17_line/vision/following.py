"""Follows parts across the view, so that each is decided once.

A part is due when it has passed the middle of the view, has come to rest, or is gone. Its box is
the median of its last few, so a frame in which it breaks up or joins a neighbour changes nothing.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from sip17_line.capture.cameras import MOST_GAP, Frame
from sip17_line.reasons import Code
from sip17_line.vision import motion
from sip17_line.vision.detections import Box, Detection, with_margin
from sip17_line.vision.motion import STILL, area, centre, longer_side, shared, shifted

_INSIDE = 0.6  # A box lies in another if this share of it does.
_SAME_BOX = 0.8  # As intersection over union.
_ENTRY = 0.08  # Of the view, where the belt brings parts in.
_CONFIRMED = 3  # Sightings that tell a part from a flicker.
_REST_SECONDS, _LOST_SECONDS = 0.3, 0.5
_RECENT, _MOST_SIGHTS = 5, 7
_ALIKE = 0.6  # The correlation between two thumbnails of one part at rest.


@dataclasses.dataclass(frozen=True, eq=False)
class Observation:
    """A part as one frame shows it."""

    frame: Frame
    found: Detection

    def cut_out(self) -> Frame:
        """Returns the part with a margin, as a photo of it alone would show it."""
        left, top, right, bottom = with_margin(self.found.box, (0, 0, *self.frame.picture.size))
        return dataclasses.replace(self.frame, pixels=self.frame.pixels[top:bottom, left:right])


class _Look(NamedTuple):
    """A part at rest: its thumbnail, the box that this shows, and how far it had come."""

    thumbnail: np.ndarray
    box: np.ndarray
    travel: np.ndarray


@dataclasses.dataclass(eq=False)
class _Track:
    """One part."""

    box: np.ndarray  # Where it is thought to be.
    cut: np.ndarray  # The sides of that box which the view's edge has hidden so far.
    anchor: tuple[np.ndarray, float]  # The box from which it has not moved, and since when.
    recent: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 4)))  # Moved along.
    travel: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))
    row: int | None = None  # Its place among the parts of the last frame.
    sights: list[Observation] = dataclasses.field(default_factory=list)
    seen: int = 0
    seen_at: float = 0.0
    whole: int = 0  # Sightings without a flaw or a cut.
    against: int = 0  # Frames that showed bare belt there, or showed it as a piece of another.
    unseen: int = 0
    moves: int = 0  # Since it last rested.
    look: _Look | None = None
    is_done: bool = False
    was_sound: bool = False  # Whether it was decided as one part without a flaw.

    def move(self, shift: np.ndarray) -> None:
        self.box, self.recent = shifted(self.box, shift), shifted(self.recent, shift)
        self.travel = self.travel + shift

    def add(self, sight: Observation, view: np.ndarray) -> None:
        box, moment = np.array(sight.found.box, float), sight.frame.time
        self.seen, self.seen_at, self.unseen = self.seen + 1, moment, 0
        self.whole += _is_whole(sight.found)
        cut = motion.cuts(box, view)
        if not len(self.recent) or not (cut.any() or self.cut.any()):
            self.recent = np.vstack([self.recent[1 - _RECENT :], box])
            self.box = motion.middle(self.recent) if len(self.recent) > 2 else box
        elif self.cut.any():  # It is still coming in.
            self.box, self.cut, self.recent = box, cut, box[None]
        # One side of each axis is enough, since a shadow comes and goes on the other.
        wander = np.where(cut & ~cut[[2, 3, 0, 1]], np.inf, abs(box - self.anchor[0]))
        if np.minimum(wander[:2], wander[2:]).max() > STILL * longer_side(view):
            self.anchor, self.moves = (box, moment), self.moves + 1
            self.look = self.look if self.moves < _CONFIRMED else None
        elif self.rests(sight.frame) and _is_whole(sight.found):
            if self.look is not None and not self.looks_as_before(sight.frame):
                self.is_done, self.sights = False, []  # Another part has been put in its place.
            self.look, self.moves = _Look(_thumbnail(sight.frame, box), box, self.travel), 0
        if not self.is_done:
            self.sights.append(sight)
            if len(self.sights) > _MOST_SIGHTS:
                self.sights.remove(max(self.sights[:-1], key=lambda old: _faults(old.found)))

    def rests(self, frame: Frame) -> bool:
        return self.row is not None and frame.time - self.anchor[1] >= _REST_SECONDS

    def looks_as_before(self, frame: Frame) -> bool:
        if not (look := self.look):
            return False
        places = look.box, shifted(look.box, self.travel - look.travel)
        return any((_thumbnail(frame, box) * look.thumbnail).sum() > _ALIKE for box in places)

    def is_real(self, least: int = _CONFIRMED) -> bool:
        return not self.is_done and self.seen >= least and self.seen > self.against


class Follower:
    """Takes the frames of one camera in order, with the parts that were found in them."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._motion, self._view, self._number = motion.Motion(), np.zeros(4), -1

    def see(self, frame: Frame, found: Sequence[Detection], region: Box) -> list[list[Observation]]:
        """Returns the parts that are due, the leading one first, each with its best sights first.

        Args:
            frame: The next frame. Some may have been skipped.
            found: The parts in it.
            region: Where they were looked for.
        """
        gap, self._number = max(frame.number - self._number, 1), frame.number
        self._view, parts = np.array(region, float), []
        if gap > MOST_GAP:
            if (abs(self._motion.step) > STILL * longer_side(self._view)).any():
                parts, self._tracks, self._motion = self.finish(), [], motion.Motion()
            gap = 1
        is_blind = any(part.flaw == Code.BLIND for part in found)
        boxes = np.array([part.box for part in found if not is_blind], float).reshape(-1, 4)
        steps = self._motion.see(boxes, self._view, gap)
        for track in self._tracks:
            track.move(gap * (self._motion.step if track.row is None else steps[track.row]))
            track.row, track.seen_at = None, frame.time if is_blind else track.seen_at
        if not is_blind:
            self._match(frame, found, boxes)
        gone = [track for track in self._tracks if self._is_gone(track, frame)]
        due = [track for track in self._tracks if self._is_due(track, frame, track in gone)]
        parts += self._hand_over([track for track in due if not self._is_piece(track)])
        self._tracks = [track for track in self._tracks if track not in gone]
        return parts

    def finish(self) -> list[list[Observation]]:
        """Returns the parts that were seen whole and are not decided, as when a recording ends."""
        return self._hand_over(
            [track for track in self._tracks if track.whole and track.is_real(2)]
        )

    def _match(self, frame: Frame, found: Sequence[Detection], boxes: np.ndarray) -> None:
        tracks, view = self._tracks, self._view
        known = np.array([track.box for track in tracks]).reshape(-1, 4)
        cut = np.array([track.cut for track in tracks], bool).reshape(-1, 4)
        fits, common = motion.overlaps(known, cut, boxes, view), shared(known[:, None], boxes)
        # A flicker must not take a part from the track that has followed it.
        pairs = motion.paired(fits * np.array([0.5 + 0.5 * (t.seen > 1) for t in tracks])[:, None])
        for i, track in enumerate(tracks):
            if i in pairs:
                track.row = pairs[i]
                track.add(Observation(frame, found[pairs[i]]), view)
                continue
            visible = shared(track.box, view)
            if around := np.flatnonzero(common[i] > _INSIDE * visible).tolist():
                track.seen_at = frame.time
                if _is_whole(found[around[0]]):  # It may be no more than a piece of that part.
                    track.against = max(track.against + 1, 0 if track.whole else track.seen)
            elif track.looks_as_before(frame):  # Only the finder has lost it.
                track.seen_at = frame.time
            else:
                track.unseen += 1
                track.against += bool(visible > 0.9 * area(track.box))
        for j in sorted(set(range(len(found))) - set(pairs.values())):
            box = boxes[j]
            track = _Track(box, motion.cuts(box, view), (box, frame.time), row=j)
            for i in np.flatnonzero(common[:, j] > _INSIDE * area(box)).tolist():
                # That part has come apart. Only on a belt at rest can another be laid so near.
                if i not in pairs or fits[i, pairs[i]] < _SAME_BOX or not tracks[i].rests(frame):
                    track.against = max(track.against, tracks[i].whole)
                    track.is_done |= tracks[i].was_sound
            track.add(Observation(frame, found[j]), view)
            tracks.append(track)

    def _is_gone(self, track: _Track, frame: Frame) -> bool:
        is_lost = frame.time - track.seen_at > _LOST_SECONDS and track.unseen >= _CONFIRMED
        return track.row is None and (is_lost or not shared(track.box, self._view))

    def _is_due(self, track: _Track, frame: Frame, is_gone: bool) -> bool:
        if track.is_done:
            return False
        if is_gone:  # Where frames are few, a part may be seen only once.
            is_real = track.is_real(_CONFIRMED if shared(track.box, self._view) else 1)
            return is_real and (track.whole > 0 or self._has_crossed(track))
        if not track.is_real():
            return False
        if track.rests(frame):
            return not self._is_coming(track)
        return self._has_crossed(track) and (track.whole > 0 or track.row is not None)

    def _is_piece(self, track: _Track) -> bool:
        """Returns whether it was last seen as a piece of another part."""
        return track.row is None and any(
            shared(track.box, other.box) > _INSIDE * area(track.box)
            for other in self._tracks
            if other.row is not None and (other.was_sound or (other.whole and other.is_real()))
        )

    def _is_coming(self, track: _Track) -> bool:
        """Returns whether a part at rest is only half in view, and so waits for the belt."""
        if track.cut.any() and track.sights[-1].found.flaw:
            return True
        # Near the edge, the rest of a pale part may still be outside.
        cruise, zone = self._motion.cruise, _ENTRY * longer_side(self._view)
        entry = abs(cruise).argmax() + 2 * (cruise[abs(cruise).argmax()] < 0)
        has_come = track.cut[entry] or track.travel @ cruise > STILL * longer_side(self._view)
        return bool(cruise.any() and has_come and abs(track.box - self._view)[entry] < zone)

    def _has_crossed(self, track: _Track) -> bool:
        path = track.travel
        along = abs(path).argmax()
        if track.cut[along if path[along] > 0 else along + 2] and track.row is not None:
            return False  # Its tail is still to come.
        beyond = (centre(track.box) - centre(self._view))[along] * np.sign(path[along])
        return bool(abs(path[along]) > 0.05 * longer_side(self._view) and beyond >= 0)

    def _hand_over(self, due: list[_Track]) -> list[list[Observation]]:
        parts = []
        for track in sorted(due, key=lambda track: -centre(track.box) @ self._motion.cruise):
            sights, track.sights, track.is_done = self._ranked(track), [], True
            track.was_sound = not sights[0].found.flaw
            parts.append(sights)
        return parts

    def _ranked(self, track: _Track) -> list[Observation]:
        """Returns those with the fewest faults: of the usual size first, and then by the middle."""
        fewest = min(_faults(sight.found) for sight in track.sights)
        sights = [sight for sight in reversed(track.sights) if _faults(sight.found) == fewest]
        boxes = np.array([sight.found.box for sight in sights], float)
        is_odd = abs(np.log(area(boxes) / area(track.box))) > 0.15
        away = np.hypot(*(centre(boxes) - centre(self._view)).T) / longer_side(self._view)
        return [sights[i] for i in np.lexsort((away // (4 * STILL), is_odd))]


def _is_whole(found: Detection) -> bool:
    return not (found.flaw or found.is_cut)


def _faults(found: Detection) -> tuple[bool, bool]:
    return bool(found.flaw), found.is_cut


def _thumbnail(frame: Frame, box: np.ndarray) -> np.ndarray:
    """Returns a box and its surroundings as a unit vector, which the light does not change."""
    margin = 0.1 * longer_side(box) * np.array([-1, -1, 1, 1])
    left, top, right, bottom = (box + margin).clip(0).astype(int)
    step = 1 + min(right - left, bottom - top) // 48
    pixels = frame.pixels[top : bottom + 1 : step, left : right + 1 : step]
    if not pixels.size:
        return np.zeros(1)
    small = cv2.resize(pixels, (12, 12), interpolation=cv2.INTER_AREA).ravel().astype(float)
    return (small - small.mean()) / (np.linalg.norm(small - small.mean()) + 1e-9)
