"""Many k-means partitions of the same rows."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce._utils.random_state import new_seed
from ccce._utils.threads import Workers
from ccce.cluster._lloyd import run_lloyd
from ccce.cluster._points import Matrix, Points, scaled_weights, search_work
from ccce.cluster._start import starting_centres

# Work per iteration, in multiply-adds, between which each thread takes whole partitions. Below, a partition
# is mostly Python; above, it is too long for Ctrl-C to wait for.
_SIDE_BY_SIDE = (3e5, 2e8)


def partition_ensemble(
    X: Matrix,
    cluster_counts: Iterable[int],
    *,
    seeder: Any,
    random_state: Any,
    sample_weight: ArrayLike | None = None,
    max_iter: int = 300,
    tol: float = 1e-4,
    n_jobs: int | None = None,
    on_partition: Callable[[], Any] | None = None,
) -> NDArray[np.int32]:
    """One plain k-means partition per count, as the columns of an (n_rows, n_partitions) array.

    X must be C-contiguous float32 or float64. ``seeder`` is anything but an array that ``KMeans`` takes as
    ``init``. A partition has fewer clusters than asked if there are too few distinct rows, and it does not
    depend on the counts after it.
    """
    counts = [min(int(count), len(X)) for count in cluster_counts]
    partitions = np.empty((len(X), len(counts)), np.int32)
    if not counts:
        return partitions
    seed = new_seed(random_state)
    weights, _ = scaled_weights(sample_weight, len(X))
    work = search_work(len(X), max(counts), X.shape[1])
    side_by_side = len(counts) > 1 and _SIDE_BY_SIDE[0] < work < _SIDE_BY_SIDE[1]
    with Workers(n_jobs) as workers:
        tolerance = tol * Points(X, weights, workers).variance if tol else 0.0
        inner, outer = (Workers(1), workers) if side_by_side else (workers, Workers(1))
        rows = Points(X, weights, inner)

        def fill(column: int) -> None:
            start = starting_centres(seeder, rows, counts[column], np.random.default_rng([seed, column]))
            partitions[:, column] = run_lloyd(rows, start, max_iter, tolerance).labels
            if on_partition is not None:
                on_partition()

        # Longest first, so that the threads finish together.
        outer.map(fill, sorted(range(len(counts)), key=lambda column: -counts[column]))
    return partitions
