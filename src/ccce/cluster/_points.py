"""Checked rows with their weights and threads, and the passes over them that seeders and k-means share."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from mmap import mmap
from numbers import Integral
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_random_state

from ccce._kernels.cluster import measures, nearest
from ccce._utils.checks import check_weights
from ccce._utils.chunks import is_dask
from ccce._utils.threads import Workers, row_blocks

Matrix = NDArray[np.floating]
Indices = NDArray[np.intp]
Weights = NDArray[np.float64] | None

MOST_CLUSTERS = 1_000_000
_BLOCK_VALUES = 1 << 19
_TINY = 1e-140


def float_type(dtype: Any) -> type[np.floating]:
    """float32 stays float32 in either byte order; everything else is computed in float64."""
    return np.float32 if dtype.kind == "f" and dtype.itemsize == 4 else np.float64


def check_matrix(X: Any, *, min_rows: int = 1) -> NDArray[Any]:
    """A dense 2-D numeric array, copied only if it was none. The kernels find NaN as they pass."""
    if is_dask(X):
        raise TypeError(
            "Of the clustering tools only KMeans takes Dask arrays. Pass X.compute(), or a sample."
        )
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("X has masked values, which k-means cannot use. Fill or drop them first.")
    plain = type(X) in (np.ndarray, np.memmap) and X.dtype.kind in "fiub"
    if plain and X.ndim == 2 and len(X) >= min_rows and X.shape[1]:
        return X
    X = check_array(X, ensure_all_finite=False, ensure_min_samples=min_rows, input_name="X")
    if X.dtype.kind in "mM":
        raise ValueError(f"X holds {X.dtype} values. Convert them to numbers first.")
    return np.asarray(X)


def is_on_disk(X: object) -> bool:
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap)


def as_matrix(X: NDArray[Any], dtype: Any = None) -> Matrix:
    """The layout that the kernels read."""
    X = np.ascontiguousarray(X, dtype or float_type(X.dtype))
    return X if X.flags.aligned else X.copy()


def scaled_weights(sample_weight: ArrayLike | None, n_rows: int) -> tuple[Weights, float]:
    """Weights whose largest is 1, or None if all are equal, and the factor that restores them."""
    if sample_weight is None:
        return None, 1.0
    weights = check_weights(sample_weight, n_rows)
    largest = float(weights.max())
    return (None if weights.min() == largest else weights / largest), largest


def check_enough_rows(n_rows: int, n_clusters: int) -> None:
    if n_rows < n_clusters:
        raise ValueError(f"n_samples={n_rows} should be >= n_clusters={n_clusters}.")


def check_not_tiny(X: Matrix) -> None:
    """Refuses rows whose squared differences would all vanish. A glance at a few clears ordinary data."""
    if X.itemsize == 4 or not len(X) or abs(X[0, 0]) >= _TINY:
        return
    if 0 < np.abs(X[:: 1 + len(X) // 16]).max() < _TINY and max(X.max(), -X.min()) < _TINY:
        raise ValueError("X has values too small: their squared distances underflow. Rescale X.")


def reject(X: NDArray[Any]) -> NoReturn:
    """Names the reason why a pass over X gave no finite distance."""
    low, high = X.min(), X.max()
    if np.isnan(low):
        raise ValueError("X contains NaN. Fill or drop the missing values first.")
    if np.isinf(low) or np.isinf(high):
        raise ValueError("X contains infinity.")
    raise ValueError("X has values too large: their squared distances overflow. Rescale X.")


@lru_cache(maxsize=64)
def _seed_of_integer(seed: int) -> int:
    # Building a RandomState takes longer than a small fit.
    return new_seed(np.random.RandomState(seed))


def new_seed(random_state: Any) -> int:
    """One draw from anything that scikit-learn takes as ``random_state``, or from a Generator."""
    if isinstance(random_state, Integral):
        return _seed_of_integer(int(random_state))
    if not isinstance(random_state, np.random.Generator):
        random_state = check_random_state(random_state)
    return int(random_state.random() * 2**53)


@dataclass
class Rows:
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
        work = int(cost * n_rows * (n_centres + 16) * (n_features + 8))
        n_blocks = 1 << max(0, (work // 8_000_000).bit_length() // 2)
        n_blocks = min(n_blocks, 1 << max(1, most_blocks.bit_length() - 1))
        return min(-(-n_rows // n_blocks), 1 << 30)
