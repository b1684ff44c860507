"""The tracker, on boxes whose true parts are known."""

import collections

import numpy as np
import pytest

from sip17_line.capture.frames import Frame
from sip17_line.reasons import Code
from sip17_line.vision.detections import Detection
from sip17_line.vision.tracking import Tracker

VIEW = (0, 0, 640, 480)


def row(count, size=80, gap=20):
    """Like parts at even distances, which is where one is most easily taken for the next."""
    return np.array([(-size, 200, 0, 200 + size)] * count) - np.outer(
        np.arange(count) * (size + gap) + 10, (1, 0, 1, 0)
    )


def seen(box, flaw=None):
    shown = np.clip(box, 0, VIEW[2:] * 2)
    is_cut = bool((shown != box).any())
    if (shown[2:] - shown[:2]).min() > 8:
        return Detection(tuple(shown.tolist()), Code.CUT if is_cut else flaw, is_cut=is_cut)
    return None


def follow(scenes, every=1, change=lambda number, found: found, shades=None):
    """Returns the number of the frame, the true part and the best sight of each decision."""
    tracker, decided = Tracker(), []
    for number in range(0, len(scenes), every):
        pixels = np.full((480, 640), 200, np.uint8)
        found = list(filter(None, map(seen, scenes[number])))
        for left, top, right, bottom in (part.box for part in found):
            pixels[top:bottom, left:right] = shades[number] if shades else 40
        for part in tracker.see(Frame(pixels, number / 30, number), change(number, found), VIEW):
            best = part.views[0]
            apart = abs(np.array(scenes[best.frame.number]) - best.found.box).sum(axis=1)
            decided.append((number, int(apart.argmin()), best.found))
    return decided


def moving(boxes, steps):
    return [boxes + np.array([moved, 0, moved, 0]) for moved in np.cumsum(steps)]


def order(decided):
    return [part for _, part, _ in decided]


