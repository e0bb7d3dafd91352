"""Fits other libraries' classifiers on the user's labels, though some take only the codes 0, 1, 2, ..."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from ccce._inputs.containers import take_rows, to_array
from ccce._inputs.labels import distinct_labels, encode, to_labels
from ccce._utils.estimators import fresh_copy

# Beside `eval_set`, XGBoost and LightGBM take these lists, with a value for each row of each set.
EVAL_COLUMNS = ("sample_weight_eval_set", "base_margin_eval_set", "eval_sample_weight", "eval_init_score")
LABEL_PARAMETERS = ("pos_label", "constant", "class_names")


def fit_classifier(
    estimator: Any, X: Any, labels: NDArray, arguments: dict[str, Any], classes: NDArray
) -> Any:
    """A fitted copy that answers in the labels. `classes` may hold more than they do.

    It gets the labels themselves if it takes them, since its parameters may name them. Nothing in an
    estimator's interface says whether it does, so it is tried.
    """
    present = distinct_labels(labels)
    arguments = _for_classes(arguments, present)

    def codes_may_help() -> bool:
        are_codes = labels.dtype == np.int64 and np.array_equal(present, np.arange(len(present)))
        return not are_codes and not _names_labels(estimator, classes)

    fitted = fresh_copy(estimator)
    try:
        fitted.fit(X, labels, **arguments)
    except Exception:
        if not codes_may_help():
            raise
        return CodedClassifier(estimator).fit(X, labels, **arguments)
    # A binary network trains on any numbers, and then claims the classes 0 and 1.
    claimed = np.asarray(getattr(fitted, "classes_", present))
    claims_others = claimed.ndim == 1 and not set(claimed.tolist()) <= set(classes.tolist())
    if claims_others and codes_may_help():
        return CodedClassifier(estimator).fit(X, labels, **arguments)
    return fitted


def _names_labels(estimator: Any, classes: NDArray) -> bool:
    """Whether a parameter speaks of labels, and would mean another class among codes."""
    labels = set(classes.tolist())
    return any(
        (isinstance(value, Mapping) and not labels.isdisjoint(value))
        or (key.rpartition("__")[2] in LABEL_PARAMETERS and value is not None)
        for key, value in estimator.get_params().items()
    )


def map_eval_sets(arguments: dict[str, Any], change: Callable[[Any, Any], tuple[Any, Any]]) -> dict[str, Any]:
    """The arguments, with `change` applied to each (X, y) of an `eval_set`."""
    changed = dict(arguments)
    for key, sets in arguments.items():
        if key.rpartition("__")[2] == "eval_set" and isinstance(sets, list | tuple):
            if all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in sets):
                changed[key] = [change(*pair) for pair in sets]
            elif isinstance(sets, tuple) and len(sets) == 2:  # CatBoost also takes a single pair
                changed[key] = change(*sets)
    return changed


def _for_classes(arguments: dict[str, Any], present: NDArray) -> dict[str, Any]:
    """Without the rows of an `eval_set` whose class the training rows lack, as a fold's may."""
    kept: list[NDArray | None] = []

    def cut(X: Any, y: Any) -> tuple[Any, Any]:
        labels = to_labels(y, "The y of eval_set")
        rows = np.flatnonzero(np.isin(labels, present))
        kept.append(rows if 0 < len(rows) < len(labels) else None)
        return (X, y) if kept[-1] is None else (take_rows(X, rows), labels[rows])

    arguments = map_eval_sets(arguments, cut)
    for key, columns in arguments.items():
        if key.rpartition("__")[2] in EVAL_COLUMNS and columns is not None and len(columns) == len(kept):
            arguments[key] = [
                column if rows is None or column is None else take_rows(column, rows)
                for column, rows in zip(columns, kept, strict=True)
            ]
    return arguments


def trained_columns(probabilities: NDArray, classes: NDArray) -> NDArray:
    """A network has an output for each code, also for those that its training rows lacked. Drops these."""
    if probabilities.ndim != 2 or probabilities.shape[1] <= len(classes):
        return probabilities
    if classes.dtype.kind not in "iu" or not 0 <= classes.min() <= classes.max() < probabilities.shape[1]:
        return probabilities
    kept = probabilities[:, classes]
    return kept / np.maximum(kept.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(vars(self).get("estimator_", self.estimator), method)


class CodedClassifier(ClassifierMixin, BaseEstimator):
    """Trains `estimator` on codes, and answers in labels. Other attributes are those of `estimator_`."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, **arguments: Any) -> Self:
        """Fit a copy of the estimator. The labels of an `eval_set` are coded too."""
        self.classes_ = distinct_labels(to_labels(y, "y"))
        self.estimator_ = fresh_copy(self.estimator)
        # Only a binary network knows its classes before a fit, and its loss takes floats.
        is_binary_network = np.array_equal(getattr(self.estimator_, "classes_", ()), [0, 1])

        def codes(labels: Any) -> NDArray:
            coded = encode(to_labels(labels, "y"), self.classes_)
            return coded.astype(np.float32 if is_binary_network else np.int64)

        self.estimator_.fit(X, codes(y), **map_eval_sets(arguments, lambda X, y: (X, codes(y))))
        return self

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: Any, **options: Any) -> NDArray:
        """Probabilities, in the order of `classes_`."""
        probabilities = to_array(self.estimator_.predict_proba(X, **options), "Its output")
        return trained_columns(probabilities, np.arange(len(self.classes_)))

    @available_if(_inner_has("predict"))
    def predict(self, X: Any, **options: Any) -> NDArray:
        """Labels."""
        codes = to_labels(self.estimator_.predict(X, **options), "Its output").astype(np.intp)
        if (untrained := codes >= len(self.classes_)).any():
            codes[untrained] = self.predict_proba(X, **options).argmax(axis=1)[untrained]
        return self.classes_[codes]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "estimator_" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.estimator_, name)
