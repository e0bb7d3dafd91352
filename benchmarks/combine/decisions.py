"""DecisionPolicy: tuned metrics beside scikit-learn's, deferral beside hindsight, and a decision's time."""

import time
import warnings
from functools import partial

import numpy as np
from benchmarks.combine.profiles import FLOOR, data_folder, generate, held_out_half, load_sets
from benchmarks.harness import Table, best_time, duration, each_row, geometric_mean
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score, get_scorer
from sklearn.model_selection import KFold, TunedThresholdClassifierCV

import ccce

CONFIDENCE, BOUND_ROWS, N_RUNS = 0.95, 4000, 200


def soft(split):
    return ccce.SoftCCCE(random_state=0, classes=np.arange(split.P_fit.shape[2]))


def balanced_errors(split):
    """The policy's, and those of a logistic stacker with balanced class weights."""
    warnings.simplefilter("ignore")
    old, new = (P.reshape(len(P), -1) for P in (split.P_fit, split.P_test))
    folds = KFold(3, shuffle=True, random_state=0)
    stacker = LogisticRegressionCV(
        cv=folds, class_weight="balanced", scoring="balanced_accuracy", max_iter=300
    )
    policy = ccce.DecisionPolicy(soft(split), metric="balanced_accuracy").fit(split.P_fit, split.y_fit)
    answers = policy.predict(split.P_test), stacker.fit(old, split.y_fit).predict(new)
    return [1 - balanced_accuracy_score(split.y_test, answer) + FLOOR for answer in answers]


def balanced(sets):
    errors = dict(zip(sets, Parallel(-1)(map(delayed(balanced_errors), sets.values())), strict=True))
    table = Table("Sets", "Balanced error over a balanced logistic stacker's")
    for title, names in ("all", sets), ("held-out half", held_out_half(sets)):
        table.row(title, f"{geometric_mean([np.divide(*errors[name]) for name in names]):.3f}")


def tuned_thresholds(sets):
    table = Table(
        "Two classes", "Combiner", "Shortfall over TunedThresholdClassifierCV's", "Lead", "Least lead"
    )
    binary = [
        split for split in sets.values() if split.P_fit.shape[2] == 2 and np.bincount(split.y_fit).min() >= 5
    ]
    for metric, combiner in (
        ("balanced_accuracy", ccce.SoftCCCE(random_state=0)),
        ("f1", ccce.SoftCCCE(random_state=0)),
        ("f1", ccce.LogPool()),
    ):
        shortfalls, seconds = [], []
        for split in binary:
            for model in (
                ccce.DecisionPolicy(combiner, metric=metric),
                TunedThresholdClassifierCV(combiner, scoring=metric),
            ):
                start = time.perf_counter()
                model.fit(split.P_fit, split.y_fit)
                seconds.append(time.perf_counter() - start)
                shortfalls.append(1 - get_scorer(metric)(model, split.P_test, split.y_test) + FLOOR)
        leads = np.divide(seconds[1::2], seconds[::2])
        table.row(
            metric,
            type(combiner).__name__,
            f"{geometric_mean(np.divide(shortfalls[::2], shortfalls[1::2])):.3f}",
            f"{geometric_mean(leads):.1f}×",
            f"{leads.min():.1f}×",
        )


def deferral_run(combiner, max_error, old, y_old, new, y_new):
    """The error among the new rows that are answered, their share, and the share that hindsight answers."""
    with warnings.catch_warnings(action="ignore"):
        policy = ccce.DecisionPolicy(combiner, max_error=max_error, confidence=CONFIDENCE).fit(old, y_old)
    wrong, answered = policy.predict(new) != y_new, ~policy.defers(new)
    errors = np.cumsum(wrong[np.argsort(-policy.predict_proba(new).max(axis=1))]) / np.arange(1, len(new) + 1)
    hindsight = np.flatnonzero(errors <= max_error).max(initial=-1) + 1
    return wrong[answered].sum() / max(1, answered.sum()), answered.mean(), hindsight / len(new)


def deferral_rows(table, title, cases):
    for max_error in 0.01, 0.05, 0.1:
        runs = Parallel(-1)(delayed(deferral_run)(combiner, max_error, *rows) for combiner, *rows in cases())
        errors, ours, hindsight = np.transpose(runs)
        table.row(
            title,
            f"{max_error:.0%}",
            f"{np.sum(errors > max_error)} of {len(runs)}",
            f"{ours.sum() / hindsight.sum():.2f}",
            f"{np.min(ours[hindsight > 0.5] / hindsight[hindsight > 0.5], initial=1):.2f}",
        )


def deferral(sets):
    table = Table(
        "4,000 rows",
        "max_error",
        "Runs above it",
        "Answered / hindsight",
        "Least, where hindsight answers half",
    )
    large = [split for split in sets.values() if len(split.y_fit) >= BOUND_ROWS]
    deferral_rows(
        table,
        "the sets that have so many",
        lambda: (
            (soft(split), split.P_fit[:BOUND_ROWS], split.y_fit[:BOUND_ROWS], *split[2:]) for split in large
        ),
    )
    new = generate(100_000, 5, 3, seed=N_RUNS)
    deferral_rows(
        table,
        "generated",
        lambda: (
            (ccce.SoftCCCE(random_state=seed), *generate(BOUND_ROWS, 5, 3, seed), *new)
            for seed in range(N_RUNS)
        ),
    )


def one_row():
    table = Table(
        "Models × classes", "Combiner", "Probabilities", "Decision by costs", "By a metric, with deferral"
    )
    for n_models, n_classes in (5, 2), (6, 10), (4, 100):
        P, y = generate(3000, n_models, n_classes)
        rows, costs = list(P.astype(np.float64)), np.random.default_rng(0).random((n_classes, n_classes))
        for combiner in ccce.SoftCCCE(random_state=0), ccce.LogPool():
            by_costs = ccce.DecisionPolicy(combiner, costs=costs).fit(P, y).scorer()
            by_metric = ccce.DecisionPolicy(combiner, metric="f1_macro", max_error=0.2).fit(P, y).scorer()
            calls = by_costs.predict_proba_one, by_costs.predict_one, by_metric.predict_one
            plain, *others = (best_time(partial(each_row, call, rows), 0.3) for call in calls)
            ratios = (f"{seconds / plain:.2f}×" for seconds in others)
            table.row(
                f"{n_models} × {n_classes}", type(combiner).__name__, duration(plain / len(rows)), *ratios
            )


if __name__ == "__main__":
    loaded = load_sets(data_folder(__doc__))
    balanced(loaded)
    tuned_thresholds(loaded)
    deferral(loaded)
    one_row()
