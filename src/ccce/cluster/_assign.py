"""Labels, distances and inertia of rows against fitted centres, a block at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ccce._kernels.cluster import measures, nearest
from ccce._utils.buffers import for_kernels, kernel_dtype
from ccce._utils.chunks import is_dask
from ccce._utils.threads import Workers, row_blocks
from ccce.cluster._points import Matrix, Weights
from ccce.cluster._validation import check_matrix, reject

Result = TypeVar("Result")

# Each block packs the centres anew, which so many rows make up for.
_AMORTISING_ROWS, _TILE_ROWS = 1536, 48
# In multiply-adds: a block outweighs handing it to a thread, and yet ends soon after Ctrl-C.
_LEAST_WORK, _MOST_WORK = 1 << 25, 1 << 32


def common_type(X: Any, centres: Matrix) -> np.dtype[Any]:
    return np.promote_types(kernel_dtype(X.dtype), centres.dtype)


def _each_block(
    function: Callable[[slice, Matrix, Matrix], Result],
    X: NDArray[Any],
    centres: Matrix,
    n_jobs: int | None,
    fewest_rows: int = 0,
) -> list[Result]:
    """Only a block is ever converted, so X may have any layout or live on disk."""
    centres = for_kernels(centres, common_type(X, centres))
    row_work = (len(centres) + 32) * (X.shape[1] + 8)
    block_rows = max(_AMORTISING_ROWS, 4 * len(centres), _LEAST_WORK // row_work)
    block_rows = max(min(block_rows, _MOST_WORK // row_work), _TILE_ROWS, fewest_rows)

    def run(block: slice) -> Result:
        rows = for_kernels(X[block], centres.dtype)
        try:
            return function(block, rows, centres)
        except ValueError:
            if not np.isfinite(centres).all():
                raise ValueError("The centres contain NaN or infinity.") from None
            raise

    with Workers(n_jobs) as workers:
        return workers.map(run, row_blocks(len(X), block_rows))


def _lazily(function: Callable[..., Any], X: Any, centres: Matrix, meta: NDArray[Any], **layout: Any) -> Any:
    # Bound here, or Dask would take the centres for an array to be chunked alongside X.
    return X.map_blocks(partial(_on_chunk, function, centres.copy()), meta=meta, **layout)


def _on_chunk(function: Callable[..., Any], centres: Matrix, chunk: Any) -> Any:
    return function(check_matrix(chunk, min_rows=0), centres)


def _label(rows: Matrix, centres: Matrix, labels: NDArray[np.int32]) -> NDArray[np.int32]:
    if not nearest.label(rows, centres, labels):
        reject(rows)
    return labels


def nearest_labels(X: Any, centres: Matrix, n_jobs: int | None = 1) -> NDArray[np.int32]:
    if is_dask(X):
        return _lazily(nearest_labels, X, centres, np.empty(0, np.int32), drop_axis=1)
    labels = np.empty(len(X), np.int32)
    _each_block(lambda block, rows, centres: _label(rows, centres, labels[block]), X, centres, n_jobs)
    return labels


def all_distances(X: Any, centres: Matrix, n_jobs: int | None = 1) -> Matrix:
    dtype = common_type(X, centres)
    if is_dask(X):
        return _lazily(
            all_distances, X, centres, np.empty((0, 0), dtype), chunks=(X.chunks[0], (len(centres),))
        )
    distances = np.empty((len(X), len(centres)), dtype)
    # Squares that float32 cannot hold, at either end, are taken in float64.
    underflows = dtype == np.float32 and np.abs(centres).max() < 1e-12

    def measure(block: slice, rows: Matrix, centres: Matrix) -> None:
        if not underflows and measures.distances(rows, centres, distances[block]):
            return
        wide = np.empty((len(rows), len(centres)))
        finite = measures.distances(rows.astype(np.float64), centres.astype(np.float64), wide)
        if not finite or wide.max() > np.finfo(dtype).max:
            reject(rows)
        distances[block] = wide

    _each_block(measure, X, centres, n_jobs)
    return distances


class Tally(NamedTuple):
    """What rows add up to once each is given to its nearest centre."""

    inertia: float
    sums: Any = 0
    masses: Any = 0


def add_tallies(parts: Sequence[Tally]) -> Tally:
    return Tally(*map(sum, zip(Tally(0.0), *parts, strict=True)))


def tally(
    X: NDArray[Any], weights: Weights, centres: Matrix, n_jobs: int | None = 1, *, sums: bool = True
) -> Tally:
    def measure(block: slice, rows: Matrix, centres: Matrix) -> Tally:
        labels = _label(rows, centres, np.empty(len(rows), np.int32))
        own = None if weights is None else weights[block]
        inertia = measures.errors(rows, own, centres, labels, None)
        return Tally(inertia, *measures.cluster_sums(rows, own, labels, len(centres)) if sums else ())

    # A block's sums must stay small beside its rows.
    return add_tallies(_each_block(measure, X, centres, n_jobs, 4 * len(centres) if sums else 0))
