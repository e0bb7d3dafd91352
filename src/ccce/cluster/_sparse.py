"""Sparse rows: their checks, and their searches among dense centres."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ccce._kernels.cluster import sparse_search
from ccce._utils.buffers import WIDEST_VECTOR, aligned_zeros, for_kernels, round_up
from ccce._utils.threads import Workers, row_blocks

# A matrix of at most so many places is no larger than a kernel's scratch, and is read as a dense one.
SMALL_PLACES = 1 << 14
# In multiply-adds: a block outweighs handing it to a thread. Fetching a stored value's run counts as 32.
_BLOCK_WORK, _FETCH_WORK = 1 << 23, 32
_TRANSPOSED_VALUES = 1 << 18


def to_rows(X: Any, dtype: Any = None) -> Any:
    """A CSR array as the kernels read it. It shares X's buffers where it can, and never changes them."""
    X = X.tocsr()
    index_type = np.promote_types(X.indices.dtype, X.indptr.dtype)
    rows = sparse.csr_array(X.shape)
    # The constructor may narrow 64-bit indices, which would copy them.
    rows.indptr = for_kernels(X.indptr, index_type)
    rows.indices = for_kernels(X.indices[: X.indptr[-1]], index_type)
    rows.data = for_kernels(X.data[: X.indptr[-1]], dtype)
    return rows


def check_sparse(X: Any) -> Any:
    rows = to_rows(X)
    if rows.shape[0] and not sparse_search.has_plain_indices(rows):
        rows = rows.copy()
        rows.check_format()
        rows.sum_duplicates()
    return rows.toarray() if rows.shape[0] * rows.shape[1] <= SMALL_PLACES else rows


def search_blocks(X: Any, n_centres: int) -> list[slice]:
    row_work = (1 + X.nnz // max(1, X.shape[0])) * (n_centres + _FETCH_WORK)
    # Each block clears scratch as long as a row.
    return row_blocks(X.shape[0], max(_BLOCK_WORK, _FETCH_WORK * X.shape[1]) // row_work)


@dataclass
class TransposedCentres:
    """Centres as the sparse searches take them. After they have moved, `refresh` reuses the buffer."""

    centres: NDArray[np.floating]
    workers: Workers

    @cached_property
    def _transposed(self) -> NDArray[np.float32]:
        n_centres, n_features = self.centres.shape
        return aligned_zeros((n_features, round_up(n_centres, WIDEST_VECTOR)), np.float32)

    def refresh(self) -> tuple[NDArray, NDArray, NDArray]:
        """The centres, their squared lengths and their transpose."""
        out = self._transposed
        parts = self.workers.map(
            lambda block: sparse_search.transpose(self.centres, block.start, out[block]),
            row_blocks(len(out), max(256, _TRANSPOSED_VALUES // out.shape[1])),
        )
        return self.centres, np.sum(parts, axis=0), out


def exact_distances(
    X: Any, scales: NDArray | None, centres: NDArray, rows: NDArray, labels: NDArray, workers: Workers
) -> NDArray[np.float64]:
    """The squared distance of each of those rows to the centre with its label."""
    out, squares = np.empty(len(rows)), np.einsum("kd,kd->k", centres, centres, dtype=np.float64)
    workers.map(
        lambda part: sparse_search.distances(
            centres, squares, X, scales, rows[part], labels[part], out[part]
        ),
        row_blocks(len(rows), search_blocks(X, 1)[0].stop),
    )
    return out
