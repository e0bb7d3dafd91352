"""Error and log loss of every combiner, relative to logistic stacking, as geometric means over the sets."""

import warnings
from unittest import mock

import numpy as np
from benchmarks.combine.profiles import data_folder, extra_trees, held_out, load_sets, losses
from benchmarks.harness import Table, geometric_mean
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import ccce
from ccce.combine.soft import _soft_ccce, _votes

SEEDS = range(3)
BASELINE = ccce.Stacking(LogisticRegression(max_iter=300))
COMBINERS = {
    "SoftCCCE": ccce.SoftCCCE(),
    "extra-trees stacker": ccce.Stacking(extra_trees()),
    "gradient-boosting stacker": ccce.Stacking(HistGradientBoostingClassifier()),
    "LogPool": ccce.LogPool(),
    "GreedySelection": ccce.GreedySelection(),
    "CCCE": ccce.CCCE(),
    **{f"DecisionTemplates, {name}": ccce.DecisionTemplates(name) for name in ("euclidean", "N", "S2", "S3")},
    "DempsterShafer": ccce.DempsterShafer(),
    "NaiveBayes": ccce.NaiveBayes(),
    "BehaviorKnowledgeSpace": ccce.BehaviorKnowledgeSpace(),
    **{f"FuzzyIntegral, {kind}": ccce.FuzzyIntegral(kind) for kind in ("sugeno", "choquet")},
    **{f"FixedRule, {rule}": ccce.FixedRule(rule) for rule in ("mean", "product", "min", "max", "median")},
    "MajorityVote": ccce.MajorityVote(),
    "MajorityVote, fitted": ccce.MajorityVote("fit"),
    "BordaCount": ccce.BordaCount(),
}
# A combiner, and what to swap inside the library while it is fitted.
ABLATIONS = {
    "the pool alone": (ccce.SoftCCCE(0, n_trees=0), None),
    "pool and templates": (ccce.SoftCCCE(n_trees=0), None),
    "pool and trees": (ccce.SoftCCCE(0), None),
    "256 templates": (ccce.SoftCCCE(256), None),
    "256 trees": (ccce.SoftCCCE(n_trees=256), None),
    "ridge towards the average alone": (ccce.SoftCCCE(), (_soft_ccce, {"AVERAGE_PRIOR": 1, "TREE_PRIOR": 0})),
    "copies of a row not left out together": (
        ccce.SoftCCCE(),
        (_votes, {"_units": lambda points, _: np.arange(len(points), dtype=np.int32)}),
    ),
}


def over_seeds(combiner, split):
    seeded = [name for name in combiner.get_params() if name.endswith("random_state")]
    fits = [clone(combiner).set_params(**dict.fromkeys(seeded, seed)) for seed in (SEEDS if seeded else [0])]
    if isinstance(getattr(combiner, "estimator", None), HistGradientBoostingClassifier):
        fits = fits[:1]  # it draws nothing at these sizes
    return geometric_mean([held_out(fit, split) for fit in fits], axis=0)


def ratios(split):
    warnings.simplefilter("ignore")
    results = {name: over_seeds(combiner, split) for name, combiner in COMBINERS.items()}
    best = (split.P_fit.argmax(axis=2) == split.y_fit[:, None]).mean(axis=0).argmax()
    results["best member on the fit rows"] = losses(split.P_test[:, best], split.y_test)
    for name, (combiner, swap) in ABLATIONS.items():
        with mock.patch.dict(vars(swap[0]), swap[1]) if swap else mock.patch.dict({}):
            results[name] = over_seeds(combiner, split)
    baseline = held_out(clone(BASELINE), split)
    return {name: result / baseline for name, result in results.items()}


def main():
    sets = load_sets(data_folder(__doc__))
    by_set = Parallel(-1)(map(delayed(ratios), sets.values()))
    means = {name: geometric_mean([result[name] for result in by_set], axis=0) for name in by_set[0]}
    ranked = sorted(means.keys() - ABLATIONS.keys(), key=lambda name: means[name][0])
    for title, names in ("Combiner", ranked), ("SoftCCCE", ABLATIONS):
        table = Table(title, "Error", "Log loss")
        for name in names:
            table.row(name, *(f"{ratio:.3f}" for ratio in means[name]))
    for column, measure in enumerate(("error", "log loss")):
        ours = {name: result["SoftCCCE"][column] for name, result in zip(sets, by_set, strict=True)}
        lost = sorted((name for name in ours if ours[name] > 1.005), key=ours.get, reverse=True)
        print(f"\nSoftCCCE loses on {measure} by over 0.5% on {len(lost)} of {len(sets)} sets:")
        print(", ".join(f"{name} {ours[name]:.2f}" for name in lost))


if __name__ == "__main__":
    main()
