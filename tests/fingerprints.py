"""Prints a digest of the results of many seeded fits, one line each, through the public names alone.

    python tests/fingerprints.py > before.txt

Run it before and after a change that must alter no answer, under each `CCCE_KERNELS`, and compare the output.
Digests depend on the CPU and on the dependencies' versions, so none is kept in the repository.
"""

import hashlib
import itertools
import tempfile
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import ccce

DTYPES = (np.float32, np.float64)
COMBINERS = [
    *map(ccce.FixedRule, ["mean", "product", "min", "max", "median"]),
    *map(ccce.DecisionTemplates, ["euclidean", "N", "S2", "S3"]),
    *map(ccce.FuzzyIntegral, ["sugeno", "choquet"]),
    *map(ccce.MajorityVote, [None, "fit"]),
    *(ccce.GreedySelection(loss=loss) for loss in ("log_loss", "error")),
    *(ccce.CCCE(alpha, random_state=1) for alpha in (0.7, "auto")),
    ccce.BordaCount(),
    ccce.NaiveBayes(),
    ccce.BehaviorKnowledgeSpace(),
    ccce.LogPool(),
    ccce.DempsterShafer(),
    ccce.SoftCCCE(random_state=2),
]
SEEDERS = [
    ccce.RandomRows(),
    ccce.KMeansPlusPlus(),
    ccce.KMeansPlusPlus(1),
    ccce.KMeansPlusPlus(9, start="farthest_pair"),
    ccce.GreedyCoreset(),
    ccce.KMC2(),
    ccce.AFKMC2(),
    ccce.FarthestPairMC2(),
    ccce.Maximin(),
]


def report(case, *results):
    digest = hashlib.sha256()
    for result in results:
        digest.update(np.ascontiguousarray(result).tobytes())
    print(digest.hexdigest()[:16], " ".join(" ".join(map(str, case)).split()))


def profiles(n_rows, n_models, n_classes, dtype):
    rng = np.random.default_rng(n_rows)
    y = rng.permutation(n_rows) % n_classes
    powers = np.exp(rng.normal(size=(n_rows, n_models, n_classes)) + 1.5 * np.eye(n_classes)[y][:, None])
    return (powers / powers.sum(axis=2, keepdims=True)).astype(dtype), y, rng.integers(0, 4, n_rows)


def points(n_rows, n_features, n_clusters, dtype):
    rng = np.random.default_rng(n_features)
    centres = 1.5 * rng.normal(size=(n_clusters, n_features))
    X = centres[rng.integers(n_clusters, size=n_rows)] + rng.normal(size=(n_rows, n_features))
    return X.astype(dtype), rng.integers(0, 4, n_rows)


def on_disk(array, folder, order="C"):
    mapped = np.memmap(tempfile.mkstemp(dir=folder)[1], array.dtype, "w+", shape=array.shape, order=order)
    mapped[:] = array
    return mapped


def combiners():
    shapes = [(300, 3, 2), (500, 40, 3), (900, 6, 10), (400, 2, 100), (30_000, 5, 8)]
    for shape, dtype, combiner in itertools.product(shapes, DTYPES, COMBINERS):
        P, y, weights = profiles(*shape, dtype)
        fit = clone(combiner).fit(P, y, weights if dtype == np.float32 else None)
        report([combiner, shape, dtype.__name__], fit.predict_proba(P), fit.supports(P), fit.predict(P))


def combiner_inputs(folder):
    P, y, weights = profiles(12_000, 4, 3, np.float32)
    holed = P[:600].copy()
    holed[::7, 2] = np.nan
    frames = {name: pd.DataFrame(P[:600, model])[[2, 0, 1]] for model, name in enumerate("abcd")}
    frames["d"] = frames["d"][[2, 1]]
    forms = {
        "holed": holed,
        "frames": frames,
        "dask": da.from_array(P, chunks=(2500, 4, 3)),
        "file": on_disk(P, folder, "F"),
        "files": {name: on_disk(P[:, model], folder) for model, name in enumerate("abcd")},
    }
    for (form, X), combiner in itertools.product(forms.items(), COMBINERS):
        n_rows = 600 if form in ("holed", "frames") else len(y)
        fit = clone(combiner).set_params(missing="fallback" if form == "holed" else "error")
        fit.fit(X, y[:n_rows], weights[:n_rows]).save(folder / "model")
        results = [fit.predict_proba(X), ccce.load(folder / "model").predict_proba_one(P[0])]
        if hasattr(fit, "explain"):
            why = fit.explain(holed if form == "holed" else P[:50])
            results += [part for part in (why.distances, why.contributions) if part is not None]
        report([combiner, form], *results)


