"""Members for rows with several labels: fitting any classifier on a 0/1 matrix, and reading its output."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from ccce._inputs.containers import count_rows, to_array, to_numbers
from ccce._inputs.multilabel import dense, positive_columns
from ccce._inputs.raw_profiles import Columns
from ccce._utils.estimators import fresh_copy
from ccce.ensemble._members import METHODS, Member, PlacedOutput


def fit_on_matrix(estimator: Any, X: Any, matrix: NDArray, arguments: dict[str, Any]) -> Any:
    """A fitted copy. Nothing in an estimator's interface says whether it takes a matrix, so it is tried."""
    varying = np.flatnonzero(matrix.min(axis=0) < matrix.max(axis=0))
    try:
        if len(varying) < matrix.shape[1]:  # many classifiers refuse a label that is always the same
            return LabelSubsets(estimator, [varying] * (len(varying) > 0)).fit(X, matrix, **arguments)
        fitted = fresh_copy(estimator)
        fitted.fit(X, matrix, **arguments)
    except ValueError:
        return LabelSubsets(estimator, list(varying[:, None])).fit(X, matrix, **arguments)
    return fitted


def _by_label(estimator: Any, output: Any) -> Any:
    return positive_columns(dense(output), getattr(estimator, "classes_", None))


def _estimator_has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


class LabelSubsets(ClassifierMixin, BaseEstimator):
    """Fits a copy of `estimator` on each subset of the labels. Any other label is always the same."""

    def __init__(self, estimator: Any, subsets: list[NDArray]) -> None:
        self.estimator = estimator
        self.subsets = subsets

    def fit(self, X: Any, y: NDArray, **arguments: Any) -> Self:
        """A subset of one label is an ordinary `y`."""
        self.estimators_ = [fresh_copy(self.estimator) for _ in self.subsets]
        for estimator, labels in zip(self.estimators_, self.subsets, strict=True):
            estimator.fit(X, y[:, labels if len(labels) > 1 else labels[0]], **arguments)
        self.classes_, self.constants_ = np.arange(y.shape[1]), y[0].copy()
        return self

    def _gather(self, method: str, X: Any, constants: NDArray) -> NDArray:
        values = np.tile(constants, (count_rows(X), 1))
        for estimator, labels in zip(self.estimators_, self.subsets, strict=True):
            own = to_array(_by_label(estimator, getattr(estimator, method)(X)), "Its output")
            values[:, labels] = own.reshape(len(values), -1)[:, -len(labels) :]
        return values

    @_estimator_has("predict_proba")
    def predict_proba(self, X: Any) -> NDArray:
        """Each label's probability."""
        return self._gather("predict_proba", X, self.constants_.astype(np.float64))

    @_estimator_has("decision_function")
    def decision_function(self, X: Any) -> NDArray:
        """Each label's score, which is infinite for a label that is always the same."""
        return self._gather("decision_function", X, np.where(self.constants_, np.inf, -np.inf))

    @_estimator_has("predict")
    def predict(self, X: Any) -> NDArray:
        """A 0/1 matrix."""
        return self._gather("predict", X, self.constants_)


@dataclass(frozen=True)
class LabelMember(Member):
    """Its columns are those of `y`. Predictions of 0 and 1 count as probabilities."""

    @classmethod
    def of(cls, name: str, estimator: Any, classes: NDArray, *, fitted_here: bool = False) -> "Member":
        is_score = not hasattr(estimator, METHODS["proba"]) and hasattr(estimator, METHODS["score"])
        columns = Columns(f"member {name!r}", "score" if is_score else "proba")
        return cls(name, estimator, classes, columns, True, fitted_here)

    def output(self, X: Any, n_rows: int) -> PlacedOutput:
        kind = self.kind if hasattr(self.estimator, METHODS[self.kind]) else "label"
        values = to_numbers(self._ask(kind, X), f"The output of {self.columns.what}")
        self._check_shape(values, (n_rows, len(self.classes)))
        return PlacedOutput(self.columns, values)

    def _call(self, method: str, X: Any) -> Any:
        return _by_label(self.estimator, super()._call(method, X))
