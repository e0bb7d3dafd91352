"""Plain NumPy definitions that the clustering kernels must agree with."""

import numpy as np


def squared_distances(X, centres):
    gaps = np.asarray(X, np.float64)[:, None] - np.asarray(centres, np.float64)
    return (gaps * gaps).sum(axis=2)


def nearest(X, centres):
    return squared_distances(X, centres).argmin(axis=1)


def lloyd(X, start, n_iter, weights=None):
    """Centres after `n_iter` steps, or None if a cluster empties on the way."""
    weights = np.ones(len(X)) if weights is None else weights
    centres = start
    for _ in range(n_iter):
        members = (nearest(X, centres) == np.arange(len(start))[:, None]) * weights
        if not members.any(axis=1).all():
            return None
        centres = (members @ X.astype(np.float64) / members.sum(axis=1, keepdims=True)).astype(X.dtype)
    return centres


def directions(X):
    lengths = np.linalg.norm(np.asarray(X, np.float64), axis=1, keepdims=True)
    return X / np.where(lengths > 0, lengths, 1)


def spherical_lloyd(X, start, n_iter, weights):
    rows, centres = directions(X), directions(start)
    for _ in range(n_iter):
        members = ((rows @ centres.T).argmax(axis=1) == np.arange(len(start))[:, None]) * weights
        centres = directions(members @ rows)
    return centres


def hartigan(X, centres, labels, masses, weights, candidates):
    """Each row's label, runner-up, error and margin. `candidates` are by each cluster of origin."""
    squared, row = squared_distances(X, centres), np.arange(len(X))
    costs = np.where(candidates[labels], squared * masses / (masses + weights[:, None]), np.inf)
    costs[row, labels] = squared[row, labels] * masses[labels] / (masses[labels] - weights)
    best, second = np.argsort(costs, axis=1)[:, :2].T
    own_cost = np.where(best == labels, squared[row, labels], costs[row, best])
    return best, second, squared[row, best], costs[row, second] - own_cost


def co_association(partitions, weights):
    return (partitions[:, None] == partitions) @ weights / weights.sum()


def blobs(n_rows, n_features, n_clusters, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    centres = 2 * rng.standard_normal((n_clusters, n_features))
    return (
        centres[rng.integers(n_clusters, size=n_rows)] + rng.standard_normal((n_rows, n_features))
    ).astype(dtype)


FAR_CASES = ["a far cluster and an outlier", "five far clusters", "six outliers"]


def with_far_rows(case, n_features, n_rows):
    rng = np.random.default_rng(0)
    blobs = rng.uniform(-20, 20, (10, n_features))
    far, size = {
        "a far cluster and an outlier": (np.array([[500], [-999_999]]).repeat(n_features, axis=1), [20, 1]),
        "five far clusters": (rng.uniform(-150, 150, (5, n_features)), 20),
        "six outliers": (10.0 ** np.arange(3, 9)[:, None].repeat(n_features, axis=1), 1),
    }[case]
    X = np.r_[blobs[np.arange(n_rows) % 10], far.repeat(size, axis=0)]
    return rng.permutation(X + rng.standard_normal(X.shape)), np.r_[blobs, far]
