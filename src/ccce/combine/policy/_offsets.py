"""Tunes an offset on each class's log probability, or on each label's logit, to a metric.

A few labels would pull the offsets about. So each row counts partly as its label and partly as its calibrated
probabilities, under which the best offsets are those that theory gives. The label's part grows with the rows.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, softmax

from ccce._utils.threads import Workers
from ccce.combine._sampling import draw, sampling_rates
from ccce.combine._softmax import SoftmaxRegression
from ccce.combine._statistics import sums_by_group
from ccce.combine.policy._label_metrics import ScorerMetric, count_metric
from ccce.serving._pool_sources import floored_logs

# These were chosen on the half of the sets of benchmarks/combine/decisions.py that is not held out.
# With so many rows in each of the smaller classes, labels and probabilities count alike.
EVEN_ROWS = 2000
CALIBRATION_RIDGE = 10.0  # in rows' worth of evidence that the probabilities are right as they are
CHANCE_GAIN = 2.0  # in log loss for each parameter: four times what chance gives on average
# Blends of two rows fill the gaps between the rows, where any offset would otherwise do. They have this share
# of the weight, and mix in proportions of up to so many logits.
N_BLENDS, BLEND_SHARE, BLEND_LOGITS = 1000, 0.05, 5
# The search starts from these shares of the offsets that make all classes equally common. Each sweep then
# tries to move each offset by so many of its steps.
STARTS, SWEEP_STEPS, MOVES = (0, 0.5, 1), (0.9, 0.3, 0.3, 0.1, 0.03), (-1, 1)
PRIOR_ROWS = 2  # of each class, in those offsets
MOST_MOVES, LEAST_GAIN = 8, 1e-9
MOST_OFFSET = 30.0  # which keeps scales within a record's limits
MOST_ROWS, FEWEST_ROWS, SAMPLE_VALUES = 100_000, 5000, 1 << 23


def tune_scales(
    metric: Any, probabilities: NDArray, codes: NDArray, weights: NDArray, classes: NDArray, positive: int
) -> NDArray[np.float64]:
    """The factor on each class's probability."""
    n_classes, rng, weights = len(classes), np.random.default_rng(0), weights / weights.max()
    class_rows = np.bincount(codes, minlength=n_classes)
    if len(codes) > (size := _sample_size(n_classes)):
        rates = sampling_rates(class_rows, np.bincount(codes, weights, n_classes), size)
        kept, weights = draw(codes, weights, rates, rng)
        probabilities, codes = probabilities[kept], codes[kept]
    shares = np.bincount(codes, weights, n_classes) / weights.sum()
    calibrate = _fit_calibration(probabilities, codes, weights)
    smaller_rows = (class_rows.sum() - class_rows.max()) / (n_classes - 1)
    probabilities, weights = _with_blends(probabilities, weights, rng)
    targets = calibrate(probabilities)
    _trust_labels(targets, codes[:, None] == np.arange(n_classes), smaller_rows)
    search = _ClassSearch(metric, probabilities, targets, weights, classes, class_rows > 0, positive)
    evening = np.where(class_rows > 0, -np.log((shares + PRIOR_ROWS / class_rows.sum()) / shares.max()), 0)
    # A move must gain a row's worth for each logit, where the metric's scale is known.
    least_slope = 0 if search.by_counts is None else 1 / (smaller_rows + 1)
    offsets = _climb(search, evening, range(n_classes == 2, n_classes), least_slope)
    return np.exp(np.maximum(offsets - offsets.max(), -MOST_OFFSET))


def tune_thresholds(metric: Any, probabilities: NDArray, matrix: NDArray, weights: NDArray) -> NDArray:
    """The probability above which each label is predicted."""
    positives, rng = matrix.sum(axis=0), np.random.default_rng(0)
    probabilities, weights = _with_blends(probabilities, weights / weights.max(), rng)
    targets = probabilities.copy()
    _trust_labels(targets, matrix, np.minimum(positives, len(matrix) - positives))
    search = _LabelSearch(metric, probabilities, targets, weights, positives > 0, rng)
    evening = np.where(positives > 0, -logit(np.clip(search.actual / weights.sum(), 1e-9, 1 - 1e-9)), 0)
    return expit(-_climb(search, evening, np.flatnonzero(positives).tolist(), 0))


