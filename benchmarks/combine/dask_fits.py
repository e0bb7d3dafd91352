"""Fits on four times the Dask workers' combined memory limit, beside the same fits in memory."""

import logging
import tempfile
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from benchmarks.combine.profiles import generate, losses
from benchmarks.harness import Table, duration
from distributed import Client, LocalCluster

import ccce

N_WORKERS, WORKER_BYTES = 2, 450_000_000
CHUNK = (100_000, 6, 10)
COMBINERS = [
    ccce.SoftCCCE(random_state=0),
    ccce.CCCE(0.7, random_state=0),
    ccce.LogPool(),
    ccce.DecisionTemplates(),
    ccce.NaiveBayes(),
]


def write_chunk(path, seed):
    P, y = generate(*CHUNK, seed)
    np.save(path, P)
    return y


def timed_fit(combiner, X, y, test):
    start = time.perf_counter()
    combiner.fit(X, y)
    seconds = time.perf_counter() - start
    error, log_loss = losses(combiner.predict_proba(test[0]), test[1]) - 0.005
    return duration(seconds), f"{error:.2%}, {log_loss:.4f}"


def main():
    n_chunks = int(np.ceil(4 * N_WORKERS * WORKER_BYTES / (4 * np.prod(CHUNK))))
    test = generate(*CHUNK, seed=n_chunks)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{chunk}.npy") for chunk in range(n_chunks)]
        labels = dask.compute(*map(dask.delayed(write_chunk), paths, range(n_chunks)))
        y = np.concatenate(labels, dtype=np.int8, casting="unsafe")
        np.save(Path(folder, "y.npy"), y)
        X = da.concatenate(
            [da.from_delayed(dask.delayed(np.load)(path), CHUNK, np.float32) for path in paths]
        )
        read_labels = dask.delayed(
            lambda start: np.load(Path(folder, "y.npy"), "r")[start:][: CHUNK[0]].copy()
        )
        lazy_y = da.concatenate(
            [da.from_delayed(read_labels(start), CHUNK[:1], y.dtype) for start in range(0, len(y), CHUNK[0])]
        )
        print(f"{X.shape[0]:,} rows, {X.nbytes / 1e9:.1f} GB; workers of {WORKER_BYTES / 1e6:.0f} MB")
        with (
            LocalCluster(
                n_workers=N_WORKERS, threads_per_worker=1, memory_limit=WORKER_BYTES, **options
            ) as cluster,
            Client(cluster),
        ):
            ccce.NaiveBayes().fit(X.blocks[:4], lazy_y.blocks[:4])  # the workers import ccce
            lazy = [timed_fit(combiner, X, lazy_y, test) for combiner in COMBINERS]
        P = X.compute()
    table = Table("Combiner", "Dask fit", "Error, log loss", "Fit in memory", "Error, log loss")
    for combiner, result in zip(COMBINERS, lazy, strict=True):
        # CCCE clusters every row that it is given in memory, so it gets the first million.
        rows = slice(1_000_000 if isinstance(combiner, ccce.CCCE) else None)
        table.row(type(combiner).__name__, *result, *timed_fit(combiner, P[rows], y[rows], test))


if __name__ == "__main__":
    main()
