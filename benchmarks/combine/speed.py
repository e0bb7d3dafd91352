"""Every combiner's lead over its peer in peers.py, as fit / batch / one row."""

import sys
from functools import partial

import numpy as np
from benchmarks.combine.peers import PEERS
from benchmarks.combine.profiles import generate
from benchmarks.harness import Table, best_time

import ccce

SHAPES = [(200, 3, 2), (200_000, 2, 2), (30_000, 7, 13), (3000, 200, 3), (2000, 3, 1000)]
OURS = {
    **{rule: ccce.FixedRule(rule) for rule in ("mean", "product", "max", "median")},
    "vote": ccce.MajorityVote(),
    "Borda": ccce.BordaCount(),
    "naive Bayes": ccce.NaiveBayes(),
    "knowledge space": ccce.BehaviorKnowledgeSpace(),
    "Sugeno": ccce.FuzzyIntegral(),
    "greedy selection": ccce.GreedySelection(),
    "LogPool": ccce.LogPool(),
    "decision templates": ccce.DecisionTemplates(),
    "Dempster–Shafer": ccce.DempsterShafer(),
    "SoftCCCE": ccce.SoftCCCE(random_state=0),
}


def leads(name, P, y):
    combiner, peer, clock = OURS[name], PEERS[name], partial(best_time, budget=0.03, min_runs=2)
    fitted = []
    fit = clock(lambda: fitted.append(peer(P, y))) / clock(lambda: combiner.fit(P, y))
    predict, score_one = fitted[0], combiner.scorer().predict_proba_one
    batch = clock(lambda: predict(P)) / clock(lambda: combiner.predict_proba(P))
    rows = list(P[:20])
    one = clock(lambda: [predict(row[None]) for row in rows]) / clock(
        lambda: [score_one(row) for row in rows]
    )
    return " / ".join(f"{lead:.1f}" if lead < 10 else f"{lead:.0f}" for lead in (fit, batch, one))


def main():
    data = [generate(*shape, y=np.arange(shape[0]) % shape[2]) for shape in SHAPES]
    table = Table("Rows × models × classes", *(" × ".join(f"{size:,}" for size in shape) for shape in SHAPES))
    for name in sys.argv[1:] or OURS:
        table.row(name, *(leads(name, P, y) for P, y in data))


if __name__ == "__main__":
    main()
