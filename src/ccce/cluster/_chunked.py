"""k-means on rows that are read a chunk at a time: Dask arrays, and files that the kernels cannot read as is.

Every task is pure, and returns statistics that add up or a bounded sample.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccce._utils.buffers import for_kernels, is_on_disk, is_ready_for_kernels
from ccce._utils.checks import check_weights
from ccce._utils.chunks import aligned_chunks, is_dask, run_pass
from ccce._utils.threads import Workers, row_blocks
from ccce.cluster._assign import Tally, add_tallies, nearest_labels, tally
from ccce.cluster._lloyd import Solution, worst_rows
from ccce.cluster._points import Matrix, Points, scaled_weights
from ccce.cluster._validation import check_enough_rows, check_matrix, reject

_CHUNK_VALUES = 2**19
_SAMPLE_ROWS_PER_CLUSTER, _SAMPLE_ROWS, _SAMPLE_VALUES = 200, 50_000, 2**21


def needs_chunks(X: Any) -> bool:
    """Whether X is a Dask array, or a large file that would have to be copied to be read in one piece."""
    if is_dask(X):
        return True
    return not is_ready_for_kernels(X) and X.size > 4 * _CHUNK_VALUES and is_on_disk(X)


class _Survey(NamedTuple):
    n_rows: int
    largest_weight: float
    mass: float  # in units of the largest weight
    mean: NDArray[np.float64]
    spread: float  # the mean squared distance to the mean


def _run_task(task: Callable[..., Any], index: int, X: Any, weights: Any, unit: float) -> Any:
    X = for_kernels(check_matrix(X))
    if weights is not None:
        weights = check_weights(weights, len(X), allow_all_zero=True) / unit
    return task(Points(X, weights, Workers(1)), index)


def _survey(rows: Points, index: int) -> _Survey:
    largest = 1.0 if rows.weights is None else float(rows.weights.max())
    if not largest:
        rows.check_finite()
        return _Survey(len(rows.X), 0, 0, np.zeros(rows.X.shape[1]), 0)
    rows = Points(rows.X, None if rows.weights is None else rows.weights / largest, rows.workers)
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
    weights = np.ones(len(rows.X)) if rows.weights is None else rows.weights
    chances = 1.0 * (weights > 0)
    if survey.n_rows > size:
        distances = rows.squared_distances(survey.mean.astype(rows.X.dtype))
        # The mean is rounded to the rows' precision, which moves it a little.
        spread = survey.spread + np.square(survey.mean.astype(rows.X.dtype) - survey.mean).sum()
        chances = np.minimum(1, size / survey.mass * weights * (0.5 + 0.5 * distances / (spread or 1)))
    kept = np.random.default_rng([seed, index]).random(len(weights)) < chances
    return rows.X[kept], weights[kept] / chances[kept]


def _concatenate(parts: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _tally(centres: Matrix, rows: Points, index: int) -> Tally:
    return tally(rows.X, rows.weights, for_kernels(centres))


def _worst(centres: Matrix, count: int, rows: Points, index: int) -> tuple[Matrix, NDArray[np.float64]]:
    centres = for_kernels(centres)
    worst, distances = worst_rows(rows, centres, nearest_labels(rows.X, centres), count)
    return rows.X[worst], distances


def _merge_worst(count: int, parts: Sequence[tuple[Any, ...]]) -> tuple[Matrix, NDArray[np.float64]]:
    rows, distances = _concatenate(parts)
    order = np.argsort(-distances, kind="stable")[:count]
    return rows[order], distances[order]


class ChunkedPoints:
    """Rows with weights, and the passes over them that a fit makes."""

    def __init__(self, X: Any, sample_weight: Any, n_clusters: int, workers: Workers) -> None:
        self._workers, self._n_clusters = workers, n_clusters
        self._n_features = X.shape[1]
        if is_dask(X):
            self._chunks = aligned_chunks(X, sample_weight=sample_weight)
        else:
            weights = None if sample_weight is None else check_weights(sample_weight, len(X))
            blocks = row_blocks(len(X), max(8 * n_clusters, _CHUNK_VALUES // X.shape[1]))
            self._chunks = [(X[block], None if weights is None else weights[block]) for block in blocks]
        if not self._chunks:
            check_enough_rows(0, n_clusters)
        self.weight_unit = 1.0
        self._survey = survey = self._pass(_survey, _merge_surveys)
        check_enough_rows(survey.n_rows, n_clusters)
        self.weight_unit = float(check_weights([survey.largest_weight], 1)[0])
        if not survey.spread < np.inf:
            reject(survey.mean)
        self.variance = survey.spread / X.shape[1]

    def _pass(self, task: Callable[[Points, int], Any], merge: Callable[[Sequence[Any]], Any]) -> Any:
        parts = [(index, *chunk, self.weight_unit) for index, chunk in enumerate(self._chunks)]
        return run_pass(partial(_run_task, task), parts, merge, self._workers)

    def sample(self, seed: int) -> Points:
        size = min(_SAMPLE_ROWS, _SAMPLE_VALUES // self._n_features)
        size = max(size, _SAMPLE_ROWS_PER_CLUSTER * self._n_clusters)
        X, weights = self._pass(partial(_sample, self._survey, size, seed), _concatenate)
        return Points(X, scaled_weights(weights, len(X))[0], self._workers)

    def run_lloyd(
        self, centres: Matrix, max_iter: int, tolerance: float, on_iteration: Callable[[], Any] | None
    ) -> tuple[float, Solution]:
        """The inertia and a solution without labels. One pass per iteration, and one for the inertia."""
        n_iter, totals = 0, self._pass(partial(_tally, centres), add_tallies)
        while n_iter < max_iter:
            filled = totals.masses > 0
            moved = centres.copy()
            moved[filled] = totals.sums[filled] / totals.masses[filled, None]
            donors = centres[:0]
            if n_empty := int((~filled).sum()):
                donors, _ = self._pass(partial(_worst, centres, n_empty), partial(_merge_worst, n_empty))
                moved[np.flatnonzero(~filled)[: len(donors)]] = donors
            shift = np.square(moved - centres.astype(np.float64)).sum()
            centres, n_iter = moved, n_iter + 1
            if shift:
                totals = self._pass(partial(_tally, centres), add_tallies)
            if on_iteration is not None:
                on_iteration()
            if shift <= tolerance and not len(donors):
                break
        return totals.inertia, Solution(
            centres, np.empty(0, np.int32), n_iter, int((totals.masses == 0).sum())
        )

    def inertia(self, centres: Matrix) -> float:
        return self._pass(partial(_tally, centres), add_tallies).inertia * self.weight_unit
