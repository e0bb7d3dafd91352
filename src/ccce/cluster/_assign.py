"""Labels, distances and inertia of rows against fitted centres, a block at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ccce._kernels.cluster import measures, nearest, sparse_search
from ccce._utils.buffers import ceil_div, for_kernels, kernel_dtype
from ccce._utils.chunks import is_dask
from ccce._utils.threads import Workers, row_blocks
from ccce.cluster._points import RIGHT_ANGLE, Indices, Labels, Matrix, Points, SparsePoints, Weights
from ccce.cluster._sparse import TransposedCentres, exact_distances, search_blocks, to_rows
from ccce.cluster._validation import check_matrix, reject

Result = TypeVar("Result")

# Each block packs the centres anew, which so many rows make up for.
_AMORTISING_ROWS, _TILE_ROWS = 1536, 48
# Large input has blocks of up to so many rows, but at least so many blocks, which also makes up for screens.
_SCREENED_ROWS, _FEWEST_BLOCKS = 8192, 16
# In multiply-adds: a block outweighs handing it to a thread, and yet ends soon after Ctrl-C.
_LEAST_WORK, _MOST_WORK = 1 << 25, 1 << 33
# The mean of equal rows misses them by no more than this share, and that is no reason to split them.
_MEAN_ROUNDING = 1e-11
# A sparse row's squared distance comes from a product, unless it is below this share of the squared lengths.
_CANCELLED = 1e-4


def common_type(X: Any, centres: Matrix) -> np.dtype[Any]:
    return np.promote_types(kernel_dtype(X.dtype), centres.dtype)


def _each_block(
    function: Callable[[slice, Points, Matrix], Result],
    X: Any,
    centres: Matrix,
    workers: Workers | None,
    cosine: bool,
) -> list[Result]:
    """Only a block of dense rows is ever converted, so X may have any layout or live on disk.

    Among directions, a block is plain rows of length 1 or 0. Sparse rows come whole, with the threads.
    """
    centres, workers = for_kernels(centres, common_type(X, centres)), workers or Workers(1)
    row_work = (len(centres) + 32) * (X.shape[1] + 8)
    block_rows = max(_AMORTISING_ROWS, 4 * len(centres), _LEAST_WORK // row_work)
    block_rows = max(block_rows, min(_SCREENED_ROWS, ceil_div(X.shape[0], _FEWEST_BLOCKS)))
    block_rows = max(min(block_rows, _MOST_WORK // row_work), _TILE_ROWS)

    def run(block: slice) -> Result:
        if sparse.issparse(X):
            rows = Points.of(to_rows(X, centres.dtype), None, workers, cosine)
        else:
            rows = Points.of(for_kernels(X[block], centres.dtype), None, Workers(1), cosine)
            if rows.scales is not None:
                rows = replace(rows, X=rows.dense(slice(None)), scales=np.sign(rows.scales))
        try:
            return function(block, rows, centres)
        except ValueError:
            if not np.isfinite(centres).all():
                raise ValueError("The centres contain NaN or infinity.") from None
            raise

    return workers.map(run, row_blocks(X.shape[0], X.shape[0] if sparse.issparse(X) else block_rows))


def _lazily(function: Callable[..., Any], X: Any, centres: Matrix, meta: NDArray[Any], **layout: Any) -> Any:
    # Bound here, or Dask would take the centres for an array to be chunked alongside X.
    return X.map_blocks(partial(_on_chunk, function, centres.copy()), meta=meta, **layout)


def _on_chunk(function: Callable[..., Any], centres: Matrix, chunk: Any) -> Any:
    return function(check_matrix(chunk, min_rows=0), centres)


def label_sparse(rows: Points, centres: TransposedCentres, labels: Labels) -> Labels:
    search = partial(sparse_search.label, *centres.refresh(), rows.X, rows.scales)
    blocks = search_blocks(rows.X, len(centres.centres))
    if not all(rows.workers.map(lambda block: search(block.start, labels[block]), blocks)):
        reject(rows.X)
    return labels


def _label(rows: Points, centres: Matrix, labels: Labels) -> Labels:
    if isinstance(rows, SparsePoints):
        rows.check_finite()
        if not nearest.is_finite(centres):
            raise ValueError("The centres contain NaN or infinity.")
        return label_sparse(rows, TransposedCentres(centres, rows.workers), labels)
    if not nearest.label(rows.X, centres, labels):
        reject(rows.X)
    if rows.scales is not None:
        labels[rows.scales == 0] = 0
    return labels


def nearest_labels(X: Any, centres: Matrix, workers: Workers | None = None, cosine: bool = False) -> Labels:
    if is_dask(X):
        return _lazily(partial(nearest_labels, cosine=cosine), X, centres, np.empty(0, np.int32), drop_axis=1)
    labels = np.empty(X.shape[0], np.int32)
    _each_block(
        lambda block, rows, centres: _label(rows, centres, labels[block]), X, centres, workers, cosine
    )
    return labels


def all_distances(X: Any, centres: Matrix, workers: Workers | None = None, cosine: bool = False) -> Matrix:
    """Euclidean, or 1 - cos."""
    dtype = common_type(X, centres)
    if is_dask(X):
        chunks = X.chunks[0], (len(centres),)
        return _lazily(
            partial(all_distances, cosine=cosine), X, centres, np.empty((0, 0), dtype), chunks=chunks
        )
    distances = np.empty((X.shape[0], len(centres)), dtype)

    def measure(block: slice, rows: Points, centres: Matrix) -> None:
        out = distances[block]
        (_sparse_distances if isinstance(rows, SparsePoints) else _dense_distances)(rows, centres, out)
        if rows.scales is not None:
            np.square(out, out=out)
            out /= RIGHT_ANGLE
            out[rows.scales == 0] = 1

    _each_block(measure, X, centres, workers, cosine)
    return distances


def _dense_distances(rows: Points, centres: Matrix, out: Matrix) -> None:
    # Squares that float32 cannot hold, at either end, are taken in float64.
    underflows = out.dtype == np.float32 and abs(centres[0, 0]) < 1e-12 and np.abs(centres).max() < 1e-12
    if not underflows and measures.distances(rows.X, centres, out):
        return
    wide = np.empty(out.shape)
    finite = measures.distances(rows.X.astype(np.float64), centres.astype(np.float64), wide)
    if not finite or wide.max() > np.finfo(out.dtype).max:
        reject(rows.X)
    out[:] = wide


def _sparse_distances(rows: Any, centres: Matrix, out: Matrix) -> None:
    transposed, lengths = np.ascontiguousarray(centres.T, np.float64), rows.squared_lengths
    squares = np.einsum("dk,dk->k", transposed, transposed)

    def measure(block: slice) -> tuple[Indices, Indices]:
        squared = rows.X[block] @ transposed
        squared *= -2 if rows.scales is None else -2 * rows.scales[block, None]
        sums = lengths[block, None] + squares
        squared += sums
        if not squared.max() < min(float(np.finfo(out.dtype).max), 1e150) ** 2:
            reject(rows.X)
        np.sqrt(abs(squared), out=out[block], casting="same_kind")
        row, label = np.nonzero(squared < _CANCELLED * sums)
        return row + block.start, label

    row, label = map(
        np.concatenate, zip(*rows.workers.map(measure, search_blocks(rows.X, len(centres))), strict=True)
    )
    out[row, label] = np.sqrt(
        exact_distances(rows.X, rows.scales, centres, row, label.astype(np.int32), rows.workers)
    )


def worst_rows(rows: Points, distances: NDArray[np.float64], count: int) -> Indices:
    """Up to `count` rows of positive weight whose squared distances are largest, the farthest first."""
    counted = distances if rows.weights is None else distances * (rows.weights > 0)
    worst = np.argpartition(counted, -count)[-count:] if count < len(rows) else np.arange(len(rows))
    worst = worst[np.lexsort((worst, -counted[worst]))]
    if rows.scales is not None:  # a direction is rounded to the rows' precision
        rounding = 4 * np.finfo(rows.X.dtype).eps
    else:
        values = abs(rows.X[worst]).max(axis=1)
        rounding = _MEAN_ROUNDING * (values.toarray().ravel() if sparse.issparse(values) else values)
    return worst[np.sqrt(counted[worst]) > rounding]


class FarRows(NamedTuple):
    values: Matrix
    weights: NDArray[np.float64]
    distances: NDArray[np.float64]  # squared, and falling

    @classmethod
    def of(cls, rows: Points, distances: NDArray[np.float64], count: int) -> "FarRows":
        worst = worst_rows(rows, distances, count)
        return cls(
            rows.dense(worst),
            np.ones(len(worst)) if rows.weights is None else rows.weights[worst],
            distances[worst],
        )

    def take(self, rows: NDArray | slice) -> "FarRows":
        return FarRows._make(column[rows] for column in self)


def inertia(X: Any, weights: Weights, centres: Matrix, workers: Workers, cosine: bool) -> float:
    """Σ w·|x - its centre|². Among directions, a row of zeros lies at a right angle to its centre."""

    def measure(block: slice, rows: Points, centres: Matrix) -> float:
        labels = _label(rows, centres, np.empty(len(rows), np.int32))
        rows = replace(rows, weights=None if weights is None else weights[block])
        return rows.without_zero_rows().errors(centres, labels) + zero_rows_error(rows)

    return sum(_each_block(measure, X, centres, workers, cosine), 0.0)


def zero_rows_error(rows: Points) -> float:
    if rows.scales is None:
        return 0.0
    zero = rows.scales == 0
    return RIGHT_ANGLE * float(zero.sum() if rows.weights is None else rows.weights[zero].sum())
