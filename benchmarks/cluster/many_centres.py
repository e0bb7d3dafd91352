"""KMeans on embeddings, image patches and TF-IDF, beside faiss, SuperKMeans and scikit-learn.

Peers are charged for labelling every row. faiss's own OpenBLAS may not know a new CPU, and then runs several
times as fast under OPENBLAS_CORETYPE=Haswell: try both.
"""

import argparse
import time
from contextlib import contextmanager, nullcontext
from functools import partial

import dask.array as da
import faiss
import numpy as np
import sklearn.cluster
from benchmarks.cluster.inputs import shape_name
from benchmarks.cluster.vectors import embeddings, patches, tf_idf
from benchmarks.harness import Table, duration, peak_bytes
from distributed import Client, LocalCluster
from superkmeans import SuperKMeans

import ccce

SETS = {
    "many": [
        ("embeddings", partial(embeddings, 60_000), 1000),
        ("embeddings", partial(embeddings, 80_000), 3000),
        ("patches", partial(patches, 150_000, 6, 6), 2000),
        ("patches", partial(patches, 50_000, 16, 16), 1000),
        ("patches", partial(patches, 120_000, 4, 8), 16_000),
    ],
    "few": [
        ("embeddings", partial(embeddings, 100_000), 100),
        ("embeddings", partial(embeddings, 40_000), 150),
        ("patches", partial(patches, 200_000, 6, 6), 500),
    ],
}


def timed(function, *arguments):
    time.sleep(0.2)  # the last library's idle threads spin for a while
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def inertia(X, centres, labels):
    parts = (slice(start, start + 10_000) for start in range(0, len(X), 10_000))
    return sum(np.square(X[part] - centres[labels[part]]).sum(dtype=np.float64) for part in parts)


def with_faiss(X, k, **options):
    """The time of it all, that of the labels, and the inertia."""
    model = faiss.Kmeans(X.shape[1], k, niter=10, min_points_per_centroid=1, **options)
    training, (labelling, (_, labels)) = timed(model.train, X)[0], timed(model.assign, X)
    return training + labelling, labelling, inertia(X, model.centroids, labels)


def with_superkmeans(X, k):
    model = SuperKMeans(k, X.shape[1])
    centres = model.train(X)
    return centres, model.assign_training_points(X, centres)


def with_scikit_learn(X, k):
    model = sklearn.cluster.KMeans(k, random_state=0).fit(X)
    return model.cluster_centers_, model.labels_


def default_fits(sets, peer_name, peer):
    table = Table(
        "input", "ccce", "over faiss", f"over {peer_name}", "`predict` over faiss", "extra memory / input"
    )
    for name, load, k in sets:
        X, model = load(), ccce.KMeans(k, random_state=0)
        (faiss_time, faiss_pass, faiss_inertia), (peer_time, found) = with_faiss(X, k), timed(peer, X, k)
        extra = peak_bytes(partial(model.fit, X))  # this also loads the kernels
        ours = timed(model.fit, X)[0]
        table.row(
            f"{name}, {shape_name(X, k)}",
            duration(ours),
            f"{faiss_time / ours:.1f}×, {model.inertia_ / faiss_inertia:.3f}",
            f"{peer_time / ours:.1f}×, {model.inertia_ / inertia(X, *found):.3f}",
            f"{faiss_pass / timed(model.predict, X)[0]:.1f}×",
            f"{extra / X.nbytes:.2f}",
        )


@contextmanager
def on_dask(X):
    """X in 16 chunks, in the memory of one worker with two threads."""
    options = {"n_workers": 1, "threads_per_worker": 2, "processes": False, "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        chunks, shape = client.scatter(np.split(X, 16), hash=False), (len(X) // 16, X.shape[1])
        yield da.concatenate([da.from_delayed(chunk, shape, X.dtype) for chunk in chunks])


def variants():
    table, X = Table("60,000 embeddings, k = 1,000", "ccce", "over faiss"), embeddings(60_000)
    for name, options, theirs, unit, hold in (
        ("`refine=True`", {"refine": True}, {}, 1, nullcontext),
        (
            '`metric="cosine"`, beside spherical k-means',
            {"metric": "cosine"},
            {"spherical": True},
            2,
            nullcontext,
        ),
        ("the same on Dask", {"metric": "cosine"}, {"spherical": True}, 2, on_dask),
    ):
        faiss_time, _, faiss_inertia = with_faiss(X, 1000, **theirs)
        with hold(X) as rows:
            ours, model = timed(ccce.KMeans(1000, random_state=0, **options).fit, rows)
        table.row(
            name, duration(ours), f"{faiss_time / ours:.1f}×, {unit * model.inertia_ / faiss_inertia:.3f}"
        )


def sparse_rows():
    table = Table(
        "TF-IDF, ten iterations",
        "scikit-learn",
        "ccce",
        "lead",
        "the default fit",
        "its extra memory / centres",
    )
    documents = tf_idf(5)
    for dtype, k in (np.float64, 20), (np.float32, 20), (np.float64, 150):
        X, default = documents.astype(dtype), ccce.KMeans(k, random_state=0)
        options = {"init": ccce.RandomRows()(X, k, 0), "n_init": 1, "max_iter": 10, "tol": 0}
        theirs, ours = (timed(each(k, **options).fit, X)[0] for each in (sklearn.cluster.KMeans, ccce.KMeans))
        table.row(
            f"{X.shape[0]:,} × {X.shape[1]:,}, {X.dtype}, k = {k}",
            *map(duration, (theirs, ours)),
            f"{theirs / ours:.1f}×",
            duration(timed(default.fit, X)[0]),
            f"{peak_bytes(partial(default.fit, X)) / default.cluster_centers_.nbytes:.1f}",
        )


def growth():
    table, X = Table("patches × 108", "k = 400", "k = 4,000"), patches(400_000, 6, 6)
    for rows in X[:40_000], X:
        table.row(f"{len(rows):,}", *(duration(timed(ccce.KMeans(k).fit, rows)[0]) for k in (400, 4000)))


def a_million():
    table, X = Table("1,000,000 patches × 384, k = 4,096", "time", "inertia"), patches(1_000_000, 8, 16)
    seconds, model = timed(ccce.KMeans(4096, random_state=0).fit, X)
    table.row("in memory", duration(seconds), f"{model.inertia_:,.0f}")
    with on_dask(X) as lazy:
        seconds, model = timed(ccce.KMeans(4096, random_state=0).fit, lazy)
    table.row("on Dask, two threads", duration(seconds), f"{model.inertia_:,.0f}")


TABLES = {
    "many": partial(default_fits, SETS["many"], "SuperKMeans", with_superkmeans),
    "few": partial(default_fits, SETS["few"], "scikit-learn", with_scikit_learn),
    "variants": variants,
    "sparse": sparse_rows,
    "growth": growth,
    "million": a_million,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="|".join(TABLES))
    for table in parser.parse_args().tables or TABLES:
        TABLES[table]()
