"""The numbers of a live camera's frames, when some are lost or held up."""

import time

import numpy as np
import pytest

from sip17_line.capture import cameras
from sip17_line.capture.numbering import Numbering


def numbered(arrivals, stamps=False):
    """Takes each true number's time of arrival in periods. Returns the errors, and the loss."""
    numbering, rng, errors = Numbering(), np.random.default_rng(0), []
    for true, periods in arrivals.items():
        moment, stamp = (periods + rng.uniform(0, 0.1)) / 30, true / 30 if stamps else None
        errors += [number - own for number, own in numbering.add(true, moment, stamp)]
    assert len(errors) == len(arrivals)
    return set(errors), numbering.lost


@pytest.mark.parametrize("stamps", [False, True])
@pytest.mark.parametrize("lost", [0, 2, 10, 25, 75])
def test_a_dropout_leaves_its_gap(lost, stamps):
    assert numbered({n: n for n in range(200) if not 60 <= n < 60 + lost}, stamps) == ({0}, lost)


@pytest.mark.parametrize("stamps", [False, True])
@pytest.mark.parametrize(("first", "kept"), [(60, 25), (60, 4), (0, 25)])
def test_a_burst_from_a_buffer_is_no_loss_but_what_it_could_not_hold_is(first, kept, stamps):
    arrivals = {n: n for n in range(200) if not first + kept <= n < first + 25}
    arrivals |= {first + n: first + 24 + 0.1 * n / kept for n in range(kept)}
    assert numbered(arrivals, stamps) == ({0}, 25 - kept)


def test_a_camera_counts_lost_frames_as_skipped(monkeypatch):
    monkeypatch.setattr(cameras, "MOST_DELAY", 1000)
    sent, start = [*range(30), *range(50, 55)], time.monotonic() - 10

    def shots():
        yield from (cameras.Shot(np.zeros((4, 4), np.uint8), start + n / 30) for n in sent)

    with cameras.Camera(cameras.Source("test", shots)) as camera:
        assert [camera.take(30).number for _ in sent] == sent and camera.skipped == 20
