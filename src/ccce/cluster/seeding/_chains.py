"""Seeders that approximate each k-means++ draw by a short Markov chain."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._utils.checks import check_choice, check_integer
from ccce.cluster._points import Indices, Points
from ccce.cluster.seeding._farthest import far_pair
from ccce.cluster.seeding._seed_set import draw_by_weight, start_seeds
from ccce.cluster.seeding._seeder import Seeder

# The first seeds, a value per row, and the share of proposals that follow weight × value.
_Opening = tuple[Indices, NDArray[np.float64] | None, float]


class _ChainSeeder(Seeder):
    def __init__(self, chain_length: int = 200, *, n_jobs: int | None = None) -> None:
        self.chain_length = chain_length
        self.n_jobs = n_jobs

    @abstractmethod
    def _open(self, rows: Points, rng: np.random.Generator) -> _Opening: ...

    def _choose(self, rows: Points, n_clusters: int, rng: np.random.Generator) -> Indices:
        chain_length = check_integer("chain_length", self.chain_length, high=10**7)
        start, values, share = self._open(rows, rng)
        proposal, seeds = rows.proposal(values, share), start_seeds(rows, n_clusters, start, rng)
        seeds.grow_by_chains(proposal, chain_length, self._first_ceiling(proposal))
        return seeds.result()

    def _first_ceiling(self, proposal: Any) -> float:
        """A bound on w·D²/q that needs no pass."""
        return np.inf


class KMC2(_ChainSeeder):
    """K-MC²: each seed ends a Metropolis-Hastings chain whose proposals follow the weights.

    A candidate y replaces the state x with probability min(1, r(y)/r(x)), where r = w·D²/q, D is the distance
    to the nearest seed and q the proposal. A chain that ends at D = 0 is replaced by one exact D² draw.

    Parameters
    ----------
    chain_length : int, default=200
        Candidates per seed. Longer chains come closer to k-means++.
    n_jobs : int, default=None
        Threads for the passes over all rows. None means every core that the process may use.

    References
    ----------
    O. Bachem, M. Lucic, S. H. Hassani and A. Krause, "Approximate K-Means++ in Sublinear Time", AAAI 2016.

    Examples
    --------
    >>> from ccce import KMC2
    >>> sorted(KMC2()([[1.0], [1.0], [1.0], [5.0]], 2, random_state=0).ravel().tolist())
    [1.0, 5.0]
    """

    def _reads_every_row(self) -> bool:
        return False

    def _open(self, rows: Points, rng: np.random.Generator) -> _Opening:
        return draw_by_weight(rows, 1, rng), None, 0.0


class AFKMC2(_ChainSeeder):
    """AFK-MC²: :class:`KMC2` with the proposal q = ½·w·d₁²/Σ w·d₁² + ½·w/Σ w.

    d₁ is the distance to the first seed, which is drawn by weight.

    Parameters
    ----------
    chain_length : int, default=200
        Candidates per seed. Longer chains come closer to k-means++.
    n_jobs : int, default=None
        Threads for the passes over all rows. None means every core that the process may use.

    References
    ----------
    O. Bachem, M. Lucic, S. H. Hassani and A. Krause, "Fast and Provably Good Seedings for k-Means",
    NIPS 2016.

    Examples
    --------
    >>> import ccce, sklearn.cluster
    >>> X, _ = ccce.datasets.make_gaussian_mixture(1000, n_clusters=5, random_state=0)
    >>> sklearn.cluster.KMeans(5, init=ccce.AFKMC2(20), n_init=1).fit(X).cluster_centers_.shape
    (5, 2)
    """

    def _open(self, rows: Points, rng: np.random.Generator) -> _Opening:
        start = draw_by_weight(rows, 1, rng)
        return start, rows.squared_distances(rows.dense(start)[0]), 0.5

    def _first_ceiling(self, proposal: Any) -> float:
        # D ≤ d₁, and q > ½·w·d₁²/Σ w·d₁².
        return 2 * proposal.value_total


class FarthestPairMC2(_ChainSeeder):
    """Rajawat and Sharma's seeder: the farthest pair, then chains as in :class:`KMC2`.

    With p₁ and p₂ the D² distributions about the two rows of the pair, the paper proposes rows from
    ½·p₁·p₂ + 1/(2n). That does not sum to 1, since the product has a mass of about 1/n.

    Where the exact pair would take more than 2·10⁹ + 500·n·d multiply-adds (on a sphere, or in many
    dimensions), the pair is the best that an iterated farthest-point search finds.

    Parameters
    ----------
    chain_length : int, default=20
        Candidates per seed.
    proposal : {"balanced", "printed"}, default="balanced"
        "balanced" normalises the product first, so that each half has mass ½. "printed" normalises the
        formula as a whole, which leaves it almost uniform.
    n_jobs : int, default=None
        Threads for the passes over all rows. None means every core that the process may use.

    References
    ----------
    R. Rajawat and I. Sharma, "Generalized Markov Chain Monte Carlo Initialization for Clustering Gaussian
    Mixtures Using K-means".

    Examples
    --------
    >>> from ccce import FarthestPairMC2
    >>> FarthestPairMC2().indices([[0.0], [1.0], [9.0]], 3, random_state=0).tolist()
    [0, 2, 1]
    """

    def __init__(
        self, chain_length: int = 20, *, proposal: str = "balanced", n_jobs: int | None = None
    ) -> None:
        super().__init__(chain_length, n_jobs=n_jobs)
        self.proposal = proposal

    def _open(self, rows: Points, rng: np.random.Generator) -> _Opening:
        reading = check_choice("proposal", self.proposal, ("balanced", "printed"))
        pair = far_pair(rows)
        if len(pair) < 2:
            return pair, None, 0.0

        def mean(values: NDArray[np.float64]) -> float:
            return float(np.average(values, weights=rows.weights))

        product, other = (rows.squared_distances(end) for end in rows.dense(pair))
        product /= mean(product)
        product *= other
        product /= mean(other)
        if reading == "balanced":
            return pair, product, 0.5
        n_rows = len(rows) if rows.weights is None else np.count_nonzero(rows.weights)
        product_mass = mean(product) / n_rows
        return pair, product, product_mass / (product_mass + 1)
