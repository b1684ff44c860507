"""Interlacing and flicker are undone, and what only resembles them is left alone."""

import numpy as np
import pytest

from sip17_line.capture.frames import Frame
from sip17_line.capture.restoring import restored

ROWS = np.arange(180)[:, None, None]
TIMES = range(50)


def belt(time):
    pixels = np.full((180, 240, 3), (140.0, 150, 160))
    left = round(8 * time) % 200
    pixels[60:120, left : left + 40] = (30, 60, 200)
    return pixels


def filmed(scene, noise=1.5):
    random = np.random.default_rng(0)
    noisy = (scene(time) + random.normal(0, noise, (180, 240, 1)) for time in TIMES)
    return [Frame(pixels.clip(0, 255).astype(np.uint8), 0) for pixels in noisy]


@pytest.mark.parametrize("channels", [np.s_[:], 1], ids=["colour", "grey"])
@pytest.mark.parametrize(
    "scene",
    [
        lambda t: np.where(ROWS % 2, belt(t + 0.5), belt(t)),
        lambda t: belt(t) * (1 + 0.1 * np.sin(2 * np.pi * (ROWS / 55 + 0.13 * t))),
        lambda t: belt(t) * (1 + 0.1 * np.sin(2 * np.pi * t / 3)),
    ],
    ids=["interlaced", "bands", "pulse"],
)
def test_a_fault_is_undone(scene, channels):
    faulty = [Frame(f.pixels[..., channels].copy(), 0) for f in filmed(scene, noise=0.5)]

    def error(frames):
        return np.std([frames[t].pixels - belt(t)[..., channels] for t in TIMES[30:]])

    assert error(list(restored(faulty))) < error(faulty) / 3


def test_evening_out_leaves_no_band_where_wide_parts_pass():
    def busy(time):
        is_part = (abs(ROWS - 90) < 30) & ((np.arange(240)[:, None] + 17 * time) % 240 < 140)
        return np.where(is_part & (time > 10), 100.0, np.full(3, 150))

    frames = filmed(lambda t: busy(t) * (1 + 0.1 * np.sin(2 * np.pi * (ROWS / 55 + 0.13 * t))))
    *_, last = restored(frames)
    assert np.abs((last.pixels - busy(TIMES[-1])).mean(axis=(1, 2))).max() < 4


@pytest.mark.parametrize(
    ("scene", "noise"),
    [
        (belt, 10),
        (lambda t: belt(t) * (1 - 0.01 * t), 1.5),
        (lambda t: belt(t) * (1 if t < 20 else 0.5), 1.5),
        (lambda t: belt(t) - 40 * ((ROWS + 5 * t) % 12 < 6), 1.5),
        (lambda t: belt(t) - 40 * ((ROWS + 7 * t) % 90 < 12), 1.5),
        (lambda t: belt(t) - 40 * (ROWS % 2), 1.5),
    ],
    ids=["noise", "fading", "switched", "ribs", "cleats", "fine stripes"],
)
def test_a_sound_video_is_not_touched(scene, noise):
    frames = filmed(scene, noise)
    assert list(restored(frames)) == frames


def test_frames_may_change_their_size():
    frames = [Frame(np.zeros(shape, np.uint8), 0) for shape in [(90, 120, 3), (60, 80), (1, 1)] * 2]
    assert list(restored(frames)) == frames
