"""Rows with their weights and threads, and the passes over them that seeders and k-means share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ccce._kernels.cluster import chains, means, measures, nearest
from ccce._utils.buffers import ceil_div
from ccce._utils.checks import check_weights
from ccce._utils.threads import Workers, row_blocks
from ccce.cluster._sparse import exact_distances, search_blocks, to_rows
from ccce.cluster._validation import reject

Matrix = NDArray[np.floating]
Indices = NDArray[np.intp]
Labels = NDArray[np.int32]
Weights = NDArray[np.float64] | None

_BLOCK_VALUES = 1 << 19
# In multiply-adds. A search gets about the square root of its work in these as blocks.
_BLOCK_WORK = 8_000_000
# The squared distance of two directions at a right angle, which is where a row of zeros counts as lying.
RIGHT_ANGLE = 2.0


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
    """Dense rows. With `scales`, each is read as its direction, and X is never copied whole."""

    X: Any
    weights: Weights
    workers: Workers
    scales: NDArray[np.float64] | None = None  # 1 / |x|, or 0 for a row of zeros

    @staticmethod
    def of(X: Any, weights: Weights, workers: Workers, cosine: bool = False) -> "Points":
        rows = (SparsePoints if sparse.issparse(X) else Points)(X, weights, workers)
        if cosine:
            lengths = rows.lengths
            rows = replace(rows, scales=np.divide(1, lengths, out=lengths, where=lengths > 0))
        return rows

    def __len__(self) -> int:
        return self.X.shape[0]

    @property
    def is_plain(self) -> bool:
        """Whether the kernels that pack rows can read X as it is."""
        return self.scales is None

    def without_zero_rows(self) -> "Points":
        """Among directions, a row of zeros has no weight."""
        if self.scales is None or self.scales.all():
            return self
        return replace(
            self, weights=np.where(self.scales > 0, 1.0 if self.weights is None else self.weights, 0)
        )

    @cached_property
    def blocks(self) -> list[slice]:
        n_rows, n_features = self.X.shape
        block_rows = _BLOCK_VALUES // (n_features + 4)
        # Starting a thread takes as long as a few blocks.
        return row_blocks(n_rows, n_rows if n_rows <= 4 * block_rows and self.is_plain else block_rows)

    @cached_property
    def mass(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    def weights_of(self, rows: slice | Indices) -> Weights:
        return None if self.weights is None else self.weights[rows]

    def dense(self, rows: slice | Indices) -> Matrix:
        """Those rows' values: a view where there can be one."""
        values = self.X[rows] if isinstance(rows, slice) else self.X.take(rows, axis=0)
        if self.scales is None or not len(values):
            return values
        out = np.empty_like(values) if isinstance(rows, slice) else values
        means.scale_rows(values, self.scales[rows], out)
        return out

    def take(self, rows: Indices, weights: Weights) -> "Points":
        """A copy of those rows, with new weights."""
        scales = None if self.scales is None else np.ones(len(rows))
        return Points(self.dense(rows), weights, self.workers, scales)

    def mean_of(self, rows: Indices) -> Matrix:
        """Of a few rows, without their weights."""
        if not self.is_plain:
            return self.take(rows, None).mean_and_variance[0].astype(self.X.dtype)
        with np.errstate(all="ignore"):
            return self.X[rows].mean(axis=0, dtype=np.float64).astype(self.X.dtype)

    def proposal(self, values: NDArray[np.float64] | None = None, share: float = 0) -> Any:
        """Draws rows by weight, or in `share` of the draws by weight × value."""
        X = self.X if self.is_plain else np.empty((len(self), 0), self.X.dtype)
        return chains.Proposal(X, self.weights, values, share)

    def check_finite(self) -> None:
        if not all(self.workers.map(lambda block: nearest.is_finite(self.X[block]), self.blocks)):
            reject(self.X)

    @property
    def lengths(self) -> NDArray[np.float64]:
        """Before any scaling."""
        out = np.empty(len(self))
        self.workers.map(lambda block: means.lengths(self.X, block.start, out[block]), self.blocks)
        if not out.max(initial=0) < np.inf:
            reject(self.X, too_small=not np.isinf(out).any())
        return out

    @cached_property
    def mean_and_variance(self) -> tuple[NDArray[np.float64], float]:
        """Each feature's mean, and the features' mean variance."""
        first_row = 0 if self.weights is None else self.weights.argmax()
        origin = self.dense(slice(first_row, first_row + 1))[0]
        parts = self.workers.map(
            lambda block: measures.moments(self.dense(block), self.weights_of(block), origin), self.blocks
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
        self, centres: Matrix, labels: Labels | None = None, out: NDArray[np.float64] | None = None
    ) -> float:
        """Σ w·|x - its centre|², with the first centre if there are no labels. ``out`` takes each |·|²."""

        def measure(block: slice) -> float:
            own = None if labels is None else labels[block]
            terms = None if out is None else out[block]
            return measures.errors(self.dense(block), self.weights_of(block), centres, own, terms)

        total = sum(self.workers.map(measure, self.blocks))
        if not total < np.inf:
            reject(self.X)
        return total

    def measure(self, centres: Matrix, labels: Labels | None) -> tuple[float, NDArray[np.float64]]:
        """The error, and each row's squared distance to its centre."""
        distances = np.empty(len(self))
        return self.errors(centres, labels, distances), distances

    def squared_distances(self, point: Matrix) -> NDArray[np.float64]:
        return self.measure(point[None], None)[1]

    def distances_to_rows(self, rows: Indices, block: slice) -> Matrix:
        """Roughly, the squared distance of each row of a block to each of those."""
        values = self.dense(block)
        out = np.empty((len(values), len(rows)), values.dtype)
        measures.distances(values, self.dense(rows), out)
        return np.square(out, out=out)

    def block_rows(self, n_centres: int, most_blocks: int = 256, cost: float = 1) -> int:
        """Rows per block for a search that is repeated many times. Small jobs get a single block."""
        n_rows, n_features = self.X.shape
        work = int(cost * search_work(n_rows, n_centres, n_features))
        n_blocks = 1 << max(0, (work // _BLOCK_WORK).bit_length() // 2)
        n_blocks = min(n_blocks, 1 << max(1, most_blocks.bit_length() - 1))
        return min(ceil_div(n_rows, n_blocks), 1 << 30)


class SparsePoints(Points):
    """Rows in CSR form. Only those that become centres are ever dense."""

    @property
    def is_plain(self) -> bool:
        return False

    @cached_property
    def blocks(self) -> list[slice]:
        return search_blocks(self.X, 1)

    def dense(self, rows: slice | Indices) -> Matrix:
        values = self.X[rows].toarray()
        if self.scales is not None and len(values):
            means.scale_rows(values, self.scales[rows], values)
        return values

    def take(self, rows: Indices, weights: Weights) -> "Points":
        scales = None if self.scales is None else self.scales[rows]
        return SparsePoints(to_rows(self.X[rows]), weights, self.workers, scales)

    def check_finite(self) -> None:
        if not nearest.is_finite(self.X.data[None]):
            reject(self.X)

    @cached_property
    def squared_lengths(self) -> NDArray[np.float64]:
        return np.square(self.lengths) if self.scales is None else np.sign(self.scales)

    @cached_property
    def mean_and_variance(self) -> tuple[NDArray[np.float64], float]:
        mean, facts = np.zeros((1, self.X.shape[1]), self.X.dtype), np.zeros((1, 3))
        rows = np.arange(len(self)), np.array([0, len(self)]), np.zeros(1, np.intp)
        means.move_centres(mean, self.X, self.scales, self.weights, *rows, facts, True)
        mean *= facts[0, 1] / facts[0, 0]  # among directions, that was the mean's direction
        return mean[0].astype(np.float64), self.errors(mean) / self.mass / mean.size

    def errors(
        self, centres: Matrix, labels: Labels | None = None, out: NDArray[np.float64] | None = None
    ) -> float:
        labels = np.zeros(len(self), np.int32) if labels is None else labels
        distances = exact_distances(self.X, self.scales, centres, np.arange(len(self)), labels, self.workers)
        if out is not None:
            out[:] = distances
        with np.errstate(all="ignore"):
            total = distances.sum() if self.weights is None else (distances * self.weights).sum()
        if not total < np.inf:
            reject(self.X)
        return float(total)

    def distances_to_rows(self, rows: Indices, block: slice) -> Matrix:
        products = (self.X[block] @ self.X[rows].T.astype(np.float64)).toarray()
        if self.scales is not None:
            products *= self.scales[block, None] * self.scales[rows]
        return np.maximum(self.squared_lengths[block, None] + self.squared_lengths[rows] - 2 * products, 0)
