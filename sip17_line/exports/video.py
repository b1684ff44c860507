"""One decision for each part that passes a camera."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from sip17_line.capture import videos
from sip17_line.capture.frames import Frame
from sip17_line.exports.classifier import Classifier, Decision, Part
from sip17_line.reasons import Code
from sip17_line.vision import drawing, learning, recordings
from sip17_line.vision.finder import Finder
from sip17_line.vision.marks import Mark
from sip17_line.vision.scanner import Scanner
from sip17_line.vision.tracking import Observation, TrackedPart
from sip17_tfds.errors import DataError

_LEARNT_SECONDS = 300  # Of a video whose scene the export does not know.
_SAVED_SIDE = 1280


def judge(classifier: Classifier, sight: Observation) -> Part:
    """Decides on a part in one frame, shown to the export as its training photos were."""
    picture, found, finder = sight.frame.picture, sight.found, classifier.finder
    if not finder:
        return classifier.judge(sight.cut_out().picture, found)
    if not finder.finds_parts:
        found = dataclasses.replace(finder.find(picture)[0], flaw=found.flaw)
    return classifier.judge(picture, found)


def decide(classifier: Classifier, sights: Sequence[Observation]) -> tuple[Observation, Part]:
    """Returns the answer that most of a part's three best frames give, and a sight that gives it.

    The third is judged only where the first two differ. Taking the surest of the three would let
    more unknown parts through than the threshold was set for.
    """
    judged: list[tuple[Observation, Part]] = []
    for sight in sights[:3]:
        part = judge(classifier, sight)
        answer = (part.decision.label, part.decision.decision)
        for first, earlier in judged:
            if (earlier.decision.label, earlier.decision.decision) == answer:
                return first, earlier
        judged.append((sight, part))
    return max(judged, key=lambda one: one[1].decision.score or 0)


def triggered(
    classifier: Classifier,
    scanner: Scanner,
    frame: Frame,
    roi: Sequence[int] = (),
    detector: Finder | None = None,
) -> list[Part]:
    """Returns the parts in a trigger's frame, the largest first. A `detector` may find them.

    A camera may take the very close-ups that an export knows, which show no belt to learn. So a
    frame without one sound part is also judged whole, and that counts if it is accepted.
    """
    finder = classifier.finder
    sights = scanner.look(frame, detector or finder, roi)
    if finder and not finder.finds_parts:  # Its region is the part, or is empty.
        whole = classifier.parts(frame.picture)
        return whole if sights or whole[0].decision.decision == "accept" else []
    parts = [judge(classifier, sight) for sight in sights]
    is_alone = sum(not part.flaw for part in parts) < 2
    if not finder and is_alone and all(part.decision.decision != "accept" for part in parts):
        whole = classifier.parts(frame.picture)
        return whole if whole[0].decision.decision == "accept" else parts
    return parts


@dataclasses.dataclass
class Recording:
    """A video file, whose parts are decided as the station would. No frame is skipped.

    Attributes:
        classifier: If it knows no scene, the video's is learnt first.
        path: The file.
        marks: Boxes in the video, for that learning.
        saved: Where to write a copy with the parts' outlines and numbers.
        troubles: For how many seconds each has stood, so far.
    """

    classifier: Classifier
    path: Path
    marks: Sequence[Mark] = ()
    saved: Path | None = None
    troubles: dict[Code, float] = dataclasses.field(default_factory=dict)

    def parts(self) -> Iterator[tuple[Observation, Part]]:
        """Yields each part, with the view that decided it.

        Raises:
            DataError: The file is no video, or its frames do not fit the export.
        """
        finder, scanner, last = self._finder(), Scanner(), 0.0
        decisions: dict[int, Decision] = {}

        def decided(due: list[TrackedPart]) -> Iterator[tuple[Observation, Part]]:
            for tracked in due:
                sight, part = decide(self.classifier, tracked.views)
                decisions[tracked.number] = part.decision
                decisions.pop(tracked.number - 1000, None)
                yield sight, part

        fault = None
        with self._writer() as write:
            try:
                for frame in videos.read(self.path):
                    yield from decided(scanner.see(frame, finder))
                    if trouble := scanner.trouble:
                        self.troubles[trouble] = self.troubles.get(trouble, 0) + frame.time - last
                    last = frame.time
                    if write:
                        write(_drawn(frame, scanner, decisions))
            except DataError as error:
                if not last:
                    raise
                fault = error  # The parts and the frames before it still count.
        yield from decided(scanner.finish())
        if fault:
            raise fault

    def _finder(self) -> Finder:
        finder = self.classifier.finder
        if finder and finder.finds_parts:
            return finder
        shots = recordings.sampled(self.path, seconds=_LEARNT_SECONDS)
        shots += recordings.marked(self.path, self.marks)
        return learning.learn(shots, finder.roi.tolist() if finder else ())

    def _writer(self) -> contextlib.AbstractContextManager[Callable[[np.ndarray], None] | None]:
        if not self.saved:
            return contextlib.nullcontext()
        return videos.writer(self.saved, videos.rate(self.path))


def _drawn(frame: Frame, scanner: Scanner, decisions: dict[int, Decision]) -> np.ndarray:
    """Returns BGR pixels with each part's outline, and its number and class once it is decided."""
    names, flawed = [], []
    for found, number in zip(scanner.found, scanner.numbers, strict=True):
        row = decisions.get(number or 0)
        is_accepted = bool(row and row.decision == "accept")
        names.append(f"{number} {row.label if is_accepted else '?'}" if row else None)
        flawed.append(not is_accepted if row else found.flaw not in (None, Code.CUT))
    boxes, outlines = [f.box for f in scanner.found], [f.outline for f in scanner.found]
    picture = drawing.draw(frame.picture, boxes, names, flawed, _SAVED_SIDE, outlines)
    return np.ascontiguousarray(np.asarray(picture)[..., ::-1])
