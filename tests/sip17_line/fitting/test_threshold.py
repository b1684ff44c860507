"""What sets a fit's threshold, on scores and features that the tests draw."""

import numpy as np
import pytest

from metrics.policy import AcceptRate, MaxError
from sip17_core.errors import Sip17Error
from sip17_line.exports.outcomes import Judged
from sip17_line.fitting.examples import repeats
from sip17_line.fitting.score.scales import Scale
from sip17_line.fitting.threshold import basis


def chosen(scores, **more):
    """Returns the default rate and threshold for out-of-fold scores of one class."""
    names = np.array(["a"] * len(scores))
    unseen = Judged(names, names, np.asarray(scores, float))
    policy, held, _ = basis.choose(None, basis.Evidence(unseen[:0], unseen, ["a"], **more))
    return policy.accept_rate, policy.threshold(held.scores, held.correct)


def test_a_weak_model_hands_parts_to_a_person_unless_a_rate_is_given():
    parts = np.array(["bar", "disc", "ring", "ring"] * 50)
    labels = np.where((np.arange(200) >= 120) & (parts == "disc"), "ring", parts)
    held = Judged(parts, labels, np.arange(200.0))
    evidence = basis.Evidence(held, held[np.arange(0)], ["bar", "disc", "ring"])
    policy, _, notes = basis.choose(None, evidence)
    outcome = held.outcome(policy.threshold(held.scores, held.correct))
    assert outcome["accepted"] > 120
    assert outcome["wrong"] <= 0.02 * outcome["accepted"]
    assert "Add photos of 'disc', 'ring', in" in notes.warnings[0].text
    assert basis.choose(AcceptRate(0.95), evidence).policy == AcceptRate(0.95)


def test_without_out_of_fold_scores_only_a_reviewed_class_may_be_absent():
    parts = np.array(["bar", "disc"] * 30)
    held = Judged(parts, parts, np.arange(60.0))
    splits = (held, held[np.arange(0)], ["bar", "disc", "new"])
    assert "no image of 'new'" in basis.choose(None, basis.Evidence(*splits, ["new"]))[2].advice[0]
    for policy, new in ((None, []), (MaxError(0.1), ["new"])):
        with pytest.raises(Sip17Error, match="no image of 'new'"):
            basis.choose(policy, basis.Evidence(*splits, new))


def test_a_threshold_from_few_frames_allows_for_how_a_new_frame_differs():
    noise, frames = np.random.default_rng(0).normal(size=240), np.arange(240) // 40
    assert chosen(noise, blocks=frames)[0] <= 0.96 < chosen(noise + 1.5 * frames, blocks=frames)[0]


def test_a_stray_photo_does_not_set_the_threshold_and_the_promise_says_so():
    scores = np.linspace(0, 1, 30)
    assert chosen(scores) == (0.95, pytest.approx(1))
    assert chosen([*scores[:-1], 9]) == (0.93, pytest.approx(scores[-2]))


def test_labels_move_the_threshold_below_damaged_parts_or_up_to_good_ones():
    scores, far = np.arange(1.0, 200), np.full(5, 300.0)
    assert chosen(scores, damaged=far)[0] == 0.95
    assert chosen(scores, damaged=np.array([181.0, 300]))[0] == 0.9
    assert chosen(scores, damaged=np.array([20.0, 300]))[0] == 0.95  # It would cost nearly all.
    assert chosen(scores, damaged=far, reviewed=np.array([193.5, 250]))[0] == 0.97
    assert chosen(scores, damaged=far - 107, reviewed=np.array([193.5]))[0] == 0.95
    assert chosen(scores, reviewed=np.array([193.5]))[0] == 0.95  # Nothing says that it is safe.


def test_a_class_that_varies_much_gets_its_share_beside_classes_that_vary_little():
    rng, labels = np.random.default_rng(0), np.arange(2000) % 4
    old, new = (rng.normal(size=2000) * np.where(labels, 1, 4) + 3 * (labels == 0) for _ in "ab")
    scale = Scale.fit(old, labels, 4)
    shares = np.bincount(labels, scale(new, labels) < 1) / 500
    assert shares == pytest.approx([0.9] * 4, abs=0.05)
    assert np.mean(Scale.fit(old, None, 4)(new, labels)[labels == 0] < 1) < 0.7
    alike = Scale.fit(rng.normal(size=48), labels[:48], 4)
    assert np.ptp(alike.centre) == 0


def test_repeats_of_a_few_parts_count_as_those_few():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 30)
    looped = rng.normal(size=(5, 64))[np.arange(30) % 5] + 0.1 * rng.normal(size=(30, 64))
    uniform = 3 + 0.1 * rng.normal(size=(30, 64))  # As alike as repeats, but no two more so.
    found = repeats.find(np.r_[looped, uniform], labels)
    assert repeats.needed(np.array(["plug", "cap"])[labels], found) == {"plug": 4}
    assert (repeats.to_hold_out(found, labels) == found).all()
    assert len(set(repeats.to_hold_out(np.arange(60) % 2, 0 * labels))) == 60  # Two faces.
    assert len(set(repeats.joined(found, np.minimum(np.arange(60), 30)))) == 5 + 1
