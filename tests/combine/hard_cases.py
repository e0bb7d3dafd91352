"""Rows that are not independent, and rare classes: the cases that tests and benchmarks share.

From a seed, a case gives the default's and the plain mean's probabilities for new rows, and the labels.
"""

import warnings
from functools import partial

import numpy as np
from scipy.signal import lfilter
from scipy.special import softmax
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import ccce

N_NEW = 3000


def outputs(noise, y, skill=1.1):
    """Calibrated models, from noise of shape (n_rows, n_models, n_classes)."""
    return softmax(skill * (noise + skill * np.eye(noise.shape[2])[y][:, None]), axis=2)


def on_outputs(P, y, rng, seed, groups=None):
    new_y = rng.integers(P.shape[2], size=N_NEW)
    new = outputs(rng.normal(size=(N_NEW, *P.shape[1:])), new_y)
    return (
        ccce.SoftCCCE(random_state=seed).fit(P, y, groups=groups).predict_proba(new),
        new.mean(axis=1),
        new_y,
    )


def near_copies(seed, n_originals=1000, n_copies=2, jitter=1e-6, shape=(3, 5), named=False):
    rng = np.random.default_rng(seed)
    original = rng.permutation(n_originals * n_copies) % n_originals
    y, noise = rng.integers(shape[1], size=n_originals)[original], rng.normal(size=(n_originals, *shape))
    noise = np.sqrt(1 - jitter**2) * noise[original] + jitter * rng.normal(size=(len(y), *shape))
    return on_outputs(outputs(noise, y), y, rng, seed, original if named else None)


def time_order(seed, correlation=0.95, shuffled=False, n_rows=3000, shape=(3, 3)):
    rng = np.random.default_rng(seed)
    y = rng.integers(shape[1], size=n_rows)[np.cumsum(rng.random(n_rows) > correlation)]
    noise = lfilter(
        [np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=(n_rows, *shape)), axis=0
    )
    order = rng.permutation(n_rows) if shuffled else np.arange(n_rows)
    return on_outputs(outputs(noise, y)[order], y[order], rng, seed)


def rare_class(seed, n_rows=20_000, combiner=ccce.SoftCCCE(random_state=0)):  # noqa: B008
    rng, shares = np.random.default_rng(seed), np.array([0.5, 0.499, 0.001])
    y = rng.choice(3, 6 * n_rows, p=shares)
    P = outputs(rng.normal(size=(len(y), 3, 3)), y, skill=1.2) * shares
    P /= P.sum(axis=2, keepdims=True)
    return combiner.fit(P[:n_rows], y[:n_rows]).predict_proba(P[n_rows:]), P[n_rows:].mean(axis=1), y[n_rows:]


def subjects(rng, labels, n_each, own_noise, centres):
    """Each subject's label, and several noisy measurements of it."""
    groups = np.arange(len(labels)).repeat(n_each)
    X = centres[labels] + np.sqrt(1 - own_noise**2) * rng.normal(size=(len(labels), centres.shape[1]))
    return X[groups] + own_noise * rng.normal(size=(len(groups), centres.shape[1])), labels[groups], groups


def on_subjects(seed, labels, n_each, own_noise, members, cv=5, spacing=0.45):
    rng, n_classes = np.random.default_rng(seed), labels.max() + 1
    centres = spacing * np.sqrt(8) * np.eye(n_classes, 8)
    X, y, groups = subjects(rng, labels, n_each, own_noise, centres)
    new, new_y, _ = subjects(rng, np.arange(N_NEW) % n_classes, 1, own_noise, centres)
    named = [("linear", LogisticRegression()), ("bayes", GaussianNB()), *members]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        ensemble = ccce.EnsembleClassifier(named, cv=cv, random_state=seed)
        ensemble.fit(X, y, groups=groups if n_each > 1 else None)
    return ensemble.predict_proba(new), ensemble.transform(new).mean(axis=1), new_y


NEIGHBOURS, TREE = ("neighbours", KNeighborsClassifier(25)), ("tree", DecisionTreeClassifier(max_depth=3))
CASES = {
    "each row twice, 1e-6 apart": near_copies,
    "each row ten times, with noise of its own": partial(
        near_copies, n_originals=300, n_copies=10, jitter=0.2
    ),
    "groups that share half their noise": partial(
        near_copies, n_originals=300, n_copies=10, jitter=0.7, named=True
    ),
    "rows in time order": time_order,
    "the same rows shuffled": partial(time_order, shuffled=True),
    "ensemble, 300 subjects × 10 rows": partial(
        on_subjects, labels=np.arange(300) % 2, n_each=10, own_noise=0.2, members=[NEIGHBOURS]
    ),
    "ensemble, 8 groups of one class each": partial(
        on_subjects, labels=np.arange(8) % 2, n_each=100, own_noise=0.97, members=[TREE]
    ),
    "ensemble, leave-one-out with a dummy": partial(
        on_subjects,
        labels=np.arange(150) % 2,
        n_each=1,
        own_noise=0.5,
        members=[("dummy", DummyClassifier())],
        cv=LeaveOneOut(),
    ),
    "ensemble, a class in one group": partial(
        on_subjects,
        labels=np.append(np.arange(15) % 3, 3),
        n_each=80,
        own_noise=0.99,
        members=[TREE],
        spacing=0.9,
    ),
    "a class of 0.1%": rare_class,
}
