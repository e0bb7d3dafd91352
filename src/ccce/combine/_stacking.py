"""Any scikit-learn classifier as a combiner."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from ccce._inputs.profiles import read_for_scoring
from ccce._inputs.values import check_values, routes
from ccce.combine._base import BaseCombiner
from ccce.combine._training import TrainingSet


class Stacking(BaseCombiner):
    """Trains a classifier on the flattened profiles. It has no scorer and no model file: pickle it.

    Parameters
    ----------
    estimator : scikit-learn classifier with `predict_proba`
    {shared parameters}

    Attributes
    ----------
    estimator_ : the fitted clone of `estimator`
    """

    def __init__(
        self,
        estimator: Any,
        *,
        classes: ArrayLike | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
    ):
        super().__init__(classes=classes, missing=missing, n_jobs=n_jobs)
        self.estimator = estimator

    def _fit(self, data: TrainingSet) -> Any:
        if not data.in_memory:
            raise TypeError("Stacking cannot fit on a Dask array: call .compute(), or use another combiner.")
        if not hasattr(self.estimator, "predict_proba"):
            raise TypeError(f"Stacking needs predict_proba, which {self.estimator!r} lacks.")
        if data.has_weights and not has_fit_parameter(self.estimator, "sample_weight"):
            raise TypeError(f"{self.estimator!r} cannot take sample_weight.")
        rows = data.all_rows()
        weights = {"sample_weight": rows.weights} if data.has_weights else {}
        self.estimator_ = clone(self.estimator).fit(
            rows.flat.astype(np.float64), data.classes[rows.labels], **weights
        )
        return self.estimator_

    def _keep(self, fits: list[Any], data: TrainingSet) -> None:
        self._estimators_ = fits

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Class probabilities of shape (n_rows, n_classes), in float64."""
        check_is_fitted(self)
        profiles = read_for_scoring(X, self.model_names_, self.n_models_, self.classes_)
        profiles = np.asarray(profiles, np.float64)
        absent = check_values(profiles, self.model_names_, len(self._estimators_) > 1)
        answer = np.zeros((len(profiles), len(self.classes_)))
        for rows, kept, index in routes(np.clip(profiles, 0, 1), absent):
            estimator = self._estimators_[index]
            columns = np.searchsorted(self.classes_, estimator.classes_)
            answer[np.ix_(rows, columns)] = estimator.predict_proba(kept.reshape(len(kept), -1))
        return answer

    def predict(self, X: Any) -> NDArray:
        """The label of each row's largest probability; the first class wins a tie."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def supports(self, X: Any) -> NDArray[np.float64]:
        """The same as `predict_proba`."""
        return self.predict_proba(X)
