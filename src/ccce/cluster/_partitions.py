"""Many k-means partitions of the same rows, and the clusterer that takes their consensus."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClusterMixin

from ccce._utils.checks import check_choice, check_integer
from ccce._utils.progress import progress_or_none
from ccce._utils.threads import Workers
from ccce.cluster._consensus import LINKAGES, consensus
from ccce.cluster._lloyd import run_lloyd
from ccce.cluster._points import (
    MOST_CLUSTERS,
    Matrix,
    Rows,
    as_matrix,
    check_enough_rows,
    new_seed,
    scaled_weights,
)
from ccce.cluster._start import starting_centres
from ccce.cluster._validation import check_features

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
    work = len(X) * (max(counts) + 16) * (X.shape[1] + 8)
    side_by_side = len(counts) > 1 and _SIDE_BY_SIDE[0] < work < _SIDE_BY_SIDE[1]
    with Workers(n_jobs) as workers:
        tolerance = tol * Rows(X, weights, workers).variance if tol else 0.0
        inner, outer = (Workers(1), workers) if side_by_side else (workers, Workers(1))
        rows = Rows(X, weights, inner)

        def fill(column: int) -> None:
            start = starting_centres(seeder, rows, counts[column], np.random.default_rng([seed, column]))
            partitions[:, column] = run_lloyd(rows, start, max_iter, tolerance).labels
            if on_partition is not None:
                on_partition()

        # Longest first, so that the threads finish together.
        outer.map(fill, sorted(range(len(counts)), key=lambda column: -counts[column]))
    return partitions


class ConsensusClustering(ClusterMixin, BaseEstimator):
    """Evidence accumulation: the :func:`consensus` of many k-means partitions into small clusters.

    Rows that often share a small cluster end up together, so the result can follow shapes that one k-means
    cannot.

    Parameters
    ----------
    n_clusters : int, default=None
        The number of clusters. None takes the level of the dendrogram that lives longest.
    linkage : {"auto", "average", "single"}, default="auto"
        As in :func:`consensus`: single linkage where it leaves no stragglers, and average linkage otherwise.
    n_partitions : int, default=100
        The number of k-means runs.
    cluster_range : tuple of two int, default=None
        Each run's number of clusters is drawn from this range, ends included. None means √n to 3√n.
    seeder : seeder, callable or str, default="random"
        What starts each run, as ``init`` of :class:`KMeans`. Runs are meant to differ, so none is refined.
    lloyd_steps : int, default=10
        The most Lloyd iterations per run.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, RandomState, Generator or None, default=None
        The source of all draws.
    n_jobs : int, default=None
        Threads. None means every core that the process may use.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster.
    n_clusters_ : int
        The number of clusters found.
    partitions_ : ndarray of shape (n_samples, n_partitions)
        The labels of each run.
    n_features_in_ : int
        The number of columns.

    Examples
    --------
    >>> import ccce
    >>> X, y = ccce.datasets.make_cassini(random_state=0)
    >>> ccce.metrics.misclassified(y, ccce.ConsensusClustering(3, random_state=0).fit_predict(X))
    0
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        linkage: str = "auto",
        n_partitions: int = 100,
        cluster_range: tuple[int, int] | None = None,
        seeder: Any = "random",
        lloyd_steps: int = 10,
        verbose: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.n_partitions = n_partitions
        self.cluster_range = cluster_range
        self.seeder = seeder
        self.lloyd_steps = lloyd_steps
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _range(self, n_rows: int) -> tuple[int, int]:
        if self.cluster_range is None:
            low = max(2, self.n_clusters or 0, math.isqrt(n_rows))
            return low, max(low, min(3 * low, n_rows // 3))
        if np.shape(self.cluster_range) != (2,):
            raise ValueError(f"cluster_range must be a pair (low, high), got {self.cluster_range!r}.")
        low = check_integer("cluster_range[0]", self.cluster_range[0])
        return low, check_integer("cluster_range[1]", self.cluster_range[1], low, MOST_CLUSTERS)

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense, finite rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts. Its scale does not matter.

        Returns
        -------
        self
            The fitted estimator.
        """
        matrix = as_matrix(check_features(self, X, reset=True))
        if self.n_clusters is not None:
            check_enough_rows(len(matrix), check_integer("n_clusters", self.n_clusters))
        check_choice("linkage", self.linkage, LINKAGES)
        n_partitions = check_integer("n_partitions", self.n_partitions)
        weights, _ = scaled_weights(sample_weight, len(matrix))
        low, high = self._range(len(matrix) if weights is None else int(np.count_nonzero(weights)))
        rng = np.random.default_rng(new_seed(self.random_state))
        with progress_or_none(self.verbose, "Partitions", n_partitions) as advance:
            self.partitions_ = partition_ensemble(
                matrix,
                rng.integers(low, high, n_partitions, endpoint=True),
                seeder=self.seeder,
                random_state=rng,
                sample_weight=weights,
                max_iter=check_integer("lloyd_steps", self.lloyd_steps),
                n_jobs=self.n_jobs,
                on_partition=advance,
            )
        self.labels_ = consensus(
            self.partitions_, n_clusters=self.n_clusters, linkage=self.linkage, sample_weight=weights
        )
        self.n_clusters_ = int(self.labels_.max()) + 1
        return self
