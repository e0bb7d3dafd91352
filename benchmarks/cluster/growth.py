"""Time and extra memory at ten times the usual size, one axis at a time."""

import argparse
import warnings

import numpy as np
from benchmarks.cluster.inputs import mixture
from benchmarks.harness import Table, best_time, duration, peak_bytes

import ccce
from ccce.cluster import partition_ensemble


def on_mixture(tool):
    def prepare(rows, features, clusters):
        X = mixture(rows, features, clusters)
        return lambda: tool(X, clusters)

    return prepare


def consensus_of_kmeans(rows, partitions, clusters):
    labels = partition_ensemble(
        mixture(rows, 8, 10), [clusters] * partitions, seeder="random", random_state=0, max_iter=10
    )
    return lambda: ccce.consensus(labels)


def consensus_of_noise(rows, partitions, clusters):
    labels = np.random.default_rng(0).integers(clusters, size=(rows, partitions), dtype=np.int32)
    return lambda: ccce.consensus(labels)


def consensus_clustering(rows, features, partitions):
    X = mixture(rows, features, 10)
    return lambda: ccce.ConsensusClustering(n_partitions=partitions, random_state=0).fit(X)


USUAL = {"rows": 100_000, "features": 20, "clusters": 50}
JOBS = {
    "`KMeans`": (on_mixture(lambda X, k: ccce.KMeans(k, random_state=0).fit(X)), USUAL),
    **{
        f"`{seeder}`": (on_mixture(lambda X, k, seeder=seeder: seeder(X, k, 0)), USUAL)
        for seeder in (
            ccce.GreedyCoreset(),
            ccce.KMeansPlusPlus(),
            ccce.AFKMC2(),
            ccce.FarthestPairMC2(),
            ccce.Maximin(),
        )
    },
    "`farthest_pair`": (on_mixture(lambda X, k: ccce.farthest_pair(X)), USUAL),
    "`consensus` of k-means": (consensus_of_kmeans, {"rows": 20_000, "partitions": 8, "clusters": 20}),
    "`consensus`, a signature per row": (
        consensus_of_noise,
        {"rows": 10_000, "partitions": 8, "clusters": 20},
    ),
    "`ConsensusClustering`": (consensus_clustering, {"rows": 3000, "features": 8, "partitions": 100}),
}


def measure(job):
    return np.array([best_time(job, budget=0.2, min_runs=2), peak_bytes(job)])


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    warnings.filterwarnings("ignore", "Radius bounds")
    axes = ("rows", "features", "clusters", "partitions")
    results = Table("time, memory", "usual size", "at that size", *(f"10× {axis}" for axis in axes))
    for name, (prepare, usual) in JOBS.items():
        base = measure(prepare(**usual))
        growth = {axis: measure(prepare(**usual | {axis: 10 * size})) / base for axis, size in usual.items()}
        results.row(
            name,
            ", ".join(f"{size:,} {axis}" for axis, size in usual.items()),
            f"{duration(base[0])}, {base[1] / 1e6:.1f} MB",
            *("{:.1f}×, {:.1f}×".format(*growth[axis]) if axis in growth else "" for axis in axes),
        )
