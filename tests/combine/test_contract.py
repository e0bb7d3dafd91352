"""What every combiner promises."""

import pickle

import numpy as np
import pytest
from combine.examples import ALL, every_combiner, every_scored, make, profiles
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ccce
from ccce._inputs import labels
from ccce.combine import _training_input

P, Y = profiles()
NEW, NEW_Y = profiles(seed=1)
P.flags.writeable = NEW.flags.writeable = False
RANDOMISED = {"ccce", "ccce-auto", "soft-ccce"}
WITH_PRIOR = {"fitted-vote", "naive-bayes", "knowledge-space", "log-pool", "stacking"}


@every_combiner
def test_learns_and_gives_probabilities(name):
    combiner = make(name).fit(P, Y)
    probabilities = combiner.predict_proba(NEW)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.min() >= 0
    assert combiner.score(NEW, NEW_Y) > 0.75
    assert_array_equal(pickle.loads(pickle.dumps(combiner)).predict_proba(NEW), probabilities)
    assert combiner.predict_proba(NEW.astype(np.float32)).dtype == np.float64
    assert combiner.predict_proba(NEW[:0]).shape == combiner.supports(NEW[:0]).shape == (0, 3)
    assert combiner.predict(NEW[:0]).shape == (0,)


@every_combiner
def test_predict_is_the_argmax_on_ties_and_zeros(name):
    rows = np.array([[0.51, 0.51, 0.01], [0.5, 0.5, 0.5], [1, 0, 0.5], [0, 0, 1], [0.01, 0.01, 1]])
    odd = np.concatenate([np.stack([rows, 1 - rows], axis=2), np.zeros((1, 3, 2)), np.ones((1, 3, 2))])
    combiner = make(name).fit(*profiles(60, 3, 2, coarse=True))
    probabilities = combiner.predict_proba(odd)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(combiner.predict(odd), probabilities.argmax(axis=1))


@every_combiner
def test_a_class_without_rows(name):
    with pytest.raises(ValueError, match="classes="):
        make(name).fit(P[Y != 1], Y[Y != 1])
    combiner = make(name, classes=[0, 1, 2]).fit(P[Y != 1], Y[Y != 1])
    assert_allclose(combiner.predict_proba(NEW).sum(axis=1), 1)
    assert np.isfinite(combiner.supports(NEW)).all()
    assert combiner.score(NEW[NEW_Y != 1], NEW_Y[NEW_Y != 1]) > 0.75


@every_scored
@pytest.mark.parametrize("data", ["equal", "agreeing", "one row", "one model"])
def test_degenerate_training_sets(name, data):
    X, y = {
        "equal": (np.full((30, 4, 3), 1 / 3), Y[:30]),
        "agreeing": (np.eye(3)[Y][:, None].repeat(4, axis=1), Y),
        "one row": (P[:1], Y[:1]),
        "one model": (P[:, :1], Y),
    }[data]
    combiner = make(name, classes=[0, 1, 2]).fit(X, y)
    assert_allclose(combiner.predict_proba(NEW[:, : X.shape[1]]).sum(axis=1), 1)
    if data == "agreeing":
        assert combiner.score(X, y) == 1


@every_combiner
def test_only_the_ratios_of_weights_matter(name, rng):
    weights = rng.integers(0, 4, len(Y))
    expected = make(name).fit(P[weights > 0], Y[weights > 0], weights[weights > 0]).predict_proba(NEW)
    for scaled in weights, weights / weights.sum(), weights * 100.0, weights * 1e-200:
        assert_allclose(make(name).fit(P, Y, scaled).predict_proba(NEW), expected, atol=1e-6)


@pytest.mark.parametrize("name", sorted(ALL.keys() - RANDOMISED - WITH_PRIOR))
@settings(max_examples=3)
@given(seed=st.integers(0, 1000))
def test_weights_equal_repetition(name, seed):
    weights = np.random.default_rng(seed).integers(0, 4, len(Y))
    repeated = make(name).fit(P.repeat(weights, axis=0), Y.repeat(weights))
    # With narrow vectors the two fits scale their steps differently, and so stop at slightly other points.
    assert_allclose(make(name).fit(P, Y, weights).predict_proba(NEW), repeated.predict_proba(NEW), atol=1e-5)


@pytest.mark.parametrize("name", sorted(WITH_PRIOR | RANDOMISED))
def test_weights_shift_the_answer(name):
    noisy = (P + 1 / 3) / 2
    y = np.where(np.arange(len(Y)) % 2, Y, Y[::-1])
    plain = make(name).fit(noisy, y).predict_proba(noisy)
    weighted = make(name).fit(noisy, y, np.where(y == 0, 10, 1)).predict_proba(noisy)
    assert weighted[:, 0].mean() > plain[:, 0].mean() + 0.05


@pytest.mark.parametrize("name", sorted(ALL.keys() - RANDOMISED))
@settings(max_examples=3)
@given(models=st.permutations(range(4)), classes=st.permutations(range(3)))
def test_reordering_reorders_the_answer(name, models, classes):
    reordered = make(name).fit(P[:, models][:, :, classes], np.argsort(classes)[Y])
    expected = make(name).fit(P, Y).predict_proba(NEW)[:, classes]
    assert_allclose(reordered.predict_proba(NEW[:, models][:, :, classes]), expected, atol=1e-5)


