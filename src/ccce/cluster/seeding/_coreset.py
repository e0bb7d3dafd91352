"""A small weighted sample that stands in for all rows."""

import numpy as np
from numpy.typing import NDArray

from ccce.cluster._points import Indices, Points, Weights
from ccce.cluster.seeding._seed_set import draw_by_weight

_ROWS_FOR_MEAN = 256
# So many draws make sure of a row. An outlier would take half of all draws, and leave none for far clusters.
_MOST_DRAWS = 4


def draw_coreset(rows: Points, size: int, rng: np.random.Generator) -> tuple[Indices, Points]:
    """A lightweight coreset (Bachem, Lucic and Krause, KDD 2018): its row numbers, and its rows.

    Half of the draws follow the weights, and half weight × squared distance to the mean. Importance weights
    make the sample unbiased about any point, so an estimate of the mean serves and saves a pass.
    """
    distances = rows.squared_distances(rows.mean_of(draw_by_weight(rows, _ROWS_FOR_MEAN, rng)))
    proposal = rows.proposal(distances, 0.5)
    if _limit_draws(distances, rows.weights, proposal.value_total, size // 2 // _MOST_DRAWS):
        proposal = rows.proposal(distances, 0.5)
    # One draw from each of `size` equal slices of probability: less variance, and memory is read in order.
    uniforms = np.minimum((np.arange(size) + rng.random(size)) / size, np.nextafter(1, 0))
    drawn, importances = proposal.draw(uniforms)
    kept, repeats = np.unique(drawn, return_inverse=True)
    weights = np.bincount(repeats, importances)
    return kept, rows.take(kept, weights / weights.max())


def _limit_draws(distances: NDArray[np.float64], weights: Weights, total: float, n_shares: int) -> bool:
    """Lowers the largest distances until no row has more than one of so many shares of Σ w·distance."""
    masses = distances if weights is None else distances * weights
    if masses.max() <= total / n_shares or len(masses) <= n_shares:
        return False
    parted = np.partition(masses, -n_shares)
    top = np.sort(parted[-n_shares:])
    # With all above it lowered, each of the top rows would have a share of this size.
    shares = (parted[:-n_shares].sum() + top.cumsum()) / np.arange(1, n_shares + 1)
    limit = shares[np.flatnonzero(top <= shares)[-1]]
    if limit > 0:
        over = masses > limit
        distances[over] *= limit / masses[over]
    return bool(limit > 0)
