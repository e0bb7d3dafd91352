"""A SoftCCCE of 6 models × 10 classes beside ONNX Runtime's stackers, and fixed rules beside NumPy."""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
from benchmarks.combine.profiles import Split, data_folder, extra_trees, generate
from benchmarks.harness import Table, best_time, duration
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

import ccce


def flat(P):
    return P.reshape(len(P), -1)


def onnx_runner(stacker, P, n_threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = n_threads
    model = to_onnx(stacker, flat(P[:1]), options={"zipmap": False})
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run


def per_call(function, inputs):
    return best_time(lambda: [function(*arguments) for arguments in inputs], 0.2) / len(inputs)


def beside_onnx(table, name, split):
    P, y, new, _ = split
    combiner = ccce.SoftCCCE(random_state=0).fit(P, y)
    rows = new[:2000]  # distinct rows, so that neither side answers from a warm path
    ours = per_call(combiner.scorer().predict_proba_one, [(row,) for row in rows])
    run = onnx_runner(LogisticRegression(max_iter=300).fit(flat(P), y), P, 1)
    theirs = per_call(run, [(["probabilities"], {"X": row.reshape(1, -1)}) for row in rows])
    table.row(name, "one row; logistic", duration(ours), duration(theirs), f"{theirs / ours:.1f}×")
    trees, batch = (
        extra_trees(n_jobs=-1, random_state=0).fit(flat(P), y),
        np.resize(new, (20_000, *P.shape[1:])),
    )
    for n_threads in (1, 2):
        ours = per_call(combiner.scorer(n_jobs=n_threads).predict_proba, [(batch,)]) / len(batch)
        theirs = per_call(onnx_runner(trees, P, n_threads), [(["probabilities"], {"X": flat(batch)})]) / len(
            batch
        )
        measure = f"batch, {n_threads} thread{'s' * (n_threads > 1)}; extra trees"
        table.row(name, measure, duration(ours), duration(theirs), f"{theirs / ours:.1f}×")


def wide_rows():
    """Shapes far from the usual one, each beside a logistic stacker that takes gaps as zeros."""
    table = Table("One row", "ccce", "ONNX Runtime", "Lead")
    for n_models, n_present, n_classes in (200, 5, 2), (200, 5, 5), (200, 5, 10), (4, 4, 1000):
        P, y = generate(5000, n_models, n_classes, y=np.arange(5000) % n_classes)
        P[np.random.default_rng(0).random(P.shape[:2]).argsort(axis=1) >= n_present] = np.nan
        missing = "fallback" if n_present < n_models else "error"
        scorer = ccce.SoftCCCE(random_state=0, missing=missing).fit(P[:4000], y[:4000]).scorer()
        ours = per_call(scorer.predict_proba_one, [(row,) for row in P[4000:]])
        P = np.nan_to_num(P)
        with warnings.catch_warnings(action="ignore"):  # its speed does not depend on its convergence
            run = onnx_runner(LogisticRegression(max_iter=2).fit(flat(P[:4000]), y[:4000]), P, 1)
        theirs = per_call(run, [(["probabilities"], {"X": row.reshape(1, -1)}) for row in P[4000:]])
        name = f"{n_present} of {n_models} models, {n_classes:,} classes"
        table.row(name, duration(ours), duration(theirs), f"{theirs / ours:.1f}×")


ONE_LINERS = {
    "mean": (ccce.FixedRule("mean"), lambda P: P.mean(axis=1)),
    "product": (ccce.FixedRule("product"), lambda P: P.prod(axis=1)),
    "min": (ccce.FixedRule("min"), lambda P: P.min(axis=1)),
    "max": (ccce.FixedRule("max"), lambda P: P.max(axis=1)),
    "median": (ccce.FixedRule("median"), lambda P: np.median(P, axis=1)),
    "vote": (
        ccce.MajorityVote(),
        lambda P: (P.argmax(axis=2)[:, :, None] == np.arange(P.shape[2])).sum(axis=1),
    ),
}


def beside_numpy():
    table = Table("100,000 rows, one thread", "ccce, a row (float32, float64)", "Lead over NumPy")
    P, y = generate(100_000, 6, 10)
    for name, (combiner, one_liner) in ONE_LINERS.items():
        score = combiner.fit(P, y).scorer().predict_proba
        ours, theirs = np.array(
            [[per_call(f, [(X,)]) for X in (P, P.astype(float))] for f in (score, one_liner)]
        )
        table.row(
            name, ", ".join(map(duration, ours / len(P))), ", ".join(f"{r:.1f}×" for r in theirs / ours)
        )


def start_up_and_steady_state():
    P, y = generate(5000, 6, 10)
    combiner = ccce.SoftCCCE(random_state=0).fit(P, y)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.ccce")
        combiner.save(path)
        timer = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
        programs = [timer.format(code) for code in ("import numpy", f"import ccce; ccce.load({str(path)!r})")]
        runs = [
            [float(subprocess.check_output([sys.executable, "-c", p])) for p in programs] for _ in range(15)
        ]
        bare, loaded = np.min(runs, axis=0)
        size = path.stat().st_size
    table = Table("Measure", "Result")
    table.row(
        f"import and load ({size / 1e6:.1f} MB)", f"{duration(loaded)}, {loaded / bare:.2f}× `import numpy`"
    )

    score, rows, clock = (
        combiner.scorer().predict_proba_one,
        list(generate(10_000, 6, 10, 1)[0]),
        time.perf_counter_ns,
    )
    times = np.ones(1_000_000)
    before = resident_bytes()
    for call in range(len(times)):
        row = rows[call % len(rows)]
        start = clock()
        score(row)
        times[call] = clock() - start
    growth = resident_bytes() - before
    p50, p99 = map(duration, np.percentile(times, [50, 99]) * 1e-9)
    table.row("a million single rows", f"p50 {p50}, p99 {p99}, resident memory {growth / 1000:+.0f} kB")


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def main():
    folder = data_folder(__doc__)
    sets = {
        f"generated, {n:,} rows": Split(*generate(n, 6, 10), *generate(20_000, 6, 10, 1))
        for n in (2000, 20_000)
    }
    if folder:
        sets |= {
            name: Split(**np.load(folder / f"{name}.npz")) for name in ("mfeat_fou.mixed", "texture.mixed")
        }
    table = Table("Fitted on", "Measure; peer", "ccce, a row", "ONNX Runtime", "Lead")
    for name, split in sets.items():
        beside_onnx(table, name, split)
    wide_rows()
    beside_numpy()
    start_up_and_steady_state()


if __name__ == "__main__":
    main()
