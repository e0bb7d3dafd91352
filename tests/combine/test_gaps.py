"""With missing="fallback", any models may be absent from any row."""

import numpy as np
import pandas as pd
import pytest
from combine import oracles
from combine.examples import ALL, every_combiner, every_scored, make, profiles, with_gaps
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import ccce

P, Y = profiles()
NEW, NEW_Y = profiles(seed=1)
LEARNERS = ["soft-ccce", "log-pool", "stacking"]
shapes = given(n_models=st.sampled_from([2, 5, 9, 20]), n_classes=st.sampled_from([2, 3, 9, 40]))


@pytest.fixture
def no_fallbacks(monkeypatch):
    monkeypatch.setattr("ccce.combine._base.choose_fallbacks", lambda data: [])


def each_row(X):
    """As a batch of one that has only its present models, and their places."""
    for row in X:
        present = np.flatnonzero(~np.isnan(row).any(axis=1))
        yield row[None, present], present


@every_combiner
def test_gaps_are_an_error_by_default(name):
    holed = P.copy()
    holed[3, 1, 2] = np.nan
    with pytest.raises(ValueError, match=r"model 1 .* row 3.*missing='fallback'"):
        make(name).fit(holed, Y)
    with pytest.raises(ValueError, match=r"model 1 .* row 3"):
        make(name).fit(P, Y).predict(holed)


@every_combiner
def test_allowing_gaps_changes_no_whole_row_and_an_outage_gets_a_fit_without_those_models(name):
    combiner = make(name, missing="fallback").fit(P, Y)
    assert_array_equal(combiner.predict_proba(NEW), make(name).fit(P, Y).predict_proba(NEW))
    for models in [0], [3], [0, 1]:
        lacking = NEW.copy()
        lacking[:, models, -1] = np.nan
        refit = make(name).fit(np.delete(P, models, axis=1), Y)
        assert_allclose(combiner.predict_proba(lacking), refit.predict_proba(np.delete(NEW, models, axis=1)))


@every_combiner
def test_a_row_without_any_model_gets_the_class_shares(name):
    X, weights = with_gaps(P), np.array([1, 2, 5])[Y]
    X[:9] = np.nan
    combiner = make(name, missing="fallback").fit(X, Y, weights)
    assert_allclose(combiner.predict_proba(X[:2]), [np.array([1, 2, 5]) / 8] * 2)
    assert_array_equal(combiner.predict(X[:2]), 2)


def test_one_row_without_any_model_in_every_form():
    named = dict(zip("abcd", P.swapaxes(0, 1), strict=True))
    scorer = ccce.LogPool(missing="fallback").fit(named, Y, np.array([1, 2, 5])[Y]).scorer()
    for row in {}, {"a": None}, {"a": pd.NA, "b": np.nan}, [None] * 4, [pd.NA] * 4, P[0] * np.nan:
        assert_allclose(scorer.predict_proba_one(row), np.array([1, 2, 5]) / 8)
    with pytest.raises(ValueError, match="Unknown"):
        scorer.predict_proba_one({"e": None})
    with pytest.raises(ValueError, match="missing='fallback'"):
        ccce.LogPool().fit(named, Y).scorer().predict_proba_one({})


@pytest.mark.parametrize("name", ["mean", "product", "min", "max", "median", "vote", "borda"])
@settings(max_examples=6)
@shapes
def test_rules_and_votes_skip(variant, name, n_models, n_classes):
    X, y = profiles(n_classes + 9, n_models, n_classes, coarse=n_models == 5)
    weights = None if name in ("min", "max", "median") else np.arange(1.0, 1 + n_models)
    holed = with_gaps(X, 0.5)[:9]
    combiner = make(name, missing="fallback", weights=weights).fit(X, y)
    for index, (row, present) in enumerate(each_row(holed)):
        alone = make(name, weights=None if weights is None else weights[present]).fit(X[:, present], y)
        assert_allclose(combiner.predict_proba(holed)[index], alone.predict_proba(row)[0], atol=1e-12)
        assert_allclose(combiner.supports(holed)[index], alone.supports(row)[0], atol=1e-12)


@pytest.mark.parametrize(
    "name", ["templates-euclidean", "templates-N", "templates-S2", "templates-S3", "dempster-shafer"]
)
@settings(max_examples=6)
@shapes
def test_templates_are_means_of_answers_and_compare_what_is_there(
    variant, no_fallbacks, name, n_models, n_classes
):
    X, y = profiles(15 * n_classes, n_models, n_classes)
    X = with_gaps(X)
    combiner = make(name, missing="fallback").fit(X, y)
    templates = np.stack([np.nanmean(X[y == label], axis=0) for label in range(n_classes)])
    assert_allclose(combiner.templates_, templates)
    for supports, (row, present) in zip(combiner.supports(X[:9]), each_row(X[:9]), strict=True):
        if name == "dempster-shafer":
            expected = oracles.dempster_shafer(row, templates[:, present])
        else:
            expected = oracles.similarity(row, templates[:, present], name.removeprefix("templates-"))
        if name == "templates-euclidean":  # the squared distance is scaled up to all models
            expected = 1 - (1 - expected) * np.sqrt(len(present) / n_models)
        assert_allclose(supports, expected[0], atol=1e-12)


