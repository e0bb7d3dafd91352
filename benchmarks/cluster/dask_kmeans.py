"""KMeans on a local cluster of two worker processes: beside dask-ml, and on more data than they can hold."""

import argparse
import time
from functools import partial

import dask.array as da
import numpy as np
from benchmarks.cluster.inputs import mixture, shape_name
from benchmarks.harness import Table, duration
from dask.sizeof import sizeof
from distributed import Client, LocalCluster, wait

import ccce
from ccce.cluster import _chunked

WORKER_BYTES = 500_000_000


def timed(function):
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def beside_dask_ml(client):
    import dask_ml.cluster

    client.run(lambda: __import__("dask_ml.cluster").__name__)
    results = Table("input", "start", "dask-ml", "ccce", "lead", "inertia / in-memory fit: dask-ml", "ccce")
    for n, d, k in ((2_000_000, 11, 45), (1_000_000, 57, 9)):
        X = mixture(n, d, k)
        parts = client.scatter(np.split(X, 8))
        lazy = da.concatenate([da.from_delayed(part, (n // 8, d), X.dtype) for part in parts]).persist()
        wait(lazy)
        # Both compile or import on first use.
        for module in (dask_ml.cluster, ccce):
            module.KMeans(k, init=X[:k], max_iter=1).fit(lazy)
        for start, options in (
            ("the same, 10 iterations", {"init": X[:k], "max_iter": 10, "tol": 0}),
            ("defaults", {}),
        ):
            in_memory = ccce.KMeans(k, random_state=0, **options).fit(X)
            best, times, costs = in_memory.inertia_, [], []
            for module in (dask_ml.cluster, ccce):
                model, seconds = timed(partial(module.KMeans(k, random_state=0, **options).fit, lazy))
                in_memory.cluster_centers_ = model.cluster_centers_
                times.append(seconds)
                costs.append(f"{-in_memory.score(X) / best:.4f}")
            results.row(shape_name(X, k), start, *map(duration, times), f"{times[0] / times[1]:.1f}×", *costs)


def generate_chunk(centres, n_rows, block_id):
    rng = np.random.default_rng(block_id)
    return (
        centres[rng.integers(len(centres), size=n_rows)]
        + rng.random((n_rows, centres.shape[1]), np.float32)
        - 0.5
    )


def beyond_memory(client):
    d, k, chunk_rows = 32, 45, 250_000
    n_chunks = -(-8 * WORKER_BYTES // (4 * d * chunk_rows))
    centres = np.random.default_rng(0).random((k, d), np.float32) / 2
    X = da.map_blocks(
        lambda block_id=None: generate_chunk(centres, chunk_rows, block_id),
        chunks=((chunk_rows,) * n_chunks, (d,)),
        meta=centres[:0],
    )
    passes, reduce = [], _chunked.run_pass

    def recorded(*arguments):
        result, seconds = timed(lambda: reduce(*arguments))
        passes.append((seconds, sum(map(sizeof, result))))
        return result

    _, reading = timed(lambda: X.map_blocks(lambda chunk: chunk[:1]).compute())
    _chunked.run_pass = recorded
    model, seconds = timed(lambda: ccce.KMeans(k, random_state=0).fit(X))
    results = Table(
        f"{shape_name(X, k)}: {X.nbytes / 1e9:.1f} GB in {n_chunks} chunks", "time", "bytes to the client"
    )
    for name, (spent, size) in zip(["survey", "sample", *["Lloyd pass"] * len(passes)], passes, strict=False):
        results.row(name, duration(spent), f"{size:,}")
    results.row("on the client", duration(seconds - sum(spent for spent, _ in passes)), "")
    results.row("the whole fit", duration(seconds), f"{sum(size for _, size in passes):,}")
    results.row("generating the chunks once", duration(reading), "")
    print(f"\nClusters missed: {ccce.metrics.centroid_index(centres, model.cluster_centers_)}")


if __name__ == "__main__":
    parts = {"peer": (beside_dask_ml, None), "large": (beyond_memory, WORKER_BYTES)}
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("part", choices=parts, nargs="?", default="peer")
    part, limit = parts[options.parse_args().part]
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 40}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=limit, **local) as cluster,
        Client(cluster) as client,
    ):
        client.run(lambda: ccce.KMeans.__name__)
        part(client)
