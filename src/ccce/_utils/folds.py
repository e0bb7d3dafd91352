"""Cross-validation splits, drawn once."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv

from ccce._utils.estimators import fresh_copy

Fold = tuple[NDArray[np.intp], NDArray[np.intp]]


def split(cv: Any, X: Any, labels: NDArray, groups: Any) -> list[Fold]:
    """Training and test rows. A number of folds keeps each group whole, and is stratified by a lone label."""
    if groups is not None and len(groups) != len(labels):
        raise ValueError(f"groups has {len(groups)} values, but y has {len(labels)}.")
    if groups is not None and (cv is None or isinstance(cv, Integral)):
        cv = (StratifiedGroupKFold if labels.ndim == 1 else GroupKFold)(5 if cv is None else cv)
    with warnings.catch_warnings():
        # Callers warn once, and only if a rare class has a consequence.
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        try:
            pairs = list(check_cv(cv, labels, classifier=True).split(X, labels, groups))
        except ValueError as error:
            if groups is None and "groups" in str(error):
                error.add_note(
                    "Pass groups=. A grid search hands them on only under "
                    "sklearn.set_config(enable_metadata_routing=True)."
                )
            raise
    rows = np.arange(len(labels))
    folds = [(rows[train], rows[test]) for train, test in pairs if len(test)]
    folds = [(train, test) for train, test in folds if len(test)]  # a mask may select nothing
    if not folds:
        raise ValueError("cv gave no split with test rows. A generator is used up by one fit: pass a list.")
    if not all(len(train) for train, _ in folds):
        raise ValueError("cv gave a split without training rows.")
    return folds


def weighted_folds(folds: list[Fold], weights: NDArray | None) -> list[Fold]:
    """Without the rows that have no weight."""
    if weights is None:
        return folds
    folds = [(train[weights[train] > 0], test[weights[test] > 0]) for train, test in folds]
    folds = [(train, test) for train, test in folds if len(train) and len(test)]
    if not folds:
        raise ValueError("No fold has a positive sample_weight in both its training and its test rows.")
    return folds


def with_group_splits(estimator: Any, X: Any, labels: NDArray, groups: NDArray) -> Any:
    """A copy whose outermost `cv` parameters are splits that were drawn with the groups."""
    settings = {
        key: cv
        for key, cv in estimator.get_params().items()
        if key.rpartition("__")[2] == "cv" and not isinstance(cv, str | bool)
    }
    depth = min((key.count("__") for key in settings), default=0)
    splits = {key: split(cv, X, labels, groups) for key, cv in settings.items() if key.count("__") == depth}
    return fresh_copy(estimator).set_params(**splits) if splits else estimator


def classes_left_out(codes: NDArray, subsets: list[NDArray]) -> NDArray[np.intp]:
    """The classes that have a row, but none in one of the subsets."""
    counts = np.bincount(codes)
    fewest = np.min([np.bincount(codes[rows], minlength=len(counts)) for rows in subsets], axis=0)
    return np.flatnonzero((counts > 0) & (fewest == 0))
