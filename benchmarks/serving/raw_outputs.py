"""What logits, scores and labels cost beside probabilities, through each interface. All on one thread."""

import runpy
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.combine.profiles import data_folder, generate
from benchmarks.harness import Table, best_time, duration
from sklearn.base import clone

import ccce

KINDS = ("proba", "logit", "score", "label")
N_ROWS, N_SINGLE_ROWS, N_ROUNDS = 10_000, 2000, 5


def as_kind(P, kind):
    """Each model's outputs, with one value a row where there are two classes."""
    if kind == "label":
        return P.argmax(axis=2)
    values = P if kind == "proba" else np.log(np.maximum(P, 1e-9))
    if P.shape[2] == 2:
        values = values[:, :, 1] - (0 if kind == "proba" else values[:, :, 0])
    return 400 + 50 * values if kind == "score" else values


def calls(combiner, P, y, kind, downstream):
    """For each interface, a call and the rows that it takes."""
    X = np.ascontiguousarray(as_kind(P, kind))
    outputs = {f"model {index}": X[:, index] for index in range(X.shape[1])}
    fit = partial(clone(combiner).set_params(kind=kind).fit, outputs, y)
    scorer, head = fit().scorer(), X[:N_SINGLE_ROWS]
    rows, dicts = list(head), [dict(zip(outputs, row, strict=True)) for row in head]
    flat = X.reshape(len(X), -1).astype(np.float64)
    return {
        "one row, array": (lambda: list(map(scorer.predict_proba_one, rows)), len(rows)),
        "one row, dict": (lambda: list(map(scorer.predict_proba_one, dicts)), len(dicts)),
        "batch, array": (partial(scorer.predict_proba, X), len(X)),
        "batch, dict": (partial(scorer.predict_proba, outputs), len(X)),
        "batch, Cython": (partial(downstream.score_raw, scorer, flat), len(X)),
        "fit": (fit, len(X)),
    }


def time_kinds(table, name, P, y, downstream):
    for combiner in ccce.SoftCCCE(random_state=0, n_jobs=1), ccce.LogPool(n_jobs=1):
        by_kind = [calls(combiner, P, y, kind, downstream) for kind in KINDS]
        for interface, (_, n_rows) in by_kind[0].items():
            # The kinds take turns, so that a slow spell of the machine falls on all of them.
            rounds = [[best_time(own[interface][0], 0.02, 1) for own in by_kind] for _ in range(N_ROUNDS)]
            plain, *others = np.min(rounds, axis=0)
            ratios = (f"{time / plain:.2f}×" for time in others)
            table.row(name, type(combiner).__name__, interface, duration(plain / n_rows), *ratios)


def main():
    folder = data_folder(__doc__)
    sets = {"generated, 6 × 10": generate(N_ROWS, 6, 10), "generated, 5 × 2": generate(N_ROWS, 5, 2)}
    if folder:
        real = np.load(folder / "texture.mixed.npz")
        sets["texture"] = real["P_fit"], real["y_fit"]
    builder = runpy.run_path(Path(__file__).parents[2] / "examples" / "build_downstream.py")
    with tempfile.TemporaryDirectory() as build:
        downstream = builder["build_and_import"](build)
        table = Table(
            "Outputs", "Combiner", "Interface", "Probabilities, a row", "Logits", "Scores", "Labels"
        )
        for name, (P, y) in sets.items():
            time_kinds(table, name, P, y, downstream)


if __name__ == "__main__":
    main()
