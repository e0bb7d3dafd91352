"""Each combiner's supports straight from its definition."""

import numpy as np
from scipy.special import softmax
from scipy.stats import rankdata


def normalise(supports):
    supports = np.where(supports.sum(axis=1, keepdims=True) > 0, supports, 1)
    return supports / supports.sum(axis=1, keepdims=True)


def votes(P):
    tied = P.max(axis=2, keepdims=True) == P
    return tied / tied.sum(axis=2, keepdims=True)


def log_product(P, weights):
    return np.einsum("nmc,m->nc", np.log(np.maximum(P, 1e-7)), weights)


def borda(P, weights):
    return np.einsum("nmc,m->nc", rankdata(P, axis=2) - 1, weights)


def fitted_vote(P_fit, y, P):
    n_classes = P.shape[2]
    accuracy = (votes(P_fit)[np.arange(len(y)), :, y].sum(axis=0) + 1) / (len(y) + 2)
    weights = np.log(accuracy * (n_classes - 1) / (1 - accuracy))
    return np.einsum("nmc,m->nc", votes(P), weights) + np.log(np.bincount(y) / len(y))


def naive_bayes(P_fit, y, P):
    n_classes, sizes = P.shape[2], np.bincount(y)
    counts = np.einsum("nj,nms->mjs", np.eye(n_classes)[y], votes(P_fit))
    chances = np.einsum("nms,mjs->nmj", votes(P) > 0, (counts + 1 / n_classes) / (sizes[:, None] + 1))
    return softmax(np.log(sizes / len(y)) + np.log(chances).sum(axis=1), axis=1)


def knowledge_space_counts(P_fit, y, P):
    cells, fitted = (np.where(votes(X).max(axis=2) < 1, -1, X.argmax(axis=2)) for X in (P, P_fit))
    same_cell = (cells[:, None] == fitted).all(axis=2)
    counts = same_cell @ np.eye(P.shape[2])[y]
    return np.where(same_cell.any(axis=1, keepdims=True), counts, votes(P).sum(axis=1))


def fuzzy_integral(P, densities, interaction, kind):
    order = np.argsort(-P, axis=1)
    supports, measure = np.take_along_axis(P, order, axis=1), np.zeros((len(P), P.shape[1] + 1, P.shape[2]))
    for t, density in enumerate(densities[order].transpose(1, 0, 2)):
        measure[:, t + 1] = measure[:, t] + density + interaction * density * measure[:, t]
    if kind == "sugeno":
        return np.minimum(supports, measure[:, 1:]).max(axis=1)
    return (supports * np.diff(measure, axis=1)).sum(axis=1)


def class_means(P, y):
    return np.stack([P[y == label].mean(axis=0) for label in np.unique(y)])


def similarity(P, templates, name):
    a, b = P.reshape(len(P), 1, -1), templates.reshape(1, len(templates), -1)
    if name == "euclidean":
        return 1 - np.linalg.norm(a - b, axis=2) / a.shape[2]
    gaps = {"N": (a - b) ** 2, "S2": abs(a - b), "S3": np.maximum(np.minimum(a, 1 - b), np.minimum(1 - a, b))}
    return 1 - gaps[name].mean(axis=2)


def dempster_shafer(P, templates):
    proximity = 1 / (1 + ((P[:, None] - templates) ** 2).sum(axis=3))
    phi = proximity / proximity.sum(axis=1, keepdims=True)
    others = np.stack([np.delete(1 - phi, j, axis=1).prod(axis=1) for j in range(len(templates))], axis=1)
    return softmax(np.log(phi * others / (1 - phi * (1 - others))).sum(axis=2), axis=1)


def template_vote(squared, sizes, classes, prior, bandwidth):
    least = squared.min(axis=1, keepdims=True)
    kernel = np.exp(-(squared - least) / (0.35 * (least + bandwidth)))
    return normalise((kernel * sizes) @ np.eye(len(prior))[classes] + 0.05 * prior)


def leaf_of(point, features, thresholds, jumps, node=0):
    while jumps[node]:
        node += jumps[node] + (point[features[node]] > thresholds[node])
    return np.count_nonzero(jumps[:node] == 0)


def confusion_logs(chosen, y, weights, n_classes, class_rows, model_rows, usual_accuracy):
    """As (model, vote, class)."""
    eye, cast = np.eye(n_classes), chosen[:, :, None] == np.arange(n_classes)
    counts = np.einsum("n,nmv,nj->mvj", weights, cast, eye[y])
    accuracy = (np.einsum("mjj->m", counts) + model_rows * usual_accuracy) / (counts.sum((1, 2)) + model_rows)
    counts += class_rows * np.where(
        eye, accuracy[:, None, None], (1 - accuracy[:, None, None]) / (n_classes - 1)
    )
    return np.log(counts / counts.sum(axis=1, keepdims=True))


def soft(P, arrays):
    """Each row has at least one model."""
    absent, (n_rows, n_models, _) = np.isnan(P).any(axis=2, keepdims=True), P.shape
    sums, n_present = np.where(absent, 0, P).sum(axis=1), (~absent).sum(axis=1)
    average, P = sums / n_present, np.where(absent, ((sums + arrays["prior"]) / (n_present + 1))[:, None], P)
    points = np.sqrt(P.astype(np.float32)) * arrays["scale"]
    squared = ((points[:, None].astype(float) - arrays["templates"]) ** 2 * ~absent[:, None]).sum((2, 3))
    templates = (arrays[name] for name in ("template_sizes", "template_classes", "prior", "bandwidth"))
    by_templates = template_vote(squared * n_models / n_present, *templates)
    forest = arrays["features"], arrays["thresholds"], arrays["jumps"]
    leaves = [[leaf_of(point.ravel(), *forest, root) for root in arrays["roots"]] for point in points]
    by_trees = arrays["leaf_shares"][leaves].mean(axis=1)
    by_confusions = softmax(np.einsum("nmv,mvj->nj", (votes(P) == 1) & ~absent, arrays["confusions"]), axis=1)

    trusted = [
        arrays["trust"] * (vote - average) + average for vote in (by_templates, by_trees, by_confusions)
    ]
    sources = np.concatenate([P, np.stack([average, *trusted], axis=1)], axis=1)
    floors = np.tile(arrays["floors"], (n_rows, 1))
    floors[:, :n_models][absent[:, :, 0]] = arrays["floors"][n_models]
    logs = np.log(sources + floors[:, :, None] * arrays["floor_scales"])
    logits = arrays["bias"] + arrays["weights"] @ logs + arrays["linear_weights"] @ sources
    logits += (absent * arrays.get("absence", 0)).sum(axis=1)
    return softmax(logits + np.einsum("nmk,jmk->nj", points, arrays["matrix"], dtype=float), axis=1)


def mapped_scores(scores, knots, rises, bias):
    """Probabilities from a lone score a row, or from one for each class."""
    logits = np.interp(scores, knots, np.append(0, rises.cumsum()))
    return softmax((np.stack([0 * logits, logits], axis=1) if scores.ndim == 1 else logits) + bias, axis=1)
