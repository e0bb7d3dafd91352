"""The KMeans estimator."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from ccce._utils.buffers import for_kernels
from ccce._utils.checks import check_choice, check_integer, check_number, check_weights
from ccce._utils.chunks import is_dask
from ccce._utils.estimators import RequestsWeights, fresh_fit
from ccce._utils.random_state import new_seed
from ccce._utils.threads import Workers
from ccce.cluster._assign import all_distances, inertia, nearest_labels, zero_rows_error
from ccce.cluster._chunked import ChunkedPoints, needs_chunks
from ccce.cluster._points import RIGHT_ANGLE, Matrix, Points, scaled_weights
from ccce.cluster._solver import Solver
from ccce.cluster._start import as_directions
from ccce.cluster._validation import (
    MOST_CLUSTERS,
    as_kernel_rows,
    check_centres,
    check_enough_rows,
    check_features,
    check_some_direction,
)
from ccce.cluster.seeding import Seeder


class KMeans(RequestsWeights, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means clustering: minimises Σ w·‖x − nearest centre‖².

    It takes the parameters of scikit-learn's ``KMeans``, on dense or sparse rows. Labels are those of direct
    float64 differences, and a tie goes to the lowest label. One seed gives the same bits at any number of
    threads.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centres.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows count by their direction alone, centres have length 1, and the distance and the
        inertia are in 1 − cos. A row of zeros moves no centre, is at distance 1 from all, and gets label 0.
    init : {"auto", "k-means++", "random"}, seeder, callable or array-like, default="auto"
        The names stand for :class:`GreedyCoreset`, :class:`KMeansPlusPlus` and :class:`RandomRows`.
        A callable is called as ``init(X, n_clusters, random_state=...)``. An array holds the centres.
    n_init : int or "auto", default="auto"
        The number of starts, of which the lowest inertia wins. "auto" is 10 for "random" and for callables
        that are not seeders, and otherwise 1.
    max_iter : int, default=300
        The most Lloyd iterations on all rows, per start.
    tol : float, default=1e-4
        Stop when the centres' summed squared movement is at most ``tol`` times the features' mean variance.
        The default's local search is instead followed by iterations only while the next would gain more
        than ``30 * tol`` of the inertia.
    verbose : bool or int, default=0
        Show progress bars.
    random_state : int, RandomState, Generator or None, default=None
        The source of the seeding and refinement draws.
    copy_x : bool, default=True
        Has no effect: X is never changed, and contiguous float input is never copied.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both give the same result, and the bounds in use follow from the data's shape.
    refine : bool or "auto", default="auto"
        Before Lloyd's iterations, move centres from where they are least useful to where the error is
        largest. "auto" does so only when ``init="auto"``. With many or wide centres, sparse rows or the
        cosine metric, this is a local search: a quick one under "auto", and a thorough one under True.
    n_jobs : int, default=None
        Threads. None means every core that the process may use.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 for float32 input, float64 otherwise.
    labels_ : ndarray of shape (n_samples,)
        Each row's nearest centre. After a fit on a Dask array, a lazy Dask array.
    inertia_ : float
        Σ w·‖x − nearest centre‖², or Σ w·(1 − cos).
    n_iter_ : int
        Lloyd iterations on all rows.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.

    References
    ----------
    G. Hamerly, "Making k-means even faster", SDM 2010. Y. Ding et al., "Yinyang K-Means", ICML 2015.
    B. Fritzke, "Breathing K-Means", arXiv:2006.15666. J. Hartigan, "Clustering Algorithms", Wiley 1975.

    Examples
    --------
    >>> from ccce import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> sorted(model.cluster_centers_.ravel().tolist()), model.inertia_
    ([0.5, 10.5], 1.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        refine: bool | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.refine = refine
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_integer("n_clusters", self.n_clusters, high=MOST_CLUSTERS)
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        if self.n_init != "auto":
            check_integer("n_init", self.n_init)
        if self.refine not in ("auto", True, False):
            raise ValueError(f"refine must be 'auto', True or False, got {self.refine!r}.")
        if not isinstance(self.verbose, Integral | np.bool_):
            raise ValueError(f"verbose must be a boolean or an integer, got {self.verbose!r}.")

    def _draws(self) -> bool:
        return isinstance(self.init, str) or callable(self.init) or self._refines()

    def _count_starts(self) -> int:
        named = isinstance(self.init, str)
        if not self._draws():
            return 1
        if self.n_init != "auto":
            return int(self.n_init)
        careless = (
            self.init == "random" if named else callable(self.init) and not isinstance(self.init, Seeder)
        )
        return 10 if careless else 1

    def _refines(self) -> bool:
        if self.refine == "auto":
            return isinstance(self.init, str) and self.init == "auto"
        return bool(self.refine)

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Finite rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts. Its scale changes only ``inertia_``.

        Returns
        -------
        self
            The fitted estimator.
        """
        with fresh_fit(self):
            n_empty = self._fit(X, sample_weight)
        if n_empty:
            warnings.warn(
                f"Number of distinct clusters ({self.n_clusters - n_empty}) found smaller than n_clusters "
                f"({self.n_clusters}). X has too few distinct rows of positive weight, or "
                "max_iter is too low.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None) -> int:
        """Returns the number of empty clusters."""
        self._check_parameters()
        matrix, k = check_features(self, X, reset=True, dense_only=False), int(self.n_clusters)
        rng = np.random.default_rng(new_seed(self.random_state))
        refine = "no" if not self._refines() else "quick" if self.refine == "auto" else "thorough"
        with Workers(self.n_jobs) as workers:
            rows: Points | ChunkedPoints
            if chunked := needs_chunks(matrix):
                rows = ChunkedPoints(matrix, sample_weight, k, workers, self._is_cosine)
                rows.survey()
                no_rows = Points.of(
                    for_kernels(np.empty((0, matrix.shape[1]), matrix.dtype)), None, workers, self._is_cosine
                )
                at_hand = rows.sample(new_seed(rng)) if self._draws() else no_rows
                weight_unit, zero_error = rows.weight_unit, 0.0
            else:
                check_enough_rows(matrix.shape[0], k)
                weights, weight_unit = scaled_weights(sample_weight, matrix.shape[0])
                given = Points.of(as_kernel_rows(matrix), weights, workers, self._is_cosine)
                rows = at_hand = given.without_zero_rows()
                zero_error = zero_rows_error(given)
                check_some_direction(rows is given or rows.mass > 0)
            solver = Solver(
                rows, at_hand, k, self.init, refine, int(self.max_iter), self.tol, self.verbose, rng
            )
            best = min((solver.solve() for _ in range(self._count_starts())), key=lambda fit: fit.error)
            self.cluster_centers_, labels, self.n_iter_, n_empty = best.solution
            self.labels_ = (
                nearest_labels(matrix, self.cluster_centers_, workers, self._is_cosine) if chunked else labels
            )
        self.inertia_ = self._in_metric((best.error + zero_error) * weight_unit)
        return n_empty

    @property
    def _is_cosine(self) -> bool:
        return check_choice("metric", self.metric, ("euclidean", "cosine")) == "cosine"

    def _in_metric(self, squared_distances: float) -> float:
        return squared_distances / RIGHT_ANGLE if self._is_cosine else squared_distances

    def _check_input(self, X: ArrayLike) -> tuple[Any, Matrix]:
        """The rows and the centres, which the user may have set."""
        if not hasattr(self, "cluster_centers_"):
            check_is_fitted(self, "cluster_centers_")
        matrix = check_features(self, X, reset=False, dense_only=False)
        centres = check_centres(self.cluster_centers_, matrix.shape[1])
        return matrix, as_directions(centres) if self._is_cosine else centres

    def fit_predict(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Any:
        """Fit, and return ``labels_``."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Any:
        """Fit, and return each row's distance to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: ArrayLike) -> Any:
        """Each row's nearest centre, as int32 of shape (n_samples,). Lazy for a Dask array."""
        with Workers(self.n_jobs) as workers:
            return nearest_labels(*self._check_input(X), workers, self._is_cosine)

    def transform(self, X: ArrayLike) -> Any:
        """Distances, (n_samples, n_clusters): float32 if X and the centres are. Lazy for a Dask array."""
        with Workers(self.n_jobs) as workers:
            return all_distances(*self._check_input(X), workers, self._is_cosine)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of X."""
        matrix, centres = self._check_input(X)
        if is_dask(matrix):
            return -self._in_metric(
                ChunkedPoints(matrix, sample_weight, 1, Workers(1), self._is_cosine).inertia(centres)
            )
        weights = None if sample_weight is None else check_weights(sample_weight, matrix.shape[0])
        with Workers(self.n_jobs) as workers:
            return -self._in_metric(inertia(matrix, weights, centres, workers, self._is_cosine))

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
