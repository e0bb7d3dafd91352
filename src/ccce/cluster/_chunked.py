"""k-means on rows that are read a chunk at a time: Dask arrays, and files that the kernels cannot read as is.

Every task is pure, and returns statistics that add up or a bounded sample.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccce._kernels.cluster import measures
from ccce._utils.buffers import for_kernels, is_on_disk, is_ready_for_kernels
from ccce._utils.checks import check_weights
from ccce._utils.chunks import aligned_chunks, is_dask, run_pass
from ccce._utils.threads import Workers, row_blocks
from ccce.cluster._assign import FarRows, inertia, nearest_labels, zero_rows_error
from ccce.cluster._passes import Passes
from ccce.cluster._points import Matrix, Points, scaled_weights
from ccce.cluster._validation import check_enough_rows, check_matrix, check_some_direction, reject

_CHUNK_VALUES = 2**19
_SAMPLE_ROWS_PER_CLUSTER, _SAMPLE_ROWS, _SAMPLE_VALUES = 200, 50_000, 2**21
# With many wide centres the sample has fewer rows for each, to stay within so many values.
_FEWEST_ROWS_PER_CLUSTER, _MOST_SAMPLE_VALUES = 32, 2**27


def needs_chunks(X: Any) -> bool:
    """Whether X is a Dask array, or a large file that would have to be copied to be read in one piece."""
    if is_dask(X):
        return True
    return is_on_disk(X) and not is_ready_for_kernels(X) and X.size > 4 * _CHUNK_VALUES


class _Survey(NamedTuple):
    n_rows: int
    largest_weight: float
    mass: float  # in units of the largest weight
    mean: NDArray[np.float64]
    spread: float  # the mean squared distance to the mean


def _run_task(task: Callable[..., Any], index: int, X: Any, weights: Any, unit: float, cosine: bool) -> Any:
    X = for_kernels(check_matrix(X))
    if weights is not None:
        weights = check_weights(weights, len(X), allow_all_zero=True) / unit
    return task(Points.of(X, weights, Workers(1), cosine), index)


def _survey(rows: Points, index: int) -> _Survey:
    rows = rows.without_zero_rows()
    largest = 1.0 if rows.weights is None else float(rows.weights.max())
    if not largest:
        rows.check_finite()
        return _Survey(len(rows.X), 0, 0, np.zeros(rows.X.shape[1]), 0)
    rows = replace(rows, weights=None if rows.weights is None else rows.weights / largest)
    mean, variance = rows.mean_and_variance
    return _Survey(len(rows.X), largest, rows.mass, mean, variance * len(mean))


def _merge_surveys(parts: Sequence[_Survey]) -> _Survey:
    n_rows, largest, masses, means, spreads = map(np.array, zip(*parts, strict=True))
    if not largest.any():
        return parts[0]._replace(n_rows=int(n_rows.sum()))
    masses = masses * (largest / largest.max())
    shares = masses / masses.sum()
    means, spreads, shares = means[shares > 0], spreads[shares > 0], shares[shares > 0]
    with np.errstate(all="ignore"):
        mean = means[0] + (shares[:, None] * (means - means[0])).sum(axis=0)
        spread = (shares * (spreads + np.square(means - mean).sum(axis=1))).sum()
    return _Survey(int(n_rows.sum()), float(largest.max()), float(masses.sum()), mean, float(spread))


def _sample(
    survey: _Survey, size: int, seed: int, rows: Points, index: int
) -> tuple[Matrix, NDArray[np.float64]]:
    """This chunk's part of a lightweight coreset. Each row is kept or not by its own draw."""
    rows = rows.without_zero_rows()
    weights = np.ones(len(rows.X)) if rows.weights is None else rows.weights
    chances = 1.0 * (weights > 0)
    if survey.n_rows > size:
        distances = rows.squared_distances(survey.mean.astype(rows.X.dtype))
        # The mean is rounded to the rows' precision, which moves it a little.
        spread = survey.spread + np.square(survey.mean.astype(rows.X.dtype) - survey.mean).sum()
        chances = np.minimum(1, size / survey.mass * weights * (0.5 + 0.5 * distances / (spread or 1)))
    kept = np.flatnonzero(np.random.default_rng([seed, index]).random(len(weights)) < chances)
    return rows.dense(kept), weights[kept] / chances[kept]


