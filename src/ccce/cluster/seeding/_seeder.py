"""The contract that every seeder keeps."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator

from ccce._utils.buffers import for_kernels
from ccce._utils.checks import check_integer
from ccce._utils.random_state import new_seed
from ccce._utils.threads import Workers
from ccce.cluster._points import Indices, Matrix, Points, scaled_weights
from ccce.cluster._validation import (
    MOST_CLUSTERS,
    as_kernel_rows,
    check_enough_rows,
    check_matrix,
    check_not_tiny,
)


class Seeder(BaseEstimator, ABC):
    """Chooses rows to start k-means from. Any seeder is also a valid ``init`` of scikit-learn's ``KMeans``.

    Seeds have positive weight. They are distinct whenever enough distinct rows have positive weight, and
    repeat otherwise.

    Examples
    --------
    >>> from ccce import Maximin
    >>> seeder, X = Maximin("farthest_pair"), [[0.0], [1.0], [9.0]]
    >>> seeder(X, 2).tolist(), seeder.indices(X, 2).tolist()
    ([[0.0], [9.0]], [0, 2])
    """

    n_jobs: int | None

    def __call__(
        self, X: ArrayLike, n_clusters: int, random_state: Any = None, sample_weight: ArrayLike | None = None
    ) -> Matrix:
        """Choose the seeds.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Finite rows.
        n_clusters : int
            How many seeds to choose.
        random_state : int, RandomState, Generator or None, default=None
            The source of the draws.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts. Its scale does not matter.

        Returns
        -------
        ndarray of shape (n_clusters, n_features)
            A new, dense array: float32 for float32 rows, float64 otherwise.
        """
        rows = check_matrix(X, allow_sparse=True)
        seeds = rows[self.indices(rows, n_clusters, random_state, sample_weight)]
        return for_kernels(seeds.toarray() if sparse.issparse(seeds) else seeds)

    def indices(
        self, X: ArrayLike, n_clusters: int, random_state: Any = None, sample_weight: ArrayLike | None = None
    ) -> Indices:
        """The row numbers of the seeds that calling the seeder with these arguments returns."""
        matrix = as_kernel_rows(check_matrix(X, allow_sparse=True))
        n_clusters = check_integer("n_clusters", n_clusters, high=MOST_CLUSTERS)
        check_enough_rows(matrix.shape[0], n_clusters)
        check_not_tiny(matrix)
        weights, _ = scaled_weights(sample_weight, matrix.shape[0])
        with Workers(self.n_jobs) as workers:
            rows = Points.of(matrix, weights, workers)
            if not self._reads_every_row():
                rows.check_finite()
            return self._choose(rows, n_clusters, np.random.default_rng(new_seed(random_state)))

    def _reads_every_row(self) -> bool:
        """Whether ``_choose`` meets any NaN by itself, which saves a pass."""
        return True

    @abstractmethod
    def _choose(self, rows: Points, n_clusters: int, rng: np.random.Generator) -> Indices:
        """Row numbers of the seeds. ``n_clusters`` may exceed the number of rows."""
