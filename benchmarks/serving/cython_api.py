"""The Cython API, called from the example package's nogil loops, beside Python callers. All on one thread."""

import runpy
import tempfile
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from benchmarks.cluster.vectors import embeddings, patches
from benchmarks.harness import Table, best_time, duration
from scipy.cluster.vq import vq
from scipy.special import softmax
from sklearn.metrics import pairwise_distances_argmin
from threadpoolctl import threadpool_limits

import ccce

N_ROWS = 10_000
timed = partial(best_time, budget=0.2)


def time_scoring(downstream, rng):
    y = rng.integers(10, size=2 * N_ROWS)
    P = softmax(rng.normal(size=(2 * N_ROWS, 6, 10)) + 1.5 * np.eye(10)[y][:, None], axis=2)
    profiles = P[N_ROWS:]
    rows = list(profiles)
    table = Table(
        "6 models × 10 classes, a row",
        "Cython, float64",
        "Cython, float32",
        "Python, one row",
        "Python, batch",
    )
    for combiner in (
        ccce.SoftCCCE(random_state=0),
        ccce.DecisionTemplates(),
        ccce.LogPool(),
        ccce.FixedRule(),
    ):
        scorer = combiner.fit(P[:N_ROWS], y[:N_ROWS]).scorer()
        calls = [
            partial(downstream.score_each, scorer, profiles),
            partial(downstream.score_each, scorer, profiles.astype(np.float32)),
            lambda scorer=scorer: list(map(scorer.predict_proba_one, rows)),
            partial(scorer.predict_proba, profiles),
        ]
        table.row(type(combiner).__name__, *(duration(timed(call) / N_ROWS) for call in calls))


def time_nearest(downstream, rng):
    table = Table("Features, centres", "Rows a call", "Cython, a row", "Fastest peer, a row", "Ratio")
    normal = [(rng.normal(size=(N_ROWS, d)).astype(np.float32), k) for d, k in [(3, 9), (11, 45), (57, 150)]]
    for X, n_centres in [*normal, (embeddings(N_ROWS), 1000), (patches(N_ROWS, 16, 16), 500)]:
        n_features, centres = X.shape[1], ccce.KMeans(n_centres, random_state=0).fit(X).cluster_centers_
        index = faiss.IndexFlatL2(n_features)
        index.add(centres)
        peers = {
            "faiss": partial(index.search, k=1),
            "SciPy": partial(vq, code_book=centres, check_finite=False),
            "scikit-learn": partial(pairwise_distances_argmin, Y=centres),
        }
        for batch in (1, N_ROWS):
            ours = timed(partial(downstream.nearest, X, centres, batch)) / N_ROWS
            times = {name: timed(partial(peer, X[:batch])) / batch for name, peer in peers.items()}
            peer = min(times, key=times.get)
            table.row(
                f"{n_features}, {n_centres}",
                f"{batch:,}",
                duration(ours),
                f"{duration(times[peer])} ({peer})",
                f"{times[peer] / ours:.1f}×",
            )


def main():
    builder = runpy.run_path(Path(__file__).parents[2] / "examples" / "build_downstream.py")
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        downstream = builder["build_and_import"](folder)
        time_scoring(downstream, rng)
        time_nearest(downstream, rng)


if __name__ == "__main__":
    main()
