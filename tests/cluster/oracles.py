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


def co_association(partitions, weights):
    return (partitions[:, None] == partitions) @ weights / weights.sum()


def blobs(n_rows, n_features, n_clusters, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    centres = 2 * rng.standard_normal((n_clusters, n_features))
    return (
        centres[rng.integers(n_clusters, size=n_rows)] + rng.standard_normal((n_rows, n_features))
    ).astype(dtype)
