"""Turns an ``init`` parameter into centres."""

from typing import Any

import numpy as np
from scipy import sparse

from ccce._utils.buffers import for_kernels
from ccce._utils.checks import check_choice
from ccce._utils.threads import Workers
from ccce.cluster._points import Matrix, Points
from ccce.cluster._validation import check_not_tiny
from ccce.cluster.seeding import GreedyCoreset, KMeansPlusPlus, RandomRows, Seeder

_NAMED_SEEDERS: dict[str, Seeder] = {
    "auto": GreedyCoreset(),
    "k-means++": KMeansPlusPlus(),
    "random": RandomRows(),
}


def starting_centres(init: Any, rows: Points, n_clusters: int, rng: np.random.Generator) -> Matrix:
    """``init`` is a name, a seeder, a callable as scikit-learn takes it, or the centres themselves.

    The result is a new array.
    """
    check_not_tiny(rows.X)
    if isinstance(init, str):
        init = _NAMED_SEEDERS[check_choice("init", init, _NAMED_SEEDERS)]
    if isinstance(init, Seeder):
        centres = rows.dense(init._choose(rows, n_clusters, rng))
        if not np.isfinite(centres).all():
            rows.check_finite()
        return centres
    if isinstance(init, type):
        raise ValueError(f"init is the class {init.__name__}. Pass an instance: {init.__name__}().")
    if callable(init):
        rows.check_finite()
        # A callable cannot see the weights, so it gets only the rows that count.
        X = rows.X if rows.weights is None or rows.weights.all() else rows.X[rows.weights > 0]
        if not sparse.issparse(X):
            X = X.view()
            X.flags.writeable = False
        init = init(X, n_clusters, random_state=np.random.RandomState(rng.integers(2**32)))
    with np.errstate(over="ignore"):
        centres = np.array(init.toarray() if sparse.issparse(init) else init, rows.X.dtype, order="C")
    if centres.shape != (n_clusters, rows.X.shape[1]):
        raise ValueError(
            f"The initial centres have shape {centres.shape}, which does not match the number of clusters "
            f"and features, {(n_clusters, rows.X.shape[1])}."
        )
    if not np.isfinite(centres).all():
        raise ValueError(
            f"The initial centres contain NaN, infinity or values too large for {centres.dtype}."
        )
    return centres if rows.scales is None else as_directions(centres)


def as_directions(centres: Matrix) -> Matrix:
    """Those of length 1 keep their bits. One without a direction repeats another, and so gets no row."""
    lengths = Points(for_kernels(centres), None, Workers(1)).lengths
    if (abs(lengths - 1) <= 4 * np.finfo(centres.dtype).eps).all():
        return centres
    if not lengths.any():
        raise ValueError("With metric='cosine' the centres need a direction, but all are zero.")
    sources = np.where(lengths > 0, np.arange(len(centres)), np.flatnonzero(lengths)[0])
    return (centres[sources] / lengths[sources, None]).astype(centres.dtype)
