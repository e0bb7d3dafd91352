"""SoftCCCE where learning is hard, as error and log loss relative to the plain average."""

import numpy as np
from benchmarks.combine.profiles import (
    FLOOR,
    SEEDS,
    Split,
    data_folder,
    generate_split,
    held_out,
    load_sets,
    losses,
    pair,
)
from benchmarks.harness import Table, geometric_mean
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

import ccce
from tests.combine.hard_cases import CASES


def few_rows(sets, n_rows, seed):
    for split in sets.values():
        rows = np.random.default_rng(seed).permutation(len(split.y_fit))[:n_rows]
        if len(set(split.y_fit[rows])) > 1:  # logistic regression needs two classes
            yield split._replace(P_fit=split.P_fit[rows], y_fit=split.y_fit[rows])


def class_without_rows(sets, seed):
    for split in sets.values():
        if split.P_fit.shape[2] > 2:
            rows = split.y_fit != np.random.default_rng(seed).choice(np.unique(split.y_fit))
            yield split._replace(P_fit=split.P_fit[rows], y_fit=split.y_fit[rows])


def one_hot(sets):
    for P_fit, y_fit, P_test, y_test in sets.values():
        eye = np.eye(P_fit.shape[2], dtype=np.float32)
        yield Split(eye[P_fit.argmax(axis=2)], y_fit, eye[P_test.argmax(axis=2)], y_test)


def generated(n_rows, n_models, class_counts, seed):
    return [generate_split(np.arange(n_rows) % c, np.arange(3000) % c, n_models, seed) for c in class_counts]


def regimes(sets):
    return {
        "20 rows": lambda seed: few_rows(sets, 20, seed),
        "100 rows": lambda seed: few_rows(sets, 100, seed),
        "a class with no row": lambda seed: class_without_rows(sets, seed),
        "one-hot models": lambda seed: one_hot(sets),
        "100 models, 300 rows (generated)": lambda seed: generated(300, 100, (2, 5, 10), seed),
        "50 classes, 5 rows each (generated)": lambda seed: generated(250, 5, (50,), seed),
        "100 classes, 5 rows each (generated)": lambda seed: generated(500, 5, (100,), seed),
        "1,000 classes, 5 rows each (generated)": lambda seed: generated(5000, 3, (1000,), seed),
    }


def rare_positives():
    rivals = {
        "average": ccce.FixedRule(),
        "logistic stacking": ccce.Stacking(LogisticRegression(max_iter=300)),
    }
    precision = {name: [] for name in (*rivals, "SoftCCCE")}
    for seed in SEEDS:
        labels = (np.arange(200_000) % 500 == 0).astype(int)
        split = generate_split(labels[:20_000], labels, 5, seed)
        for name, combiner in (rivals | {"SoftCCCE": ccce.SoftCCCE(random_state=seed)}).items():
            scores = combiner.fit(split.P_fit, split.y_fit).predict_proba(split.P_test)[:, 1]
            precision[name].append(average_precision_score(split.y_test, scores))
    Table("0.2% positives (generated)", *precision).row(
        "average precision", *(f"{np.mean(values):.3f}" for values in precision.values())
    )


def dependent_rows():
    table = Table("Generated, mean of five seeds", "SoftCCCE", "Plain average", "Ratio")
    for name, case in CASES.items():
        results = [[losses(answer, y) for answer in answers] for *answers, y in map(case, range(5))]
        ours, average = np.mean(results, axis=0)
        table.row(name, pair(ours - FLOOR), pair(average - FLOOR), pair(ours / average))


def main():
    table = Table("Regime", "Error", "Log loss", "Fits with 15% more errors")
    for name, splits in regimes(load_sets(data_folder(__doc__))).items():
        ratios = np.array(
            [
                held_out(ccce.SoftCCCE(random_state=seed), split) / held_out(ccce.FixedRule(), split)
                for seed in SEEDS
                for split in splits(seed)
            ]
        )
        table.row(
            name, *(f"{r:.3f}" for r in geometric_mean(ratios, axis=0)), f"{(ratios[:, 0] > 1.15).mean():.0%}"
        )
    rare_positives()
    dependent_rows()


if __name__ == "__main__":
    main()
