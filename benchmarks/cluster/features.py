"""The rest of the clustering interface, on tiny and large inputs, beside the fastest peer."""

import argparse
import warnings

import faiss
import fastcluster
import numpy as np
import sklearn.cluster
import sklearnex.cluster
from benchmarks.cluster.inputs import mixture, rested_time, shape_name
from benchmarks.harness import Table, duration
from scipy.cluster.hierarchy import fcluster
from scipy.spatial.distance import cdist, pdist

import ccce
from ccce.cluster import partition_ensemble


def estimator_cases(n, d, k, dtype):
    X = mixture(max(n, 2 * k), d, k, dtype)
    ours, *peers = (
        module.KMeans(k, init=X[:k], n_init=1, max_iter=2).fit(X)
        for module in (ccce, sklearn.cluster, sklearnex.cluster)
    )
    X = X[:n]
    name, centres = f"{shape_name(X, k)}, {dtype}", ours.cluster_centers_
    if k < n <= 5000:
        fits = {"scikit-learn": sklearn.cluster, "intelex": sklearnex.cluster}
        yield (
            f"`fit`, {name}",
            lambda: ccce.KMeans(k, random_state=0).fit(X),
            {
                peer: lambda module=module: module.KMeans(k, random_state=0).fit(X)
                for peer, module in fits.items()
            },
        )
    predictors = {"scikit-learn": lambda: peers[0].predict(X), "intelex": lambda: peers[1].predict(X)}
    if dtype == "float32":
        index = faiss.IndexFlatL2(d)
        index.add(centres)
        predictors["faiss"] = lambda: index.search(X, 1)
    yield f"`predict`, {name}", lambda: ours.predict(X), predictors
    yield (
        f"`transform`, {name}",
        lambda: ours.transform(X),
        {"scikit-learn": lambda: peers[0].transform(X), "SciPy": lambda: cdist(X, centres)},
    )


def dense_consensus(partitions):
    tree = fastcluster.linkage(pdist(partitions, "hamming"), "average", preserve_input=False)
    return fcluster(tree, tree[np.diff(tree[:, 2]).argmax(), 2], "distance")


def consensus_cases(n, n_partitions, k):
    X = mixture(n, 8, 10)
    made = partition_ensemble(X, [k] * n_partitions, seeder="random", random_state=0, max_iter=10)
    for kind, partitions in (
        ("k-means", made),
        ("random", np.random.default_rng(0).integers(k, size=made.shape)),
    ):
        yield (
            f"`consensus`, {n:,} rows, {n_partitions} {kind} partitions into {k}",
            lambda partitions=partitions: ccce.consensus(partitions),
            {"fastcluster": lambda partitions=partitions: dense_consensus(partitions)},
        )


def clusterer_case(n):
    X = mixture(n, 2, 5)

    def dense():
        kmeans = sklearn.cluster.KMeans(int(2 * n**0.5), init="random", n_init=1, max_iter=10)
        return dense_consensus(np.column_stack([kmeans.fit_predict(X) for _ in range(100)]))

    return (
        f"`ConsensusClustering`, {n:,} × 2",
        lambda: ccce.ConsensusClustering().fit(X),
        {"fastcluster": dense},
    )


def pair_case(n, d):
    X = mixture(n, d, 5)
    return (
        f"`farthest_pair`, {n:,} × {d}",
        lambda: ccce.farthest_pair(X),
        {"SciPy": lambda: pdist(X).argmax()},
    )


def cases():
    for shape in (
        (1, 20, 8, "float64"),
        (150, 4, 3, "float64"),
        (2000, 64, 10, "float64"),
        (500_000, 3, 9, "float32"),
        (100_000, 57, 45, "float64"),
        (20_000, 384, 500, "float32"),
        (20_000, 384, 500, "float64"),
    ):
        yield from estimator_cases(*shape)
    for shape in ((150, 10, 5), (5000, 8, 20), (3000, 100, 5), (3000, 100, 50)):
        yield from consensus_cases(*shape)
    yield from map(clusterer_case, (300, 5000))
    yield from (pair_case(150, 4), pair_case(3000, 100))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    warnings.simplefilter("ignore")
    results = Table("call", "fastest peer", "ccce", "lead")
    for name, ours, peers in cases():
        theirs, peer = min((rested_time(function), peer) for peer, function in peers.items())
        our_time = rested_time(ours)
        results.row(name, f"{peer}: {duration(theirs)}", duration(our_time), f"{theirs / our_time:.1f}×")
