"""The classical combiners against their definitions, on each CPU variant."""

from functools import partial

import numpy as np
import pytest
from combine import oracles
from combine.examples import make, profiles
from hypothesis import example, given
from hypothesis import strategies as st
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import ccce
from ccce.serving import _summary
from ccce.serving._layout import sorting_network

close = partial(assert_allclose, rtol=1e-9, atol=1e-12)
AROUND_VECTORS = [2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33]


@given(
    n_models=st.sampled_from([1, 2, 3, 8, 15, 16, 17, 40, 41]),
    n_classes=st.sampled_from(AROUND_VECTORS),
    n_rows=st.sampled_from([1, 2, 3, 4, 5, 16, 17, 70]),
    coarse=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
@example(n_models=9, n_classes=97, n_rows=5, coarse=True, dtype=np.float64)
@example(n_models=3, n_classes=130, n_rows=5, coarse=False, dtype=np.float32)
@example(n_models=700, n_classes=2, n_rows=5, coarse=False, dtype=np.float32)
@example(n_models=300, n_classes=10, n_rows=5, coarse=True, dtype=np.float64)
def test_kernels_equal_their_oracles(variant, n_models, n_classes, n_rows, coarse, dtype):
    given_fit, y = profiles(3 * n_classes, n_models, n_classes, coarse=coarse)
    given_fit = given_fit.astype(dtype)
    given_rows = profiles(n_rows, n_models, n_classes, seed=1, coarse=coarse)[0].astype(dtype)
    given_rows[0] = given_fit[0]
    P_fit, P = given_fit.astype(float), given_rows.astype(float)

    def check(combiner, supports, probabilities=oracles.normalise):
        combiner.fit(given_fit, y)
        supports = supports() if callable(supports) else supports
        close(combiner.supports(given_rows), supports, err_msg=repr(combiner))
        close(combiner.predict_proba(given_rows), probabilities(supports), err_msg=repr(combiner))

    def smoothed(counts):
        return lambda _: oracles.normalise(counts + 1 / n_classes)

    for rule in ("mean", "min", "max", "median"):
        check(ccce.FixedRule(rule), getattr(np, rule)(P, axis=1))
    for weights in np.ones(n_models), np.linspace(0.5, 2, n_models):
        powers = weights / weights.mean()
        pooled = softmax(oracles.log_product(P, powers), axis=1)
        check(
            ccce.FixedRule("product", weights=weights), (P ** powers[:, None]).prod(1), lambda _, p=pooled: p
        )
        check(ccce.FixedRule(weights=weights), np.average(P, axis=1, weights=weights))
        check(ccce.MajorityVote(weights), np.einsum("nmc,m->nc", oracles.votes(P), weights))
        check(ccce.BordaCount(weights), oracles.borda(P, weights))
    check(ccce.MajorityVote("fit"), oracles.fitted_vote(P_fit, y, P), partial(softmax, axis=1))
    check(ccce.NaiveBayes(), oracles.naive_bayes(P_fit, y, P))
    counts = oracles.knowledge_space_counts(P_fit, y, P)
    check(ccce.BehaviorKnowledgeSpace(), oracles.normalise(counts), smoothed(counts))
    pool = ccce.LogPool()
    check(pool, lambda: softmax(oracles.log_product(P, pool.weights_) + pool.bias_, axis=1))
    for kind in ("sugeno", "choquet"):
        for fuzzy in ccce.FuzzyIntegral(kind), ccce.FuzzyIntegral(kind, density_sum=None):
            check(fuzzy, lambda f=fuzzy: oracles.fuzzy_integral(P, f.densities_, f.lambda_, f.integral))
    means = oracles.class_means(P_fit, y)
    for name in ("euclidean", "N", "S2", "S3"):
        templates = ccce.DecisionTemplates(name)
        check(
            templates,
            oracles.similarity(P, means, name),
            lambda s, t=templates: softmax(s / t.temperature_, 1),
        )
    close(ccce.DempsterShafer().fit(given_fit, y).supports(given_rows), oracles.dempster_shafer(P, means))


def test_worked_templates():
    templates = np.array([[[0.6, 0.4], [0.8, 0.2], [0.5, 0.5]], [[0.3, 0.7], [0.4, 0.6], [0.1, 0.9]]])
    profile = np.array([[[0.3, 0.7], [0.6, 0.4], [0.5, 0.5]]])
    for name, expected in {
        "templates-N": [0.9567, 0.9333],
        "templates-S2": [0.8333, 0.8],
        "templates-S3": [0.5, 0.5333],
        "dempster-shafer": [0.5558, 0.4442],
    }.items():
        assert_allclose(make(name).fit(templates, [0, 1]).supports(profile)[0], expected, atol=5e-5)


@pytest.mark.parametrize(("kind", "expected"), [("sugeno", 0.5), ("choquet", 0.425289)])
def test_worked_fuzzy_integral(kind, expected):
    scores = np.array([[0.1, 0.7, 0.5]] * 2)
    fuzzy = ccce.FuzzyIntegral(kind, densities=[0.34, 0.32, 0.33]).fit(scores, [0, 1])
    assert fuzzy.lambda_ == pytest.approx(0.030516, abs=1e-6)
    assert fuzzy.supports(scores)[0, 1] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("densities", [[0.2, 0.1, 0.05], [0.9] * 20, [0.5, 0.5], [1, 0.3], [0, 0.4], [0.3]])
def test_fuzzy_measure_of_all_models_is_one(densities):
    P = np.ones((2, len(densities), 2))
    close(ccce.FuzzyIntegral("choquet", densities=densities).fit(P, [0, 1]).supports(P), 1)


def test_worked_fixed_rules():
    P = np.array([[[0.1, 0.5, 0.4], [0, 0, 1], [0.4, 0.3, 0.4], [0.2, 0.7, 0.1], [0.1, 0.8, 0.2]]])
    for rule, expected in {
        "mean": [0.16, 0.46, 0.42],
        "min": [0, 0, 0.1],
        "max": [0.4, 0.8, 1],
        "median": [0.1, 0.5, 0.4],
        "product": [0, 0, 0.0032],
    }.items():
        assert_allclose(ccce.FixedRule(rule, classes=[0, 1, 2]).fit(P, [0]).supports(P)[0], expected)


def test_worked_naive_bayes():
    confusions = np.array([[[6, 2, 0], [1, 8, 0], [1, 0, 2]], [[4, 3, 1], [3, 5, 1], [0, 0, 3]]])
    votes = [np.repeat(np.tile([0, 1, 2], 3), matrix.ravel()) for matrix in confusions]
    bayes = ccce.NaiveBayes().fit(ccce.stack_outputs(votes, "label"), np.repeat([0, 1, 2], [8, 9, 3]))
    assert_array_equal(bayes.confusions_, confusions)
    assert_allclose(bayes.predict_proba(np.eye(3)[None, [1, 0]])[0], [0.2837, 0.7103, 0.0059], atol=5e-5)


def test_vetoes():
    P = np.array([[[1.0, 0], [0, 1]]] * 2)
    for rule in ("min", "product"):
        combiner = ccce.FixedRule(rule).fit(P, [0, 1])
        assert_array_equal(combiner.supports(P), 0)
        assert_array_equal(combiner.predict_proba(P), 0.5)
    P = np.array([[[0.01, 0.99]] * 9 + [[1, 0]]] * 2)
    assert_array_equal(ccce.FixedRule("product").fit(P, [0, 1]).predict(P), 1)


@pytest.mark.parametrize("loss", ["log_loss", "error"])
def test_greedy_selection_follows_its_definition(variant, loss):
    P, y = profiles(300, 5)
    bag, history = [], []
    for _ in range(25):
        means = [P[:, [*bag, model]].mean(axis=1) for model in range(5)]
        if loss == "log_loss":
            losses = [-np.log(mean[np.arange(300), y]).mean() for mean in means]
        else:
            losses = [(mean.argmax(axis=1) != y).mean() for mean in means]
        bag.append(min(range(5), key=lambda model: (round(losses[model], 6), model not in bag)))
        history.append(round(losses[bag[-1]], 6))
    kept = bag[: np.argmin(history) + 1]
    close(ccce.GreedySelection(loss=loss).fit(P, y).weights_, np.bincount(kept, minlength=5) / len(kept))


def test_log_pool_ignores_a_contrary_model_instead_of_inverting_it():
    P, y = profiles(2000, 3, 2)
    P[:, 2] = P[:, 2, ::-1]
    weights = ccce.LogPool().fit(P, y).weights_
    assert weights[0] > weights[1] > weights[2] == 0


@pytest.mark.parametrize("name", ["templates-euclidean", "dempster-shafer"])
def test_template_probabilities_are_calibrated(name):
    P, y = profiles(3000, 4, 10)
    probabilities = make(name).fit(P, y).predict_proba(P)
    assert probabilities.max(axis=1).mean() == pytest.approx((probabilities.argmax(1) == y).mean(), abs=0.02)


def test_sorting_networks_sort(rng):
    for size in [*range(1, 40), 97, 200]:
        keys = rng.random((size, 50))
        expected = np.sort(keys, axis=0)
        for pair in sorting_network(size):
            keys[pair] = np.sort(keys[pair], axis=0)
        assert_array_equal(keys, expected)


HARD_VOTES = ["vote", "fitted-vote", "naive-bayes", "knowledge-space"]


@pytest.mark.parametrize("name", HARD_VOTES)
@pytest.mark.parametrize("sure_of", [0, 1])
def test_models_that_cannot_tell_leave_it_to_one_that_can(variant, name, sure_of):
    row = np.array([[[0.5, 0.5]] * 3 + [np.eye(2)[sure_of]]])
    assert make(name).fit(*profiles(n_classes=2)).predict(row) == sure_of


@pytest.mark.parametrize("name", [*HARD_VOTES, "sugeno", "borda", "greedy"])
@pytest.mark.parametrize("n_classes", [2, 3, 9])
def test_ties_favour_no_class(name, n_classes):
    P, y = profiles(300, 4, n_classes, coarse=True)
    options = {"loss": "error"} if name == "greedy" else {}
    mirrored = make(name, **options).fit(P[:, :, ::-1], n_classes - 1 - y).predict_proba(P[:, :, ::-1])
    assert_allclose(mirrored[:, ::-1], make(name, **options).fit(P, y).predict_proba(P), atol=1e-9)


def test_naive_bayes_over_many_classes_holds_its_table_once(tmp_path, monkeypatch):
    P, y, table_bytes = np.eye(1500, dtype=np.float32)[:, None], np.arange(1500), 8 * 1500**2
    monkeypatch.setattr(_summary, "MOST_VALUES", 0)  # its rows do not grow with the table
    monkeypatch.setattr(_summary, "FEWEST_ROWS", 32)
    bayes = ccce.NaiveBayes()
    assert peak_bytes(lambda: bayes.fit(P, y)) < 1.1 * table_bytes
    assert peak_bytes(lambda: bayes.save(tmp_path / "model")) < 0.1 * table_bytes
    assert peak_bytes(lambda: ccce.load(tmp_path / "model")) < 1.1 * table_bytes
    assert_array_equal(bayes.confusions_[0], np.eye(1500))
