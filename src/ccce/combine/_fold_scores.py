"""scikit-learn's scorers, applied to probabilities that are already computed."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import average_precision_score, get_scorer, roc_auc_score

Decide = Callable[[NDArray], NDArray]  # from probabilities to the codes of the predictions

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


def default_positive(pos_label: int | None, classes: NDArray) -> int:
    """The place of the class that binary scorers call positive."""
    labels = classes.tolist()
    return pos_label if pos_label is not None else labels.index(1) if 1 in labels else 1


class Answers(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its own probabilities, so that one prediction serves every scorer."""

    def __init__(self, classes: NDArray, decide: Decide) -> None:
        self.classes = self.classes_ = classes
        self.decide = decide

    def predict_proba(self, X: NDArray) -> NDArray:
        return X

    def predict(self, X: NDArray) -> NDArray:
        codes = self.decide(X)
        return self.classes[codes] if codes.ndim == 1 else codes


class FoldScorer:
    """Scores answers for the test rows of one fold. With several labels, `codes` is their 0/1 matrix."""

    def __init__(
        self, codes: NDArray, weights: NDArray | None, classes: NDArray, pos_label: int | None
    ) -> None:
        self._codes, self._weights, self._classes = codes, weights, classes
        self._positive = default_positive(pos_label, classes)

    def of_rows(self, rows: NDArray) -> "FoldScorer":
        weights = None if self._weights is None else self._weights[rows]
        return FoldScorer(self._codes[rows], weights, self._classes, self._positive)

    def __call__(self, scorer: Any, answers: NDArray, decide: Decide) -> float:
        if self._codes.ndim == 2:
            return self._score_labels(scorer, answers, decide)
        # scikit-learn's checks of these two would take longer than most combiners' fits.
        if scorer == "accuracy":
            return float(np.average(decide(answers) == self._codes, weights=self._weights))
        if scorer == "neg_log_loss":
            return self._mean_log(answers[np.arange(len(answers)), self._codes])
        absent = np.flatnonzero(np.bincount(self._codes, minlength=len(self._classes)) == 0)
        if not len(absent):
            return self._ask(scorer, answers, decide, self._codes, self._weights)
        if isinstance(scorer, str) and scorer.startswith(UNDEFINED_WITHOUT_A_CLASS):
            return np.nan
        codes, weights, n_classes = self._codes, self._weights, len(self._classes)
        if scorer in NEED_EVERY_LABEL:  # a weightless row stands for each absent class
            weights = np.append(np.ones(len(codes)) if weights is None else weights, 0.0 * absent)
            answers = np.vstack([answers, np.full((len(absent), n_classes), 1 / n_classes)])
            codes = np.append(codes, absent)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # compare warns once
            return self._ask(scorer, answers, decide, codes, weights)

    def _score_labels(self, scorer: Any, answers: NDArray, decide: Decide) -> float:
        matrix = self._codes
        if scorer == "neg_log_loss":  # scikit-learn's would take each row's labels for one class
            return self._mean_log(np.where(matrix, answers, 1 - answers))
        if scorer in UNDEFINED_WITHOUT_A_CLASS:  # their mean is over the labels that this fold can judge
            varies = matrix.min(axis=0) < matrix.max(axis=0)
            function = roc_auc_score if scorer == "roc_auc" else average_precision_score
            return (
                function(matrix[:, varies], answers[:, varies], sample_weight=self._weights)
                if varies.any()
                else np.nan
            )
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of labels without a row here
            classifier = Answers(np.eye(matrix.shape[1], dtype=int), decide)
            return _call(scorer, classifier, answers, matrix, self._weights)

    def _mean_log(self, likelihoods: NDArray) -> float:
        tiny = np.finfo(np.float64).eps
        return float(np.average(np.log(np.clip(likelihoods, tiny, 1 - tiny)), 0, self._weights).mean())

    def _ask(
        self, scorer: Any, answers: NDArray, decide: Decide, codes: NDArray, weights: NDArray | None
    ) -> float:
        classifier = Answers(self._classes, decide)
        if scorer in NEED_A_POSITIVE_CLASS and len(self._classes) == 2:
            classifier = Answers(np.arange(2), decide)
            if self._positive == 0:
                answers, codes = np.ascontiguousarray(answers[:, ::-1]), 1 - codes
                classifier.decide = lambda reversed_answers: 1 - decide(reversed_answers[:, ::-1])
        return _call(scorer, classifier, answers, classifier.classes[codes], weights)


def _call(scorer: Any, classifier: Answers, answers: NDArray, y: NDArray, weights: NDArray | None) -> float:
    keywords = {} if weights is None else {"sample_weight": weights}
    with config_context(enable_metadata_routing=False):
        return float(get_scorer(scorer)(classifier, answers, y, **keywords))
