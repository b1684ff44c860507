import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from sip17_line.exports import drift
from sip17_line.exports.baseline import baseline, measured_baselines
from sip17_line.exports.pictures import measure

RADII = {"small": 14, "medium": 24, "large": 36}


def photo(label, rng, scale=1.0):
    picture = Image.new("L", (96, 96), int(rng.integers(190, 230)))
    r = scale * RADII[label] * rng.uniform(0.9, 1.1)
    ImageDraw.Draw(picture).ellipse((48 - r, 48 - r, 48 + r, 48 + r), int(rng.integers(0, 90)))
    return picture


def pixels(values):
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


FAULTS = {
    "sharpness": lambda label, rng: photo(label, rng).filter(ImageFilter.GaussianBlur(4)),
    "brightness": lambda label, rng: photo(label, rng).point(lambda value: value // 2),
    "size": lambda label, rng: photo(label, rng, 0.8),
    "colour": lambda label, rng: pixels(np.asarray(photo(label, rng))[..., None] * [1.1, 1, 0.85]),
    "noise": lambda label, rng: pixels(photo(label, rng) + rng.normal(0, 4, (96, 96))),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def monitor(rng):
    labels = list(RADII) * 70
    usual = measured_baselines([measure(photo(label, rng)) for label in labels], labels)
    return drift.Monitor((10, 210), usual | baseline("score", rng.normal(size=210), labels))


def run(monitor, rng, count, shoot=photo, rejects=0.05, score=0.0, classes=tuple(RADII)):
    """Returns the names of all alarms that stood at any time."""
    pool = [(label, measure(shoot(label, rng))) for label in classes * 30]
    names = set()
    for i in rng.integers(len(pool), size=count):
        monitor.add(pool[i][0], rng.random() < rejects, rng.normal(score), pool[i][1])
        names |= {alarm.name for alarm in monitor.alarms()}
    return names


def test_a_slightly_worse_day_and_a_run_of_one_class_raise_nothing(monitor, rng):
    assert run(monitor, rng, 5000, rejects=0.09, score=0.3) == set()
    assert run(monitor, rng, 300, classes=("small",)) == set()


@pytest.mark.parametrize("name", FAULTS)
def test_a_camera_fault_raises_its_own_alarm_within_100_parts_and_clears(monitor, rng, name):
    run(monitor, rng, 200)
    assert run(monitor, rng, 100, FAULTS[name]) == {name}
    run(monitor, rng, 100)
    assert monitor.alarms() == []


def test_a_burst_that_is_over_before_a_window_is_full_raises_no_late_alarm(monitor, rng):
    run(monitor, rng, 30, score=50)
    assert run(monitor, rng, 100) == set()


@pytest.mark.parametrize("afterwards", [0.0, 0.7, 1.1])
def test_scores_that_are_high_but_under_the_limit_do_not_revive_a_burst(monitor, afterwards):
    for score in [50] * 30 + [afterwards] * 100:
        monitor.add("small", False, score)
        assert monitor.alarms() == []


def test_unknown_parts_raise_the_reject_alarm_and_a_long_fault_clears_soon(monitor, rng):
    assert run(monitor, rng, 200, rejects=0.25) == {"reject_rate"}
    assert "cause is not known" in monitor.alarms()[0].cause
    run(monitor, rng, 2000, rejects=1)
    run(monitor, rng, 200)
    assert monitor.alarms() == []


def test_rejects_in_the_dark_are_blamed_on_the_light(monitor, rng):
    run(monitor, rng, 100, FAULTS["brightness"], rejects=0.9, score=3)
    light, rejects, score = monitor.alarms()
    assert 48 <= int(light.message.split()[2].rstrip("%")) <= 52 and "darker" in light.message
    assert "brightness" in rejects.cause and "brightness" in score.cause


def test_a_lamp_that_is_a_tenth_dimmer_is_named(monitor, rng):
    def dimmer(label, rng):
        return photo(label, rng).point(lambda value: 0.9 * value)

    run(monitor, rng, 100)
    assert run(monitor, rng, 80, dimmer) == {"brightness"}


def test_a_large_change_is_named_with_its_first_rejects_and_its_repair_shows_soon(monitor, rng):
    run(monitor, rng, 100)
    run(monitor, rng, 12, FAULTS["brightness"], rejects=1)
    assert [alarm.name for alarm in monitor.alarms()][:1] == ["brightness"]
    run(monitor, rng, 100, FAULTS["brightness"], rejects=1)
    run(monitor, rng, 20, rejects=0)
    assert [alarm.recovering for alarm in monitor.alarms()] == [True, True]


def test_the_score_is_not_said_to_recover_while_a_new_part_keeps_coming(monitor, rng):
    def recovering_after(is_new):
        monitor.add("small", is_new, rng.normal(6 * is_new))
        return {alarm.name: alarm.recovering for alarm in monitor.alarms()}

    said = [recovering_after(is_new) for is_new in rng.random(500) < 0.45]
    assert {each["score"] for each in said if "score" in each} == {False}
    assert any(recovering_after(False).get("score") for _ in range(drift.WINDOW))


def test_an_alarm_stands_while_many_parts_are_not_in_full_view(monitor, rng):
    for _ in range(15):
        for _ in range(3):
            monitor.add_flawed("cut by the edge")
        run(monitor, rng, 1)
    (alarm,) = monitor.alarms()
    assert (alarm.name, "cut by the edge" in alarm.cause) == ("framing", True)
    run(monitor, rng, 60)
    assert monitor.alarms() == []


def test_an_old_export_watches_its_reject_rate_alone(rng):
    monitor = drift.Monitor((3, 60), {})
    assert monitor.watched == ["reject_rate"]
    assert run(monitor, rng, 100, FAULTS["brightness"], rejects=0.6) == {"reject_rate"}


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (5000, 4)])
def test_any_picture_has_finite_measures(size):
    assert np.isfinite(measure(Image.new("RGB", size))).all()
