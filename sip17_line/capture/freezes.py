"""Tells a frozen camera from an idle belt."""

import numpy as np

from sip17_line.capture.frames import Frame

FROZEN_FRAMES = 20


class FreezeDetector:
    """Watches for a run of frames that show nothing new.

    A sensor's noise makes each picture of a still scene differ, unless all of it is black or white.
    Compressed video smooths that noise away, so there the timestamps decide: a stream is alive
    while they run, and frozen once they stand still.
    """

    def __init__(self, seconds: float = 0.0, is_sensor: bool = False) -> None:
        """Starts with no frame seen.

        Args:
            seconds: How long a run must last, since a quick camera may repeat a frame in dim light.
            is_sensor: Whether pictures alone decide. A driver stamps one that it repeats anew.
        """
        self._seconds, self._is_sensor = seconds, is_sensor
        self._sample = np.zeros(0, np.uint8)
        self._stamp: float | None = None
        self._has_clock = False  # Some cameras give every frame the same stamp.
        self._since = 0.0
        self._run = 0
        self.is_frozen = False

    def see(self, frame: Frame) -> None:
        """Takes the next frame, and updates `is_frozen`."""
        sample = frame.pixels[:: max(1, len(frame.pixels) // 60)].copy()
        is_stamped = frame.stamp is not None and self._stamp is not None
        self._has_clock = is_stamped and (self._has_clock or frame.stamp != self._stamp)
        if self._has_clock and not self._is_sensor:
            is_repeat = frame.stamp == self._stamp
        else:
            is_same = np.array_equal(sample, self._sample)
            is_repeat = is_same and bool(((sample > 0) & (sample < 255)).any())
        if not is_repeat:
            self._since, self._run = frame.time, 0
        self._sample, self._stamp = sample, frame.stamp
        self._run += 1
        self.is_frozen = self._run >= FROZEN_FRAMES and frame.time - self._since >= self._seconds
