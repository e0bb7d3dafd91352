"""Decision profiles for the fusion benchmarks: generated ones, real ones from a folder, and their scores."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from benchmarks.harness import geometric_mean
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier

SEEDS = range(3)
FLOOR = 0.005  # added to errors and log losses, so that near-perfect sets do not dominate a ratio


class Split(NamedTuple):
    P_fit: np.ndarray
    y_fit: np.ndarray
    P_test: np.ndarray
    y_test: np.ndarray


def generate(n_rows, n_models, n_classes, seed=0, y=None):
    """Overconfident models of unequal skill whose errors are partly shared. float32."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows) if y is None else y
    logits = rng.standard_normal((n_rows, n_models, n_classes), dtype=np.float32)
    logits += rng.standard_normal((n_rows, 1, n_classes), dtype=np.float32)
    logits[np.arange(n_rows), :, y] += np.linspace(1, 2.5, n_models) + np.log(n_classes) / 2
    logits *= 1.5
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=2, keepdims=True)
    return logits, y


def generate_split(y_fit, y_test, n_models, seed):
    n_classes = y_test.max() + 1
    fit = generate(len(y_fit), n_models, n_classes, 2 * seed, y_fit)
    return Split(*fit, *generate(len(y_test), n_models, n_classes, 2 * seed + 1, y_test))


def extra_trees(**settings):
    """The most accurate stacker among the peers. With leaves of one row it is both worse and slower."""
    return ExtraTreesClassifier(min_samples_leaf=3, **settings)


def data_folder(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, help="a folder of .npz files with P_fit, y_fit, P_test and y_test"
    )
    return parser.parse_args().data


def load_sets(folder):
    """The real sets with one label a row, or without a folder a few generated stand-ins."""
    if folder is None:
        print("No --data given: these figures come from generated profiles.")
        shapes = [(300, 6, 2), (2000, 10, 3), (1000, 4, 10), (5000, 6, 7)]
        return {
            f"{n}×{m}×{c}": generate_split(np.arange(n) % c, np.arange(n) % c, m, n) for n, m, c in shapes
        }
    sets = {path.stem: Split(**np.load(path)) for path in sorted(folder.glob("*.npz"))}
    return {
        name: split._replace(P_fit=split.P_fit.astype(np.float32), P_test=split.P_test.astype(np.float32))
        for name, split in sets.items()
        if split.y_fit.ndim == 1
    }


def source(name):
    return name.partition(".")[0]


def held_out_half(names):
    """Every second source in sorted order. No constant may be chosen on these sets."""
    sources = sorted(set(map(source, names)))[1::2]
    return [name for name in names if source(name) in sources]


def losses(probabilities, y):
    """Error and log loss, each plus FLOOR. A tie for the largest probability earns its expected share."""
    rows, best = np.arange(len(y)), probabilities == probabilities.max(axis=1, keepdims=True)
    error = 1 - (best[rows, y] / best.sum(axis=1)).mean()
    return np.array([error, -np.log(np.maximum(probabilities[rows, y], 1e-7)).mean()]) + FLOOR


def held_out(combiner, split):
    combiner.set_params(classes=np.arange(split.P_fit.shape[2]))
    if np.isnan(split.P_fit).any() or np.isnan(split.P_test).any():
        combiner.set_params(missing="fallback")
    return losses(combiner.fit(split.P_fit, split.y_fit).predict_proba(split.P_test), split.y_test)


def over_seeds(combiner, split):
    seeded = [name for name in combiner.get_params() if name.endswith("random_state")]
    fits = [clone(combiner).set_params(**dict.fromkeys(seeded, seed)) for seed in (SEEDS if seeded else [0])]
    if isinstance(getattr(combiner, "estimator", None), HistGradientBoostingClassifier):
        fits = fits[:1]  # it draws nothing at these sizes
    return geometric_mean([held_out(fit, split) for fit in fits], axis=0)


def pair(figures):
    """Error / log loss."""
    return " / ".join(f"{figure:.3f}" for figure in figures)
