"""CCCE(alpha=0.7).fit on 5 models × 10 classes, beside the dense route and scikit-learn's k-means."""

import argparse

import fastcluster
import numpy as np
import sklearn.cluster
from benchmarks.harness import Table, best_time, duration, peak_bytes
from scipy.cluster.hierarchy import fcluster
from scipy.spatial.distance import pdist
from scipy.special import softmax

import ccce
from ccce.cluster import partition_ensemble

N_MODELS, N_CLASSES = 5, 10
COUNTS = np.linspace(N_CLASSES, 3 * N_CLASSES, 7).astype(int)


def profiles(n_rows, dtype):
    """Models of about 45% accuracy, whose errors are partly shared."""
    rng = np.random.default_rng(0)
    y = rng.integers(N_CLASSES, size=n_rows)
    logits = rng.standard_normal((n_rows, N_MODELS, N_CLASSES), dtype)
    logits += rng.standard_normal((n_rows, 1, N_CLASSES), dtype)
    logits[np.arange(n_rows), :, y] += 2.0
    return softmax(logits, axis=2), y


def seven_kmeans(X):
    return [sklearn.cluster.KMeans(k, n_init=1, random_state=0).fit_predict(X) for k in COUNTS]


def dense_route(X, y):
    # Three copies of the labels give them their weight, and keep pdist on its fast unweighted loop.
    tree = fastcluster.linkage(
        pdist(np.column_stack([*seven_kmeans(X), y, y, y]), "hamming"), "average", preserve_input=False
    )
    clusters = fcluster(tree, tree[np.diff(tree[:, 2]).argmax(), 2], "distance")
    return [X[clusters == cluster].mean(axis=0) for cluster in np.unique(clusters)]


def row(n_rows, dtype):
    P, y = profiles(n_rows, dtype)
    X = P.reshape(n_rows, -1)
    partitions = partition_ensemble(X, COUNTS, seeder="auto", random_state=0)
    n_signatures = len(np.unique(np.c_[partitions, y].astype(np.uint8).view(np.uint64)))
    combiner = ccce.CCCE(alpha=0.7, random_state=0)
    ours, extra = best_time(lambda: combiner.fit(P, y)), peak_bytes(lambda: combiner.fit(P, y)) / P.nbytes
    if n_rows <= 20_000:
        peer, theirs = "dense route", best_time(lambda: dense_route(X, y), min_runs=1)
    else:
        peer, theirs = "seven k-means", best_time(lambda: seven_kmeans(X), min_runs=1)
    times = f"{peer}: {duration(theirs)}", duration(ours), f"{theirs / ours:.1f}×"
    return f"{n_rows:,} {dtype}", f"{n_signatures:,}", *times, f"{extra:.2f}×"


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    results = Table("rows", "signatures", "peer", "ccce", "lead", "extra memory / input")
    for n_rows in (20_000, 1_000_000):
        for dtype in ("float32", "float64"):
            results.row(*row(n_rows, dtype))
