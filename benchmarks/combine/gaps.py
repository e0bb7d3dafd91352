"""SoftCCCE with absent models: gaps at random, outages that training never showed, and the fit's cost."""

import tempfile
import warnings
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from benchmarks.combine.profiles import (
    SEEDS,
    data_folder,
    generate,
    held_out,
    held_out_half,
    load_sets,
    losses,
    pair,
)
from benchmarks.harness import Table, best_time, duration, geometric_mean
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression

import ccce

ABSENT_SHARE = 0.25
MOST_OUTAGES = 12  # for each set and number of models


def changed(split, change):
    return split._replace(P_fit=change(split.P_fit), P_test=change(split.P_test))


def filled_with_mean(P):
    absent, known = np.isnan(P), np.nan_to_num(P)
    mean = known.sum(axis=1, keepdims=True) / np.maximum((~absent).sum(axis=1, keepdims=True), 1)
    return np.where(absent.all(axis=1, keepdims=True), 1 / P.shape[2], np.where(absent, mean, P))


def gaps_at_random(split, seed):
    """SoftCCCE on the gaps and on filled gaps, over logistic stacking with zeros."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    split = changed(split, lambda P: np.where(rng.random((*P.shape[:2], 1)) < ABSENT_SHARE, np.nan, P))
    baseline = held_out(ccce.Stacking(LogisticRegression(max_iter=300)), changed(split, np.nan_to_num))
    inputs = split, changed(split, filled_with_mean)
    return [held_out(ccce.SoftCCCE(random_state=seed), each) / baseline for each in inputs]


def outages(split, seed):
    """For one and for two absent models: each outage's log loss over that of a fit without them."""
    _, n_models, n_classes = split.P_fit.shape
    combiner = ccce.SoftCCCE(random_state=seed, missing="fallback", classes=np.arange(n_classes))
    combiner.fit(split.P_fit, split.y_fit)

    def cost(models):
        lacking = split.P_test.copy()
        lacking[:, models] = np.nan
        refit = held_out(ccce.SoftCCCE(random_state=seed), changed(split, lambda P: np.delete(P, models, 1)))
        return (losses(combiner.predict_proba(lacking), split.y_test) / refit)[1]

    rng = np.random.default_rng(seed)
    choices = [list(combinations(range(n_models), count)) if count < n_models else [] for count in (1, 2)]
    return [[cost(models) for models in rng.permutation(each)[:MOST_OUTAGES]] for each in choices]


def by_set_and_seed(measure, sets):
    return {
        name: Parallel(-1)(delayed(measure)(split, seed) for seed in SEEDS) for name, split in sets.items()
    }


def growth():
    table = Table("Models (5,000 rows, 5 classes)", "Fit", "With fallback", "File", "With fallback")
    for n_models in 4, 10, 40, 400:
        P, y = generate(5000, n_models, 5)
        times, sizes = [], []
        for missing in "error", "fallback":
            combiner = ccce.SoftCCCE(random_state=0, missing=missing)
            times.append(duration(best_time(partial(combiner.fit, P, y), 0.3)))
            with tempfile.TemporaryDirectory() as folder:
                combiner.save(path := Path(folder, "model.ccce"))
                sizes.append(f"{path.stat().st_size / 1e6:.1f} MB")
        table.row(n_models, *times, *sizes)


def main():
    sets = load_sets(data_folder(__doc__))
    complete = {name: split for name, split in sets.items() if not np.isnan(split.P_fit).any()}
    ratios = by_set_and_seed(gaps_at_random, complete)
    table = Table("A quarter absent", "SoftCCCE", "SoftCCCE on gaps filled with the mean")
    for title, names in ("all", complete), ("held-out half", held_out_half(complete)):
        table.row(title, *map(pair, geometric_mean([ratios[name] for name in names], axis=(0, 1))))

    costs = by_set_and_seed(outages, complete)
    table = Table("Absent models", "Log loss over a refit", "On the worst set", "In the worst outage")
    for count in 1, 2:
        by_set = [[cost for each in seeds for cost in each[count - 1]] for seeds in costs.values()]
        means = [geometric_mean(own) for own in by_set if own]
        figures = geometric_mean(means), max(means), max(map(max, filter(None, by_set)))
        table.row(count, *(f"{figure:.3f}" for figure in figures))
    growth()


if __name__ == "__main__":
    main()
