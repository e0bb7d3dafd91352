"""Labels, distances and inertia of rows against fitted centres, a block at a time."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ccce._blocks import Workers, row_blocks
from ccce._kernels.clustering import measures, nearest
from ccce.seeding._rows import Matrix, Weights, as_matrix, float_type, reject

Result = TypeVar("Result")


def common_type(X: Any, centres: Matrix) -> np.dtype[Any]:
    return np.promote_types(float_type(X.dtype), centres.dtype)


def _each_block(
    function: Callable[[slice, Matrix, Matrix], Result], X: NDArray[Any], centres: Matrix, n_jobs: int | None
) -> list[Result]:
    """Only a block is ever converted, so X may have any layout or live on disk."""
    centres = as_matrix(centres, common_type(X, centres))
    block_rows = max(1536, 2**25 // ((len(centres) + 32) * (X.shape[1] + 8)))
    with Workers(n_jobs) as workers:
        return workers.map(
            lambda block: function(block, as_matrix(X[block], centres.dtype), centres),
            row_blocks(len(X), block_rows),
        )


def nearest_labels(X: NDArray[Any], centres: Matrix, n_jobs: int | None = 1) -> NDArray[np.int32]:
    labels = np.empty(len(X), np.int32)

    def label(block: slice, rows: Matrix, centres: Matrix) -> None:
        if not nearest.label(rows, centres, labels[block]):
            reject(rows)

    _each_block(label, X, centres, n_jobs)
    return labels


def all_distances(X: NDArray[Any], centres: Matrix, n_jobs: int | None = 1) -> Matrix:
    distances = np.empty((len(X), len(centres)), common_type(X, centres))

    def measure(block: slice, rows: Matrix, centres: Matrix) -> None:
        if not measures.distances(rows, centres, distances[block]):
            reject(rows)

    _each_block(measure, X, centres, n_jobs)
    return distances


def inertia(X: NDArray[Any], weights: Weights, centres: Matrix, n_jobs: int | None = 1) -> float:
    def measure(block: slice, rows: Matrix, centres: Matrix) -> float:
        labels = np.empty(len(rows), np.int32)
        if not nearest.label(rows, centres, labels):
            reject(rows)
        return measures.errors(rows, None if weights is None else weights[block], centres, labels, None)

    return float(sum(_each_block(measure, X, centres, n_jobs)))
