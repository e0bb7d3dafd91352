"""Moves centres from where they are least useful to where the error is largest.

The steps are those of B. Fritzke's breathing k-means (arXiv:2006.15666).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._kernels.cluster import measures, nearest
from ccce.cluster._assign import FarRows
from ccce.cluster._lloyd import run_lloyd
from ccce.cluster._passes import Solution
from ccce.cluster._points import Matrix, Points

_MOST_ROUNDS = 40
_ITERATIONS = 10
LEAST_GAIN = 1e-3  # the share of the error that makes a change worth its time
_LEFT_OF_UTILITY = 0.5  # where two equal clusters become one


def _measure(rows: Points, solution: Solution) -> NDArray:
    """Each cluster's error."""
    _, distances = rows.measure(solution.centres, solution.labels)
    weighted = distances if rows.weights is None else distances * rows.weights
    return np.bincount(solution.labels, weighted, len(solution.centres))


def _breathe_in(
    rows: Points, centres: Matrix, depth: int, errors: NDArray, rng: np.random.Generator
) -> Matrix:
    """Adds a twin beside each of the centres with the largest errors."""
    parents = centres[np.argsort(-errors)[:depth]]
    spread = (errors.sum() / rows.mass / centres.shape[1]) ** 0.5
    return np.concatenate([centres, parents + 0.1 * spread * rng.standard_normal(parents.shape)])


def _breathe_out(rows: Points, centres: Matrix, depth: int) -> Matrix:
    """Drops the centres whose loss costs least, but never one whose neighbour has gone: they share a job."""
    _, utilities = nearest.errors_and_utilities(rows.X, rows.weights, centres)
    keep, spared = np.ones(len(centres), bool), set()
    gaps = np.empty(len(centres))
    for centre in np.argsort(utilities).tolist():
        if centre not in spared:
            keep[centre] = False
            depth -= 1
            if not depth:
                break
            measures.errors(centres, None, centres[centre : centre + 1], None, gaps)
            gaps[centre] = np.inf
            spared.add(int(gaps.argmin()))
    return centres[keep]


def breathe(
    rows: Points, centres: Matrix, rng: np.random.Generator, on_round: Callable[[], Any] | None
) -> Matrix:
    """A better start for Lloyd's iterations."""
    n_clusters = len(centres)
    best = run_lloyd(rows, centres, 2 * _ITERATIONS, 0)
    errors = _measure(rows, best)
    least = errors.sum()
    depth = min(max(4, n_clusters // 10), n_clusters, len(rows.X) - n_clusters)
    for _ in range(_MOST_ROUNDS):
        if depth < 1 or best.n_empty or least == 0:
            break
        tolerance = 1e-3 * least / rows.mass
        grown = run_lloyd(rows, _breathe_in(rows, best.centres, depth, errors, rng), _ITERATIONS, tolerance)
        trial = run_lloyd(rows, _breathe_out(rows, grown.centres, depth), _ITERATIONS, tolerance)
        trial_errors = _measure(rows, trial)
        error = trial_errors.sum()
        if error > least * (1 - LEAST_GAIN):
            depth //= 2
        if error < least:
            best, errors, least = trial, trial_errors, error
        if on_round is not None:
            on_round()
    return best.centres


def cost_of_a_centre(rows: Points, centres: Matrix) -> float:
    """Roughly what losing the least useful one adds to the error, once its neighbours have moved in."""
    return _LEFT_OF_UTILITY * nearest.errors_and_utilities(rows.X, rows.weights, centres)[1].min()


def seeds_among(far: FarRows, least_gain: float, most: int) -> Matrix:
    """The far rows that, as centres, would each save more than that."""
    if (far.weights * far.distances).sum() <= least_gain:
        return far.values[:0]
    values, closest = far.values.astype(np.float64), far.distances
    chosen: list[int] = []
    between = np.empty((len(values),) * 2)
    measures.distances(values, values, between)
    between **= 2
    while len(chosen) < most:
        gains = np.einsum("n,nt->t", far.weights, np.maximum(closest[:, None] - between, 0))
        if not gains.max() > least_gain:
            break
        chosen.append(gains.argmax())
        closest = np.minimum(closest, between[chosen[-1]])
    return far.values[chosen]


def swap_in(rows: Points, centres: Matrix, seeds: Matrix) -> Matrix:
    """As many centres as before: the seeds join, and the least useful leave."""
    grown = run_lloyd(rows, np.concatenate([centres, seeds]), 2, 0)
    return _breathe_out(rows, grown.centres, len(seeds))
