"""What each part of SoftCCCE earns, as error and log loss without it over those with it."""

from unittest import mock

import numpy as np
from benchmarks.combine.profiles import data_folder, load_sets, over_seeds, pair
from benchmarks.harness import Table, geometric_mean
from joblib import Parallel, delayed

import ccce


def rows_alone(points, *_):
    return (np.arange(len(points), dtype=np.int32),) * 2


# Parameters, and what to swap inside ccce.combine.soft during the fit.
VARIANTS = {
    "no template vote": ({"n_templates": 0}, {}),
    "no tree vote": ({"n_trees": 0}, {}),
    "no confusion vote": ({}, {"_soft_ccce.MAX_CONFUSION_VALUES": 0}),
    "no matrix": ({}, {"_soft_pool.MAX_MATRIX_VALUES": 0}),
    "none of the four": (
        {"n_templates": 0, "n_trees": 0},
        {"_soft_ccce.MAX_CONFUSION_VALUES": 0, "_soft_pool.MAX_MATRIX_VALUES": 0},
    ),
    "one floor for all models": ({}, {"_soft_pool.LEAST_FLOOR": 0.02}),
    "ridge towards the average alone": ({}, {"_soft_pool.AVERAGE_PRIOR": 1, "_soft_pool.TREE_PRIOR": 0}),
    "each row left out alone": ({}, {"_votes.find_units": rows_alone}),
    "256 templates": ({"n_templates": 256}, {}),
    "256 trees": ({"n_trees": 256}, {}),
}


def ratios(split):
    default, results = over_seeds(ccce.SoftCCCE(), split), []
    for parameters, swaps in VARIANTS.values():
        for name, value in swaps.items():
            mock.patch(f"ccce.combine.soft.{name}", value).start()
        results.append(over_seeds(ccce.SoftCCCE(**parameters), split) / default)
        mock.patch.stopall()
    return results


def main():
    sets = load_sets(data_folder(__doc__))
    table = Table("SoftCCCE with", "Over the default", "Most log loss on one set")
    by_variant = np.swapaxes(Parallel(-1)(map(delayed(ratios), sets.values())), 0, 1)
    for name, by_set in zip(VARIANTS, by_variant, strict=True):
        table.row(name, pair(geometric_mean(by_set, axis=0)), f"{by_set[:, 1].max():.2f}")


if __name__ == "__main__":
    main()
