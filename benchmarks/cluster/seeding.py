"""The seeders and the farthest pair, beside the fastest peers."""

import faiss
import fastkmeanspp
import numpy as np
import sklearn.cluster
import sklearnex.cluster
from benchmarks.cluster.inputs import mixture, parser, rested_time, shape_name
from benchmarks.harness import Table, duration
from sklearn.metrics import pairwise_distances_argmin_min

import ccce

SHAPES = [
    (7500, 2, 50),
    (20_000, 57, 45),
    (250_000, 3, 9),
    (250_000, 11, 45),
    (250_000, 57, 9),
    (250_000, 57, 150),
    (1_000_000, 8, 45),
    (250_000, 128, 200),
]


def faiss_seeds(X, n_clusters, method):
    X32 = X.astype(np.float32, copy=False)
    seeder = faiss.ClusteringInitialization(X32.shape[1], n_clusters)
    seeder.method = method
    centres = np.empty((n_clusters, X32.shape[1]), np.float32)
    seeder.init_centroids(len(X32), faiss.swig_ptr(X32), faiss.swig_ptr(centres))


def speed_row(X, k):
    greedy = min(
        rested_time(lambda: sklearn.cluster.kmeans_plusplus(X, k, random_state=0)),
        rested_time(
            lambda: fastkmeanspp.KMeans(k, random_state=0)._init_centroids(X.astype(np.float32, copy=False))
        ),
        rested_time(lambda: sklearnex.cluster.KMeans(k, n_init=1, max_iter=1, random_state=0).fit(X)),
    )
    for seeder, peer in (
        (ccce.GreedyCoreset(), greedy),
        (ccce.KMeansPlusPlus(), greedy),
        (
            ccce.KMeansPlusPlus(1),
            rested_time(lambda: faiss_seeds(X, k, faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS)),
        ),
        (ccce.AFKMC2(), rested_time(lambda: faiss_seeds(X, k, faiss.ClusteringInitMethod_AFK_MC2))),
    ):
        ours = rested_time(lambda seeder=seeder: seeder(X, k, 0))
        yield f"{duration(ours)}, {peer / ours:.1f}×"


def speed(dtype):
    results = Table(dtype, "`GreedyCoreset`", "greedy k-means++", "plain k-means++", "AFK-MC²")
    for n, d, k in SHAPES:
        X = mixture(n, d, k, dtype)
        results.row(shape_name(X, k), *speed_row(X, k))


def cost(dtype, n_runs=10):
    results = Table(dtype, "`GreedyCoreset`", "greedy k-means++")
    for n, d, k in SHAPES[2:7]:
        X = mixture(n, d, k, dtype)
        theirs, *ours = (
            np.array(
                [np.square(pairwise_distances_argmin_min(X, seed(run))[1]).mean() for run in range(n_runs)]
            )
            for seed in (
                lambda run, X=X, k=k: sklearn.cluster.kmeans_plusplus(X, k, random_state=run)[0],
                lambda run, X=X, k=k: ccce.GreedyCoreset()(X, k, run),
                lambda run, X=X, k=k: ccce.KMeansPlusPlus()(X, k, run),
            )
        )
        errors = [np.sqrt((costs.var(ddof=1) + theirs.var(ddof=1)) / n_runs) for costs in ours]
        results.row(
            shape_name(X, k),
            *(
                f"{a.mean() / theirs.mean():.3f} ± {e / theirs.mean():.3f}"
                for a, e in zip(ours, errors, strict=True)
            ),
        )


def pair_row(X, k):
    lloyd = sklearn.cluster.KMeans(k, init=X[:k], n_init=1, max_iter=20, tol=0)
    # A fit makes one pass more than its iterations.
    passes = 3 * rested_time(lambda: lloyd.fit(X)) / (lloyd.n_iter_ + 1)
    ours = rested_time(lambda: ccce.farthest_pair(X))
    return shape_name(X, k), duration(passes), duration(ours), f"{passes / ours:.1f}×"


def pair(dtype):
    results = Table(dtype, "three scikit-learn passes", "`farthest_pair`", "lead")
    for d, k in ((2, 9), (3, 45), (8, 16), (11, 45), (16, 9), (16, 45)):
        results.row(*pair_row(mixture(1_000_000, d, k, dtype), k))


if __name__ == "__main__":
    tables = {"speed": speed, "cost": cost, "pair": pair}
    options = parser(__doc__)
    options.add_argument("table", choices=tables, nargs="?", default="speed")
    options.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    arguments = options.parse_args()
    tables[arguments.table](arguments.dtype)
