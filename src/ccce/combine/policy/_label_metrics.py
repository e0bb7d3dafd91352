"""Scores of predicted labels: the usual ones from counts, and any other through its scikit-learn scorer."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

from ccce.combine._fold_scores import NEED_A_POSITIVE_CLASS

# It takes each class's or label's weight of hits, of predictions and of true rows, and the weight of all
# rows.
CountMetric = Callable[[NDArray, NDArray, NDArray, float], float]

# Each is a ratio, as a function of those three counts.
RATIOS: dict[str, Callable[..., tuple[NDArray, NDArray]]] = {
    "f1": lambda hits, predicted, actual: (2 * hits, predicted + actual),
    "jaccard": lambda hits, predicted, actual: (hits, predicted + actual - hits),
    "precision": lambda hits, predicted, actual: (hits, predicted),
    "recall": lambda hits, predicted, actual: (hits, actual),
}
SAME_FOR_CLASSES = {"accuracy": "recall_micro", "balanced_accuracy": "recall_macro"}
TINY = 1e-300
# A scorer that takes no weights gets so many rows, repeated in proportion to theirs.
REPEATED_ROWS = 20_000


def count_metric(metric: Any, seen: NDArray[np.bool_], positive: int | None) -> CountMetric | None:
    """A quick form of the metric, if there is one. `positive` is None where rows have several labels.

    Means run over the classes that are `seen`.
    """
    if not isinstance(metric, str):
        return None
    if positive is None and metric == "balanced_accuracy":
        return lambda *counts: _label_balance(*counts)[seen].mean()
    if positive is not None and metric == "matthews_corrcoef":
        return _matthews
    name, _, average = (metric if positive is None else SAME_FOR_CLASSES.get(metric, metric)).partition("_")
    if not average and (positive is None or len(seen) == 2):
        average, seen = "macro", seen if positive is None else np.arange(2) == positive
    if name not in RATIOS or average not in ("micro", "macro", "weighted"):
        return None

    def score(hits: NDArray, predicted: NDArray, actual: NDArray, mass: float) -> float:
        above, below = RATIOS[name](hits, predicted, actual)
        if average == "micro":
            return above.sum() / (below.sum() + TINY)
        weights = seen if average == "macro" else actual
        return (weights * above / (below + TINY)).sum() / (weights.sum() + TINY)

    return score


def _label_balance(hits: NDArray, predicted: NDArray, actual: NDArray, mass: float) -> NDArray:
    return (hits / (actual + TINY) + 1 - (predicted - hits) / (mass - actual + TINY)) / 2


def _matthews(hits: NDArray, predicted: NDArray, actual: NDArray, mass: float) -> float:
    spreads = (mass**2 - np.square(predicted).sum()) * (mass**2 - np.square(actual).sum())
    return (hits.sum() * mass - (predicted * actual).sum()) / np.sqrt(max(spreads, 1e-12 * mass**4))


class Predictions(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its own prediction."""

    def __init__(self, classes: NDArray) -> None:
        self.classes = self.classes_ = classes

    def predict(self, X: NDArray) -> NDArray:
        return X


class ScorerMetric:
    """Calls a scorer with true and predicted codes, or 0/1 matrices, that stand for weighted rows."""

    def __init__(self, metric: Any, classes: NDArray, positive: int | None) -> None:
        self._scorer, self._labels = get_scorer(metric), classes
        if positive is None:
            self._labels = np.arange(2)
        elif isinstance(metric, str) and metric in NEED_A_POSITIVE_CLASS and len(classes) == 2:
            self._labels = 1 * (np.arange(2) == positive)
        self._classifier = Predictions(
            np.eye(len(classes), dtype=int) if positive is None else np.sort(self._labels)
        )
        codes = np.arange(len(classes)) if positive is not None else self._classifier.classes
        try:
            self._call(codes, codes)
        except AttributeError as error:
            raise ValueError(
                f"metric must score predicted labels, as 'f1_macro' does, but {metric!r} needs more: {error}"
            ) from None
        try:
            self._takes_weights = self._call(codes, codes, sample_weight=np.ones(len(codes))) is not None
        except TypeError:
            self._takes_weights = False

    def __call__(self, truth: NDArray, predicted: NDArray, weights: NDArray) -> float:
        if self._takes_weights:
            return self._call(truth, predicted, sample_weight=weights)
        ends = np.round(np.cumsum(weights) / weights.sum() * REPEATED_ROWS).astype(np.intp)
        times = np.diff(ends, prepend=0)
        return self._call(truth.repeat(times, axis=0), predicted.repeat(times, axis=0))

    def _call(self, truth: NDArray, predicted: NDArray, **keywords: Any) -> float:
        with config_context(enable_metadata_routing=False):
            return float(
                self._scorer(self._classifier, self._labels[predicted], self._labels[truth], **keywords)
            )
