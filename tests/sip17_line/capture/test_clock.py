"""When a frame was taken, which frames are lost, and whether a camera is frozen."""

import numpy as np
import pytest

from sip17_line.capture import clock
from sip17_line.capture.frames import Frame
from sip17_line.capture.freezes import FreezeDetector
from sip17_tfds.errors import DataError

PIXELS = np.full((4, 4), 99, np.uint8)
TAKEN = 100 + np.arange(500) / 25


def errors(arrivals, stamps, taken=TAKEN):
    """Returns how much later than the truth each frame is dated."""
    pairs = enumerate(zip(arrivals, stamps, strict=True))
    dated = list(clock.dated(Frame(PIXELS, came, n, stamp) for n, (came, stamp) in pairs))
    assert (np.diff([frame.time for frame in dated]) >= 0).all()
    return np.array([frame.time - taken[frame.number] for frame in dated])


@pytest.mark.parametrize("pace", [1, 0.999, 1.001, None])
def test_frames_that_a_stall_holds_back_do_not_pass_for_new(pace):
    arrivals = TAKEN + np.random.default_rng(0).uniform(0, 0.01, len(TAKEN))
    arrivals[200:225] = TAKEN[225] - 0.001 * np.arange(25, 0, -1)
    wrong = errors(arrivals, [pace and pace * (taken + 5000) for taken in TAKEN])
    assert len(wrong) >= 499 and np.abs(wrong).max() < 0.03


def test_frames_that_piled_up_while_the_stream_opened_are_left_out():
    wrong = errors(np.maximum(TAKEN, TAKEN[30]), TAKEN - 100)
    assert len(wrong) == 469 and np.abs(wrong).max() < 1e-6


@pytest.mark.parametrize("jump", [-3600, 3600])
def test_setting_the_cameras_clock_changes_nothing(jump):
    assert np.abs(errors(TAKEN, TAKEN + jump * (TAKEN > 110))).max() < 1e-6


def test_frames_that_fall_ever_further_behind_are_a_fault():
    with pytest.raises(DataError, match="seconds late; lower its frame rate"):
        errors(100 + 1.5 * (TAKEN - 100), TAKEN)


@pytest.mark.parametrize(
    ("steps", "lost"),
    [([1] * 20 + [6] + [1] * 5 + [3], 7), ([1] * 20 + [2] * 20, 0), ([1] * 20 + [250, 1], 0)],
    ids=["gaps", "dim light", "an outage"],
)
def test_lost_frames_are_counted_by_their_stamps(steps, lost):
    counter = clock.LossCounter()
    frames = (Frame(PIXELS, 0, stamp=stamp) for stamp in np.cumsum(steps) / 25)
    assert sum(map(counter.lost_before, frames)) == lost


@pytest.mark.parametrize(
    ("level", "stamp", "is_frozen"),
    [
        (lambda n: 99, lambda n: n, False),
        (lambda n: 99 + n % 2, lambda n: min(n, 5), True),
        (lambda n: 99, lambda n: None, True),
        (lambda n: 99 + n % 2, lambda n: None, False),
        (lambda n: 99 + n % 2, lambda n: 0, False),
        (lambda n: 0, lambda n: None, False),
    ],
    ids=["idle", "stamps stand", "one picture", "noise", "no clock", "dark"],
)
def test_a_frozen_stream_is_told_from_an_idle_belt(level, stamp, is_frozen):
    detector = FreezeDetector(2)
    for n in range(100):
        detector.see(Frame(np.full((4, 4), level(n), np.uint8), n / 25, stamp=stamp(n)))
        assert not (detector.is_frozen and n < 50)
    assert detector.is_frozen == is_frozen
    detector.see(Frame(PIXELS + 9, 4, stamp=None if stamp(0) is None else 500))
    assert not detector.is_frozen
