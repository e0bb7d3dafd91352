"""How often `drift` raises a false alarm or names a broken model first, and what it costs."""

from functools import partial

import numpy as np
from benchmarks.combine.profiles import data_folder, generate, load_sets
from benchmarks.harness import Table, best_time, duration

import ccce

BATCH_ROWS, N_CLEAN = 500, 10
FAULTS = {
    "stuck": lambda output, rng: output[rng.integers(len(output))],
    "classes reversed": lambda output, rng: output[:, ::-1],
    "wrong rows": lambda output, rng: rng.permutation(output),
}


def detection(sets):
    rng, alarms, outcomes = np.random.default_rng(0), [], {fault: [] for fault in FAULTS}
    for split in sets.values():
        (n_rows, n_models, n_classes), draw = split.P_test.shape, partial(rng.permutation, split.P_test)
        if n_rows < BATCH_ROWS:
            continue
        scorer = ccce.SoftCCCE(random_state=0, classes=np.arange(n_classes)).fit(*split[:2]).scorer()
        for _ in range(N_CLEAN):
            flags = scorer.drift(draw()[:BATCH_ROWS]).to_frame()["drifted"]
            alarms.append([flags.iloc[:-1].any(), flags.iloc[-1]])
        for fault, model in ((fault, model) for fault in FAULTS for model in range(n_models)):
            batch = draw()[:BATCH_ROWS]
            batch[:, model] = FAULTS[fault](batch[:, model].copy(), rng)
            drifted = scorer.drift(batch).drifted
            outcomes[fault].append([own == [f"model {model}"] for own in (drifted[:1], drifted)])
    table = Table("500 rows", "Reports", "Names a model", "Flags the fused answer")
    table.row("nothing changed", len(alarms), *(f"{share:.1%}" for share in np.mean(alarms, axis=0)))
    table = Table("One model is", "Reports", "Names it first", "Names it alone")
    for fault, own in outcomes.items():
        table.row(fault, len(own), *(f"{share:.1%}" for share in np.mean(own, axis=0)))


def cost():
    sizes = 500, 8000, 200_000
    table = Table("Models × classes", "Combiner", *(f"{size:,} rows" for size in sizes))
    for n_models, n_classes in (5, 2), (6, 10), (4, 100):
        P, y = generate(sizes[-1], n_models, n_classes)
        for combiner in ccce.SoftCCCE(random_state=0), ccce.LogPool():
            scorer, cells = combiner.fit(P[-5000:], y[-5000:]).scorer(), []
            for size in sizes:
                ours, scoring = (
                    best_time(partial(call, P[:size]), 0.2) for call in (scorer.drift, scorer.predict_proba)
                )
                cells.append(f"{duration(ours)}, {ours / scoring:.2f} scorings")
            table.row(f"{n_models} × {n_classes}", type(combiner).__name__, *cells)


if __name__ == "__main__":
    detection(load_sets(data_folder(__doc__)))
    cost()
