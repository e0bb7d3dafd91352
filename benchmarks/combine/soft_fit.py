"""SoftCCCE.fit beside an extra-trees stacker on all cores, and how its time and memory grow with the rows."""

from functools import partial

from benchmarks.combine.profiles import extra_trees, generate
from benchmarks.harness import Table, best_time, duration, peak_bytes

import ccce


def main():
    table = Table(
        "Rows × 7 models × 6 classes", "SoftCCCE.fit", "Extra memory / input", "Extra trees", "Lead"
    )
    for n_rows in 500, 5000, 50_000, 250_000, 1_000_000:
        P, y = generate(n_rows, 7, 6)
        fit = partial(ccce.SoftCCCE(random_state=0).fit, P, y)
        ours, peer = best_time(fit, 0.3), ["", ""]
        if n_rows <= 50_000:
            theirs = best_time(partial(extra_trees(n_jobs=-1).fit, P.reshape(n_rows, -1), y), 0.5)
            peer = duration(theirs), f"{theirs / ours:.1f}×"
        table.row(f"{n_rows:,}", duration(ours), f"{peak_bytes(fit) / P.nbytes:.2f}", *peer)


if __name__ == "__main__":
    main()
