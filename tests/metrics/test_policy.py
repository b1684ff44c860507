import doctest

import numpy as np
import pytest
from scipy import stats

from metrics import policy
from metrics.errors import InputError
from metrics.policy import AcceptRate, CannotCertifyError, LeastCost, MaxError, Outcome

DRAWS = 3000


def slack(share):
    """Three standard errors of a share that is counted over the draws."""
    return 3 * np.sqrt(share * (1 - share) / DRAWS)


class World:
    """Scores that are uniform over equal bins of [0, 1), each bin with its own error rate."""

    def __init__(self, rates, tied=False):
        self.rates, self.tied = np.asarray(rates, dtype=float), tied

    def draw(self, rng, size):
        scores = rng.random(size)
        bins = (scores * len(self.rates)).astype(int)
        correct = rng.random(size) >= self.rates[bins]
        return (bins / len(self.rates) if self.tied else scores), correct

    def accepted_by_bin(self, threshold):
        inside = threshold * len(self.rates) - np.arange(len(self.rates))
        if self.tied:
            return 1.0 * (np.arange(len(self.rates)) / len(self.rates) < threshold)
        return np.clip(inside, 0, 1)

    def accepted(self, threshold):
        return self.accepted_by_bin(threshold).mean()

    def error(self, threshold):
        return np.average(self.rates, weights=self.accepted_by_bin(threshold))


def certified(rule, world, size):
    """Returns the threshold of each draw in which the rule gave one."""
    rng, thresholds = np.random.default_rng(1), []
    for _ in range(DRAWS):
        try:
            thresholds.append(rule.threshold(*world.draw(rng, size)))
        except CannotCertifyError:
            continue
    return thresholds


def test_docstring_example_holds():
    results = doctest.testmod(policy)
    assert results.attempted and not results.failed


@pytest.mark.parametrize(("size", "rate"), [(19, 0.95), (30, 0.9), (227, 0.95)])
def test_accept_rate_is_met_on_average_and_overshot_by_less_than_one_image(size, rate):
    world = World([0.1])
    shares = [world.accepted(t) for t in certified(AcceptRate(rate), world, size)]
    error = 3 * stats.sem(shares)
    assert len(shares) == DRAWS
    assert rate - error <= np.mean(shares) <= rate + 1 / (size + 1) + error


def test_accept_rate_is_met_with_tied_scores():
    world = World([0.1] * 7, tied=True)
    assert np.mean([world.accepted(t) for t in certified(AcceptRate(0.8), world, 40)]) >= 0.8


@pytest.mark.parametrize("percent", [7, 29, 57, 95])
def test_a_share_of_a_hundred_is_not_moved_by_rounding(percent):
    scores, correct = np.arange(99.0), np.ones(99, bool)
    threshold = AcceptRate(percent / 100).threshold(scores, correct)
    assert (scores < threshold).sum() == percent


@pytest.mark.parametrize(
    ("world", "size"),
    [
        (World([0.0505]), 227),
        (World([0.0505]), 1000),
        (World([0.0505] * 5, tied=True), 400),
        (World([0, 0, 0.02, 0.05, 0.1, 0.12, 0.3, 0.5]), 400),
        (World([0, 0, 0.02, 0.05, 0.1, 0.12, 0.3, 0.5], tied=True), 400),
        (World([0.11, 0, 0.06, 0.02, 0.09, 0.01, 0.08, 0.04]), 1000),
        (World([0, 0, 0, 0, 0.255, *[0.051] * 3]), 1000),
    ],
    ids=["flat", "flat-large", "flat-tied", "rising", "rising-tied", "wavy", "plateau"],
)
def test_error_bound_fails_no_more_often_than_its_confidence_allows(world, size):
    thresholds = certified(MaxError(0.05, confidence=0.9), world, size)
    assert thresholds
    assert sum(world.error(t) > 0.05 for t in thresholds) / DRAWS <= 0.1 + slack(0.1)


def test_the_simulation_catches_a_search_that_takes_any_passing_threshold():
    rng, counts = np.random.default_rng(1), np.arange(1, 1001)
    allowed = stats.binom.ppf(0.1, counts, 0.05) - 1
    fooled = [((rng.random(1000) < 0.0505).cumsum() <= allowed).any() for _ in range(DRAWS)]
    assert np.mean(fooled) > 0.2


def test_error_bound_is_useful_on_227_images():
    world = World([0.001] * 9 + [0.2])  # 98% accurate, with its mistakes among the least trusted.
    thresholds = certified(MaxError(0.02), world, 227)
    assert len(thresholds) > 0.8 * DRAWS
    assert np.mean([world.accepted(t) for t in thresholds]) > 0.88


def test_error_bound_serves_a_model_that_is_good_on_a_third_of_the_parts():
    world = World([0.005, 0.4, 0.4])
    thresholds = certified(MaxError(0.05), world, 2000)
    assert len(thresholds) > 0.95 * DRAWS
    assert np.mean([world.accepted(t) for t in thresholds]) > 0.3


