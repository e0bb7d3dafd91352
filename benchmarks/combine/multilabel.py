"""MultiLabelPool beside a cross-validated logistic regression for each label, and beside itself in NumPy."""

import time
import warnings
from functools import partial

import numpy as np
from benchmarks.combine.profiles import Split, data_folder
from benchmarks.harness import Table, best_time, duration, each_row, geometric_mean
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegressionCV

import ccce


def generate(n_rows, n_models, n_labels, seed=0):
    """Labels that go together, and overconfident models whose errors are partly shared."""
    rng = np.random.default_rng(seed)
    topics = rng.normal(size=(2 * n_rows, 4)) @ rng.normal(size=(4, n_labels)) / 2
    Y = 1 * (rng.random(topics.shape) < expit(topics + rng.uniform(-4, -1, n_labels)))
    noise = rng.normal(size=(len(Y), n_models, n_labels)) + rng.normal(size=(len(Y), 1, n_labels))
    P = expit(1.5 * (noise + np.linspace(1, 2.5, n_models)[:, None] * Y[:, None]) - 3).astype(np.float32)
    return Split(P[:n_rows], Y[:n_rows], P[n_rows:], Y[n_rows:])


def load_sets(folder):
    paths = [] if folder is None else sorted(folder.glob("*.multilabel.npz"))
    real = {path.stem.partition(".")[0]: Split(**np.load(path)) for path in paths}
    return real | {"generated": generate(3000, 4, 12), "generated, wide": generate(2000, 3, 150)}


def peer(split):
    """Its probabilities for the test rows, and the time of its fit."""
    old, new = (logit(np.clip(P.astype(float), 1e-3, 1 - 1e-3)) for P in (split.P_fit, split.P_test))
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        models = [
            LogisticRegressionCV(scoring="neg_log_loss").fit(old[:, :, label], y)
            for label, y in enumerate(split.y_fit.T)
        ]
    seconds = time.perf_counter() - start
    return np.column_stack([own.predict_proba(new[:, :, j])[:, 1] for j, own in enumerate(models)]), seconds


def log_loss(probabilities, Y):
    return -np.log(np.maximum(np.where(Y, probabilities, 1 - probabilities), 1e-7)).mean()


def in_numpy(arrays, P):
    mean = P.mean(axis=1)
    logits = np.einsum("nml,ml->nl", np.log((P + 1e-3) / (1.001 - P)), arrays["logit_weights"][:-1])
    logits += np.einsum("nml,ml->nl", P, arrays["support_weights"])
    logits += np.log((mean + 1e-3) / (1.001 - mean)) * arrays["logit_weights"][-1] + arrays["bias"]
    context = np.sqrt(mean) @ arrays["axes"] if "axes" in arrays else np.sqrt(mean)
    return 1 / (1 + np.exp(-logits - context @ arrays["context_weights"]))


def main():
    table, ratios = (
        Table("Set", "Shape", "Log loss over the peer's", "Fit", "A row in a batch", "One row"),
        {},
    )
    for name, split in load_sets(data_folder(__doc__)).items():
        (theirs, their_time), P = peer(split), split.P_test.astype(np.float64)
        fit = partial(ccce.MultiLabelPool().fit, split.P_fit.astype(np.float32), split.y_fit)
        fit_time, scorer = best_time(fit), fit().scorer()
        numpy = partial(in_numpy, scorer._record.rules[0].arrays, P)
        np.testing.assert_allclose(scorer.predict_proba(P), numpy(), atol=1e-9)
        ratios[name] = log_loss(scorer.predict_proba(P), split.y_test) / log_loss(theirs, split.y_test)
        batch = best_time(partial(scorer.predict_proba, P), 0.3)
        table.row(
            name,
            " × ".join(f"{size:,}" for size in split.P_fit.shape),
            f"{ratios[name]:.3f}",
            f"{duration(fit_time)}, {their_time / fit_time:.0f}×",
            f"{duration(batch / len(P))}, {best_time(numpy, 0.3) / batch:.1f}×",
            duration(best_time(partial(each_row, scorer.predict_proba_one, list(P)), 0.2) / len(P)),
        )
    if real := [ratio for name, ratio in ratios.items() if not name.startswith("generated")]:
        table.row("published sets", "", f"{geometric_mean(real):.3f}", "", "", "")


if __name__ == "__main__":
    main()