def _concatenate(parts: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


class _Tally(NamedTuple):
    """What rows add up to once each is given to its nearest centre."""

    inertia: float
    sums: NDArray[np.float64]
    masses: NDArray[np.float64]
    far: FarRows


def _tally(centres: Matrix, n_far: int, given: Points, index: int) -> _Tally:
    rows, centres = given.without_zero_rows(), for_kernels(centres)
    labels = nearest_labels(rows.X, centres, cosine=rows.scales is not None)
    error, distances = rows.measure(centres, labels)
    factors = (
        rows.weights if rows.scales is None else rows.scales * (1 if rows.weights is None else rows.weights)
    )
    sums, _ = measures.cluster_sums(rows.X, factors, labels, len(centres))
    masses = np.bincount(labels, rows.weights, len(centres)).astype(np.float64)
    return _Tally(error + zero_rows_error(given), sums, masses, FarRows.of(rows, distances, n_far))


def _merge_tallies(n_far: int, parts: Sequence[_Tally]) -> _Tally:
    *additive, fars = zip(*parts, strict=True)
    far = FarRows(*_concatenate(fars))
    return _Tally._make([*map(sum, additive), far.take(np.argsort(-far.distances, kind="stable")[:n_far])])


def _inertia(centres: Matrix, rows: Points, index: int) -> NDArray[np.float64]:
    """The inertia, and whether any row has weight."""
    error = inertia(rows.X, rows.weights, centres, rows.workers, rows.scales is not None)
    return np.array([error, rows.weights is None or rows.weights.any()])


class ChunkedPoints:
    """Rows with weights, and the passes over them that a fit makes."""

    def __init__(self, X: Any, sample_weight: Any, n_clusters: int, workers: Workers, cosine: bool) -> None:
        self._workers, self._n_clusters, self.cosine = workers, n_clusters, cosine
        self._n_features = X.shape[1]
        if is_dask(X):
            self._chunks = aligned_chunks(X, sample_weight=sample_weight)
        else:
            weights = None if sample_weight is None else check_weights(sample_weight, len(X))
            blocks = row_blocks(len(X), max(8 * n_clusters, _CHUNK_VALUES // X.shape[1]))
            self._chunks = [(X[block], None if weights is None else weights[block]) for block in blocks]
        self.weight_unit = 1.0

    def survey(self) -> None:
        """Checks the rows and weights, and finds what a fit's other passes need."""
        if not self._chunks:
            check_enough_rows(0, self._n_clusters)
        self._survey = survey = self._pass(_survey, _merge_surveys)
        check_enough_rows(survey.n_rows, self._n_clusters)
        check_some_direction(not self.cosine or survey.largest_weight > 0)
        self.weight_unit = float(check_weights([survey.largest_weight], 1)[0])
        if not survey.spread < np.inf:
            reject(survey.mean)
        self.variance, self.mass = survey.spread / self._n_features, survey.mass

    def _pass(self, task: Callable[[Points, int], Any], merge: Callable[[Sequence[Any]], Any]) -> Any:
        parts = [(index, *chunk, self.weight_unit, self.cosine) for index, chunk in enumerate(self._chunks)]
        return run_pass(partial(_run_task, task), parts, merge, self._workers)

    def sample(self, seed: int) -> Points:
        k, d = self._n_clusters, self._n_features
        for_clusters = np.clip(
            _MOST_SAMPLE_VALUES // d, _FEWEST_ROWS_PER_CLUSTER * k, _SAMPLE_ROWS_PER_CLUSTER * k
        )
        size = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // d), int(for_clusters))
        X, weights = self._pass(partial(_sample, self._survey, size, seed), _concatenate)
        return Points(
            X, scaled_weights(weights, len(X))[0], self._workers, np.ones(len(X)) if self.cosine else None
        )

    def tally(self, centres: Matrix, n_far: int) -> _Tally:
        return self._pass(partial(_tally, centres, n_far), partial(_merge_tallies, n_far))

    def inertia(self, centres: Matrix) -> float:
        if not self._chunks:
            check_enough_rows(0, self._n_clusters)
        error, n_chunks_with_weight = self._pass(partial(_inertia, centres), sum)
        check_weights([n_chunks_with_weight], 1)
        return float(error)


class PassesOverChunks(Passes):
    """One pass for each `assign`, which also brings the `n_far` farthest rows."""

    def __init__(self, rows: ChunkedPoints, centres: Matrix, n_far: int) -> None:
        self.rows, self.centres, self.labels, self._n_far = rows, centres, np.empty(0, np.int32), n_far

    def assign(self) -> None:
        self._totals = self.rows.tally(self.centres, self._n_far)

    def update(self) -> tuple[NDArray, NDArray, bool]:
        (_, sums, masses, far), moved = self._totals, self.centres.copy()
        divisors = np.linalg.norm(sums, axis=1) if self.rows.cosine else masses
        filled = divisors > 0
        moved[filled] = sums[filled] / divisors[filled, None]
        refilled = np.flatnonzero(masses == 0)[: len(far.values)]
        moved[refilled] = far.values[: len(refilled)]
        steps = np.square(moved - self.centres.astype(np.float64)).sum(axis=1)
        self.centres = moved
        return steps, divisors, len(refilled) > 0

    @property
    def error(self) -> float:
        return self._totals.inertia

    @property
    def n_empty(self) -> int:
        return int((self._totals.masses == 0).sum())

    def far_rows(self, count: int) -> FarRows:
        return self._totals.far.take(slice(count))
