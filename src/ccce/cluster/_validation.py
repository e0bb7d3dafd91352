"""What the clustering estimators share."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from ccce._utils.chunks import is_dask, whole_rows
from ccce.cluster._points import check_matrix


def check_features(estimator: Any, X: Any, *, reset: bool, allow_dask: bool = False) -> Any:
    """The rows, with their number of features and any column names recorded or compared."""
    if allow_dask and is_dask(X):
        X = whole_rows(X)
        check_features(estimator, np.zeros((1, *X.shape[1:]), X.dtype), reset=reset)
        return X
    # scikit-learn's check takes longer than a small prediction, and a bare array has no names.
    bare = type(X) is np.ndarray and not hasattr(estimator, "feature_names_in_")
    matrix = check_matrix(X, min_rows=int(reset))
    if bare and reset:
        estimator.n_features_in_ = X.shape[1]
    elif not bare or X.shape[1] != estimator.n_features_in_:
        validate_data(estimator, X if hasattr(X, "shape") else matrix, reset=reset, skip_check_array=True)
    return matrix
