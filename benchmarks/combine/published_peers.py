"""The six peers for published outputs. Each takes the fit rows and new profiles, and gives probabilities.

A model that gave no answer is NaN. To the first three peers it is uniform, to the stackers it is zeros, and
naive Bayes skips it.
"""

import numpy as np
from benchmarks.combine.profiles import extra_trees
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import KFold

MOST_STACKED_CLASSES = 64


def log_loss_of(logits, y):
    return -log_softmax(logits, axis=1)[np.arange(len(y)), y].mean()


def tempered(fit_logits, y, logits):
    power = minimize_scalar(lambda t: log_loss_of(np.exp(t) * fit_logits, y), bounds=(-5, 3)).x
    return softmax(np.exp(power) * logits, axis=1)


def weighted_mean(choose_weights):
    def peer(P, y, new):
        P, new = (np.nan_to_num(X, nan=1 / X.shape[2]) for X in (P, new))
        weights = choose_weights(P[np.arange(len(y)), :, y].astype(float))
        fit_logs, logs = (np.log(np.maximum(np.einsum("nmc,m->nc", X, weights), 1e-7)) for X in (P, new))
        return tempered(fit_logs, y, logs)

    return peer


def greedy_weights(own, n_rounds):
    counts = np.zeros(own.shape[1])
    for size in range(1, n_rounds + 1):
        counts[np.log(np.maximum(((own @ counts)[:, None] + own) / size, 1e-7)).sum(axis=0).argmax()] += 1
    return counts / n_rounds


def stacker(make):
    def peer(P, y, new):
        model = make().fit(np.nan_to_num(P).reshape(len(P), -1), y)
        answer = np.zeros((len(new), P.shape[2]))
        answer[:, model.classes_] = model.predict_proba(np.nan_to_num(new).reshape(len(new), -1))
        return answer

    return peer


def naive_bayes(P, y, new):
    """Each class gets as many made-up rows as there are classes, at each model's one accuracy."""
    n_classes = P.shape[2]
    eye = np.eye(n_classes)
    votes, new_votes = (eye[np.nan_to_num(X).argmax(axis=2)] * ~np.isnan(X) for X in (P, new))
    counts = np.einsum("nj,nmv->mjv", eye[y], votes)
    accuracy = ((np.einsum("mjj->m", counts) + 1) / (counts.sum(axis=(1, 2)) + 2))[:, None, None]
    counts += n_classes * (accuracy * eye + (1 - accuracy) * (1 - eye) / (n_classes - 1))
    logs, prior = np.log(counts / counts.sum(axis=2, keepdims=True)), np.log(eye[y].sum(axis=0) + 1)
    fit_logits, logits = (np.einsum("nmv,mjv->nj", X, logs) + prior for X in (votes, new_votes))
    return tempered(fit_logits, y, logits)


def peers(n_classes, seed):
    any_size = {
        "average": weighted_mean(lambda own: np.full(own.shape[1], 1 / own.shape[1])),
        "best model": weighted_mean(lambda own: greedy_weights(own, 1)),
        "greedy selection": weighted_mean(lambda own: greedy_weights(own, 100)),
    }
    folds = KFold(3, shuffle=True, random_state=seed)
    few_classes = {
        "logistic stacking": stacker(
            lambda: LogisticRegressionCV(cv=folds, scoring="neg_log_loss", max_iter=300)
        ),
        "extra trees": stacker(lambda: extra_trees(n_estimators=200, random_state=seed)),
        "naive Bayes": naive_bayes,
    }
    return any_size | (few_classes if n_classes <= MOST_STACKED_CLASSES else {})
