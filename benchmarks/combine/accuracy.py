"""Error and log loss of every combiner, relative to logistic stacking, as geometric means over the sets."""

import warnings

from benchmarks.combine.profiles import (
    data_folder,
    extra_trees,
    held_out,
    held_out_half,
    load_sets,
    losses,
    over_seeds,
    pair,
)
from benchmarks.harness import Table, geometric_mean
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import ccce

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


def ratios(split):
    warnings.simplefilter("ignore")
    results = {name: over_seeds(combiner, split) for name, combiner in COMBINERS.items()}
    best = (split.P_fit.argmax(axis=2) == split.y_fit[:, None]).mean(axis=0).argmax()
    results["best member on the fit rows"] = losses(split.P_test[:, best], split.y_test)
    baseline = held_out(clone(BASELINE), split)
    return {name: result / baseline for name, result in results.items()}


def main():
    sets = load_sets(data_folder(__doc__))
    by_set = Parallel(-1)(map(delayed(ratios), sets.values()))
    by_name = dict(zip(sets, by_set, strict=True))

    def mean(combiner, names):
        return geometric_mean([by_name[name][combiner] for name in names], axis=0)

    table = Table("Combiner", "All sets", "Held-out half")
    for combiner in sorted(by_set[0], key=lambda combiner: mean(combiner, sets)[0]):
        table.row(combiner, pair(mean(combiner, sets)), pair(mean(combiner, held_out_half(sets))))
    for column, measure in enumerate(("error", "log loss")):
        ours = {name: result["SoftCCCE"][column] for name, result in by_name.items()}
        lost = sorted((name for name in ours if ours[name] > 1.005), key=ours.get, reverse=True)
        print(f"\nSoftCCCE loses on {measure} by over 0.5% on {len(lost)} of {len(sets)} sets:")
        print(", ".join(f"{name} {ours[name]:.2f}" for name in lost))


if __name__ == "__main__":
    main()