def k_means(folder):
    shapes = [(500, 2, 7), (40_000, 3, 50), (60_000, 20, 30), (20_000, 64, 300), (6000, 300, 100)]
    for shape, dtype, weighted in itertools.product(shapes, DTYPES, (False, True)):
        X, weights = points(*shape, dtype)
        weights, case = weights if weighted else None, [shape, dtype.__name__, weighted]
        for name, init in {"default": "auto", "given": X[: shape[2]], "empty": 0 * X[: shape[2]]}.items():
            fit = ccce.KMeans(shape[2], init=init, max_iter=40, random_state=3).fit(X, sample_weight=weights)
            results = fit.cluster_centers_, fit.labels_, fit.inertia_, fit.n_iter_
            report(["KMeans", name, *case], *results, fit.predict(X), fit.transform(X[:99]), fit.score(X))
        for seeder in SEEDERS:
            report([seeder, *case], seeder.indices(X, shape[2], 4, weights))
        X[::2] += 1e4  # packed distances are now too coarse to decide
        report(["islands", *case], ccce.KMeans(shape[2], init="k-means++", random_state=5).fit(X).labels_)
    X, weights = points(120_000, 20, 12, np.float32)
    for form, data in {
        "dask": da.from_array(X, chunks=(25_000, 20)),
        "file": on_disk(X, folder, "F"),
    }.items():
        fit = ccce.KMeans(12, random_state=6).fit(data, sample_weight=weights)
        report(["KMeans", form], fit.cluster_centers_, fit.labels_, fit.inertia_, fit.score(data))
    report(["farthest_pair"], ccce.farthest_pair(X), ccce.farthest_pair(X[:5000].round()))


def consensus():
    rng = np.random.default_rng(0)
    shapes = [(50, 3, 2), (3000, 8, 5), (20_000, 6, 12), (12_000, 30, 40), (400_000, 4, 6)]
    for shape, linkage in itertools.product(shapes, ["average", "single", "auto"]):
        partitions, weights = rng.integers(shape[2], size=shape[:2]), rng.integers(0, 3, shape[0])
        report(
            ["consensus", shape, linkage],
            ccce.consensus(partitions, linkage=linkage),
            ccce.consensus(partitions, rng.random(shape[1]), 9, linkage=linkage, sample_weight=weights),
        )
    for make in ccce.datasets.make_smiley, ccce.datasets.make_cassini, ccce.datasets.make_half_rings:
        X, _ = make(2000, random_state=7)
        report(
            ["ConsensusClustering", make.__name__], X, ccce.ConsensusClustering(random_state=8).fit_predict(X)
        )


def interfaces():
    X, y = load_digits(return_X_y=True)
    members = [("trees", ExtraTreesClassifier(10)), ("bayes", GaussianNB()), ("linear", LogisticRegression())]
    ensemble = ccce.EnsembleClassifier(members, random_state=9).fit(X / 16, y, 1 + y % 3)
    report(["EnsembleClassifier"], ensemble.oof_profiles_, ensemble.predict_proba(X / 16))
    P, y, weights = profiles(400, 3, 4, np.float64)
    scores = ccce.compare(P, y, sample_weight=weights, random_state=10).scores
    report(["compare"], *(folds for metric in scores.values() for folds in metric.values()))
    report(["diversity"], ccce.metrics.q_statistic(P, y), ccce.metrics.oracle_accuracy(P, y))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary:
        combiners()
        combiner_inputs(Path(temporary))
        k_means(temporary)
        consensus()
        interfaces()
