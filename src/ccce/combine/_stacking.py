"""Any scikit-learn classifier as a combiner."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn import config_context
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from ccce._inputs.containers import to_array
from ccce._inputs.profiles import read_for_scoring
from ccce._inputs.reading import Reading
from ccce._inputs.values import check_values, routes, to_probabilities
from ccce._utils.estimators import HoldsEstimators
from ccce._utils.folds import with_group_splits
from ccce.combine._base import BaseCombiner
from ccce.combine._coded_labels import fit_classifier, map_eval_sets, trained_columns
from ccce.combine._fit_arguments import check_no_resampler, for_rows, weight_parameters
from ccce.combine._statistics import number_groups
from ccce.combine._training import TrainingSet
from ccce.serving._pool_sources import fill_gaps


class _Table(NamedTuple):
    """Makes an estimator's features. `absent` has a column for every model, dropped ones too."""

    models: NDArray[np.intp]
    flagged: NDArray[np.intp]  # the models whose absence is a feature
    prior: NDArray

    def __call__(self, profiles: NDArray, absent: NDArray) -> NDArray[np.float64]:
        kept = np.clip(profiles[:, self.models], 0, 1)
        kept[absent[:, self.models]] = 0
        return self.of_kept(kept, absent)

    def of_kept(self, profiles: NDArray, absent: NDArray) -> NDArray[np.float64]:
        if absent.any():
            profiles = fill_gaps(profiles, absent[:, self.models], self.prior)
        return np.hstack([profiles.reshape(len(profiles), -1), absent[:, self.flagged]], dtype=np.float64)