@every_scored
def test_blocks_and_threads_change_nothing(name, monkeypatch):
    X, y = profiles(500)
    whole = make(name).fit(X, y).predict_proba(NEW)
    monkeypatch.setattr(_training_input, "BLOCK_VALUES", 1000)
    answers = [make(name, n_jobs=n_jobs).fit(X, y).predict_proba(NEW) for n_jobs in (1, 2, 8)]
    assert_allclose(answers[0], whole, atol=1e-7)
    assert_array_equal(answers[0], answers[1])
    assert_array_equal(answers[0], answers[2])


@every_combiner
def test_unfitted_and_failed_fits_refuse_to_answer(name):
    combiner = make(name)
    with pytest.raises(NotFittedError):
        combiner.predict(P)
    combiner.fit(P, Y)
    with pytest.raises(ValueError, match="rows"):
        combiner.fit(P, Y[1:])
    with pytest.raises(NotFittedError):
        combiner.predict_proba(P)


@every_combiner
def test_in_a_pipeline_in_a_grid_search(name):
    pipeline = make_pipeline(FunctionTransformer(lambda X: X.reshape(-1, 4, 3)), make(name))
    grid = {f"{pipeline.steps[-1][0]}__n_jobs": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(P.reshape(len(P), -1), Y)
    assert_array_equal(search.predict(NEW.reshape(len(P), -1)), make(name).fit(P, Y).predict(NEW))


@pytest.mark.parametrize(
    ("combiner", "cause"),
    [
        (ccce.FixedRule("mode"), "rule"),
        (ccce.FixedRule("min", weights=[1, 2, 3, 4]), "weights apply"),
        (ccce.FixedRule(weights=[1, 2]), "4 weights"),
        (ccce.FixedRule(weights={"a": 1}), "unnamed"),
        (ccce.MajorityVote("best"), "weights"),
        (ccce.BordaCount([1, -1, 1, 1]), "negative"),
        (ccce.FuzzyIntegral(densities=[2, 1, 1, 1]), "densities"),
        (ccce.GreedySelection(0), "n_rounds"),
        (ccce.DecisionTemplates("S9"), "similarity"),
        (ccce.CCCE(1.5), "alpha"),
        (ccce.SoftCCCE(n_trees=3), "even"),
        (ccce.LogPool(missing="ignore"), "missing"),
        (ccce.LogPool(n_jobs=0), "n_jobs"),
    ],
)
def test_bad_parameters_are_named(combiner, cause):
    with pytest.raises(ValueError, match=cause):
        combiner.fit(P, Y)


def test_stacking_never_drops_weights():
    with pytest.raises(TypeError, match=r"KNeighbors.*sample_weight"):
        ccce.Stacking(KNeighborsClassifier()).fit(P, Y, np.ones(len(Y)))


@pytest.mark.parametrize(
    ("name", "shape"), [("mean", (2, 4097, 2)), ("mean", (2, 1, 65_537)), ("templates-N", (2, 3, 10_000))]
)
def test_limits(name, shape):
    with pytest.raises(ValueError, match="limit"):
        make(name, classes=np.arange(shape[2])).fit(np.zeros(shape), [0, 1])


def test_totals_are_kept_in_float64():
    X = np.array([[[0, 1]]] + [[[1, 0]]] * 1001, np.float32)
    templates = ccce.DecisionTemplates().fit(X, [0] * 1001 + [1], np.float32([2**24] + [1] * 1001))
    assert templates.templates_[0, 0, 0] == pytest.approx(1000 / (2**24 + 1000), rel=1e-12)


def test_labels_are_copied_before_they_are_checked(monkeypatch):
    """As if another thread wrote to them just after the check."""
    y, positions = Y.astype(np.int32), labels.positions

    def check_and_change(*arguments):
        y[:] = 10**9
        return positions(*arguments)

    expected = ccce.DecisionTemplates().fit(P, Y).templates_
    monkeypatch.setattr(labels, "positions", check_and_change)
    assert_array_equal(ccce.DecisionTemplates().fit(P, y).templates_, expected)


@pytest.mark.parametrize(
    "name",
    ["mean", "product", "min", "max", "median", "vote", "borda", "sugeno", "choquet", "greedy", "log-pool"],
)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_combiners_that_the_manual_calls_monotone(name, n_classes, rng):
    P, y = profiles(300, n_classes=n_classes)
    P[:, -1] = P[:, -1, ::-1]  # a model that is worse than chance invites a negative weight
    combiner = make(name).fit(P, y)
    before = combiner.predict_proba(P)[:, 0]
    for model in range(P.shape[1]):
        raised = P.copy()
        raised[:, model, 1:] *= rng.random((len(P), 1))
        raised[:, model, 0] = 1 - raised[:, model, 1:].sum(axis=1)
        assert (combiner.predict_proba(raised)[:, 0] >= before - 1e-12).all()
