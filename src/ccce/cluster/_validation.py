"""Checks of the rows that clustering takes."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from ccce._inputs.containers import unwrap
from ccce._utils.buffers import for_kernels
from ccce._utils.chunks import is_dask, whole_rows
from ccce.cluster._sparse import check_sparse

MOST_CLUSTERS = 1_000_000
# Squared differences of smaller values approach float64's least, 1e-308.
_TINY = 1e-140


def check_matrix(X: Any, *, min_rows: int = 1, allow_sparse: bool = False) -> Any:
    """A 2-D numeric array, copied only if it was none. The kernels find NaN as they pass."""
    X = unwrap(X)
    if is_dask(X):
        raise TypeError(
            "Of the clustering tools only KMeans takes Dask arrays. Pass X.compute(), or a sample."
        )
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("X has masked values, which k-means cannot use. Fill or drop them first.")
    plain = type(X) in (np.ndarray, np.memmap) and X.dtype.kind in "fiub"
    if plain and X.ndim == 2 and len(X) >= min_rows and X.shape[1]:
        return X
    X = check_array(
        X,
        accept_sparse=allow_sparse and "csr",
        ensure_all_finite=False,
        ensure_min_samples=min_rows,
        input_name="X",
    )
    if sparse.issparse(X):
        return check_sparse(X)
    if X.dtype.kind in "mM":
        raise ValueError(f"X holds {X.dtype} values. Convert them to numbers first.")
    return np.asarray(X)


def as_kernel_rows(X: Any) -> Any:
    """Of checked rows. Sparse ones are so already."""
    return X if sparse.issparse(X) else for_kernels(X)


def check_centres(centres: Any, n_features: int) -> NDArray[np.floating]:
    centres = for_kernels(unwrap(centres))
    if centres.ndim != 2 or not len(centres) or centres.shape[1] != n_features:
        raise ValueError(f"X has {n_features} features, but cluster_centers_ has shape {centres.shape}.")
    return centres


def check_enough_rows(n_rows: int, n_clusters: int) -> None:
    if n_rows < n_clusters:
        raise ValueError(f"n_samples={n_rows} should be >= n_clusters={n_clusters}.")


def check_some_direction(has_one: bool) -> None:
    if not has_one:
        raise ValueError(
            "With metric='cosine' a row needs a direction, but all rows with any weight are zero."
        )


def check_not_tiny(X: Any) -> None:
    """Refuses rows whose squared differences would all vanish. A glance at a few clears ordinary data."""
    X = X.data[:, None] if sparse.issparse(X) else X
    if X.itemsize == 4 or not len(X) or abs(X[0, 0]) >= _TINY:
        return
    if 0 < np.abs(X[:: 1 + len(X) // 16]).max() < _TINY and max(X.max(), -X.min()) < _TINY:
        reject(X, too_small=True)


def reject(X: Any, *, too_small: bool = False) -> NoReturn:
    """Names the reason why a pass over X gave no finite distance."""
    values = X.data if sparse.issparse(X) else X
    low, high = values.min(initial=0), values.max(initial=0)
    if np.isnan(low):
        raise ValueError("X contains NaN. Fill or drop the missing values first.")
    if np.isinf(low) or np.isinf(high):
        raise ValueError("X contains infinity.")
    if too_small:
        raise ValueError("X has values too small: their squared distances underflow. Rescale X.")
    raise ValueError("X has values too large: their squared distances overflow. Rescale X.")


def check_features(estimator: Any, X: Any, *, reset: bool, dense_only: bool = True) -> Any:
    """The rows, with their number of features and any column names recorded or compared."""
    X = unwrap(X)
    if not dense_only and is_dask(X):
        X = whole_rows(X)
        check_features(estimator, np.zeros((1, *X.shape[1:]), X.dtype), reset=reset)
        return X
    # scikit-learn's check takes longer than a small prediction, and a bare array has no names.
    bare = type(X) is np.ndarray and not hasattr(estimator, "feature_names_in_")
    matrix = check_matrix(X, min_rows=int(reset), allow_sparse=not dense_only)
    if bare and reset:
        estimator.n_features_in_ = X.shape[1]
    elif not bare or X.shape[1] != getattr(estimator, "n_features_in_", X.shape[1]):
        validate_data(estimator, X if hasattr(X, "shape") else matrix, reset=reset, skip_check_array=True)
    return matrix
