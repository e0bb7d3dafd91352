"""How a fit's time and memory change when one axis grows tenfold, and what they are at the usual size."""

from functools import partial

import numpy as np
from benchmarks.combine.profiles import generate
from benchmarks.harness import Table, best_time, duration, peak_bytes

import ccce

USUAL = (20_000, 5, 6)
GROWN = {"rows": (200_000, 5, 6), "models": (20_000, 50, 6), "classes": (20_000, 5, 60)}
COMBINERS = [
    ccce.SoftCCCE(),
    ccce.CCCE(),
    ccce.CCCE(0.7),
    ccce.LogPool(),
    ccce.DecisionTemplates(),
    ccce.DempsterShafer(),
    ccce.GreedySelection(),
    ccce.NaiveBayes(),
    ccce.BehaviorKnowledgeSpace(),
    ccce.FuzzyIntegral(),
]


def cost(combiner, data):
    fit = partial(combiner.fit, *data)
    return np.array([best_time(fit, 0.05, 1), peak_bytes(fit)])


def main():
    usual, grown = generate(*USUAL), [generate(*shape) for shape in GROWN.values()]
    table = Table("Time, memory", "20,000 × 5 × 6", *(f"10× {axis}" for axis in GROWN))
    for combiner in COMBINERS:
        base = cost(combiner, usual)
        factors = ("{:.1f}×, {:.1f}×".format(*cost(combiner, data) / base) for data in grown)
        table.row(f"`{combiner}`", f"{duration(base[0])}, {base[1] / 1e6:.1f} MB", *factors)

    table = Table("Time, memory", "Against the same fit without it")
    noise = np.random.default_rng(0).dirichlet(np.ones(6), (20_000, 5)).astype(np.float32), usual[1]
    for name, plain, changed, data in (
        ("`CCCE`, 70 partitions for 7", ccce.CCCE(0.7), ccce.CCCE(0.7, n_partitions=70), usual),
        ("`CCCE` on noise: nearly every row its own signature", ccce.CCCE(0.7), ccce.CCCE(0.7), noise),
        ("`SoftCCCE`, 640 templates for 64", ccce.SoftCCCE(), ccce.SoftCCCE(640), usual),
    ):
        table.row(name, "{:.1f}×, {:.1f}×".format(*cost(changed, data) / cost(plain, usual)))


if __name__ == "__main__":
    main()
