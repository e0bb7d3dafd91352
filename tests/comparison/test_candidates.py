"""Comparing models that are fitted already, policies, and rows with several labels."""

import numpy as np
import pytest
from combine.examples import label_profiles, profiles
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_score, cross_validate

import ccce

P, Y = profiles(300)
FOLDS = KFold(3)


def test_a_live_model_is_scored_as_it_is_on_the_models_that_it_knows():
    live = ccce.LogPool(kind={"a": "logit"}).fit({"b": P[:, 1], "a": np.log(P[:, 0])}, (Y + 1) % 3)
    outputs = {"a": np.log(P[:, 0]), "new": P[:, 2], "b": P[:, 1]}
    candidates = [live.scorer(), FrozenEstimator(live), ccce.LogPool()]
    result = ccce.compare(outputs, Y, candidates, cv=FOLDS, kind={"a": "logit"}, without_each=False)
    answers = live.predict_proba({name: outputs[name] for name in "ab"})
    expected = [-log_loss(Y[test], answers[test]) for _, test in FOLDS.split(Y)]
    for name in "Scorer as fitted", "LogPool as fitted":
        assert_allclose(result.scores["neg_log_loss"][name], expected)
    assert result.best == "LogPool"
    with pytest.raises(ValueError, match=r"fitted already.*\.scorer\(\).*clone"):
        ccce.compare(outputs, Y, [live], kind={"a": "logit"})


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "f1"])
def test_scorers_of_labels_see_a_policys_decisions(metric):
    X, y = profiles(300, 3, 2)
    policy = ccce.DecisionPolicy(ccce.LogPool(), costs=[[0, 30], [1, 0]])
    candidates = {
        "refit": policy,
        "live": ccce.DecisionPolicy(ccce.FixedRule(), costs=policy.costs).fit(X, y).scorer(),
    }
    result = ccce.compare(X, y, candidates, metric, FOLDS, without_each=False).scores[metric]
    assert_allclose(result["refit"], cross_val_score(policy, X, y, scoring=metric, cv=FOLDS))
    policy.set_params(combiner=ccce.FixedRule())
    assert_allclose(result["live"], cross_val_score(policy, X, y, scoring=metric, cv=FOLDS))


@pytest.mark.parametrize("n_labels", [2, 5])
def test_several_labels(n_labels):
    (X, matrix), metrics = label_profiles(300, 3, n_labels), ["accuracy", "f1_macro"]
    result = ccce.compare(X, matrix, scoring=["neg_log_loss", "roc_auc", *metrics], cv=3)
    assert result.best == result.reference == "MultiLabelPool"
    assert result.difference("MultiLabelPool without model 0").mean < -0.05
    assert result.estimate("MultiLabelPool", "roc_auc").mean > 0.9
    alone = -log_loss(matrix.ravel(), X[:, 0].ravel())
    assert result.estimate("model 0 alone").mean == pytest.approx(alone)
    expected = cross_validate(ccce.MultiLabelPool(), X, matrix, scoring=metrics, cv=FOLDS)
    for metric in metrics:
        assert_allclose(result.scores[metric]["MultiLabelPool"], expected[f"test_{metric}"])


def test_several_labels_with_scores_gaps_groups_and_a_label_without_rows():
    X, matrix = label_profiles(300)
    X[::5, 1], matrix[:, 3] = np.nan, 0
    options = {"kind": ["score", "proba", "proba"], "missing": "fallback", "without_each": False}
    live = ccce.MultiLabelPool(missing="fallback").fit(X, matrix).scorer()
    candidates = {"tuned": ccce.DecisionPolicy(metric="f1_macro", cv=2), "live": live}
    result = ccce.compare(X, matrix, candidates, ["f1_macro", "roc_auc"], 2, np.arange(300) // 3, **options)
    assert result.n_scored["model 1 alone"] == 240
    assert np.isfinite([list(scores.values()) for scores in result.scores.values()]).all()
