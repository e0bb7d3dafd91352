"""An ensemble with a policy, and one whose rows have several labels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import ccce

X, y = make_classification(900, 6, weights=[0.8], class_sep=1.5, random_state=0)
MEMBERS = [("bayes", GaussianNB()), ("ridge", RidgeClassifier())]
COSTS = [[0, 1], [9, 0]]
FEATURES, MATRIX = make_multilabel_classification(300, 10, n_classes=4, length=100, random_state=0)


@pytest.mark.parametrize(
    ("inner", "options"),
    [
        (None, {}),
        (ccce.NaiveBayes(), {}),
        (ccce.Stacking(LogisticRegression()), {"passthrough": True}),
    ],
)
def test_a_policy_decides_on_its_combiners_probabilities(inner, options):
    policy = ccce.DecisionPolicy(inner, costs=COSTS, max_error=0.055)
    ensemble = ccce.EnsembleClassifier(MEMBERS, policy, random_state=0, **options).fit(X, y)
    probabilities = ensemble.predict_proba(X)
    assert_array_equal(ensemble.predict(X), probabilities[:, 1] > 0.1)
    sureness = probabilities[np.arange(900), ensemble.predict(X)]
    assert_array_equal(ensemble.defers(X), sureness < ensemble.combiner_.min_confidence_)
    assert 0 < ensemble.defers(X).mean() < 1
    assert policy.combiner is inner


def test_the_saved_policy_takes_the_members_own_outputs(tmp_path):
    ensemble = ccce.EnsembleClassifier(MEMBERS, ccce.DecisionPolicy(metric="f1"), random_state=0).fit(X, y)
    ensemble.combiner_.save(tmp_path / "model")
    scorer, (bayes, ridge) = ccce.load(tmp_path / "model"), ensemble.estimators_
    outputs = {"bayes": bayes.predict_proba(X), "ridge": ridge.decision_function(X)}
    assert_array_equal(scorer.predict(outputs), ensemble.predict(X))
    assert scorer.drift(outputs).drifted == []
    assert scorer.drift(outputs | {"ridge": np.zeros(900)}).drifted == ["ridge"]


def test_folds_that_tell_the_label_are_not_the_units_of_the_bound():
    order = np.argsort(y + np.random.default_rng(0).normal(0, 1, 900))
    policy = ccce.DecisionPolicy(ccce.LogPool(), max_error=0.1)
    ensemble = ccce.EnsembleClassifier(MEMBERS, policy, cv=KFold(3)).fit(X[order], y[order])
    assert ensemble.combiner_.answered_share_ > 0.9
    with pytest.warns(UserWarning, match="every row is deferred"):
        ensemble.set_params(cv=3).fit(X, y, groups=np.arange(900) % 6)


def test_without_folds_only_costs_can_decide():
    ensemble = ccce.EnsembleClassifier(
        MEMBERS[:1], ccce.DecisionPolicy(ccce.FixedRule(), costs=COSTS), "skip"
    )
    assert_array_equal(ensemble.fit(X, y).predict(X), ensemble.predict_proba(X)[:, 1] > 0.1)
    with pytest.raises(ValueError, match="cv='skip'"):
        ensemble.combiner_.scorer().drift(ensemble.transform(X))
    with pytest.raises(ValueError, match="cv='skip'"):
        ensemble.set_params(combiner__max_error=0.1).fit(X, y)


@pytest.mark.parametrize("n_positive", [None, 0, 1], ids=["as it is", "a label without rows", "a lone row"])
def test_any_member_serves_several_labels(n_positive):
    members = [
        ("tree", DecisionTreeClassifier(max_depth=4)),
        ("rest", OneVsRestClassifier(GaussianNB())),
        ("each", MultiOutputClassifier(GaussianNB())),
        ("ridge", RidgeClassifier()),
        ("single", GaussianNB()),
        ("margins", LinearSVC()),
    ]
    frame = pd.DataFrame(MATRIX, columns=list("dcba"))
    if n_positive is not None:
        frame["c"] = 1 * (np.arange(300) < n_positive)
    ensemble = ccce.EnsembleClassifier(members, cv=3, random_state=0).fit(FEATURES, frame)
    assert isinstance(ensemble.combiner_, ccce.MultiLabelPool)
    assert ensemble.classes_.tolist() == list("dcba")
    assert (ensemble.predict(FEATURES) == frame).mean(axis=None) > 0.85
    profiles = ensemble.transform(FEATURES)
    assert profiles.shape == ensemble.oof_profiles_.shape == (300, 6, 4)
    expected = GaussianNB().fit(FEATURES, MATRIX[:, 2]).predict_proba(FEATURES)[:, 1]
    for member in 1, 2, 4:
        assert_allclose(profiles[:, member, 2], expected)


def test_several_labels_with_fitted_members_weights_groups_and_a_search():
    tree = DecisionTreeClassifier(max_depth=3, random_state=0).fit(FEATURES[:100], MATRIX[:100])
    members = [("tree", FrozenEstimator(tree)), ("bayes", GaussianNB())]
    ensemble = ccce.EnsembleClassifier(members, ccce.DecisionPolicy(metric="f1_macro"), cv=3)
    ensemble.fit(FEATURES, MATRIX, 1 + MATRIX[:, 0], groups=np.arange(300) // 3)
    outputs = {"tree": tree.predict_proba(FEATURES), "bayes": ensemble.estimators_[1].predict_proba(FEATURES)}
    assert_array_equal(ensemble.combiner_.scorer().predict(outputs), ensemble.predict(FEATURES))
    search = GridSearchCV(ensemble, {"combiner__metric": [None, "f1_micro"]}, scoring="f1_micro", cv=2)
    assert search.fit(FEATURES, MATRIX).best_score_ > 0.7
    with pytest.raises(ValueError, match="MultiLabelPool"):
        ccce.EnsembleClassifier(members, ccce.LogPool()).fit(FEATURES, MATRIX)