@pytest.mark.parametrize("speed", [7, 25, 60])
def test_close_like_parts_are_decided_once_whole_and_in_order(speed):
    decided = follow(moving(row(12), [speed] * (2000 // speed)))
    assert order(decided) == list(range(12))
    assert not any(found.is_cut for *_, found in decided)


@pytest.mark.parametrize("turn", [(2, 1, 0, 3), (1, 0, 3, 2)], ids=["leftwards", "downwards"])
def test_the_belt_may_run_any_way(turn):
    scenes = [scene[:, turn] for scene in moving(row(8), [30] * 60)]
    if turn[0] == 2:
        scenes = [scene * (-1, 1, -1, 1) + (640, 0, 640, 0) for scene in scenes]
    assert order(follow(scenes)) == list(range(8))


@pytest.mark.parametrize("stop", [8, 9, 11, 13])
def test_a_belt_that_stops_dead_and_starts_again_repeats_no_part(stop):
    steps = ([55] * stop + [0] * 15) * 5
    assert order(follow(moving(row(14), steps))) == list(range(14))


def test_a_belt_that_backs_up_repeats_no_part_that_stayed_in_view():
    assert order(follow(moving(row(3), [20] * 25 + [-20] * 8 + [20] * 40))) == [0, 1, 2]


@pytest.mark.parametrize("every", [2, 3])
def test_skipped_frames_lose_no_part(every):
    assert order(follow(moving(row(12, gap=60), [20] * 130), every)) == list(range(12))


def test_a_part_half_in_view_waits_for_the_belt():
    ((number, _, found),) = follow(moving(row(1), [10] * 5 + [0] * 60 + [10] * 80))
    assert number > 65 and not found.flaw


def test_a_part_that_is_never_whole_is_still_decided_with_its_flaw():
    ((_, _, found),) = follow(moving(np.array([(-90, -30, -10, 50)]), [20] * 50))
    assert found.flaw == Code.CUT


def test_a_handful_at_rest_is_decided_once_though_a_hand_covers_it():
    tray = np.array([(x, y, x + 50, y + 50) for x in range(40, 600, 70) for y in (100, 200, 300)])

    def cover(number, found):
        return [Detection(VIEW, Code.BLIND)] if 40 < number < 80 else found

    assert sorted(order(follow([tray] * 120, change=cover))) == list(range(len(tray)))


def test_a_part_at_rest_that_the_finder_loses_for_seconds_is_not_decided_again():
    scenes = [np.array([(200, 200, 300, 300)])] * 200
    assert len(follow(scenes, change=lambda number, found: found * (number % 100 < 20))) == 1


def test_another_part_in_the_same_place_is_decided_too():
    scenes = [np.array([(200, 200, 300, 300)])] * 60
    assert len(follow(scenes, shades=[40] * 30 + [250] * 30)) == 2


def test_a_shadow_that_enters_and_fades_is_no_part():
    def fading(number, found):
        return found if number < 9 else []

    assert follow(moving(row(1), [12] * 60), change=fading) == []


def test_flickers_pieces_and_merges_of_a_frame_or_two_change_nothing():
    rng, kinds = np.random.default_rng(0), collections.Counter()

    def spoil(number, found):
        whole = [part for part in found if not part.is_cut]
        if len(whole) < 2 or number % 3:
            return found
        kinds[kind := rng.integers(4)] += 1
        at = rng.integers(len(whole) - 1)
        (left, top, right, bottom), behind = whole[at].box, whole[at + 1]
        rest = [part for part in found if part is not whole[at]]
        return [
            rest,
            [*found, Detection((x := int(rng.integers(600)), 400, x + 30, 430))],
            [
                *rest,
                Detection((left, top, right, top + 45)),
                Detection((left, top + 50, right, bottom)),
            ],
            [
                *(p for p in rest if p is not behind),
                Detection((behind.box[0], top, right, bottom), Code.TOUCHING),
            ],
        ][kind]

    decided = follow(moving(row(40), [25] * 200), change=spoil)
    assert order(decided) == list(range(40)) and len(kinds) == 4
    assert {(f.box[2] - f.box[0], f.box[3] - f.box[1], f.flaw) for *_, f in decided} == {
        (80, 80, None)
    }


def test_stains_that_stand_still_do_not_hold_up_the_parts():
    stains = np.array([(x, 20, x + 30, 50) for x in (100, 300, 500)])
    scenes = [np.vstack([scene, stains]) for scene in moving(row(6, 40, 300), [50] * 60)]
    assert sorted(order(follow(scenes))) == list(range(9))


def test_after_a_long_gap_a_moving_belt_shows_other_parts():
    tracker, scenes, decided = Tracker(), moving(row(1), [20] * 30), []
    for start, shown in (0, scenes[:24]), (500, scenes[24:]):
        for number, scene in enumerate(shown, start):
            frame = Frame(np.zeros((480, 640), np.uint8), number / 30, number)
            decided += tracker.see(frame, list(filter(None, map(seen, scene))), VIEW)
    assert len(decided) == 2


def test_parts_that_leave_and_come_back_on_a_reversed_belt_pass_again():
    decided = follow(moving(row(3), [30] * 40 + [0] * 9 + [-30] * 40))
    assert order(decided) == [0, 1, 2, 2, 1, 0]


def test_parts_that_grow_and_speed_up_towards_the_camera_are_decided_once():
    def scene(number):
        depths = 12 + 0.9 * np.arange(12) - 0.18 * number
        scale = 1 / depths[depths > 1.5, None]
        return (np.array([2400, -150, 2640, 150]) * scale + (-250, 240, -250, 240)).astype(int)

    assert len(follow([*map(scene, range(125))])) == 12


def test_a_part_that_is_missed_round_the_middle_is_decided_once():
    scenes = moving(row(3, gap=150), [10] * 130)

    def hide(number, found):
        return [part for part in found if not 220 < part.box[0] < 380]

    assert order(follow(scenes, change=hide)) == [0, 1, 2]


def test_a_part_has_its_number_time_and_place():
    tracker, parts = Tracker(), []
    for number, left in enumerate(range(500, 0, -20)):
        frame = Frame(np.zeros((480, 640), np.uint8), number / 10)
        parts += tracker.see(frame, [Detection((left, 100, left + 40, 140))], VIEW)
    assert [(p.number, p.time, p.across, p.along) for p in parts] == [(1, 1.0, 0.25, 0.5)]
