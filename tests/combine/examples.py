"""Every combiner, and profiles to fit them on."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import ccce

SCORED = {
    **{rule: ccce.FixedRule(rule) for rule in ("mean", "product", "min", "max", "median")},
    "vote": ccce.MajorityVote(),
    "fitted-vote": ccce.MajorityVote("fit"),
    "borda": ccce.BordaCount(),
    "naive-bayes": ccce.NaiveBayes(),
    "knowledge-space": ccce.BehaviorKnowledgeSpace(),
    **{kind: ccce.FuzzyIntegral(kind) for kind in ("sugeno", "choquet")},
    "greedy": ccce.GreedySelection(),
    "log-pool": ccce.LogPool(),
    **{f"templates-{name}": ccce.DecisionTemplates(name) for name in ("euclidean", "N", "S2", "S3")},
    "dempster-shafer": ccce.DempsterShafer(),
    "ccce": ccce.CCCE(0.7, random_state=0),
    "soft-ccce": ccce.SoftCCCE(16, n_trees=8, random_state=0),
}
ALL = SCORED | {"ccce-auto": ccce.CCCE(random_state=0), "stacking": ccce.Stacking(LogisticRegression())}
every_scored = pytest.mark.parametrize("name", SCORED)
every_combiner = pytest.mark.parametrize("name", ALL)


def make(name, **parameters):
    return clone(ALL[name]).set_params(**parameters)


def profiles(n_rows=120, n_models=4, n_classes=3, seed=0, *, coarse=False):
    """Models of unequal skill. Coarse supports have the ties and exact zeros of small trees."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_rows) % n_classes
    logits = rng.normal(size=(n_rows, n_models, n_classes)) + rng.normal(size=(n_rows, 1, n_classes)) / 2
    logits[np.arange(n_rows), :, y] += np.linspace(2.5, 1, n_models)
    P = np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)
    return np.round(P * 4) / 4 if coarse else P, y


def with_gaps(P, share=0.3, seed=0):
    """Models are absent at random, but each row keeps one."""
    draws = np.random.default_rng(seed).random((*P.shape[:2], 1))
    return np.where((draws < share) & (draws < draws.max(axis=1, keepdims=True)), np.nan, P)


def label_profiles(n_rows=400, n_models=3, n_labels=5, seed=0):
    """Models of unequal skill that overrate labels of unequal frequency."""
    rng = np.random.default_rng(seed)
    Y = 1 * (rng.random((n_rows, n_labels)) < np.linspace(0.5, 0.1, n_labels))
    logits = (
        rng.normal(size=(n_rows, n_models, n_labels)) + np.linspace(2, 0.5, n_models)[:, None] * Y[:, None]
    )
    return 1 / (1 + np.exp(-logits)), Y


def calibrated(n_rows, shares, seed=0, skill=1.5):
    """One model whose probabilities are the true ones."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n_rows, p=shares)
    odds = np.exp(skill * (rng.normal(size=(n_rows, len(shares))) + skill * np.eye(len(shares))[y])) * shares
    return (odds / odds.sum(axis=1, keepdims=True))[:, None], y
