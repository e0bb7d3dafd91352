"""Decisions by costs and by a metric."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from combine.examples import ALL, calibrated, label_profiles, make, profiles, with_gaps
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, fbeta_score, get_scorer, make_scorer
from sklearn.model_selection import GridSearchCV, ShuffleSplit

import ccce
from ccce.combine.policy._label_metrics import Predictions, count_metric

P, Y = profiles(300)
NEW, NEW_Y = profiles(300, seed=1)
COSTS = np.array([[0, 1, 2], [9, 0, 1], [4, 3, 0]])
NAMES = np.array(["ant", "bee", "cat"])


@given(st.integers(2, 40), st.sampled_from([1e-200, 1, 1e200]))
def test_costs_pick_the_least_expected_cost(variant, n_classes, unit):
    X, y = profiles(60, 2, n_classes)
    costs = np.random.default_rng(n_classes).normal(size=(n_classes, n_classes))
    policy = ccce.DecisionPolicy(ccce.FixedRule(), costs=costs * unit).fit(X, y)
    expected = (X.mean(axis=1) @ costs).argmin(axis=1)
    assert_array_equal(policy.predict(X), expected)
    assert [policy.scorer().predict_one(row) for row in X] == expected.tolist()


@pytest.mark.parametrize("name", ALL)
def test_any_combiner_keeps_its_probabilities(name):
    policy = ccce.DecisionPolicy(make(name), metric="f1_macro", cv=2).fit(P, NAMES[Y])
    probabilities = make(name).fit(P, Y).predict_proba(NEW)
    assert_array_equal(policy.predict_proba(NEW), probabilities)
    expected = NAMES[(probabilities * np.exp(policy.offsets_)).argmax(axis=1)]
    assert_array_equal(pickle.loads(pickle.dumps(policy)).predict(NEW), expected)
    assert not policy.defers(NEW).any()
    assert policy.predict(NEW[:0]).shape == policy.defers(NEW[:0]).shape == (0,)


def test_the_file_holds_the_decision_for_every_form_of_row(tmp_path, variant):
    def outputs(X):
        return {"net": np.log(X[:, 0]), "bureau": 600 + 90 * X[:, 1], "tree": X[:, 2]}

    inner = ccce.LogPool(kind={"net": "logit", "bureau": "score"}, missing="fallback")
    policy = ccce.DecisionPolicy(inner, costs=COSTS, max_error=0.1).fit(outputs(with_gaps(P)), NAMES[Y])
    policy.save(tmp_path / "model")
    scorer, new = ccce.load(tmp_path / "model"), outputs(with_gaps(NEW))
    probabilities = scorer.predict_proba(new)
    chosen = (probabilities @ COSTS).argmin(axis=1)
    assert_array_equal(scorer.predict(new), NAMES[chosen])
    assert_array_equal(scorer.defers(new), probabilities[np.arange(300), chosen] < policy.min_confidence_)
    assert 0 < scorer.defers(new).mean() < 1
    assert_array_equal(scorer.explain(new).predictions, chosen)
    for row in range(20):
        for form in list, np.asarray, pd.Series:
            label = scorer.predict_one({name: form(output[row]) for name, output in new.items()})
            assert (type(label), label) == (str, NAMES[chosen[row]])
    assert scorer.predict_one({}) == NAMES[(np.bincount(Y) @ COSTS).argmin()]


def test_a_plain_scorer_predicts_the_likeliest_and_never_defers():
    scorer = ccce.LogPool().fit(P, Y).scorer()
    assert [scorer.predict_one(row) for row in NEW] == scorer.predict_proba(NEW).argmax(axis=1).tolist()
    assert_array_equal(scorer.defers(NEW), np.zeros(300, bool), strict=True)
    with pytest.raises(ValueError, match="outside"):
        scorer.predict_one(NEW[0] * 9)


def test_a_frame_of_costs_is_read_by_its_labels():
    def predictions(costs, **options):
        return ccce.DecisionPolicy(ccce.FixedRule(**options), costs=costs).fit(P, NAMES[Y]).predict(NEW)

    frame = pd.DataFrame(COSTS, NAMES, NAMES)
    for costs in frame.iloc[[2, 0, 1], [1, 2, 0]], pd.DataFrame(COSTS), pl.DataFrame(COSTS, list(NAMES)):
        assert_array_equal(predictions(costs), predictions(COSTS))
    with pytest.raises(ValueError, match="ambiguous"):
        predictions(frame.iloc[:, ::-1].reset_index(drop=True))
    with pytest.raises(ValueError, match="not the classes"):
        predictions(frame.rename({"cat": "dog"}))


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "metric",
    ["accuracy", "balanced_accuracy", "matthews_corrcoef", "f1_macro", "jaccard_weighted", "precision_micro"],
)
def test_metrics_from_counts_are_scikit_learns(metric, n_classes, rng):
    (truth, said), weights = rng.integers(n_classes, size=(2, 100)), rng.random(100)
    counts = [
        np.bincount(codes, w)
        for codes, w in ((said, weights * (said == truth)), (said, weights), (truth, weights))
    ]
    expected = get_scorer(metric)(Predictions(np.arange(n_classes)), said, truth, sample_weight=weights)
    assert count_metric(metric, np.ones(n_classes, bool), 1)(*counts, weights.sum()) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("seed", range(5))
def test_with_few_rows_the_offsets_stay_near_theory(seed):
    X, y = calibrated(80, [0.7, 0.2, 0.1], seed)
    policy = ccce.DecisionPolicy(ccce.FixedRule(), metric="balanced_accuracy").fit(X, y)
    assert np.ptp(policy.offsets_ + np.log(np.bincount(y))) < 0.5


def unweighted_f2(estimator, X, y):
    return fbeta_score(y, estimator.predict(X), beta=2, pos_label="fraud")


@pytest.mark.parametrize("metric", ["f1", make_scorer(fbeta_score, beta=2, pos_label="fraud"), unweighted_f2])
@pytest.mark.parametrize("power", [1, 0.3], ids=["calibrated", "underconfident"])
def test_a_metric_reaches_nearly_the_best_threshold(metric, power):
    (X, y), (new, new_y) = (calibrated(n, [0.05, 0.95], seed) for seed, n in enumerate([4000, 20_000]))
    labels, beta = np.array(["fraud", "legit"]), 1 if metric == "f1" else 2
    policy = ccce.DecisionPolicy(ccce.FixedRule(pos_label="fraud"), metric=metric).fit(X**power, labels[y])
    best = max(fbeta_score(new_y == 0, new[:, 0, 0] > cut, beta=beta) for cut in np.linspace(0.05, 0.5, 10))
    assert fbeta_score(new_y == 0, policy.predict(new**power) == "fraud", beta=beta) > best - 0.01


def test_a_scorer_tunes_several_classes_as_its_name_does():
    (X, y), new = calibrated(3000, [0.85, 0.1, 0.05], skill=1), calibrated(20_000, [0.85, 0.1, 0.05], 1, 1)
    plain, named, wrapped = (
        get_scorer("f1_macro")(ccce.DecisionPolicy(ccce.FixedRule(), metric=metric).fit(X, y), *new)
        for metric in (None, "f1_macro", make_scorer(f1_score, average="macro"))
    )
    assert min(named, wrapped) > plain + 0.03


def test_weights_count_in_a_metric_by_their_ratios():
    (X, y), policy = calibrated(3000, [0.5, 0.5]), ccce.DecisionPolicy(ccce.FixedRule(), metric="accuracy")
    offsets = [policy.fit(X, y, np.where(y, 5, 1) * unit).offsets_ for unit in (1, 1e-200, 1e200)]
    assert np.diff(offsets[0]) == pytest.approx(np.log(5), abs=0.4)
    assert_allclose(offsets[1:], offsets[:1] * 2, atol=1e-6)


def test_a_class_without_rows_and_a_handful_of_rows():
    policy = ccce.DecisionPolicy(ccce.LogPool(classes=[0, 1, 2]), metric="balanced_accuracy")
    assert policy.fit(P[Y != 1], Y[Y != 1]).score(NEW[NEW_Y != 1], NEW_Y[NEW_Y != 1]) > 0.8
    assert policy.fit(P[:9], Y[:9]).score(NEW, NEW_Y) > 0.7


def test_dask_gives_the_decisions_of_memory_lazily():
    policy = ccce.DecisionPolicy(ccce.LogPool(), metric="f1_macro", max_error=0.06)
    groups = np.arange(300)
    expected = clone(policy).fit(P, Y, groups=groups)
    policy.fit(da.from_array(P, (70, 2, 3)), da.from_array(Y, 90), groups=da.from_array(groups, 50))
    assert policy.min_confidence_ == expected.min_confidence_
    for method in "predict", "defers":
        lazy = getattr(policy, method)(da.from_array(NEW, (100, 4, 3)))
        assert_array_equal(lazy.compute(), getattr(expected, method)(NEW), strict=True)


def test_a_grid_search_reaches_the_combiner_and_a_seed_repeats():
    grid = {
        "combiner__n_trees": [0, 4],
        "metric": [None, "f1_macro"],
        "cv": [ShuffleSplit(2, random_state=0)],
    }
    first, second = (
        GridSearchCV(ccce.DecisionPolicy(random_state=0), grid, cv=2).fit(P, Y) for _ in range(2)
    )
    assert_array_equal(first.predict_proba(NEW), second.predict_proba(NEW))


def test_threads_change_nothing(monkeypatch):
    monkeypatch.setattr("ccce.combine.policy._held_out_answers.THREADED_ROWS", 0)
    one, three = (
        ccce.DecisionPolicy(make("soft-ccce", n_jobs=n_jobs), metric="f1_macro", max_error=0.1).fit(P, Y)
        for n_jobs in (1, 3)
    )
    assert_array_equal(one._error_curve_, three._error_curve_)


def test_a_frozen_combiner_is_not_refitted():
    fitted = ccce.LogPool().fit(P, Y)
    policy = ccce.DecisionPolicy(FrozenEstimator(fitted), max_error=0.1).fit(NEW, NEW_Y)
    assert_array_equal(policy.predict_proba(P), fitted.predict_proba(P))
    assert policy.answered_share_ == (~policy.defers(NEW)).mean()


def test_each_of_several_labels_gets_its_threshold(variant):
    (X, matrix), (new, new_matrix) = label_profiles(1500), label_profiles(3000, seed=1)
    costs = np.array([[[0, 1], [miss, 0]] for miss in (1, 3, 4, 9, 19)])
    for given_costs, expected in (costs, [0.5, 0.25, 0.2, 0.1, 0.05]), (costs[1], [0.25] * 5):
        policy = ccce.DecisionPolicy(costs=given_costs).fit(X, matrix)
        assert_allclose(policy.thresholds_, expected)
        assert_array_equal(policy.predict(new), policy.predict_proba(new) > expected)
        assert_array_equal(policy.scorer().predict_one(new[0]), policy.predict(new)[0])
    for metric in "f1_macro", "jaccard_macro", make_scorer(fbeta_score, beta=3, average="macro"):
        tuned, plain = (ccce.DecisionPolicy(metric=own, cv=2).fit(X, matrix) for own in (metric, None))
        assert get_scorer(metric)(tuned, new, new_matrix) > get_scorer(metric)(plain, new, new_matrix)
    with pytest.raises(ValueError, match="max_error needs one label"):
        ccce.DecisionPolicy(max_error=0.1).fit(X, matrix)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"costs": COSTS, "metric": "f1_macro"}, "exclude"),
        ({"costs": COSTS[:2]}, r"not \(3, 3\)"),
        ({"costs": np.where(COSTS > 8, np.inf, COSTS)}, "infinity"),
        ({"costs": np.ones((3, 3))}, "the same"),
        ({"metric": "f2"}, "f2"),
        ({"metric": "f1"}, "multiclass"),
        ({"metric": "neg_log_loss"}, "predicted labels"),
        ({"max_error": 5}, "max_error"),
        ({"max_error": 0.1, "confidence": 95}, "confidence"),
        ({"combiner": ccce.DecisionPolicy()}, "another ccce combiner"),
    ],
)
def test_bad_parameters_are_named_and_leave_no_fit(options, cause):
    policy = ccce.DecisionPolicy(ccce.FixedRule()).fit(P, Y)
    with pytest.raises((ValueError, TypeError), match=cause):
        policy.set_params(**options).fit(P, Y)
    with pytest.raises(NotFittedError):
        policy.predict(P)
