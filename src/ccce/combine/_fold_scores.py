"""scikit-learn's scorers, applied to probabilities that are already computed."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

DEFAULT_METRICS = ("neg_log_loss", "accuracy")
# These are defined on a fold that lacks a class, but learn the classes from the labels that they are given.
NEED_EVERY_LABEL = ("neg_brier_score", "top_k_accuracy", "d2_log_loss_score", "d2_brier_score")
# These look for the label 1 or take the larger label, and get the positive class under both names. Every
# other scorer gets the labels themselves, whose values may matter to it.
NEED_A_POSITIVE_CLASS = (
    *("f1", "precision", "recall", "jaccard", "average_precision", "neg_brier_score", "d2_brier_score"),
    *("positive_likelihood_ratio", "neg_negative_likelihood_ratio"),
)
UNDEFINED_WITHOUT_A_CLASS = ("roc_auc", "average_precision")


def read_scoring(scoring: Any) -> dict[str, Any]:
    """Each metric's scorer name or callable."""
    if isinstance(scoring, str) or callable(scoring):
        scoring = {scoring if isinstance(scoring, str) else "score": scoring}
    elif not isinstance(scoring, Mapping):
        names = (
            DEFAULT_METRICS if scoring is None else sorted(scoring) if isinstance(scoring, set) else scoring
        )
        if not all(isinstance(name, str) for name in names):
            raise TypeError("A list of metrics holds scorer names. For callables, pass {name: scorer}.")
        scoring = {name: name for name in names}
    if not scoring or not all(callable(get_scorer(scorer)) for scorer in scoring.values()):
        raise ValueError(f"scoring must hold scorer names or callables, got {scoring!r}.")
    return {str(metric): scorer for metric, scorer in scoring.items()}


class Answers(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its own answer, so that one prediction serves every scorer."""

    def __init__(self, classes: NDArray, ties_to_last: bool = False) -> None:
        self.classes = self.classes_ = classes
        self.ties_to_last = ties_to_last  # where the columns were reversed

    def predict_proba(self, X: NDArray) -> NDArray:
        return X

    def predict(self, X: NDArray) -> NDArray:
        return self.classes[~X[:, ::-1].argmax(axis=1) if self.ties_to_last else X.argmax(axis=1)]


class FoldScorer:
    """Scores answers for the test rows of one fold."""

    def __init__(
        self, codes: NDArray, weights: NDArray | None, classes: NDArray, pos_label: int | None
    ) -> None:
        self._codes, self._weights, self._classes = codes, weights, classes
        labels = classes.tolist()
        self._positive = pos_label if pos_label is not None else labels.index(1) if 1 in labels else 1
        self._absent = np.flatnonzero(np.bincount(codes, minlength=len(classes)) == 0)

    def of_rows(self, rows: NDArray) -> "FoldScorer":
        weights = None if self._weights is None else self._weights[rows]
        return FoldScorer(self._codes[rows], weights, self._classes, self._positive)

    def __call__(self, scorer: Any, answers: NDArray) -> float:
        # scikit-learn's checks of these two would take longer than most combiners' fits.
        if scorer == "accuracy":
            return float(np.average(answers.argmax(axis=1) == self._codes, weights=self._weights))
        if scorer == "neg_log_loss":
            tiny = np.finfo(np.float64).eps
            likelihoods = np.clip(answers[np.arange(len(answers)), self._codes], tiny, 1 - tiny)
            return float(np.average(np.log(likelihoods), weights=self._weights))
        if not len(self._absent):
            return self._ask(scorer, answers, self._codes, self._weights)
        if isinstance(scorer, str) and scorer.startswith(UNDEFINED_WITHOUT_A_CLASS):
            return np.nan
        codes, weights, n_classes = self._codes, self._weights, len(self._classes)
        if scorer in NEED_EVERY_LABEL:  # a weightless row stands for each absent class
            weights = np.append(np.ones(len(codes)) if weights is None else weights, 0.0 * self._absent)
            answers = np.vstack([answers, np.full((len(self._absent), n_classes), 1 / n_classes)])
            codes = np.append(codes, self._absent)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # compare warns once
            return self._ask(scorer, answers, codes, weights)

    def _ask(self, scorer: Any, answers: NDArray, codes: NDArray, weights: NDArray | None) -> float:
        classes, reverses = self._classes, False
        if scorer in NEED_A_POSITIVE_CLASS and len(classes) == 2:
            classes, reverses = np.arange(2), self._positive == 0
            if reverses:
                answers, codes = np.ascontiguousarray(answers[:, ::-1]), 1 - codes
        keywords = {} if weights is None else {"sample_weight": weights}
        with config_context(enable_metadata_routing=False):
            return float(get_scorer(scorer)(Answers(classes, reverses), answers, classes[codes], **keywords))
