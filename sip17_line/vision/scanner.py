"""Turns one camera's frames into parts, with an export's finder or one learnt on the spot."""

import collections
import concurrent.futures
import threading
from collections.abc import Callable, Sequence

import numpy as np

from sip17_line.capture.frames import Frame
from sip17_line.reasons import Code
from sip17_line.vision import learning
from sip17_line.vision.detections import Detection, region_of
from sip17_line.vision.detector import Detector
from sip17_line.vision.finder import Finder
from sip17_line.vision.learning import Shot
from sip17_line.vision.sampling import Sample
from sip17_line.vision.tracking import Observation, TrackedPart, Tracker

_SETTLING_SECONDS = 3.0
_TROUBLE_SECONDS, _TROUBLE_SHARE = 5.0, 0.7
_SKETCH_FRAMES, _LEARN_FRAMES = 10, 40  # In the sample.
_ENOUGH = 10  # A detector with fewer examples is learnt again, once as many parts have passed.


class Scanner:
    """Takes one camera's frames in order, from one thread.

    Where no finder knows the scene, it starts with what stands out in the first frame. As its
    sample grows it learns the background, and then a detector, in a thread of its own.

    Attributes:
        sample: Frames to learn the scene from.
        finder: What has searched the last frame.
        found: The parts in the last frame.
        trouble: Why parts may pass without a sound result, if they may.
    """

    def __init__(self) -> None:
        self.sample = Sample()
        self.finder: Finder | None = None
        self.found: list[Detection] = []
        self.trouble: Code | None = None
        self._tracker, self._parts = Tracker(), 0
        self._recent: collections.deque[tuple[float, Code | None]] = collections.deque()
        self.forget()

    def forget(self) -> None:
        """Learns the scene anew from the next frames."""
        self.sample.clear()
        self._own: Detector | None = None
        self._coming: concurrent.futures.Future[Detector] | None = None
        self._learnt_from, self._parts_then, self._clear_at = 0, 0, 0.0

    @property
    def numbers(self) -> list[int | None]:
        """The number of each part in `found`, once it is decided."""
        return [track.number for track in self._tracker.current] or [None] * len(self.found)

    def see(
        self, frame: Frame, finder: Finder | None, roi: Sequence[int] = ()
    ) -> list[TrackedPart]:
        """Returns the parts that are due, the leading one first.

        Args:
            frame: The next one. Some may have been skipped.
            finder: An export's. It may change between frames, and no part is decided again.
            roi: Where to look, if there is no finder.

        Raises:
            DataError: The frame does not fit the finder or the region.
        """
        finder = self._search(frame, finder, roi)
        due = self._tracker.see(
            frame, self.found, region_of(frame.picture, finder.roi, np.zeros(0))
        )
        self._parts += len(due)
        # What rests has had its result, and hides nothing unless it fills much of the view.
        pairs = zip(self.found, self._tracker.current, strict=False)
        self._watch(
            frame, [part for part, track in pairs if not track.rests or _is_large(part, frame)]
        )
        return due

    def look(
        self, frame: Frame, finder: Finder | None, roi: Sequence[int] = ()
    ) -> list[Observation]:
        """Returns the parts in one frame, the largest first, for a trigger."""
        self._search(frame, finder, roi)
        self._parts += len(self.found)
        self._watch(frame, self.found)
        return [Observation(frame, part) for part in self.found]

    def note(self, frame: Frame, finder: Finder | None, roi: Sequence[int] = ()) -> Finder:
        """Learns from a frame without searching it, and returns the finder that would."""
        self.sample.add(frame)
        if finder and finder.finds_parts:
            return finder
        return self._learnt(frame, finder.roi.tolist() if finder else list(roi))

    def finish(self) -> list[TrackedPart]:
        """Returns the parts that are not decided, and forgets the tracks, as a recording ends."""
        self.found, self.trouble = [], None
        self._recent.clear()
        return self._tracker.finish()

    def _search(self, frame: Frame, finder: Finder | None, roi: Sequence[int]) -> Finder:
        self.finder = finder = self.note(frame, finder, roi)
        self.found = finder.find(frame.picture)
        if not _is_blind(self.found):
            self._clear_at = frame.time
        elif self._own and not self._parts and frame.time - self._clear_at > _SETTLING_SECONDS:
            self.forget()  # It was learnt before the lamp was on or the exposure had settled.
        return finder

    def _watch(self, frame: Frame, parts: list[Detection]) -> None:
        """Sets `trouble`: at once for a blind camera, and else if it has lasted."""
        flaws = [p.flaw for p in parts if p.flaw in (Code.UNEXPLAINED, Code.TOUCHING)]
        recent = self._recent
        recent.append((frame.time, flaws[-1] if flaws else None))
        while len(recent) > 5 and frame.time - recent[1][0] >= _TROUBLE_SECONDS:
            recent.popleft()
        counts = collections.Counter(flaw for _, flaw in recent if flaw)
        has_lasted = len(recent) >= 5 and frame.time - recent[0][0] >= _TROUBLE_SECONDS
        is_usual = has_lasted and counts.total() >= _TROUBLE_SHARE * len(recent)
        self.trouble = counts.most_common(1)[0][0] if is_usual else None
        if _is_blind(self.found):
            self.trouble = Code.BLIND

    def _learnt(self, frame: Frame, roi: list[int]) -> Detector:
        """Returns the best detector so far, and starts on a better one when there can be one."""
        own = self._own
        if not own or tuple(own.size) != frame.picture.size or own.roi.tolist() != roi:
            own = learning.sketch([Shot.of(frame.picture)], roi)
            self._coming, self._learnt_from, self._clear_at = None, 1, frame.time
        elif self._coming and self._coming.done():
            coming, self._coming = self._coming, None
            own = coming.result()
        elif not self._coming:
            count = self.sample.changes
            learn: Callable[[list[Shot], list[int]], Detector] | None = None
            if own.network:
                is_due = own.examples < _ENOUGH <= self._parts - self._parts_then
                learn = learning.learn if is_due else None
            elif count >= max(_SKETCH_FRAMES, 2 * self._learnt_from):
                learn = learning.learn if count >= _LEARN_FRAMES else learning.sketch
            if learn:
                shots = [*map(Shot.of, self.sample.jpegs())]
                self._coming = _in_a_thread(learn, shots, roi)
                self._learnt_from, self._parts_then = min(count, _LEARN_FRAMES // 2), self._parts
        self._own = own
        return own


def _in_a_thread(
    learn: Callable[[list[Shot], list[int]], Detector], shots: list[Shot], roi: list[int]
) -> "concurrent.futures.Future[Detector]":
    """Not an executor's thread, for which a program that ends would wait."""
    future: concurrent.futures.Future[Detector] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(learn(shots, roi))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="scene", daemon=True).start()
    return future


def _is_blind(found: list[Detection]) -> bool:
    return any(part.flaw == Code.BLIND for part in found)


def _is_large(part: Detection, frame: Frame) -> bool:
    left, top, right, bottom = part.box
    return 4 * (right - left) * (bottom - top) > frame.pixels.shape[0] * frame.pixels.shape[1]
