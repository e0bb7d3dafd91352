"""Leakage, splits, weights and metadata in EnsembleClassifier."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ccce
from ccce import EnsembleClassifier, FixedRule

generator = np.random.default_rng(0)
y = generator.integers(2, size=120)
X = generator.normal(size=(120, 3)) + y[:, None]
weights = generator.uniform(0.1, 3, 120)
groups = np.arange(120) % 6
ids = np.column_stack([np.arange(120), groups])


@pytest.fixture(params=[False, True], ids=["unrouted", "routed"])
def routing(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


def weighted(estimator):
    routed = sklearn.get_config()["enable_metadata_routing"]
    return estimator.set_fit_request(sample_weight=True) if routed else estimator


class Witness(ClassifierMixin, BaseEstimator):
    """Reads `ids`. It votes for class 1 where it has trained on the row's group, and checks its metadata."""

    def fit(self, X, y, sample_weight=None, row_numbers=None):
        self.classes_, self.groups_, self.weights_, self.row_numbers_ = (
            np.unique(y),
            X[:, 1],
            sample_weight,
            row_numbers,
        )
        assert sample_weight is None or np.array_equal(sample_weight, weights[X[:, 0]])
        assert row_numbers is None or np.array_equal(row_numbers, X[:, 0])
        return self

    def predict_proba(self, X):
        return np.eye(2)[np.isin(X[:, 1], self.groups_).astype(int)]


def test_a_memorising_member_fools_nobody_by_default(rng):
    noise, labels = rng.normal(size=(1400, 5)), rng.integers(2, size=1400)
    members = [("memory", KNeighborsClassifier(1)), ("linear", LogisticRegression())]
    model = EnsembleClassifier(members, random_state=0).fit(noise[:400], labels[:400])
    assert abs(model.score(noise[400:], labels[400:]) - 0.5) < 0.06
    assert model.predict_proba(noise[400:]).max(axis=1).mean() < 0.6


@pytest.mark.parametrize("frozen", [False, True])
def test_a_fitted_member_that_has_seen_the_rows_is_reported(rng, frozen):
    noise, labels = rng.normal(size=(400, 5)), rng.integers(2, size=400)
    memory, linear = (
        m.fit(noise[:200], labels[:200]) for m in (KNeighborsClassifier(1), LogisticRegression())
    )
    members = [("memory", FrozenEstimator(memory) if frozen else memory), ("linear", linear)]
    model = EnsembleClassifier(members, FixedRule(), cv=5 if frozen else "prefit")
    with pytest.warns(UserWarning, match="'memory' is perfect"):
        model.fit(noise[:200], labels[:200])
    model.fit(noise[200:], labels[200:])
    assert_array_equal(model.oof_profiles_[:, 0], memory.predict_proba(noise[200:]))


@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(3),
        RepeatedKFold(n_splits=2, n_repeats=3, random_state=0),
        ShuffleSplit(4, random_state=0),
    ],
)
def test_the_combiner_trains_on_the_rows_that_got_an_output(cv):
    model = EnsembleClassifier([("bayes", GaussianNB())], ccce.DecisionTemplates(), cv).fit(X, y, weights)
    outputs = {}
    for train, test in cv.split(X):
        answers = GaussianNB().fit(X[train], y[train], weights[train]).predict_proba(X[test])
        for row, answer in zip(test, answers, strict=True):
            outputs.setdefault(row, []).append(answer)
    rows = sorted(outputs)
    expected = np.array([np.mean(outputs[row], axis=0) for row in rows])[:, None]
    assert_array_equal(model.oof_rows_, rows)
    assert_allclose(model.oof_profiles_[rows], expected)
    assert np.isnan(np.delete(model.oof_profiles_, rows, axis=0)).all()
    assert_allclose(
        model.combiner_.templates_, ccce.DecisionTemplates().fit(expected, y[rows], weights[rows]).templates_
    )


def test_unseeded_folds_are_drawn_once_for_all_members():
    members = [("a", GaussianNB()), ("b", GaussianNB())]
    model = EnsembleClassifier(members, FixedRule(), KFold(10, shuffle=True)).fit(X, y)
    assert_array_equal(model.oof_profiles_[:, 0], model.oof_profiles_[:, 1])
    assert np.corrcoef(model.oof_profiles_[:, 0, 1], model.transform(X)[:, 0, 1])[0, 1] > 0.98


def test_a_generator_serves_one_fit(routing):
    members, splitter = [("a", GaussianNB()), ("b", GaussianNB())], KFold(3, shuffle=True, random_state=0)
    model = EnsembleClassifier(members, FixedRule(), splitter.split(X)).fit(X, y)
    assert_array_equal(
        model.oof_profiles_, EnsembleClassifier(members, FixedRule(), splitter).fit(X, y).oof_profiles_
    )
    with pytest.raises(ValueError, match="used up"):
        model.fit(X, y)


def test_splits_may_be_masks():
    early = np.arange(120) < 50
    model = EnsembleClassifier([("a", GaussianNB())], FixedRule(), [(early, ~early)]).fit(X, y)
    assert_array_equal(model.oof_rows_, np.arange(50, 120))


@pytest.mark.parametrize("labels", [[0] * 20 + [1] * 20 + [2], [1] * 20 + [2] * 20 + [0], [0] * 40 + [1]])
def test_a_class_of_one_row_keeps_its_column_and_warns_once(labels):
    features = np.array(labels)[:, None] * 10.0 + X[:41, :1]
    with pytest.warns(UserWarning, match=rf"classes \[{labels[-1]}\]") as caught:
        model = EnsembleClassifier([("a", LogisticRegression()), ("b", KNeighborsClassifier())]).fit(
            features, labels
        )
    assert len(caught) == 1
    assert_array_equal(model.oof_profiles_[:40, 1].argmax(axis=1), labels[:40])
    assert_array_equal(model.oof_profiles_[40, :, labels[-1]], 0)
    assert_allclose(model.oof_profiles_.sum(axis=2), 1)
    assert_allclose(model.predict_proba(features).sum(axis=1), 1)


