"""Makes pools of classifier outputs from feature tables, for the accuracy benchmarks' --data.

Each table is a .npz file with X and y. Its rows are split in three: one part trains the models, one fits a
combiner, and one tests it. Without a folder of tables, scikit-learn's digits and breast cancer data serve.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

MOST_ROWS = 5000  # in each part
N_VIEWS, LEAST_VIEW_COLUMNS = 4, 2


def mixed(X, y, new):
    models = [
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)),
        make_pipeline(StandardScaler(), KNeighborsClassifier()),
        GaussianNB(),
        DecisionTreeClassifier(min_samples_leaf=5, random_state=0),
        RandomForestClassifier(50, random_state=0),
        HistGradientBoostingClassifier(max_iter=50, early_stopping=False, random_state=0),
    ]
    return [model.fit(X, y).predict_proba(new) for model in models]


def trees(X, y, new):
    bag = BaggingClassifier(DecisionTreeClassifier(min_samples_leaf=3), 10, random_state=0).fit(X, y)
    return [tree.predict_proba(new) for tree in bag.estimators_]


def views(X, y, new):
    columns = np.array_split(np.random.default_rng(0).permutation(X.shape[1]), N_VIEWS)
    forest = RandomForestClassifier(50, random_state=0)
    return [forest.fit(X[:, view], y).predict_proba(new[:, view]) for view in columns]


def pools(X, y):
    """By kind of pool. Classes that the models were not trained on are dropped."""
    order = np.random.default_rng(0).permutation(len(y))[: 3 * MOST_ROWS]
    train, rest = np.split(order, [len(order) // 3])
    classes = np.unique(y[train])
    rest = rest[np.isin(y[rest], classes)]
    y_fit, y_test = np.array_split(np.searchsorted(classes, y[rest]), 2)
    for make in (mixed, trees, views)[: 2 + (X.shape[1] >= N_VIEWS * LEAST_VIEW_COLUMNS)]:
        outputs = np.stack(make(X[train], y[train], X[rest]), axis=1).astype(np.float32)
        P_fit, P_test = np.array_split(outputs, 2)
        yield make.__name__, {"P_fit": P_fit, "y_fit": y_fit, "P_test": P_test, "y_test": y_test}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, help="a folder of .npz files with X and y")
    parser.add_argument("--out", type=Path, default=Path("build/pools"))
    options = parser.parse_args()
    if options.tables:
        files = {path.stem: np.load(path) for path in sorted(options.tables.glob("*.npz"))}
        tables = {name: (file["X"], file["y"]) for name, file in files.items() if "X" in file}
    else:
        tables = {"digits": load_digits(return_X_y=True), "cancer": load_breast_cancer(return_X_y=True)}
    options.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for name, table in tables.items():
        for kind, arrays in pools(*table):
            np.savez_compressed(options.out / f"{name}.{kind}.npz", **arrays)
    print(f"Made pools from {len(tables)} tables in {options.out}.")


if __name__ == "__main__":
    main()
