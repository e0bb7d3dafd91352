"""A bounded sample of rows that is the same in memory, from a file and on Dask."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.containers import to_array
from ccce._utils.checks import check_weights
from ccce._utils.chunks import is_dask, known_rows

Rows = NDArray[np.intp] | slice
GOLDEN_RATIO = (1 + 5**0.5) / 2


def spread_rows(n_rows: int, most: int) -> Rows:
    """One row from each of `most` equal runs. Its place in the run follows no period that data could have."""
    if n_rows <= most:
        return slice(None)
    bounds = np.arange(most + 1, dtype=np.int64) * n_rows // most
    return bounds[:-1] + (np.arange(most) * GOLDEN_RATIO % 1 * np.diff(bounds)).astype(np.intp)


def with_known_rows(values: Any) -> Any:
    return known_rows(values) if is_dask(values) else values


def sample_column(column: Any, rows: Rows, n_rows: int, what: str) -> Any:
    """Those rows of labels, weights or groups, in memory. None and a lone number stay as they are."""
    if column is None or np.isscalar(column):
        return column
    values = with_known_rows(to_array(column, what))
    if values.ndim == 0:
        return values
    if len(values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {what} has {len(values)}.")
    return np.asarray(values[rows])


def sample_weights(sample_weight: Any, rows: Rows, n_rows: int) -> NDArray[np.float64] | None:
    """Checked, though a sample's may all be zero."""
    if sample_weight is None:
        return None
    size = len(range(n_rows)[rows]) if isinstance(rows, slice) else len(rows)
    return check_weights(
        sample_column(sample_weight, rows, n_rows, "sample_weight"), size, allow_all_zero=True
    )
