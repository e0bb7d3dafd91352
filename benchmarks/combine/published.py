"""SoftCCCE on outputs that others published, relative to the best of six peers, picked with hindsight."""

import warnings

import numpy as np
from benchmarks.combine.profiles import (
    FLOOR,
    SEEDS,
    data_folder,
    load_sets,
    losses,
    over_seeds,
    pair,
    source,
)
from benchmarks.combine.published_peers import peers
from benchmarks.harness import Table, geometric_mean
from joblib import Parallel, delayed

import ccce

# The sets of half of the repositories. No constant may be chosen on them.
HELD_OUT = {"autsl", "imagenet_top1", "judgebench", "mmlu_pro", "qnli", "sst2", "trec_rules"}


def peer_losses(split):
    """Each peer's, by name."""
    warnings.simplefilter("ignore")
    by_seed = [peers(split.P_fit.shape[2], seed) for seed in SEEDS]
    return {
        name: geometric_mean([losses(each[name](*split[:3]), split.y_test) for each in by_seed], axis=0)
        for name in by_seed[0]
    }


def main():
    sets = load_sets(data_folder(__doc__))
    table = Table("Set", "Rows × models × classes", "Absent", "Best peer", "Its losses", "SoftCCCE over it")
    ratios = {}
    for (name, split), theirs in zip(
        sets.items(), Parallel(-1)(map(delayed(peer_losses), sets.values())), strict=True
    ):
        by_peer = np.array(list(theirs.values()))
        ratios[name] = over_seeds(ccce.SoftCCCE(), split) / by_peer.min(axis=0)
        table.row(
            name,
            " × ".join(f"{size:,}" for size in split.P_fit.shape),
            f"{np.isnan(split.P_fit).mean():.0%}",
            " / ".join(dict.fromkeys(np.array(list(theirs))[by_peer.argmin(axis=0)])),
            pair(by_peer.min(axis=0) - FLOOR),
            pair(ratios[name]),
        )
    for title, names in ("all", sets), ("held-out half", [name for name in sets if source(name) in HELD_OUT]):
        if names:
            table.row(title, "", "", "", "", pair(geometric_mean([ratios[name] for name in names], axis=0)))


if __name__ == "__main__":
    main()
