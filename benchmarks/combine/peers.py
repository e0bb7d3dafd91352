"""The quickest plain NumPy, SciPy or scikit-learn route to each combiner's probabilities.

Each peer takes (P, y) and returns a function from profiles to probabilities. None checks its input.
"""

import numpy as np
from benchmarks.combine.profiles import extra_trees
from scipy import sparse
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax
from scipy.stats import rankdata


def shares(supports):
    return supports / supports.sum(axis=1, keepdims=True)


def flat(P):
    return P.reshape(len(P), -1)


def untrained(supports):
    def fit(_, y):
        np.unique(y)  # any classifier must find its classes
        return lambda P: shares(supports(P))

    return fit


def vote_counts(P):
    n_rows, _, n_classes = P.shape
    cells = P.argmax(axis=2) + n_classes * np.arange(n_rows)[:, None]
    return np.bincount(cells.ravel(), minlength=n_rows * n_classes).reshape(n_rows, n_classes)


def naive_bayes(P, y):
    _, n_models, n_classes = P.shape
    offsets, sizes = n_classes * np.arange(n_models), np.bincount(y, minlength=n_classes)
    cells = (P.argmax(axis=2) + offsets) * n_classes + y[:, None]
    counts = np.bincount(cells.ravel(), minlength=n_models * n_classes**2).reshape(-1, n_classes)
    table, prior = np.log((counts + 1 / n_classes) / (sizes + 1)), np.log(sizes + 1e-9)
    return lambda P: softmax(table[P.argmax(axis=2) + offsets].sum(axis=1) + prior, axis=1)


def knowledge_space(P, y):
    n_classes, mix = P.shape[2], np.random.default_rng(0).integers(2**62, size=P.shape[1])
    keys, cell = np.unique(P.argmax(axis=2) @ mix, return_inverse=True)
    counts = np.bincount(cell * n_classes + y, minlength=len(keys) * n_classes).reshape(-1, n_classes)

    def predict(P):
        wanted = P.argmax(axis=2) @ mix
        found = np.searchsorted(keys, wanted) % len(keys)
        answer, unseen = counts[found], keys[found] != wanted
        answer[unseen] = vote_counts(P[unseen])
        return shares(answer + 1 / n_classes)

    return predict


def sugeno(P, y):
    accuracies = (P.argmax(axis=2) == y[:, None]).mean(axis=0)
    factors = 1 + accuracies / accuracies.sum()  # the root λ is left out

    def predict(P):
        order = np.argsort(-P, axis=1)
        return shares(
            np.minimum(np.take_along_axis(P, order, 1), factors[order].cumprod(axis=1) - 1).max(axis=1)
        )

    return predict


def greedy(P, y):
    own, counts = P[np.arange(len(y)), :, y].T.copy(), np.zeros(P.shape[1], P.dtype)
    for _ in range(25):
        counts[np.log(counts @ own + own + 1e-7).sum(axis=1).argmax()] += 1
    return lambda P: shares(counts @ P)


def log_pool(P, y):
    n_rows, n_models, n_classes = P.shape
    logs, own = np.log(np.maximum(P, 1e-7)).transpose(1, 0, 2).reshape(n_models, -1), (np.arange(n_rows), y)

    def objective(theta):
        fitted = log_softmax((theta[:n_models] @ logs).reshape(n_rows, -1) + theta[n_models:], axis=1)
        errors = np.exp(fitted)
        errors[own] -= 1
        return 2.5 * theta @ theta - fitted[own].sum(), 5 * theta + np.append(
            logs @ errors.ravel(), errors.sum(0)
        )

    logs = logs.astype(float)
    start = np.append(np.full(n_models, 1 / n_models), np.zeros(n_classes))
    theta = minimize(objective, start, jac=True, bounds=[(0, None)] * n_models + [(None, None)] * n_classes).x
    return lambda P: softmax(theta[:n_models] @ np.log(np.maximum(P, 1e-7)) + theta[n_models:], axis=1)


def with_templates(scores):
    def fit(P, y):
        members = sparse.csr_array((np.ones(len(y), P.dtype), (y, np.arange(len(y)))))
        templates = (members @ flat(P) / members.sum(axis=1)[:, None]).reshape(-1, *P.shape[1:])
        sample, own = scores(P[:10_000], templates), (np.arange(len(y[:10_000])), y[:10_000])
        sharpness = minimize_scalar(
            lambda value: -log_softmax(sample * value, axis=1)[own].sum(),
            bounds=(0, 50),
            options={"xatol": 1e-3},
        ).x
        return lambda P: softmax(scores(P, templates) * sharpness, axis=1)

    return fit


def squared_distances(a, b):
    products = a @ np.swapaxes(b, -1, -2)
    return np.einsum("...k,...k", a, a)[..., None] - 2 * products + np.einsum("...k,...k", b, b)[..., None, :]


def euclidean(P, templates):
    return -np.sqrt(np.maximum(squared_distances(flat(P), flat(templates)), 0))


def log_beliefs(P, templates):
    phi = 1 / (1 + squared_distances(P.transpose(1, 0, 2), templates.transpose(1, 0, 2)))
    phi /= phi.sum(axis=2, keepdims=True)
    belief = phi * (1 - phi).prod(axis=2, keepdims=True)
    return np.log(belief / ((1 - phi) ** 2 + belief)).sum(axis=0)


def tree_stacker(P, y):
    trees = extra_trees(n_jobs=-1).fit(flat(P), y)
    return lambda P: trees.set_params(n_jobs=-1 if len(P) > 100 else 1).predict_proba(flat(P))


PEERS = {
    "mean": untrained(lambda P: np.einsum("nmc->nc", P)),
    "product": untrained(lambda P: np.maximum(P, 1e-7, dtype=float).prod(axis=1) + 1e-300),
    "max": untrained(lambda P: P.max(axis=1)),
    "median": untrained(
        lambda P: np.sort(P, axis=1)[:, (P.shape[1] - 1) // 2 : P.shape[1] // 2 + 1].sum(axis=1)
    ),
    "vote": untrained(vote_counts),
    "Borda": untrained(lambda P: rankdata(P, axis=2).sum(axis=1)),
    "naive Bayes": naive_bayes,
    "knowledge space": knowledge_space,
    "Sugeno": sugeno,
    "greedy selection": greedy,
    "LogPool": log_pool,
    "decision templates": with_templates(euclidean),
    "Dempster–Shafer": with_templates(log_beliefs),
    "SoftCCCE": tree_stacker,
}