def _sample_size(n_classes: int) -> int:
    return max(FEWEST_ROWS, min(MOST_ROWS, SAMPLE_VALUES // n_classes))


def _fit_calibration(
    probabilities: NDArray, codes: NDArray, weights: NDArray
) -> Callable[[NDArray], NDArray]:
    """A temperature, a linear term and a bias for each class: a fixed rule or a vote is not calibrated."""

    def terms(rows: NDArray) -> NDArray:
        return np.stack([floored_logs(rows), rows], axis=2)

    def inputs(block: slice) -> tuple[NDArray, NDArray]:
        return terms(probabilities[block]), np.ones((len(codes[block]), 1))

    sizes = [1, 1, probabilities.shape[1]]
    regression = SoftmaxRegression(
        inputs, codes, weights * weights.sum() / np.square(weights).sum(), Workers(1)
    )
    unchanged = np.repeat([1.0, 0, 0], sizes)
    fitted = regression.fit(
        unchanged,
        np.full(sum(sizes), CALIBRATION_RIDGE),
        lowest=np.repeat([0, 0, -np.inf], sizes),
        tolerance=1e-8,
    )
    # As in James and Stein's estimator, the change shrinks by the share of its gain that chance could give.
    gain = regression.loss_and_gradient(unchanged)[0] - regression.loss_and_gradient(fitted)[0]
    chance_gain = CHANCE_GAIN * (sum(sizes) - 1)
    power, slope, *bias = fitted + (unchanged - fitted) * chance_gain / max(gain, chance_gain)
    return lambda rows: softmax(power * floored_logs(rows) + slope * rows + bias, axis=1)


def _with_blends(
    probabilities: NDArray, weights: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    first, second = probabilities[rng.choice(len(weights), (2, N_BLENDS), p=weights / weights.sum())]
    parts = expit(rng.uniform(-BLEND_LOGITS, BLEND_LOGITS, (N_BLENDS, 1)))
    return (
        np.concatenate([probabilities, parts * first + (1 - parts) * second]),
        np.append(weights / weights.sum(), np.full(N_BLENDS, BLEND_SHARE / N_BLENDS)),
    )


def _trust_labels(targets: NDArray, truth: NDArray, n_rows: Any) -> None:
    """Moves the first rows of `targets` towards their labels."""
    targets[: len(truth)] += n_rows / (n_rows + EVEN_ROWS) * (truth - targets[: len(truth)])


def _climb(
    search: "_ClassSearch | _LabelSearch", evening: NDArray, places: Any, least_slope: float
) -> NDArray[np.float64]:
    with warnings.catch_warnings(action="ignore"):  # a trial may predict no row of some class
        values = np.nan_to_num([search.start(share * evening) for share in STARTS], nan=-np.inf)
        offsets = STARTS[values.argmax()] * evening
        best = max(-np.inf, search.start(offsets))
        for step in SWEEP_STEPS:
            for place in places:
                search.focus(place, offsets)
                for move in MOVES:
                    for _ in range(MOST_MOVES):
                        if not (value := search.value(offsets[place] + move * step)) > best + max(
                            LEAST_GAIN, least_slope * step
                        ):
                            break
                        best = value
                        offsets[place] += move * step
                search.settle(offsets[place])
    return offsets


class _ClassSearch:
    """The metric as one class's offset varies. `start` sets all, `focus` picks one and `settle` fixes it."""

    def __init__(
        self,
        metric: Any,
        probabilities: NDArray,
        targets: NDArray,
        weights: NDArray,
        classes: NDArray,
        seen: NDArray[np.bool_],
        positive: int,
    ) -> None:
        self._logs = np.log(np.maximum(probabilities, np.finfo(float).tiny))
        self._targets, self._weights, self._rows = targets, weights, np.arange(len(weights))
        self.actual = np.einsum("n,nc->c", weights, targets)
        self.by_counts = count_metric(metric, seen, positive)
        self._by_scorer = None if self.by_counts else ScorerMetric(metric, classes, positive)

    def start(self, offsets: NDArray) -> float:
        self._winners = (self._logs + offsets).argmax(axis=1)
        return self._score(self._winners)

    def focus(self, place: int, offsets: NDArray) -> None:
        """Finds each row's best other class, and the offset above which this one takes the row."""
        self._place, own = place, np.flatnonzero(self._winners == place)
        rivals = self._logs[own] + offsets
        rivals[:, place] = -np.inf
        self._winners[own] = rivals.argmax(axis=1)
        self._margins = self._logs[self._rows, self._winners] + offsets[self._winners] - self._logs[:, place]

    def value(self, offset: float) -> float:
        return self._score(np.where(offset > self._margins, self._place, self._winners))

    def settle(self, offset: float) -> None:
        self._winners[offset > self._margins] = self._place

    def _score(self, predicted: NDArray) -> float:
        weights, n_classes = self._weights, len(self.actual)
        if self._by_scorer is not None:
            confusions = sums_by_group(self._targets, predicted, weights, n_classes)
            said, truth = np.nonzero(confusions)
            return self._by_scorer(truth, said, confusions[said, truth])
        assert self.by_counts is not None
        hits = np.bincount(predicted, weights * self._targets[self._rows, predicted], n_classes)
        return self.by_counts(hits, np.bincount(predicted, weights, n_classes), self.actual, 1 + BLEND_SHARE)


class _LabelSearch:
    """Likewise for one of several labels."""

    def __init__(
        self,
        metric: Any,
        probabilities: NDArray,
        targets: NDArray,
        weights: NDArray,
        seen: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> None:
        self.actual = np.einsum("n,nl->l", weights, targets)
        self.by_counts = count_metric(metric, seen, None)
        self._by_scorer = None if self.by_counts else ScorerMetric(metric, np.arange(len(seen)), None)
        if self._by_scorer is not None:  # it sees whole rows of 0 and 1, so those are drawn from the targets
            rows = rng.choice(len(weights), FEWEST_ROWS, p=weights / weights.sum())
            probabilities, weights = probabilities[rows], np.ones(FEWEST_ROWS)
            targets = 1 * (rng.random(probabilities.shape) < targets[rows])
        self._probabilities, self._targets = np.asfortranarray(probabilities), np.asfortranarray(targets)
        self._weights, self._counts = weights, np.zeros((2, len(seen)))
        self._predicted = np.zeros(targets.shape, np.int8, order="F")

    def start(self, offsets: NDArray) -> float:
        for self._place, offset in enumerate(offsets):
            self.settle(offset)
        return self.value(offsets[-1])

    def focus(self, place: int, offsets: NDArray) -> None:
        self._place = place

    def value(self, offset: float) -> float:
        self.settle(offset)
        if self._by_scorer is not None:
            return self._by_scorer(self._targets, self._predicted, self._weights)
        assert self.by_counts is not None
        return self.by_counts(self._counts[0], self._counts[1], self.actual, 1 + BLEND_SHARE)

    def settle(self, offset: float) -> None:
        place = self._place
        self._predicted[:, place] = said = self._probabilities[:, place] > expit(-offset)
        weights = self._weights * said
        self._counts[:, place] = np.einsum("n,n->", weights, self._targets[:, place]), weights.sum()
