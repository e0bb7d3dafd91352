"""Rows with their weights and threads, and the passes over them that seeders and k-means share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce._kernels.cluster import measures, nearest
from ccce._utils.buffers import ceil_div
from ccce._utils.checks import check_weights
from ccce._utils.threads import Workers, row_blocks
from ccce.cluster._validation import reject

Matrix = NDArray[np.floating]
Indices = NDArray[np.intp]
Weights = NDArray[np.float64] | None

_BLOCK_VALUES = 1 << 19
# In multiply-adds. A search gets about the square root of its work in these as blocks.
_BLOCK_WORK = 8_000_000


def scaled_weights(sample_weight: ArrayLike | None, n_rows: int) -> tuple[Weights, float]:
    """Weights whose largest is 1, or None if all are equal, and the factor that restores them."""
    if sample_weight is None:
        return None, 1.0
    weights = check_weights(sample_weight, n_rows)
    largest = float(weights.max())
    return (None if weights.min() == largest else weights / largest), largest


def search_work(n_rows: int, n_centres: int, n_features: int) -> int:
    """Roughly, in multiply-adds. Packing a row costs about 16 centres, and ranking a centre 8 features."""
    return n_rows * (n_centres + 16) * (n_features + 8)


@dataclass
class Points:
    X: Matrix
    weights: Weights
    workers: Workers

    @cached_property
    def blocks(self) -> list[slice]:
        n_rows, n_features = self.X.shape
        block_rows = _BLOCK_VALUES // (n_features + 4)
        # Starting a thread takes as long as a few blocks.
        return row_blocks(n_rows, n_rows if n_rows <= 4 * block_rows else block_rows)

    @cached_property
    def mass(self) -> float:
        return float(len(self.X) if self.weights is None else self.weights.sum())

    def weights_of(self, rows: slice | Indices) -> Weights:
        return None if self.weights is None else self.weights[rows]

    def check_finite(self) -> None:
        if not all(self.workers.map(lambda block: nearest.is_finite(self.X[block]), self.blocks)):
            reject(self.X)

    @cached_property
    def mean_and_variance(self) -> tuple[NDArray[np.float64], float]:
        """Each feature's mean, and the features' mean variance."""
        origin = self.X[0 if self.weights is None else self.weights.argmax()]
        parts = self.workers.map(
            lambda block: measures.moments(self.X[block], self.weights_of(block), origin), self.blocks
        )
        with np.errstate(all="ignore"):
            first, second = sum(parts[1:], parts[0]) / self.mass
            variance = float((second - first * first).sum()) / len(first)
        if not abs(variance) < np.inf:
            reject(self.X)
        return origin + first, max(0.0, variance)

    @property
    def variance(self) -> float:
        return self.mean_and_variance[1]

    def errors(
        self, centres: Matrix, labels: NDArray[np.int32] | None = None, out: NDArray[np.float64] | None = None
    ) -> float:
        """Σ w·|x - its centre|², with the first centre if there are no labels. ``out`` takes each |·|²."""

        def measure(block: slice) -> float:
            own = None if labels is None else labels[block]
            terms = None if out is None else out[block]
            return measures.errors(self.X[block], self.weights_of(block), centres, own, terms)

        total = sum(self.workers.map(measure, self.blocks))
        if not total < np.inf:
            reject(self.X)
        return total

    def squared_distances(self, point: Matrix) -> NDArray[np.float64]:
        distances = np.empty(len(self.X))
        self.errors(point[None], out=distances)
        return distances

    def block_rows(self, n_centres: int, most_blocks: int = 256, cost: float = 1) -> int:
        """Rows per block for a search that is repeated many times. Small jobs get a single block."""
        n_rows, n_features = self.X.shape
        work = int(cost * search_work(n_rows, n_centres, n_features))
        n_blocks = 1 << max(0, (work // _BLOCK_WORK).bit_length() // 2)
        n_blocks = min(n_blocks, 1 << max(1, most_blocks.bit_length() - 1))
        return min(ceil_div(n_rows, n_blocks), 1 << 30)
