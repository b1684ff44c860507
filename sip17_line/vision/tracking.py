"""Follows parts across the view, so that each is decided once.

A track is tentative until it has been seen a few times, and then confirmed. It is decided when it
has passed the middle of the view, has come to rest, or is gone. A track that finds no detection
moves on with the belt, so a part that was missed for a while is not counted again.
"""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from sip17_line.capture.frames import Frame
from sip17_line.reasons import Code
from sip17_line.vision import matching
from sip17_line.vision.detections import Box, Detection
from sip17_line.vision.matching import area, centre, longer_side, shared, shifted
from sip17_line.vision.tracks import (
    CONFIRMED,
    REST_SECONDS,
    STILL,
    Observation,
    State,
    Track,
    faults,
)

__all__ = ["Observation", "Track", "TrackedPart", "Tracker"]

_TRAVEL = 0.1  # Of the view along the belt: how far a part is followed before it counts.
_INSIDE = 0.6  # A box lies in another if this share of it does.
_LOST_SECONDS, _INERTIA_SECONDS = 1.0, 0.05


@dataclasses.dataclass(frozen=True, eq=False)
class TrackedPart:
    """A part that is due.

    Attributes:
        number: It counts the parts from 1.
        views: The best first.
        across: Where the best view shows it, as a share of the region from the top or the left.
        along: The same in the direction in which it moves.
    """

    number: int
    views: list[Observation]
    across: float
    along: float

    @property
    def time(self) -> float:
        """When the best view was taken."""
        return self.views[0].frame.time


