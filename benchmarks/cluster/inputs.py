"""The data, options and timing that the clustering benchmarks share."""

import argparse
import time
from pathlib import Path

import numpy as np
from benchmarks.harness import best_time

from ccce.datasets import make_gaussian_mixture

# The second paper's sets: rows, clusters.
PAPER_SETS = {"a1": (3000, 20), "a2": (5250, 35), "a3": (7500, 50), "r15": (600, 15), "d31": (3100, 31)}


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="a folder that holds clustering/*.npz and tables/*.npz")
    return parser


def rested_time(function):
    # The last library's idle threads spin for a while, and would be charged to this one.
    time.sleep(0.2)
    return best_time(function, budget=0.25)


def mixture(n_rows, n_features, n_clusters, dtype=np.float32, seed=0):
    """Overlapping clusters of unequal size. Noise grows with the dimension, so the gaps do too, slowly."""
    separation = max(4.0, 0.7 * n_features**0.5)
    return make_gaussian_mixture(
        n_rows, n_features, n_clusters, separation=separation, dtype=dtype, random_state=seed
    )[0]


def grid_mixture(n_rows, n_clusters, seed=0):
    """Equal round clusters in the plane, at least 4.5 deviations apart: a stand-in for the paper's sets."""
    rng = np.random.default_rng(seed)
    centres = []
    while len(centres) < n_clusters:
        trial = rng.uniform(0, 6.5 * n_clusters**0.5, 2)
        if all(np.hypot(*(trial - centre)) > 4.5 for centre in centres):
            centres.append(trial)
    labels = np.arange(n_rows) % n_clusters
    return np.array(centres)[labels] + rng.standard_normal((n_rows, 2)), labels


def labelled_set(data, name):
    with np.load(data / "clustering" / f"{name}.npz") as arrays:
        return arrays["X"].astype(np.float64), arrays["y"]


def paper_sets(data):
    for name, (n_rows, n_clusters) in PAPER_SETS.items():
        if data:
            yield name.upper(), *labelled_set(data, name)
        else:
            yield f"like {name.upper()}", *grid_mixture(n_rows, n_clusters, seed=n_rows)


def table(data, name, dtype):
    with np.load(data / "tables" / f"{name}.npz") as arrays:
        return np.ascontiguousarray(arrays["X"], dtype)


def shape_name(X, n_clusters):
    return f"{len(X):,} × {X.shape[1]}, k = {n_clusters:,}"
