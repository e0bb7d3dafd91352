"""Timing and table printing that every benchmark shares."""

import os
import time
import tracemalloc

import numpy as np


def best_time(function, budget=1.0, min_runs=3):
    """The fastest of several runs, in seconds. A run that outlasts three budgets is not repeated."""
    times = []
    while sum(times) < budget or (len(times) < min_runs and times[0] < 3 * budget):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def each_row(function, rows):
    for row in rows:
        function(row)


def peak_bytes(function):
    """The most memory that a call holds at once. Kernels work in NumPy's buffers, so this sees them too."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def geometric_mean(values, axis=None):
    return np.exp(np.mean(np.log(values), axis=axis))


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


class Table:
    """Prints a Markdown table one row at a time."""

    def __init__(self, *columns):
        print()
        self.row(*columns)
        print("|" + "---|" * len(columns))

    def row(self, *cells):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if "OPENBLAS_CORETYPE" in os.environ:
    print("OPENBLAS_CORETYPE is set, which can slow the peers. Unset it for fair ratios.")