class Stacking(HoldsEstimators, BaseCombiner):
    """Trains a classifier on the flattened profiles. It has no scorer and no model file: pickle it.

    An absent model gets the mean of the others. Each model that training rows lacked also gets a column,
    after the profile, that is 1 where it is absent.

    Parameters
    ----------
    estimator : scikit-learn classifier with `predict_proba`
    {shared parameters}

    Attributes
    ----------
    estimator_ : the fitted clone of `estimator`
        One that takes only the codes 0, 1, 2, ... as labels, as XGBoost does, is wrapped to answer in labels.
    {shared attributes}

    References
    ----------
    D. Wolpert, "Stacked Generalization", Neural Networks 5(2), 1992.

    Examples
    --------
    >>> import ccce
    >>> outputs = {"net": [0.9, 0.8, 0.3, 0.1], "boost": [0.6, 0.4, 0.7, 0.2]}
    >>> y = ["spam", "spam", "ham", "ham"]
    >>> from sklearn.linear_model import LogisticRegression
    >>> ccce.Stacking(LogisticRegression()).fit(outputs, y).score(outputs, y)
    1.0
    """

    def __init__(
        self,
        estimator: Any,
        *,
        kind: Any = "proba",
        pos_label: Any = None,
        classes: ArrayLike | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
    ):
        super().__init__(kind=kind, pos_label=pos_label, classes=classes, missing=missing, n_jobs=n_jobs)
        self.estimator = estimator

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit on outputs that the models gave for rows they were not trained on.

        Parameters
        ----------
        X : array of shape (n_rows, n_models, n_classes), mapping, or frame
            As for the other combiners.
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional
            Reaches every step of a pipeline that takes it.
        groups : array-like of shape (n_rows,), optional
            An estimator with a `cv` gets splits that keep each group whole. One whose `fit` names `groups`
            gets them.
        **params
            Go to the estimator's `fit`. Each X of an ``eval_set`` holds outputs too, or flattened profiles.
        """
        return self._fit_outputs(X, y, sample_weight, groups, params=params)

    def _fit(self, data: TrainingSet, params: dict[str, Any] | None = None, features: Any = None) -> Any:
        if not data.in_memory:
            raise TypeError("Stacking cannot fit on a Dask array: call .compute(), or use another combiner.")
        if not hasattr(self.estimator, "predict_proba"):
            raise TypeError(f"Stacking needs predict_proba, which {self.estimator!r} lacks.")
        rows, numbers, n_given = data.numbered_rows()
        absent = np.zeros((len(numbers), data.n_all_models), bool)
        absent[:, data.models] = False if rows.absent is None else rows.absent
        if rows.lacks is not None:
            absent[:, np.delete(np.arange(data.n_all_models), data.models)] = rows.lacks
        table = _Table(data.models, np.flatnonzero(absent.any(axis=0)), data.class_weights / data.n_rows)

        def flatten(X: Any, y: Any) -> tuple[NDArray, Any]:
            if np.shape(X)[1:] == (data.n_all_models * data.n_classes,):
                X = np.reshape(X, (-1, data.n_all_models, data.n_classes))
            else:
                X = _read_profiles(X, data.names, data.classes, data.reading)
            return table(X, check_values(X, data.names, data.n_all_models * data.allows_gaps)), y

        arguments = map_eval_sets(for_rows(params or {}, numbers, n_given), flatten)
        if data.has_weights:
            if (keys := weight_parameters(self.estimator)) is None:
                raise TypeError(f"{self.estimator!r} cannot take sample_weight.")
            check_no_resampler(self.estimator, "The estimator")
            arguments = dict.fromkeys(keys, rows.weights) | arguments
        X = beside_features(
            table.of_kept(rows.profiles, absent), None if features is None else features[numbers]
        )
        self._takes_features_ = features is not None
        estimator, labels = self.estimator, data.classes[rows.labels]
        if rows.groups is not None:
            groups = number_groups(rows.groups)[1]
            estimator = with_group_splits(estimator, X, labels, groups)
            arguments = (
                {"groups": groups} | arguments if has_fit_parameter(estimator, "groups") else arguments
            )
        with config_context(enable_metadata_routing=False):  # the arguments are addressed to their steps
            self.estimator_ = fit_classifier(estimator, X, labels, arguments, data.classes)
        return self.estimator_, table

    def _keep(self, fits: dict[tuple[int, ...], Any], data: TrainingSet, reading: Reading) -> None:
        self._fits_, self._reading_ = fits, reading
        self._class_shares_ = data.class_shares if data.allows_gaps else None

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Class probabilities of shape (n_rows, n_classes), in float64."""
        return self._predict_proba(X, None)

    def _predict_proba(self, X: Any, features: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        if self._takes_features_ and features is None:
            raise ValueError(
                "This was fitted with passthrough=True, and needs the features: ask its ensemble."
            )
        profiles = _read_profiles(X, self.model_names_, self.classes_, self._reading_)
        shares, fits = self._class_shares_, list(self._fits_.values())
        absent = check_values(profiles, self.model_names_, 0 if shares is None else self.n_models_)
        answer = np.zeros((len(profiles), len(self.classes_)))
        answer[absent.all(axis=1)] = 0 if shares is None else shares
        for index, rows in routes(absent, list(self._fits_)):
            estimator, table = fits[index]
            flat = table(profiles[rows], absent[rows])
            flat = beside_features(flat, None if features is None else features[rows])
            known = np.asarray(estimator.classes_)
            own = trained_columns(to_array(estimator.predict_proba(flat), "The estimator's output"), known)
            answer[np.ix_(rows, np.searchsorted(self.classes_, known))] = own
        return answer

    def predict(self, X: Any) -> NDArray:
        """The label of each row's largest probability; the first class wins a tie."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def supports(self, X: Any) -> NDArray[np.float64]:
        """The same as `predict_proba`."""
        return self.predict_proba(X)


def _read_profiles(
    X: Any, names: tuple[str, ...] | None, classes: NDArray, reading: Reading
) -> NDArray[np.float64]:
    values, raw = read_for_scoring(X, names, classes, reading)
    return np.asarray(to_probabilities(reading, None, values) if raw else values, np.float64)


def read_features(X: Any) -> Any:
    """A table whose rows can be indexed, to go beside flattened profiles."""
    features = X.tocsr() if sparse.issparse(X) else to_array(X, "X")
    if features.ndim != 2:
        raise ValueError(f"passthrough needs X to be a table of features, but its shape is {features.shape}.")
    return features


def beside_features(flat: NDArray, features: Any) -> Any:
    if features is None:
        return flat
    if sparse.issparse(features):
        return sparse.hstack([flat, features], format="csr")
    return np.hstack([flat, features.astype(object) if features.dtype.kind in "US" else features])
