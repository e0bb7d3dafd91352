"""EnsembleClassifier and compare beside their peers, with the members' own time for scale."""

import warnings
from functools import partial

import numpy as np
from benchmarks.harness import Table, best_time, duration
from deslib.static import StackedClassifier
from mlxtend.classifier import EnsembleVoteClassifier, StackingCVClassifier
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import validate_data

import ccce

timed = partial(best_time, budget=0.3, min_runs=2)
# Cheap members, so that the ensemble's own cost shows.
MEMBERS = [
    ("logistic", LogisticRegression()),
    ("discriminant", LinearDiscriminantAnalysis()),
    ("bayes", GaussianNB()),
    ("tree", DecisionTreeClassifier(max_depth=6, max_features=4, random_state=0)),
]
MODELS = [model for _, model in MEMBERS]


def make_data(n_rows, n_classes):
    return make_classification(n_rows, 20, n_informative=12, n_classes=n_classes, random_state=0)


def contenders():
    """For each job, ours and then the peers."""
    return {
        "stack": {
            "ccce": ccce.EnsembleClassifier(MEMBERS, random_state=0),
            "scikit-learn": StackingClassifier(MEMBERS),
            "mlxtend": StackingCVClassifier(MODELS, LogisticRegression(), use_probas=True, cv=5),
        },
        "average": {
            "ccce": ccce.EnsembleClassifier(MEMBERS, ccce.FixedRule(), cv="skip"),
            "scikit-learn": VotingClassifier(MEMBERS, voting="soft"),
            "mlxtend": EnsembleVoteClassifier(MODELS, voting="soft"),
        },
    }


def report(table, job, shape, members_time, times):
    ours = times.pop("ccce")
    peer = min(times, key=times.get)
    table.row(
        job,
        shape,
        duration(members_time),
        duration(ours),
        f"{duration(times[peer])} ({peer})",
        f"{times[peer] / ours:.2f}×",
    )


def time_ensembles(table, n_rows, n_classes):
    X, y = make_data(n_rows, n_classes)
    shape = f"{n_rows:,} rows, {n_classes} classes"
    whole = timed(lambda: [clone(model).fit(X, y) for model in MODELS])
    folds = timed(lambda: [cross_val_predict(model, X, y, method="predict_proba") for model in MODELS])
    fitted = [clone(model).fit(X, y) for model in MODELS]
    for job, entries in contenders().items():
        times = {name: timed(partial(entry.fit, X, y)) for name, entry in entries.items()}
        report(table, f"fit, {job}", shape, whole + folds * (job == "stack"), times)
        for batch in (X[:1], np.resize(X, (100_000, X.shape[1]))):
            alone = timed(lambda batch=batch: [model.predict_proba(batch) for model in fitted])
            times = {name: timed(partial(entry.predict_proba, batch)) for name, entry in entries.items()}
            report(table, f"predict {len(batch):,}, {job}", shape, alone, times)


def time_fitted_members(table, n_rows, n_classes):
    X, y = make_data(2 * n_rows, n_classes)
    fitted = [(name, clone(model).fit(X[n_rows:], y[n_rows:])) for name, model in MEMBERS]
    X, y, pool = X[:n_rows], y[:n_rows], [model for _, model in fitted]
    entries = {
        "ccce": ccce.EnsembleClassifier(fitted, cv="prefit", random_state=0),
        "scikit-learn": StackingClassifier(fitted, cv="prefit"),
        "DESlib": StackedClassifier(pool, LogisticRegression()),
    }
    # DESlib 0.3.7 calls a private method that scikit-learn has since replaced with this function.
    entries["DESlib"]._validate_data = partial(validate_data, entries["DESlib"])
    shape = f"{n_rows:,} rows, {n_classes} classes"
    alone = timed(lambda: [model.predict_proba(X) for model in pool])
    times = {name: timed(partial(entry.fit, X, y)) for name, entry in entries.items()}
    report(table, "fit, fitted members", shape, alone, times)
    alone = timed(lambda: [model.predict_proba(X[:1]) for model in pool])
    times = {name: timed(partial(entry.predict_proba, X[:1])) for name, entry in entries.items()}
    report(table, "predict 1, fitted members", shape, alone, times)


def time_compare(table, n_rows, n_classes):
    X, y = make_data(n_rows, n_classes)
    P = np.stack([cross_val_predict(model, X, y, method="predict_proba") for model in MODELS], axis=1)
    combiners = [ccce.FixedRule(), ccce.MajorityVote(), ccce.DecisionTemplates(), ccce.LogPool()]
    jobs = [(combiner, P) for combiner in combiners] + [
        (ccce.FixedRule(), P[:, [m]]) for m in range(len(MODELS))
    ]
    times = {
        "ccce": timed(lambda: ccce.compare(P, y, combiners, without_each=False)),
        "cross_validate": timed(
            lambda: [cross_validate(*job, y, scoring=["neg_log_loss", "accuracy"]) for job in jobs]
        ),
    }
    fits = sum(cross_validate(combiner, P, y)["fit_time"].sum() for combiner in combiners)
    report(table, "compare", f"{n_rows:,} rows, {n_classes} classes", fits, times)


def main():
    warnings.simplefilter("ignore")  # the peers' convergence and deprecation warnings
    table = Table("Job", "Training set", "Members alone", "ccce", "Fastest peer", "Ratio")
    for measure in (time_ensembles, time_fitted_members, time_compare):
        for n_rows, n_classes in [(500, 2), (20_000, 10)]:
            measure(table, n_rows, n_classes)


if __name__ == "__main__":
    main()