@pytest.mark.parametrize("cv", [GroupKFold(3), 3])
def test_groups_reach_the_splitter(routing, cv):
    model = EnsembleClassifier([("witness", Witness())], FixedRule(), cv)
    assert not model.fit(ids, y, groups=pd.Series(groups).astype(str)).oof_profiles_[:, 0, 1].any()
    keyword = "groups" if routing else "ensembleclassifier__groups"
    assert not make_pipeline(model).fit(ids, y, **{keyword: groups})[-1].oof_profiles_[:, 0, 1].any()
    assert model.set_params(cv=3).fit(ids, y).oof_profiles_[:, 0, 1].all()


def test_groups_in_another_order_are_refused():
    with pytest.raises(ValueError, match="another order"):
        EnsembleClassifier([("bayes", GaussianNB())]).fit(pd.DataFrame(X), y, groups=pd.Series(groups)[::-1])


def test_groups_reach_the_splitter_inside_a_grid_search(routing):
    model = EnsembleClassifier([("witness", Witness())], FixedRule(), GroupKFold(2))
    search = GridSearchCV(model, {"combiner__rule": ["mean", "max"]}, cv=GroupKFold(3), error_score="raise")
    if routing:
        assert not search.fit(ids, y, groups=groups).best_estimator_.oof_profiles_[:, 0, 1].any()
    else:  # scikit-learn keeps them for its own splitter
        with pytest.raises(ValueError, match="enable_metadata_routing"):
            search.fit(ids, y, groups=groups)


def test_weights_reach_members_and_combiner(routing):
    members = [("witness", weighted(Witness())), ("bayes", weighted(GaussianNB()))]
    model = EnsembleClassifier(members, ccce.DecisionTemplates()).fit(ids, y, sample_weight=weights.tolist())
    assert_array_equal(model.estimators_[0].weights_, weights)
    assert_allclose(
        model.combiner_.templates_, ccce.DecisionTemplates().fit(model.oof_profiles_, y, weights).templates_
    )


def test_weights_reach_every_step_of_a_pipeline(routing):
    member = make_pipeline(weighted(StandardScaler()), weighted(GaussianNB()))
    steps = EnsembleClassifier([("steps", member)], FixedRule()).fit(X, y, weights).estimators_[0]
    assert_allclose(steps[0].mean_, np.average(X, axis=0, weights=weights))
    assert_allclose(steps[1].class_prior_[1], np.average(y, weights=weights))


def test_weights_reach_the_estimators_inside_a_member():
    members = [("vote", VotingClassifier([("bayes", GaussianNB())], voting="soft"))]
    inner = EnsembleClassifier(members, FixedRule()).fit(X, y, weights).estimators_[0].estimators_[0]
    assert_allclose(inner.class_prior_[1], np.average(y, weights=weights))


@pytest.mark.parametrize(
    "member",
    [
        KNeighborsClassifier(),
        make_pipeline(StandardScaler(), KNeighborsClassifier()),
        GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1]}),
    ],
)
def test_weights_are_never_dropped_silently(routing, member):
    with pytest.raises(TypeError, match="'near' cannot take sample_weight"):
        EnsembleClassifier([("bayes", weighted(GaussianNB())), ("near", member)]).fit(X, y, weights)


def test_fitted_members_need_not_take_weights(routing):
    members = [("near", FrozenEstimator(KNeighborsClassifier().fit(X, y))), ("bayes", weighted(GaussianNB()))]
    model = EnsembleClassifier(members, FixedRule()).fit(X, y, weights)
    assert_array_equal(model.oof_profiles_[:, 0], members[0][1].predict_proba(X))


@pytest.mark.parametrize("scale", [100, 1 / weights.sum()])
def test_the_scale_of_the_weights_matters_only_if_it_does_to_a_member(scale):
    model = EnsembleClassifier([("bayes", GaussianNB())], ccce.LogPool())
    assert_allclose(
        model.fit(X, y, weights).predict_proba(X),
        model.fit(X, y, scale * weights).predict_proba(X),
        atol=1e-6,
    )


@pytest.mark.parametrize("bad", [-weights, weights * np.nan, weights * 0, weights[1:]])
def test_bad_weights_are_refused(bad):
    with pytest.raises(ValueError, match="sample_weight"):
        EnsembleClassifier([("bayes", GaussianNB())]).fit(X, y, bad)


def test_other_metadata_needs_routing_and_follows_its_rows():
    with pytest.raises(TypeError, match="enable_metadata_routing"):
        EnsembleClassifier([("witness", Witness())]).fit(ids, y, numbers=ids[:, 0])
    with sklearn.config_context(enable_metadata_routing=True):
        model = EnsembleClassifier(
            [("witness", Witness().set_fit_request(row_numbers="numbers"))], FixedRule()
        )
        assert_array_equal(
            model.fit(ids, y, numbers=ids[:, 0].tolist()).estimators_[0].row_numbers_, ids[:, 0]
        )
        with pytest.raises(UnsetMetadataPassedError, match="Witness"):
            model.fit(ids, y, sample_weight=weights)
        with pytest.raises(TypeError, match="typo"):
            model.fit(ids, y, typo=weights)
