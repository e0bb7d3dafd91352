"""The promise of `max_error`, by simulation."""

import numpy as np
import pytest
from combine.examples import calibrated
from scipy.stats import binom

import ccce
from ccce.combine.policy._error_bound import ErrorBound, ErrorCurve

N_RUNS, CONFIDENCE = 200, 0.8
MOST_MISSES = binom.ppf(0.99, N_RUNS, 1 - CONFIDENCE)


def least_confidence(confidences, wrong, groups=None, max_error=0.1):
    return ErrorBound(ErrorCurve(confidences, wrong), groups, max_error, CONFIDENCE).least_confidence()


@pytest.mark.parametrize(
    ("chance_of_error", "least_share"),
    [
        (lambda sure: 1 - sure, 0.25),
        (lambda sure: np.minimum(1, 3 * (1 - sure)), 0.03),
        (lambda sure: np.full_like(sure, 0.101), 0),
        (lambda sure: np.where(sure > 0.98, 0.5, 0.02 + 0.3 * (sure < 0.7)), 0.4),
    ],
    ids=["calibrated", "overconfident", "just too high throughout", "worst where surest"],
)
def test_the_true_error_passes_the_bound_no_more_often_than_stated(chance_of_error, least_share, rng):
    population, misses, shares = np.linspace(0.5, 1, 20_001), 0, []
    for _ in range(N_RUNS):
        sure = rng.choice(population, 2000)
        answered = population[population >= least_confidence(sure, rng.random(2000) < chance_of_error(sure))]
        misses += len(answered) and chance_of_error(answered).mean() > 0.1
        shares.append(len(answered) / len(population))
    assert misses <= MOST_MISSES
    assert np.mean(shares) >= least_share


def test_copies_of_a_row_are_no_evidence_once_they_are_grouped(rng):
    misses = np.zeros(2)
    for _ in range(N_RUNS):
        sure = rng.uniform(0.5, 1, 150)
        rows = sure.repeat(20), (rng.random(150) < 0.11).repeat(20)
        misses += [least_confidence(*rows, groups) <= 1 for groups in (np.arange(3000) // 20, None)]
    assert misses[0] <= MOST_MISSES < misses[1]


def test_a_few_large_groups_cannot_hide_their_errors(rng):
    groups = np.append(np.arange(2000), np.arange(2000) // 100 + 2000)
    sure, chances = rng.uniform(0.9, 1, 4000), np.where(groups < 2000, 0.02, 0.3)
    assert least_confidence(sure, rng.random(4000) < chances, groups) > 1
    assert least_confidence(sure, rng.random(4000) < 0.02, groups) == 0


@pytest.mark.parametrize("combiner", [ccce.SoftCCCE(random_state=0), ccce.FixedRule()], ids=repr)
def test_a_refitted_policy_keeps_the_promise_and_answers_nearly_what_hindsight_does(combiner):
    (X, y), (new, new_y) = calibrated(4000, [0.5, 0.3, 0.2]), calibrated(30_000, [0.5, 0.3, 0.2], 1)
    policy = ccce.DecisionPolicy(combiner, max_error=0.05).fit(X**0.3, y)
    wrong, answered = policy.predict(new**0.3) != new_y, ~policy.defers(new**0.3)
    errors = np.cumsum(wrong[np.argsort(-new.max(axis=(1, 2)))]) / np.arange(1, 30_001)
    assert wrong[answered].mean() <= 0.05
    assert answered.sum() > 0.7 * np.flatnonzero(errors <= 0.05).max()
    assert policy.answered_share_ == pytest.approx(answered.mean(), abs=0.03)
    assert policy.n_rows_needed_ == 0


def test_too_few_rows_defer_all_and_say_how_many_it_would_take():
    def fit(n_rows):
        y = np.arange(n_rows) % 2
        return ccce.DecisionPolicy(ccce.FixedRule(), max_error=0.01).fit(np.eye(2)[y][:, None], y)

    with pytest.warns(UserWarning, match=r"every row is deferred. It would take about \d+ more"):
        policy = fit(100)
    assert policy.defers(np.eye(2)[:, None]).all()
    assert policy.answered_share_ == 0
    assert 0.99 ** (100 + policy.n_rows_needed_) < 0.05
    assert fit(100 + policy.n_rows_needed_).answered_share_ == 1
    with pytest.warns(UserWarning, match="every row is deferred"):
        fit(95 + policy.n_rows_needed_)


def test_no_number_of_rows_helps_a_model_that_is_sure_and_wrong(rng):
    X, y = np.eye(2)[rng.integers(2, size=(500, 1))], rng.integers(2, size=500)
    with pytest.warns(UserWarning, match="would not help"):
        assert ccce.DecisionPolicy(ccce.FixedRule(), max_error=0.1).fit(X, y).n_rows_needed_ is None


def test_weights_must_be_equal_but_for_zeros():
    (X, y), policy = calibrated(1000, [0.5, 0.5]), ccce.DecisionPolicy(ccce.FixedRule(), max_error=0.1)
    with pytest.raises(ValueError, match="equal sample weights"):
        policy.fit(X, y, 1 + y)
    kept = np.arange(1000) < 700
    assert policy.fit(X, y, 3.0 * kept).min_confidence_ == policy.fit(X[kept], y[kept]).min_confidence_
