"""Finds the least confidence above which the error is at most `max_error`, at a stated level.

This is Learn then Test (A. Angelopoulos et al., arXiv:2110.01652). Thresholds are fixed in advance, and each
is tested for too high an error, from the strictest down. A test that passes hands its share of the level on
to the next, and one that fails loses it. That bounds the chance that any test passes wrongly (B. Wiens, "A
fixed sequence Bonferroni procedure for testing multiple endpoints", Pharmaceutical Statistics, 2003).
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, expit, logit, logsumexp, ndtr

from ccce.combine._statistics import number_groups

# From a confidence of exactly 1 to one below an even share of the most classes, and then 0.
LOGITS = np.arange(3700, -1201, -1) / 100
THRESHOLDS = np.append(expit(LOGITS), 0)
DEFER_ALL = 2.0
# Tests get new shares of the level so many logits apart. The shares fall off as a Cauchy density of that
# width from 1 - max_error, where calibrated probabilities give the strongest evidence.
START_SPACING = 0.75
# The shares of its wealth that a test of groups stakes on each. The best depends on the groups' variance.
STAKES = np.array([0.95, 0.6, 0.3, 0.12, 0.04])
MOST_GROWTH, GROWTH_STEPS = 1e6, 12


class ErrorCurve:
    """The rows that each threshold answers, and their errors."""

    def __init__(self, confidences: NDArray, wrong: NDArray[np.bool_]) -> None:
        self.order = np.argsort(-confidences, kind="stable")
        counts = np.searchsorted(-confidences[self.order], -THRESHOLDS, side="right")
        self.answered, self.of_threshold = np.unique(counts, return_inverse=True)
        self.wrong = wrong[self.order]
        self.errors = self.totals(self.wrong)

    def totals(self, values: NDArray) -> NDArray:
        """Of the rows that are answered, from values in order of falling confidence."""
        return np.append(0, np.cumsum(values))[self.answered]

    @property
    def points(self) -> NDArray[np.float64]:
        """The shares answered, and the errors among them."""
        some = self.answered > 0
        return np.array([self.answered[some] / len(self.order), self.errors[some] / self.answered[some]])


class ErrorBound:
    def __init__(
        self, curve: ErrorCurve, groups: NDArray | None, max_error: float, confidence: float
    ) -> None:
        self._curve, self._max_error = curve, max_error
        self._shares = ((1 - confidence) * _start_shares(max_error)).tolist()
        self._by_group: tuple[NDArray, NDArray] | None = None
        if groups is not None and len(np.unique(groups)) < len(groups):
            self._by_group = _group_evidence(curve, number_groups(groups[curve.order])[1], max_error)

    def least_confidence(self, growth: float = 1) -> float:
        """With `growth`, as if there were so many times the rows, and they went as these did."""
        level, least = 0.0, DEFER_ALL
        p_values = self._p_values(growth)[self._curve.of_threshold].tolist()
        for threshold, share, p_value in zip(THRESHOLDS.tolist(), self._shares, p_values, strict=True):
            level += share
            if level and p_value <= level:
                least = threshold
            else:
                level = 0.0
        return least

    def rows_needed(self) -> int | None:
        """How many more it would take to answer any, or None if no number would do."""
        low, high = 1.0, MOST_GROWTH
        if self.least_confidence(high) == DEFER_ALL:
            return None
        for _ in range(GROWTH_STEPS):
            middle = (low * high) ** 0.5
            low, high = (middle, high) if self.least_confidence(middle) == DEFER_ALL else (low, middle)
        return int(np.ceil((high - 1) * len(self._curve.order)))

    def _p_values(self, growth: float) -> NDArray[np.float64]:
        if self._by_group is not None:
            log_wealths, deviates = self._by_group
            log_wealth = logsumexp(growth * log_wealths, axis=0) - np.log(len(STAKES))
            return np.maximum(np.exp(-np.maximum(log_wealth, 0)), ndtr(deviates * growth**0.5))
        right, errors = growth * (self._curve.answered - self._curve.errors), growth * self._curve.errors
        # The binomial chance of so few errors, as in Clopper and Pearson's interval.
        return np.where(right > 0, betainc(np.maximum(right, 1), errors + 1, 1 - self._max_error), 1)


def _start_shares(max_error: float) -> NDArray[np.float64]:
    starts = np.round((LOGITS + logit(max_error)) / START_SPACING + 0.5)  # changes at each start
    is_start = np.diff(starts, prepend=starts[0] + 1) != 0
    shares = is_start / (1 + starts**2)
    return np.append(shares / shares.sum(), 0)


def _group_evidence(curve: ErrorCurve, groups: NDArray, max_error: float) -> tuple[NDArray, NDArray]:
    """Two tests of the groups' excess: their errors less `max_error` for each row that is answered.

    The first counts groups alike and holds for any number of them: it bets against each one's mean excess (I.
    Waudby-Smith and A. Ramdas, arXiv:2010.09686). The second counts rows alike, so that a few large groups
    cannot hide their errors. It is a normal deviate, since no finite bound exists for groups of any size.
    """
    excess, sizes, by_group = curve.wrong - max_error, np.bincount(groups), np.argsort(groups, kind="stable")
    running = np.cumsum(excess[by_group])
    after = np.empty(len(groups))  # its group's excess, once this row is answered
    after[by_group] = running - np.append(0, running)[np.cumsum(sizes) - sizes].repeat(sizes)
    before, most = after - excess, sizes[groups] * (1 - max_error)
    log_wealths = [
        curve.totals(np.log1p(-stake * after / most) - np.log1p(-stake * before / most)) for stake in STAKES
    ]
    spreads = np.sqrt(np.maximum(curve.totals(after**2 - before**2), 1e-12))
    return np.array(log_wealths), curve.totals(excess) / spreads
