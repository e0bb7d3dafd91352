"""Lloyd's iterations from one start, beside each peer at its best."""

from functools import partial

import faiss
import numpy as np
import sklearn.cluster
import sklearnex.cluster
from benchmarks.cluster.inputs import mixture, parser, rested_time, shape_name, table
from benchmarks.cluster.vectors import embeddings, patches
from benchmarks.harness import Table, duration, geometric_mean
from fastkmeanspp._highway import KMeansWorker
from superkmeans import SuperKMeans

import ccce

N_ITER = 20
SHAPES = {
    "low": [
        (5000, 11, 9),
        (7500, 2, 50),
        (20_000, 57, 45),
        (50_000, 3, 150),
        (300_000, 11, 45),
        (100_000, 57, 150),
        (1_000_000, 3, 9),
        (1_000_000, 2, 100),
        (1_000_000, 8, 16),
        (500_000, 30, 20),
        (200_000, 57, 9),
        (200_000, 100, 30),
        (200_000, 32, 256),
    ],
    "high": [(100_000, 128, 200), (100_000, 128, 1000), (50_000, 384, 500), (30_000, 768, 256)],
}
TABLES = [("magic", 45), ("satimage", 9), ("spambase", 45), ("texture", 150)]
VECTORS = [
    ("embeddings", partial(embeddings, 20_000), 200),
    ("embeddings", partial(embeddings, 15_000), 1000),
    ("patches", partial(patches, 30_000, 8, 8), 300),
]


def contenders(X, start, n_iter):
    """Each ends with centres and labels. Three of them take only float32, and convert float64 first."""
    k, d = start.shape
    options = {"init": start, "n_init": 1, "max_iter": n_iter, "tol": 0}
    start32 = start.astype(np.float32)

    def with_faiss():
        X32 = X.astype(np.float32, copy=False)
        model = faiss.Kmeans(d, k, niter=n_iter, max_points_per_centroid=len(X), min_points_per_centroid=1)
        model.train(X32, init_centroids=start32)
        model.assign(X32)

    def with_fastkmeanspp():
        X32 = X.astype(np.float32, copy=False)
        worker, centres, labels = KMeansWorker(0), start32.copy(), np.empty(len(X), np.int64)
        for _ in range(n_iter):
            worker.lloyd(X32, centres, labels)
        worker.assign(X32, centres, labels)

    def with_superkmeans():
        # It takes no start, but draws random rows as ours was drawn. Its labels are not counted.
        SuperKMeans(
            k,
            d,
            False,
            iters=n_iter,
            sampling_fraction=1.0,
            max_points_per_cluster=len(X),
            early_termination=False,
        ).train(X.astype(np.float32, copy=False))

    return {
        "scikit-learn": [
            lambda algorithm=algorithm: sklearn.cluster.KMeans(k, algorithm=algorithm, **options).fit(X)
            for algorithm in ("lloyd", "elkan")
        ],
        "intelex": [lambda: sklearnex.cluster.KMeans(k, **options).fit(X)],
        "faiss": [with_faiss],
        "fastkmeanspp": [with_fastkmeanspp],
        "SuperKMeans": [with_superkmeans],
    }


def cases(arguments, dtype):
    if arguments.shapes == "tables":
        return ((f"{name} ", table(arguments.data, name, dtype), k) for name, k in TABLES)
    if arguments.shapes == "vectors":
        return ((f"{name} ", load().astype(dtype), k) for name, load, k in VECTORS)
    return (("", mixture(n, d, k, dtype), k) for n, d, k in SHAPES[arguments.shapes])


def main():
    options = parser(__doc__)
    options.add_argument("shapes", choices=[*SHAPES, "tables", "vectors"], nargs="?", default="low")
    options.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    arguments = options.parse_args()
    results, leads = None, []
    for name, X, k in cases(arguments, arguments.dtype):
        start = ccce.RandomRows()(X, k, random_state=0)
        ours = ccce.KMeans(k, init=start, max_iter=N_ITER, tol=0)
        n_iter = ours.fit(X).n_iter_
        peers = {peer: min(map(rested_time, runs)) for peer, runs in contenders(X, start, n_iter).items()}
        our_time = rested_time(lambda ours=ours, X=X: ours.fit(X))
        leads.append(min(peers.values()) / our_time)
        results = results or Table(arguments.dtype, *peers, "ccce", "lead")
        results.row(name + shape_name(X, k), *map(duration, [*peers.values(), our_time]), f"{leads[-1]:.1f}×")
    print(f"\nGeometric mean of the leads: {geometric_mean(leads):.1f}×")


if __name__ == "__main__":
    main()
