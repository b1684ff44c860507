"""Finds and follows the parts in a video, with an export's finder or one learnt on the spot."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from sip17_line.capture.cameras import Frame
from sip17_line.reasons import Code
from sip17_line.vision.detections import Detection, region_of, with_margin
from sip17_line.vision.finder import Finder
from sip17_line.vision.following import Follower, Observation

_SAMPLES, _SAMPLE_SECONDS = 8, 0.25
_SETTLING_SECONDS = 3.0


class Lookout:
    """Takes one camera's frames in order.

    Where no finder knows the belt, it takes the first frame for the empty belt, and then what
    shows between the parts for two seconds. So parts may move meanwhile, but must not lie still.

    Attributes:
        finder: What has searched the last frame.
        found: The parts in that frame.
    """

    def __init__(self) -> None:
        self.finder = Finder.fit(())
        self.found: list[Detection] = []
        self._follower, self._has_seen_parts = Follower(), False
        self.forget_belt()

    def forget_belt(self) -> None:
        """Learns the belt anew from the next frames."""
        self._learnt: Finder | None = None
        self._samples: list[Image.Image] = []
        self._sampled_at = self._clear_at = 0.0

    def forget_parts(self) -> None:
        """Takes the parts in the next frame for new ones."""
        self._follower = Follower()

    @property
    def is_blind(self) -> bool:
        """Whether the last frame showed no belt."""
        return any(part.flaw == Code.BLIND for part in self.found)

    def see(
        self, frame: Frame, finder: Finder | None, roi: Sequence[int] = ()
    ) -> list[list[Observation]]:
        """Returns the parts that are due, as `Follower.see` does.

        Args:
            frame: The next one.
            finder: An export's. It may change between frames, and no part is decided again.
            roi: Where to look, if that finder knows no belt and no region.

        Raises:
            DataError: The frame does not fit the finder or the region.
        """
        if finder and finder.finds_parts:
            self.finder = finder
        else:
            self.finder = self._learning(frame, finder.roi.tolist() if finder else list(roi))
        self.found = self.finder.find(frame.picture)
        if not self.is_blind:
            self._clear_at = frame.time
        elif not self._has_seen_parts and frame.time - self._clear_at > _SETTLING_SECONDS:
            self.forget_belt()  # It was learnt before the lamp was on or the exposure had settled.
        region = region_of(frame.picture, self.finder.roi, np.zeros(0))
        due = self._follower.see(frame, self.found, region)
        self._has_seen_parts |= bool(due)
        return due

    def finish(self) -> list[list[Observation]]:
        """Returns the parts that are still in view and not decided, at the end of a recording."""
        return self._follower.finish()

    def _learning(self, frame: Frame, roi: list[int]) -> Finder:
        finder, samples, picture = self._learnt, self._samples, frame.picture
        if not finder or tuple(finder.size) != picture.size:
            finder = Finder.fit((), [picture], roi)
            self._samples, self._sampled_at, self._clear_at = [picture], frame.time, frame.time
        elif finder.roi.tolist() != roi:
            finder = Finder.fit((), samples, roi)
        elif len(samples) < _SAMPLES and frame.time - self._sampled_at >= _SAMPLE_SECONDS:
            bare, self._sampled_at = picture.copy(), frame.time
            for part in finder.find(picture):
                if part.flaw != Code.BLIND:
                    box = with_margin(part.box, (0, 0, *picture.size))
                    bare.paste(samples[-1].crop(box), box)
            samples.append(bare)
            if len(samples) == _SAMPLES:
                finder = Finder.fit((), samples, roi)
        self._learnt = finder
        return finder
