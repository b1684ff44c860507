"""One decision for each part that passes a camera."""

import dataclasses
from collections.abc import Iterator, Sequence

from sip17_line.capture import cameras
from sip17_line.capture.cameras import Frame
from sip17_line.exports.classifier import Classifier, Part
from sip17_line.vision.following import Observation
from sip17_line.vision.lookout import Lookout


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


def parts(classifier: Classifier, path: str) -> Iterator[tuple[Observation, Part]]:
    """Yields each part of a video file as the station would decide it. No frame is skipped.

    Raises:
        DataError: The file is no video, or its frames do not fit the export.
    """
    lookout = Lookout()
    for number, shot in enumerate(cameras.recording(path).shots()):
        for sights in lookout.see(Frame(shot.pixels, shot.time, number), classifier.finder):
            yield decide(classifier, sights)
    for sights in lookout.finish():
        yield decide(classifier, sights)