class Tracker:
    """Takes the frames of one camera in order, with the parts that were found in them.

    Attributes:
        current: The track of each of the last frame's detections.
    """

    def __init__(self) -> None:
        self.current: list[Track] = []
        self._tracks: list[Track] = []
        self._view, self._time, self._count = np.zeros(4), 0.0, 0
        self._interval, self._is_running = np.inf, False
        self._velocity, self._cruise = np.zeros(2), np.zeros(2)  # The belt's now, and as it runs.
        self._running: collections.deque[np.ndarray] = collections.deque(maxlen=15)

    def see(self, frame: Frame, found: Sequence[Detection], region: Box) -> list[TrackedPart]:
        """Returns the parts that are due, the leading one first.

        Args:
            frame: The next frame. Some may have been skipped.
            found: The parts in it.
            region: Where they were looked for.
        """
        seconds, self._time = max(frame.time - self._time, 0), frame.time
        self._view, parts = np.array(region, float), []
        if seconds > max(2 * _LOST_SECONDS, 5 * self._interval) and self._is_running:
            parts = self.finish()  # After an outage, those in view are others.
        self._interval = seconds
        if any(part.flaw == Code.BLIND for part in found):
            self.current = []
            for track in self._tracks:
                track.box, track.seen_at = shifted(track.box, seconds * track.velocity), frame.time
            return parts
        frame = dataclasses.replace(frame)  # Its views are kept, and need not keep its `picture`.
        self._match([Observation(frame, part) for part in found], frame, seconds)
        gone = {track for track in self._tracks if self._is_gone(track)}
        due = [track for track in self._tracks if self._is_due(track, track in gone)]
        self._tracks = [track for track in self._tracks if track not in gone]
        return parts + self._hand_over(due)

    def follows(self, track: Track) -> bool:
        """Returns whether a track is not gone yet."""
        return track in self._tracks

    def finish(self) -> list[TrackedPart]:
        """Returns the parts in view that are not decided, and forgets all, as a recording ends."""
        tracks, self._tracks, self.current = self._tracks, [], []
        undecided = [track for track in tracks if track.state == State.CONFIRMED and track.whole]
        return self._hand_over(
            [t for t in undecided if t.hits > t.doubts + t.misses or self._has_come(t)]
        )

    def _match(self, sights: list[Observation], frame: Frame, seconds: float) -> None:
        tracks, view = self._tracks, self._view
        boxes = np.array([sight.found.box for sight in sights], float).reshape(-1, 4)
        known = np.array([track.box for track in tracks]).reshape(-1, 4)
        pairs, steps = matching.match(
            known,
            np.array([track.cut for track in tracks], bool).reshape(-1, 4),
            np.array([_trust(track) for track in tracks]),
            seconds * np.array([track.velocity for track in tracks]).reshape(-1, 2),
            seconds * self._cruise,
            boxes,
            view,
        )
        for row, (track, step) in enumerate(zip(tracks, steps, strict=True)):
            step = step * (row in pairs or not track.looks_as_before(frame))
            track.box, track.travel = shifted(track.box, step), track.travel + step
            is_steady = abs(step - seconds * track.velocity).max() < 3 * STILL * longer_side(view)
            inertia = _INERTIA_SECONDS * (is_steady and track.hits > 1) + 1e-3
            track.velocity = (inertia * track.velocity + step) / (inertia + seconds)
        self._note_belt([tracks[row] for row in pairs])
        expected = np.array([track.box for track in tracks]).reshape(-1, 4)
        common = shared(expected[:, None], boxes)
        owners = {column: tracks[row] for row, column in pairs.items()}
        for column in set(range(len(boxes))).difference(owners):
            box = boxes[column]
            # A piece of a known part must be seen apart for longer than it was seen with it.
            around = np.flatnonzero(common[:, column] > _INSIDE * area(box))
            doubts = max((tracks[row].hits for row in around), default=0)
            owners[column] = Track(box, self._velocity, (box, frame.time), doubts)
        for row in set(range(len(tracks))).difference(pairs):
            track = tracks[row]
            if track.looks_as_before(frame):  # Only the detector has lost it.
                track.seen_at = frame.time
            track.misses += 1
            if (common[row] > _INSIDE * shared(track.box, view)).any():
                track.doubts, track.seen_at = track.doubts + 1, frame.time
        self.current = [owners[column] for column in range(len(sights))]
        self._tracks = tracks + [track for track in self.current if not track.hits]
        for track, sight in zip(self.current, sights, strict=True):
            track.add(sight, view)

    def _note_belt(self, matched: list[Track]) -> None:
        least = STILL * longer_side(self._view) / REST_SECONDS
        velocities = np.array([track.velocity for track in matched]).reshape(-1, 2)
        moving = velocities[np.hypot(*velocities.T) > least]  # What stands among these is stuck.
        if matched:
            self._is_running = bool(len(moving))
            self._velocity = np.median(moving if len(moving) else velocities, axis=0)
        if len(moving):
            self._running.append(self._velocity)
            self._cruise = np.median(self._running, axis=0)

    def _is_gone(self, track: Track) -> bool:
        if not track.misses:
            return False
        if not shared(track.box, self._view):
            return True
        if track.state == State.TENTATIVE and not track.doubts:
            return track.misses > CONFIRMED
        is_lost = self._time - track.seen_at > _LOST_SECONDS and track.misses >= CONFIRMED
        is_flicker = track.state == State.TENTATIVE or not track.whole
        return is_lost or (is_flicker and track.misses > max(track.hits, 2 * CONFIRMED))

    def _is_due(self, track: Track, is_gone: bool) -> bool:
        if track.state == State.DECIDED or track.hits <= track.doubts:
            return False
        if is_gone:
            has_left = not shared(track.box, self._view)
            if track.state == State.TENTATIVE:  # Where frames are few, a part may be seen once.
                return has_left and track.misses <= track.hits and self._was_in_middle(track)
            is_confirmed = track.whole >= (1 if has_left else CONFIRMED)  # No part just vanishes.
            return self._has_come(track) and (is_confirmed or self._was_in_middle(track))
        if track.state == State.TENTATIVE or track.misses >= track.hits:
            return False
        if track.rests:  # One that is only half in view waits for the belt.
            return not (track.misses or (track.cut.any() and faults(track.views[-1])[0]))
        axis, sign = self._heading(track)
        is_entering = (
            track.cut[axis if sign > 0 else axis + 2]
            and not track.cut[axis + 2 if sign > 0 else axis]
        )
        is_past = (centre(track.box) - centre(self._view))[axis] * sign >= 0
        is_past &= self._cruise[axis] * sign >= 0  # Else it only grows, or the belt has turned.
        is_seen = not track.misses or track.whole > track.misses
        return bool(is_past and is_seen and self._has_come(track) and not is_entering)

    def _heading(self, track: Track) -> tuple[int, int]:
        """Returns the axis along which it has moved most, and 1 or -1 for its direction."""
        way = track.travel if self._has_come(track) else self._cruise
        axis = int(abs(way).argmax())
        return axis, -1 if way[axis] < 0 else 1

    def _has_come(self, track: Track) -> bool:
        # What goes against the belt may be a reflection, unless it goes far.
        least = _TRAVEL * (1 if track.followed @ self._cruise >= 0 else 3)
        return bool((abs(track.followed) > least * (self._view[2:] - self._view[:2])).any())

    def _was_in_middle(self, track: Track) -> bool:
        """Returns whether it was seen near the middle of the belt's run, whichever way it went."""
        axis = int(abs(self._cruise).argmax()) if self._cruise.any() else self._heading(track)[0]
        ends = centre(track.box) - track.travel + np.array([(0, 0), track.followed])
        away = (ends - centre(self._view))[:, axis] / (self._view[2:] - self._view[:2])[axis]
        return bool(away.min() < 0.3 and away.max() > -0.3)

    def _hand_over(self, due: list[Track]) -> list[TrackedPart]:
        parts = []
        for track in sorted(due, key=lambda track: -centre(track.box) @ self._cruise):
            views, (axis, sign) = self._ranked(track.views), self._heading(track)
            self._count += 1
            track.views, track.state, track.number = [], State.DECIDED, self._count
            place = centre(np.array(views[0].found.box, float)) - self._view[:2]
            place /= self._view[2:] - self._view[:2]
            along = place[axis] if sign > 0 else 1 - place[axis]
            parts.append(TrackedPart(self._count, views, float(place[1 - axis]), float(along)))
        return parts

    def _ranked(self, views: list[Observation]) -> list[Observation]:
        """Returns those with the fewest faults: of the usual size first, and then by the middle."""
        fewest = min(map(faults, views))
        views = [sight for sight in reversed(views) if faults(sight) == fewest]
        boxes = np.array([sight.found.box for sight in views], float)
        is_odd = abs(np.log(area(boxes) / np.median(area(boxes)))) > 0.15
        away = np.hypot(*(centre(boxes) - centre(self._view)).T) / longer_side(self._view)
        return [views[i] for i in np.lexsort((away // (4 * STILL), is_odd))]


def _trust(track: Track) -> float:
    """A flicker must not take a part from the track that has followed it."""
    return (0.6 if track.state == State.TENTATIVE else 1.0) * (0.8 if track.misses else 1.0)
