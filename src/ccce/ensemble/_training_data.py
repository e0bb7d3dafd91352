"""Checks of the rows and labels that an ensemble is given."""

from typing import Any

from numpy.typing import NDArray
from sklearn.utils import column_or_1d
from sklearn.utils.validation import validate_data

from ccce._inputs.containers import axis_labels, count_rows, to_array
from ccce._inputs.labels import some_labels, to_labels
from ccce._inputs.multilabel import is_label_matrix, to_label_matrix
from ccce._inputs.recognition import check_indexes


def read_labels(X: Any, y: Any, *aligned: Any) -> NDArray:
    if y is None:
        raise ValueError("EnsembleClassifier requires y to be passed, but the target y is None.")
    check_indexes({"X": X}, (y, *aligned))
    if is_label_matrix(y):
        labels: NDArray = to_label_matrix(y)
    else:
        labels = to_labels(column_or_1d(y, warn=True) if to_array(y, "y").shape[1:] == (1,) else y, "y")
    if count_rows(X) != len(labels):
        raise ValueError(f"X has {count_rows(X)} rows, but y has {len(labels)}.")
    if not len(labels):
        raise ValueError("X and y have 0 rows: there is nothing to fit.")
    return labels


def check_columns(ensemble: Any, X: Any, fitted: list[Any] | None) -> None:
    """Some members, as LightGBM's, take a frame's columns by position whatever they are called."""
    if fitted is not None and (columns := axis_labels(X, 1)) is not None and columns != fitted:
        validate_data(ensemble, X, reset=False, skip_check_array=True)
        check_order(columns, fitted, "the ensemble")  # scikit-learn looks only at names that are text


def check_order(columns: list[Any] | None, fitted: Any, what: str) -> None:
    if columns is not None and fitted is not None and columns != list(fitted) and set(columns) == set(fitted):
        raise ValueError(
            f"The feature names should match those that were passed during fit, in the same order: {what} "
            f"was fitted on {some_labels(list(fitted))}. Put X's columns in that order."
        )


def feature_names(ensemble: Any, given: Any) -> list[str]:
    """The names of X's columns, as scikit-learn's `get_feature_names_out` takes and checks them."""
    fitted, n_features = (
        getattr(ensemble, "feature_names_in_", None),
        getattr(ensemble, "n_features_in_", None),
    )
    if given is None:
        return [f"x{index}" for index in range(n_features or 0)] if fitted is None else list(fitted)
    if fitted is not None and list(given) != list(fitted):
        raise ValueError("input_features is not equal to feature_names_in_.")
    if n_features not in (None, len(given)):
        raise ValueError(f"input_features should have length equal to the number of features, {n_features}.")
    return list(given)
