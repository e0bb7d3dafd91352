"""What the fits of LogPool and SoftCCCE share: their sample, their ridge, and a bias for classes and gaps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, lambertw, xlogy

from ccce.combine._statistics import LabelledProfiles, sums_by_group
from ccce.combine._training import TrainingSet
from ccce.serving._record import Record, Rule
from ccce.serving._scorer import Scorer

# A pool has at most a few thousand parameters, and stops improving well before this many rows.
MAX_ROWS = 100_000
# A fit may hold this much, or as much as its input where that is in memory.
MIN_WORDS = 1 << 26
# The chance that gaps which are all at random are taken for evidence; and the ridge on that evidence.
ABSENCE_LEVEL, ABSENCE_RIDGE = 0.05, 1.0


def pool_sample(data: TrainingSet, words_per_row: int, seed: int) -> LabelledProfiles:
    """As many rows as a regression needs and can hold, at so many four-byte words a row."""
    words = max(MIN_WORDS, data.n_rows * data.n_models * data.n_classes if data.can_hold_all_rows else 0)
    return data.sample(min(MAX_ROWS, max(256, words // words_per_row)), seed)


def teaching_rows(data: TrainingSet) -> float:
    """The rows outside the largest class: only they can teach a pool anything."""
    return data.n_rows - data.class_rows.max()


def ridge_strength(n_teaching_rows: float) -> float:
    return 5 * (1 + 50 / (n_teaching_rows + 1))


def answers_per_row(data: TrainingSet) -> float:
    return data.answered.sum() / data.n_rows if data.has_gaps else data.n_models


def rarity(data: TrainingSet) -> NDArray[np.float64]:
    """Each class's share over an even one, up to 1. Having no row at all says little, and counts as 1."""
    shares = np.maximum(data.class_weights, 1e-6) / data.n_rows
    return np.where(data.class_rows > 0, np.minimum(1, shares * data.n_classes), 1)


class Biases:
    """A pool's features that every class weighs for itself: 1, and each gap that says something of the label.

    `classes` are those in the fit: one without a row stays out, since the shared weights would bend to rule
    it out. It gets them as they are, and its bias from `lower_unseen_classes`.
    """

    def __init__(self, data: TrainingSet, rows: LabelledProfiles, ridge: float) -> None:
        self.classes = np.flatnonzero(data.class_rows)
        self.columns = self.classes if len(self.classes) < data.n_classes else slice(None)
        self.labels = np.searchsorted(self.classes, rows.labels)
        self._n_models, self._n_classes = data.n_models, data.n_classes
        self._gaps, self._places = np.empty((len(rows.labels), 0), bool), np.arange(0)
        if rows.absent is not None or rows.lacks is not None:
            kept = np.zeros(rows.profiles.shape[:2], bool) if rows.absent is None else rows.absent
            gaps = kept if rows.lacks is None else np.hstack([kept, rows.lacks])
            self._places = _telling_gaps(gaps, rows)
            self._gaps = gaps[:, self._places]
        self._means = (
            np.average(self._gaps, axis=0, weights=rows.weights) if len(self._places) else np.empty(0)
        )
        self.ridge = np.full((len(self.classes), 1 + len(self._places)), ABSENCE_RIDGE)
        self.ridge[:, 0] = ridge * rarity(data)[self.classes]

    def features(self, block: slice) -> NDArray:
        gaps = self._gaps[block]
        return np.column_stack([np.ones(len(gaps)), gaps - self._means]).astype(np.float32)

    def arrays(self, fitted: NDArray) -> dict[str, Any]:
        """The rule's bias and absence, from a row of parameters for each class in the fit."""
        bias, by_gap = np.zeros(self._n_classes), np.zeros((len(self._places), self._n_classes))
        bias[self.classes] = fitted[:, 0] - np.einsum("cg,g->c", fitted[:, 1:], self._means)
        by_gap[:, self.classes] = fitted[:, 1:].T
        kept = self._places < self._n_models
        bias += by_gap[~kept].sum(axis=0)  # every row that a fallback answers lacks its dropped models
        if not kept.any():
            return {"bias": bias}
        absence = np.zeros((self._n_models, self._n_classes))
        absence[self._places[kept]] = by_gap[kept]
        return {"bias": bias, "absence": absence}


def lower_unseen_classes(rule: Rule, data: TrainingSet, rows: LabelledProfiles) -> Rule:
    """Fits the bias b of each class without a row, by solving ridge · b + expected rows · exp(b) = 0.

    The class may never occur, or may merely have been left out, and no number of rows tells which. So the
    ridge grows with the rows expected, and the class keeps at least 57% of its odds.
    """
    unseen = data.class_rows == 0
    if not unseen.any():
        return rule
    scorer = Scorer(Record.of_rule(rule, data.n_models, data.n_classes))
    expected = np.einsum("n,nc->c", rows.weights, scorer.predict_proba(rows.with_nan)[:, unseen])
    bias = rule.arrays["bias"].copy()
    bias[unseen] = -lambertw(expected / (expected + ridge_strength(teaching_rows(data)))).real
    return rule._replace(arrays=rule.arrays | {"bias": bias})


def _telling_gaps(gaps: NDArray[np.bool_], rows: LabelledProfiles) -> NDArray[np.intp]:
    """The columns on which the labels depend, by a likelihood-ratio test with Bonferroni's correction."""
    n_rows, n_classes = len(gaps), rows.profiles.shape[2]
    weights = rows.weights * rows.weights.sum() / np.square(rows.weights).sum()  # Kish's effective size
    absent = sums_by_group(gaps.astype(np.float32, "C"), rows.labels, weights, n_classes)
    sizes = np.bincount(rows.labels, weights, n_classes)[:, None]

    def log_likelihood(counts: NDArray) -> NDArray:
        return xlogy(counts, counts).sum(axis=0) - xlogy(counts.sum(axis=0), counts.sum(axis=0))

    gain = log_likelihood(absent) + log_likelihood(np.maximum(sizes - absent, 0)) - log_likelihood(sizes)
    varies = gaps.sum(axis=0) % n_rows > 0
    chances = chdtrc(max(1, np.count_nonzero(sizes) - 1), np.maximum(2 * gain, 0))
    return np.flatnonzero(varies & (chances * varies.sum() < ABSENCE_LEVEL))
