"""Moves centres from where they are least useful to where the error is largest.

The steps are those of B. Fritzke's breathing k-means (arXiv:2006.15666).
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ccce._kernels.cluster import measures, nearest
from ccce.cluster._lloyd import run_lloyd
from ccce.cluster._points import Matrix, Points
from ccce.cluster.seeding._coreset import draw_coreset

_ROWS_PER_CLUSTER = 200
_FEWEST_ROWS = 4096
_MOST_ROUNDS = 40
_ITERATIONS = 10
_LEAST_GAIN = 1e-3


def _breathe_in(rows: Points, centres: Matrix, depth: int, error: float, rng: np.random.Generator) -> Matrix:
    """Adds a twin beside each of the centres with the largest errors."""
    errors, _ = nearest.errors_and_utilities(rows.X, rows.weights, centres)
    parents = centres[np.argsort(-errors)[:depth]]
    spread = (error / rows.mass / centres.shape[1]) ** 0.5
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


def refine(
    rows: Points, centres: Matrix, rng: np.random.Generator, on_round: Callable[[], Any] | None
) -> Matrix:
    """A better start for Lloyd's iterations. Large inputs are refined on a coreset."""
    n_clusters = len(centres)
    size = max(_FEWEST_ROWS, _ROWS_PER_CLUSTER * n_clusters)
    if len(rows.X) > 1.5 * size:
        _, rows = draw_coreset(rows, size, rng)
    best = run_lloyd(rows, centres, 2 * _ITERATIONS, 0)
    least = rows.errors(best.centres, best.labels)
    depth = min(max(4, n_clusters // 10), n_clusters, len(rows.X) - n_clusters)
    for _ in range(_MOST_ROUNDS):
        if depth < 1 or best.n_empty or least == 0:
            break
        tolerance = 1e-3 * least / rows.mass
        grown = run_lloyd(rows, _breathe_in(rows, best.centres, depth, least, rng), _ITERATIONS, tolerance)
        trial = run_lloyd(rows, _breathe_out(rows, grown.centres, depth), _ITERATIONS, tolerance)
        error = rows.errors(trial.centres, trial.labels)
        if error > least * (1 - _LEAST_GAIN):
            depth //= 2
        if error < least:
            best, least = trial, error
        if on_round is not None:
            on_round()
    return best.centres
