"""A small weighted sample that stands in for all rows."""

import numpy as np

from ccce._kernels.cluster import chains
from ccce.cluster._points import Indices, Points
from ccce.cluster.seeding._seed_set import draw_by_weight

_ROWS_FOR_MEAN = 256


def draw_coreset(rows: Points, size: int, rng: np.random.Generator) -> tuple[Indices, Points]:
    """A lightweight coreset (Bachem, Lucic and Krause, KDD 2018): its row numbers, and its rows.

    Half of the draws follow the weights, and half weight × squared distance to the mean. Importance weights
    make the sample unbiased about any point, so an estimate of the mean serves and saves a pass.
    """
    with np.errstate(all="ignore"):
        mean = rows.X[draw_by_weight(rows, _ROWS_FOR_MEAN, rng)].mean(axis=0, dtype=np.float64)
    distances = rows.squared_distances(mean.astype(rows.X.dtype))
    # One draw from each of `size` equal slices of probability: less variance, and memory is read in order.
    uniforms = np.minimum((np.arange(size) + rng.random(size)) / size, np.nextafter(1, 0))
    drawn, importances = chains.Proposal(rows.X, rows.weights, distances, 0.5).draw(uniforms)
    kept, repeats = np.unique(drawn, return_inverse=True)
    weights = np.bincount(repeats, importances)
    return kept, Points(rows.X.take(kept, axis=0), weights / weights.max(), rows.workers)
