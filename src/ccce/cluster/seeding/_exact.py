"""Seeders that draw from exact distributions, on all rows or on a coreset."""

import math
from dataclasses import replace

import numpy as np

from ccce._utils.checks import check_choice, check_integer
from ccce.cluster._points import Indices, Points
from ccce.cluster.seeding._coreset import draw_coreset
from ccce.cluster.seeding._farthest import far_pair
from ccce.cluster.seeding._seed_set import Seeds, draw_by_weight, start_seeds
from ccce.cluster.seeding._seeder import Seeder

_MOST_TRIALS = 256


def _first_seeds(rows: Points, start: str, rng: np.random.Generator) -> Indices:
    if check_choice("start", start, ("random", "farthest_pair")) == "random":
        return draw_by_weight(rows, 1, rng)
    return far_pair(rows)


def _kmeans_plus_plus(
    rows: Points, n_clusters: int, start: Indices, n_trials: int, rng: np.random.Generator
) -> Seeds:
    seeds = start_seeds(rows, n_clusters, start, rng)
    if seeds.complete:
        rows.check_finite()
    elif n_trials > 1:
        seeds.grow_greedily(n_trials)
    seeds.grow_plainly()
    return seeds


class RandomRows(Seeder):
    """Distinct rows drawn in proportion to their weights (Forgy's method).

    Parameters
    ----------
    n_jobs : int, default=None
        Threads. None means every core that the process may use.

    Examples
    --------
    >>> from ccce import RandomRows
    >>> sorted(RandomRows()([[1.0], [1.0], [1.0], [5.0]], 2, random_state=0).ravel().tolist())
    [1.0, 5.0]
    """

    def __init__(self, *, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs

    def _reads_every_row(self) -> bool:
        return False

    def _choose(self, rows: Points, n_clusters: int, rng: np.random.Generator) -> Indices:
        by_value: dict[bytes, int] = {}

        def draw_more(pool: Points) -> list[int]:
            known = len(by_value)
            for row in draw_by_weight(pool, 2 * n_clusters, rng).tolist():
                # Adding zero gives -0.0 the bytes of 0.0.
                by_value.setdefault((rows.dense(slice(row, row + 1)) + 0).tobytes(), row)
                if len(by_value) == n_clusters:
                    break
            return list(by_value.values())[known:]

        first = draw_more(rows)
        if len(first) == n_clusters:
            return np.array(first, np.intp)
        seeds = start_seeds(rows, n_clusters, first, rng)
        while seeds.can_grow():
            unseen = np.where(seeds.closest() > 0, 1.0 if rows.weights is None else rows.weights, 0.0)
            for row in draw_more(replace(rows, weights=unseen)):
                seeds.append(row)
        return seeds.result()


class KMeansPlusPlus(Seeder):
    """k-means++ on all rows: each seed is drawn in proportion to w·D², D being the distance to the nearest.

    Parameters
    ----------
    n_trials : int, default=None
        Draws per seed, up to 256; the one that lowers Σ w·D² most is kept, the first of equals. One pass
        over the rows weighs them all. None means 2 + ⌊ln k⌋, as in scikit-learn. 1 is plain k-means++,
        drawn exactly by rejection, which needs only a few passes in all.
    start : {"random", "farthest_pair"}, default="random"
        Begin with one row drawn by weight, or with the two rows farthest apart.
    n_jobs : int, default=None
        Threads. None means every core that the process may use.

    References
    ----------
    D. Arthur and S. Vassilvitskii, "k-means++: The Advantages of Careful Seeding", SODA 2007.

    Examples
    --------
    >>> from ccce import KMeansPlusPlus
    >>> KMeansPlusPlus(start="farthest_pair").indices([[0.0], [1.0], [9.0]], 3).tolist()
    [0, 2, 1]
    """

    def __init__(
        self, n_trials: int | None = None, *, start: str = "random", n_jobs: int | None = None
    ) -> None:
        self.n_trials = n_trials
        self.start = start
        self.n_jobs = n_jobs

    def _choose(self, rows: Points, n_clusters: int, rng: np.random.Generator) -> Indices:
        n_trials = 2 + int(math.log(n_clusters)) if self.n_trials is None else self.n_trials
        n_trials = check_integer("n_trials", n_trials, high=_MOST_TRIALS)
        return _kmeans_plus_plus(
            rows, n_clusters, _first_seeds(rows, self.start, rng), n_trials, rng
        ).result()


class GreedyCoreset(Seeder):
    """Greedy k-means++ with 15 trials on a weighted sample: the default seeder.

    The sample is drawn from ½·weight + ½·(weight × squared distance to the mean) and weighted by the inverse
    of that probability. It takes one pass over the rows, whatever the number of clusters.

    Parameters
    ----------
    rows_per_cluster : int, default=30
        The sample has this many draws per seed, and at least 1,024. Smaller inputs are used whole.
    n_jobs : int, default=None
        Threads. None means every core that the process may use.

    References
    ----------
    O. Bachem, M. Lucic and A. Krause, "Scalable k-Means Clustering via Lightweight Coresets", KDD 2018.

    Examples
    --------
    >>> import ccce
    >>> X, _ = ccce.datasets.make_gaussian_mixture(10_000, n_clusters=5, random_state=0)
    >>> ccce.GreedyCoreset()(X, 5, random_state=0).shape
    (5, 2)
    """

    _N_TRIALS = 15  # with the last seed, four whole steps of the kernel

    def __init__(self, rows_per_cluster: int = 30, *, n_jobs: int | None = None) -> None:
        self.rows_per_cluster = rows_per_cluster
        self.n_jobs = n_jobs

    def _choose(self, rows: Points, n_clusters: int, rng: np.random.Generator) -> Indices:
        size = max(1024, check_integer("rows_per_cluster", self.rows_per_cluster) * n_clusters)
        if len(rows) <= 1.5 * size:
            start = draw_by_weight(rows, 1, rng)
        else:
            kept, coreset = draw_coreset(rows, size, rng)
            seeds = _kmeans_plus_plus(
                coreset, n_clusters, draw_by_weight(coreset, 1, rng), self._N_TRIALS, rng
            )
            start = kept[seeds.chosen[: seeds.count]]
            if seeds.complete:
                return start
        return _kmeans_plus_plus(rows, n_clusters, start, self._N_TRIALS, rng).result()


class Maximin(Seeder):
    """Each seed is the row farthest from those before it, the first of equals.

    It covers the data's extent, outliers included. Weights matter only to the first draw and by being zero.

    Parameters
    ----------
    start : {"random", "farthest_pair"}, default="random"
        Begin with one row drawn by weight, or with the two rows farthest apart.
    n_jobs : int, default=None
        Threads. None means every core that the process may use.

    References
    ----------
    T. Gonzalez, "Clustering to Minimize the Maximum Intercluster Distance", Theoretical Computer Science 38,
    1985.

    Examples
    --------
    >>> from ccce import Maximin
    >>> Maximin("farthest_pair").indices([[0.0], [1.0], [4.0], [9.0]], 3).tolist()
    [0, 3, 2]
    """

    def __init__(self, start: str = "random", *, n_jobs: int | None = None) -> None:
        self.start = start
        self.n_jobs = n_jobs

    def _choose(self, rows: Points, n_clusters: int, rng: np.random.Generator) -> Indices:
        seeds = start_seeds(rows, n_clusters, _first_seeds(rows, self.start, rng), rng)
        closest = seeds.closest()  # this pass also finds any NaN
        if rows.weights is not None:
            closest[rows.weights == 0] = 0
        while seeds.can_grow():
            seeds.append(seeds.closest().argmax())
        return seeds.result()