def test_the_other_rules_on_gaps_equal_their_oracles(variant, no_fallbacks):
    X, new = with_gaps(P), with_gaps(NEW[:20], 0.5)
    fits = {name: make(name, missing="fallback").fit(X, Y) for name in ALL if "templates" not in name}
    for whole, (row, present) in zip(new[:, None], each_row(new), strict=True):
        pool = fits["log-pool"]
        shares = np.log(np.full(3, 1 / 3))  # even, so absent models add nothing
        logits = pool.bias_ + shares + oracles.log_product(row, pool.weights_[present])
        assert_allclose(pool.predict_proba(whole), softmax(logits, axis=1))
        for kind in "sugeno", "choquet":
            arrays = fits[kind].scorer()._record.rules[0].arrays
            expected = oracles.fuzzy_integral(row, arrays["weights"][present], arrays["interaction"], kind)
            assert_allclose(fits[kind].supports(whole), expected)
        nearest = ((row - fits["ccce"].templates_[:, present]) ** 2).sum(axis=(1, 2)).argmin()
        assert_allclose(fits["ccce"].supports(whole)[0], fits["ccce"].template_supports_[nearest])
        chances = np.ones(3)
        for place, model in enumerate(present):
            answered = ~np.isnan(X[:, model, 0])
            alone = oracles.naive_bayes(X[answered][:, [model]], Y[answered], row[:, [place]])[0]
            chances *= alone / np.bincount(Y[answered])
        assert_allclose(fits["naive-bayes"].predict_proba(whole)[0], chances / chances.sum())


@every_combiner
def test_a_crowd_of_300_with_97_percent_absent(name, rng):
    y, skill = np.arange(1200) % 3, rng.uniform(0.5, 0.9, 300)
    answers = np.where(rng.random((1200, 300)) < skill, y[:, None], rng.integers(3, size=(1200, 300)))
    crowd = pd.DataFrame(np.array(list("abc"), object)[answers]).mask(rng.random((1200, 300)) < 0.97)
    labels = np.array(list("abc"))[y]
    combiner = make(name, kind="label", missing="fallback").fit(crowd[:900], labels[:900])
    # One dissenting answer is all that the minimum and the maximum see.
    assert combiner.score(crowd[900:], labels[900:]) > (0.35 if name in ("min", "max", "sugeno") else 0.9)


@every_combiner
def test_a_model_that_never_answered_in_training(name):
    X = P.copy()
    X[:, 3] = np.nan
    combiner = make(name, missing="fallback").fit(X, Y)
    assert combiner.score(NEW, NEW_Y) > 0.75


@pytest.mark.parametrize("name", LEARNERS)
def test_absence_that_training_shows_is_evidence_even_in_an_outage(name, rng):
    risk, unknown = rng.normal(size=24_000), rng.random(24_000) < 0.2
    y = rng.random(24_000) < expit(risk - 3.3 + 0.9 * unknown)
    scores = expit(risk[:, None] - 3 + rng.normal(size=(24_000, 3)) / 2)
    scores[unknown, 2] = np.nan
    combiner = make(name, missing="fallback").fit(scores, y)
    assert y[unknown].mean() > 1.8 * y[~unknown].mean()
    for timed_out in [], [0]:
        scores[:, timed_out] = np.nan
        answer = combiner.predict_proba(scores)[:, 1]
        assert_allclose(
            [answer[unknown].mean(), answer[~unknown].mean()],
            [y[unknown].mean(), y[~unknown].mean()],
            rtol=0.1,
        )


@pytest.mark.parametrize("name", LEARNERS)
def test_outages_among_many_models_cost_little_more_than_a_refit(name):
    (X, y), (new, new_y) = profiles(1500, 14, 4), profiles(3000, 14, 4, seed=1)
    X, new = X**0.5, new**0.5
    X[:, 4:], new[:, 4:] = (np.roll(Z[:, 4:], 1, axis=0) / 3 + Z[:, 4:] / 8 for Z in (X, new))
    combiner = make(name, missing="fallback").fit(X, y)
    for models, most in (
        ([0], 1.02),
        ([3], 1.02),
        ([13], 1.02),
        ([0, 1], 1.06),
        ([0, 9], 1.06),
        ([2, 3], 1.06),
    ):
        lacking = new.copy()
        lacking[:, models] = np.nan
        refit = make(name).fit(np.delete(X, models, axis=1), y).predict_proba(np.delete(new, models, axis=1))
        assert log_loss(new_y, combiner.predict_proba(lacking)) < most * log_loss(new_y, refit)


@every_scored
def test_files_grow_no_faster_than_the_models(name, tmp_path):
    sizes = []
    for n_models in 12, 120:
        make(name, missing="fallback").fit(*profiles(60, n_models)).save(tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert sizes[1] < 12 * sizes[0]


@pytest.mark.parametrize("rule", ["mean", "product"])
def test_a_lone_model_answers_however_tiny_its_weight(variant, rule):
    combiner = ccce.FixedRule(rule, weights=[1, 1e-320], missing="fallback").fit(*profiles(30, 2, 2))
    assert_allclose(combiner.scorer().predict_proba_one([[np.nan, np.nan], [0.3, 0.7]]), [0.3, 0.7])
