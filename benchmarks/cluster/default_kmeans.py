"""KMeans with its defaults: how often it finds every cluster, and its time and inertia on large inputs."""

import time

import numpy as np
import sklearn.cluster
from benchmarks.cluster.inputs import (
    grid_mixture,
    labelled_set,
    mixture,
    paper_sets,
    parser,
    shape_name,
    table,
)
from benchmarks.harness import Table, duration, peak_bytes
from bkmeans import BKMeans

import ccce
from ccce.metrics import centroid_index
from tests.cluster.oracles import FAR_CASES, with_far_rows

LARGE = [(1_000_000, 3, 9), (1_000_000, 8, 45), (300_000, 11, 150), (200_000, 57, 45), (50_000, 128, 200)]


def runs(estimator, X, k, n_runs):
    """The fitted models, and the mean time of a fit."""
    time.sleep(0.2)
    start = time.perf_counter()
    models = [estimator(n_clusters=k, random_state=seed).fit(X) for seed in range(n_runs)]
    return models, (time.perf_counter() - start) / n_runs


def small(data):
    results = Table("set", "scikit-learn", "bkmeans", "ccce", "lead over bkmeans")
    sets = list(paper_sets(data))
    if data:
        sets += [
            (name.capitalize(), *labelled_set(data, name)) for name in ("s1", "s2", "s3", "s4", "unbalance")
        ]
    sets += [(f"generated, k = {k}", *grid_mixture(100 * k, k, seed=k)) for k in (9, 45, 150)]
    for name, X, y in sets:
        truth = np.array([X[y == label].mean(axis=0) for label in np.unique(y)])
        cells, times = [], []
        for estimator, n_runs in ((sklearn.cluster.KMeans, 50), (BKMeans, 10), (ccce.KMeans, 200)):
            models, seconds = runs(estimator, X, len(truth), n_runs)
            found = np.mean([centroid_index(truth, model.cluster_centers_) == 0 for model in models])
            cells.append(f"{found:.1%} in {duration(seconds)}")
            times.append(seconds)
        results.row(name, *cells, f"{times[1] / times[2]:.1f}×")


def far_rows(data):
    results = Table("100,000 rows in ten clusters, and", "scikit-learn", "ccce")
    for case in FAR_CASES:
        X, truth = with_far_rows(case, 4, 100_000)
        cells = []
        for estimator, n_runs in (sklearn.cluster.KMeans, 20), (ccce.KMeans, 200):
            models, seconds = runs(estimator, X, len(truth), n_runs)
            found = np.mean([centroid_index(truth, model.cluster_centers_) == 0 for model in models])
            cells.append(f"{found:.1%} in {duration(seconds)}")
        results.row(case, *cells)


def large(data):
    results = Table(
        "input", "scikit-learn", "ccce", "lead", "inertia, ours / theirs", "our extra bytes a row"
    )
    inputs = [("", mixture(n, d, k), k) for n, d, k in LARGE]
    if data:
        inputs += [
            (f"{name} ", table(data, name, np.float64), k) for name, k in (("magic", 45), ("spambase", 9))
        ]
        inputs.append(("birch1 ", labelled_set(data, "birch1")[0], 100))
    for name, X, k in inputs:
        (theirs, their_time), (ours, our_time) = (
            runs(e, X, k, 3) for e in (sklearn.cluster.KMeans, ccce.KMeans)
        )
        # scikit-learn sums float32 inertia in float32, so its centres are scored here.
        ratio = sum(model.inertia_ for model in ours) / sum(
            np.square(X - model.cluster_centers_[model.labels_], dtype=np.float64).sum() for model in theirs
        )
        extra = peak_bytes(lambda model=ours[0], X=X: model.fit(X)) / len(X)
        results.row(
            name + shape_name(X, k),
            duration(their_time),
            duration(our_time),
            f"{their_time / our_time:.1f}×",
            f"{ratio:.4f}",
            f"{extra:.0f}",
        )


if __name__ == "__main__":
    tables = {"small": small, "far": far_rows, "large": large}
    options = parser(__doc__)
    options.add_argument("table", choices=tables, nargs="?", default="small")
    arguments = options.parse_args()
    tables[arguments.table](arguments.data)
