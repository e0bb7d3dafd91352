"""Generated data: the first paper's three shapes, and Gaussian mixtures.

Smiley and Cassini follow the geometry of the sets of those names in R's mlbench (Leisch and Dimitriadou).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import make_moons
from sklearn.neighbors import NearestNeighbors

from ccce._utils.checks import check_integer, check_number
from ccce._utils.random_state import new_seed

__all__ = ["make_cassini", "make_gaussian_mixture", "make_half_rings", "make_smiley"]

Points = NDArray[np.floating]
Labelled = tuple[Points, NDArray[np.intp]]


def _shuffled(classes: list[Points], rng: np.random.Generator) -> Labelled:
    labels = np.repeat(np.arange(len(classes)), [len(points) for points in classes])
    order = rng.permutation(len(labels))
    return np.concatenate(classes)[order], labels[order]


def make_smiley(n_samples: int = 200, *, random_state: Any = None) -> Labelled:
    """Two Gaussian eyes, a tapering nose and a parabolic mouth.

    Parameters
    ----------
    n_samples : int, default=200
        A sixth goes to each eye, a quarter to the nose, and the rest to the mouth.
    random_state : int, RandomState, Generator or None, default=None
        The source of the draws.

    Returns
    -------
    X : ndarray of shape (n_samples, 2)
        The points, in random order.
    y : ndarray of shape (n_samples,)
        0 and 1 for the eyes, 2 for the nose, 3 for the mouth.

    Examples
    --------
    >>> import numpy as np, ccce
    >>> np.bincount(ccce.datasets.make_smiley()[1]).tolist()
    [33, 33, 50, 84]
    """
    n_samples = check_integer("n_samples", n_samples, 4)
    rng = np.random.default_rng(new_seed(random_state))
    n_eye, n_nose = round(n_samples / 6), round(n_samples / 4)
    eyes = [rng.normal((side, 1), 0.1, (n_eye, 2)) for side in (-0.8, 0.8)]
    height = rng.uniform(0, 0.75, n_nose)
    nose = np.column_stack([rng.uniform(-0.2, 0.2, n_nose) * (1 - height), height])
    across = rng.uniform(-1, 1, n_samples - 2 * n_eye - n_nose)
    mouth = np.column_stack([across, rng.normal(across**2 - 1, 0.05)])
    return _shuffled([*eyes, nose, mouth], rng)


def _uniform_where(inside: Callable[[Points, Points], Any], size: int, rng: np.random.Generator) -> Points:
    points = np.empty((0, 2))
    while len(points) < size:
        trials = rng.uniform(-2, 2, (8 * size, 2))
        points = np.concatenate([points, trials[inside(*trials.T)]])
    return points[:size]


def _in_lower_band(x: Points, y: Points) -> Any:
    """Inside a waisted Cassini oval above the band's axis, and inside a convex one of equal width below."""
    height = y + 1.1
    squared_reach = 1 + 0.97**2
    squared_focus = np.where(height > 0, 0.97**2, squared_reach / 3)
    product = (x**2 + height**2 + squared_focus) ** 2 - 4 * squared_focus * x**2
    return product < (squared_reach - squared_focus) ** 2


def make_cassini(n_samples: int = 300, *, random_state: Any = None) -> Labelled:
    """Two bent bands around a disc, each filled evenly.

    Parameters
    ----------
    n_samples : int, default=300
        Shared out as 2 : 2 : 1.
    random_state : int, RandomState, Generator or None, default=None
        The source of the draws.

    Returns
    -------
    X : ndarray of shape (n_samples, 2)
        The points, in random order.
    y : ndarray of shape (n_samples,)
        0 for the lower band, 1 for the upper, 2 for the disc.

    Examples
    --------
    >>> import numpy as np, ccce
    >>> np.bincount(ccce.datasets.make_cassini()[1]).tolist()
    [120, 120, 60]
    """
    n_samples = check_integer("n_samples", n_samples, 5)
    rng = np.random.default_rng(new_seed(random_state))
    n_band = round(0.4 * n_samples)
    bands = [_uniform_where(_in_lower_band, n_band, rng) * (1, side) for side in (1, -1)]
    disc = _uniform_where(lambda x, y: np.hypot(x, y) < 0.6, n_samples - 2 * n_band, rng)
    return _shuffled([*bands, disc], rng)


def make_half_rings(n_samples: int = 200, *, noise: float = 0.1, random_state: Any = None) -> Labelled:
    """Two interleaved half circles: scikit-learn's moons, as a stand-in for the paper's Half-Rings.

    Parameters
    ----------
    n_samples : int, default=200
        Half go to each ring.
    noise : float, default=0.1
        The standard deviation of the Gaussian noise.
    random_state : int, RandomState, Generator or None, default=None
        The source of the draws.

    Returns
    -------
    X : ndarray of shape (n_samples, 2)
        The points, in random order.
    y : ndarray of shape (n_samples,)
        0 or 1.

    Examples
    --------
    >>> import ccce
    >>> ccce.datasets.make_half_rings()[0].shape
    (200, 2)
    """
    return make_moons(
        check_integer("n_samples", n_samples, 2),
        noise=check_number("noise", noise),
        random_state=new_seed(random_state) % 2**32,
    )


def make_gaussian_mixture(
    n_samples: int = 1000,
    n_features: int = 2,
    n_clusters: int = 8,
    *,
    separation: float = 4.0,
    imbalance: float = 4.0,
    dtype: Any = np.float64,
    random_state: Any = None,
) -> Labelled:
    """Round Gaussian clusters of unit variance and unequal size.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    n_features : int, default=2
        The number of columns.
    n_clusters : int, default=8
        The number of components.
    separation : float, default=4.0
        The median distance from a centre to its nearest neighbour, in standard deviations. Centres are drawn
        evenly from a cube, so some are closer. At 4, neighbours overlap.
    imbalance : float, default=4.0
        The largest cluster's expected size over the smallest's.
    dtype : float32 or float64, default=float64
        The type of X.
    random_state : int, RandomState, Generator or None, default=None
        The source of the draws.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The points, in random order.
    y : ndarray of shape (n_samples,)
        Each point's component.

    Examples
    --------
    >>> import ccce
    >>> X, y = ccce.datasets.make_gaussian_mixture(500, 3, 4, random_state=0)
    >>> X.shape, int(y.max())
    ((500, 3), 3)
    """
    shape = check_integer("n_samples", n_samples), check_integer("n_features", n_features)
    separation = check_number("separation", separation)
    rng = np.random.default_rng(new_seed(random_state))
    centres = rng.uniform(-1, 1, (check_integer("n_clusters", n_clusters), n_features))
    if n_clusters > 1:
        gaps = NearestNeighbors(n_neighbors=1, algorithm="kd_tree").fit(centres).kneighbors()[0]
        centres *= separation / np.median(gaps)
    sizes = np.geomspace(1, check_number("imbalance", imbalance, 1), n_clusters)
    labels = rng.choice(n_clusters, n_samples, p=sizes / sizes.sum())
    X = rng.standard_normal(shape, dtype=dtype)
    X += centres.astype(dtype)[labels]
    return X, labels