def test_error_bound_stops_at_the_first_mistake_that_the_binomial_test_cannot_bear():
    # At 5% and 95% confidence, one mistake needs 93 images and two need 124.
    scores, correct = np.arange(200.0), np.ones(200, bool)
    correct[[10, 110]] = False
    assert (scores < MaxError(0.05).threshold(scores, correct)).sum() == 110


def test_six_samples_cannot_certify_one_percent_and_the_number_needed_is_enough():
    # 0.99 ** 299 is the first power below 0.05, and one more image places the threshold.
    with pytest.raises(CannotCertifyError, match=r"Cannot certify.* from 6 .* at least 300 are"):
        MaxError(0.01).threshold(np.arange(6.0), [True] * 6)
    with pytest.raises(CannotCertifyError, match="at least 300 are"):
        MaxError(0.01).threshold(np.arange(299.0), [True] * 299)
    assert MaxError(0.01).threshold(np.arange(300.0), [True] * 300) > 299


def test_eighteen_samples_cannot_certify_an_accept_rate_of_95_percent():
    with pytest.raises(CannotCertifyError, match="at least 19 are needed"):
        AcceptRate().threshold(np.arange(18.0), [True] * 18)


def test_refusal_says_whether_more_images_would_help():
    scores = np.arange(200.0)
    with pytest.raises(CannotCertifyError, match=r"1 of the 150 most trusted.* about [\d,]+ valid"):
        MaxError(0.02).threshold(scores, scores != 3)
    with pytest.raises(CannotCertifyError, match=r"15 of the 150 most trusted.* better model"):
        MaxError(0.02).threshold(scores, scores % 10 != 0)


def test_equal_scores_are_accepted_together_whatever_the_order_of_the_rows():
    correct = np.arange(4000) >= 20
    assert MaxError(0.05).threshold(np.zeros(4000), correct) > 0
    assert MaxError(0.05).threshold(np.zeros(4000), correct[::-1]) > 0


def test_least_cost_comes_near_the_true_optimum():
    rng, rule, normal = np.random.default_rng(2), LeastCost(10, 1, 0.1), stats.norm

    def true_cost(t):
        right, wrong, unknown = normal.cdf(t), normal.cdf(t - 2), normal.cdf(t - 3)
        known = 0.95 * (1 - right) + 0.05 * (10 * wrong + 1 - wrong)
        return 0.9 * known + 0.1 * (10 * unknown + 1 - unknown)

    thresholds = []
    for _ in range(DRAWS):
        correct = rng.random(1000) >= 0.05
        scores = rng.normal(2.0 * ~correct)
        thresholds.append(rule.threshold(scores, correct, rng.normal(3, size=200)))
    best = true_cost(np.linspace(-3, 6, 1000)).min()
    assert true_cost(np.array(thresholds)).mean() < 1.04 * best


def test_more_unknown_parts_lower_the_cheapest_threshold():
    scores, correct, unknown = [1, 2, 4, 5], [True] * 4, [3, 7]
    assert LeastCost(10, 1, 0.01).threshold(scores, correct, unknown) == 6
    assert LeastCost(10, 1, 0.5).threshold(scores, correct, unknown) == 2.5


def test_least_cost_refuses_what_it_cannot_or_need_not_decide():
    with pytest.raises(InputError, match="needs examples of unknown parts"):
        LeastCost(10, 1, 0.1).threshold([1, 2], [True, True])
    with pytest.raises(InputError, match="checking every part by hand"):
        LeastCost(10, 1).threshold([1, 2], [False, True])


@pytest.mark.parametrize("rule", [AcceptRate(0.5), MaxError(0.2), LeastCost(10, 1)], ids=str)
def test_a_nan_score_is_never_accepted(rule):
    scores, correct = np.append(np.full(10, np.nan), np.arange(90.0)), np.ones(100, bool)
    threshold = rule.threshold(scores, correct)
    assert np.isfinite(threshold)
    assert Outcome.of(threshold, scores[:10], correct[:10]).accepted == 0
    with pytest.raises(InputError):
        rule.threshold(np.full(100, np.nan), correct)


def test_outcome_accepts_only_below_the_threshold():
    outcome = Outcome.of(0.3, [0.3, 0.1, 0.2, 0.9], [True, True, False, False])
    assert outcome == Outcome(images=4, accepted=2, wrong=1)


@pytest.mark.parametrize(
    ("rule", "values"),
    [
        (AcceptRate, [95]),
        (AcceptRate, [1.0]),
        (MaxError, [0.0]),
        (MaxError, [0.02, float("nan")]),
        (LeastCost, [0, 1]),
        (LeastCost, [1, 1, 1]),
    ],
)
def test_settings_out_of_range_are_refused(rule, values):
    with pytest.raises(InputError, match=f"={values[-1]}|={values[0]}"):
        rule(*values)
