"""The clusterer that takes the consensus of many k-means partitions."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin

from ccce._utils.buffers import for_kernels
from ccce._utils.checks import check_choice, check_integer
from ccce._utils.estimators import RequestsWeights, fresh_fit
from ccce._utils.progress import progress_or_none
from ccce._utils.random_state import new_seed
from ccce.cluster._consensus import LINKAGES, consensus
from ccce.cluster._partitions import partition_ensemble
from ccce.cluster._points import scaled_weights
from ccce.cluster._validation import MOST_CLUSTERS, check_enough_rows, check_features


class ConsensusClustering(RequestsWeights, ClusterMixin, BaseEstimator):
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

    References
    ----------
    A. Fred and A. Jain, "Combining Multiple Clusterings Using Evidence Accumulation", IEEE TPAMI 27(6), 2005.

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
        with fresh_fit(self):
            matrix = for_kernels(check_features(self, X, reset=True))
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
                self.partitions_,
                n_clusters=self.n_clusters,
                linkage=self.linkage,
                sample_weight=weights,
                n_jobs=self.n_jobs,
            )
            self.n_clusters_ = int(self.labels_.max()) + 1
        return self
