"""SoftCCCE's kernels against their oracles, and what it must and must not learn."""

import numpy as np
import pytest
from combine import oracles
from combine.examples import profiles, with_gaps
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax
from sklearn.base import clone
from sklearn.metrics import log_loss

import ccce
from ccce._kernels.combine import confusions, forest
from ccce._kernels.common.distinct_rows import distinct_rows
from ccce._utils.threads import Workers
from ccce.combine import _pool, _softmax
from ccce.combine._sampling import draw, sampling_rates
from ccce.combine.soft import _votes
from ccce.serving._layout import build_voter


def arrays_of(combiner):
    return combiner.scorer()._record.rules[0].arrays


@settings(max_examples=20)
@given(
    n_models=st.sampled_from([1, 3, 8, 9]),
    n_classes=st.sampled_from([2, 3, 8, 9, 16, 17]),
    n_templates=st.sampled_from([1, 15, 17, 64, 65]),
    n_trees=st.sampled_from([2, 4, 6, 18]),
    coarse=st.booleans(),
    gaps=st.booleans(),
)
def test_scoring_equals_its_oracle(
    variant, n_models, n_classes, n_templates, n_trees, coarse, gaps, monkeypatch
):
    monkeypatch.setattr(ccce.SoftCCCE, "_needs_fallbacks", False)
    X, y = profiles(150, n_models, n_classes, coarse=coarse)
    P = profiles(20, n_models, n_classes, seed=1, coarse=coarse)[0]
    if gaps:
        X, P = with_gaps(X), with_gaps(P, 0.5)
        X[y == 0, 1:2] = np.nan
    combiner = ccce.SoftCCCE(n_templates, n_trees=n_trees, random_state=0, missing="fallback").fit(X, y)
    assert_allclose(combiner.predict_proba(P), oracles.soft(P, arrays_of(combiner)), atol=2e-5)


@given(
    n_rows=st.sampled_from([1, 7, 8, 9, 63, 64, 65, 200]),
    n_classes=st.integers(1, 5),
    n_terms=st.integers(1, 4),
    n_features=st.integers(0, 2),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_loss_and_gradient_equal_their_oracle(variant, n_rows, n_classes, n_terms, n_features, dtype):
    rng = np.random.default_rng(0)
    terms = rng.normal(0, 3, (n_rows, n_classes, n_terms)).astype(dtype)
    features, y = rng.normal(size=(n_rows, n_features)), rng.integers(n_classes, size=n_rows)
    weights, shared, matrix = (
        rng.random(n_rows),
        rng.normal(size=n_terms),
        rng.normal(size=(n_classes, n_features)),
    )
    regression = _softmax.SoftmaxRegression(
        lambda rows: (terms[rows], features[rows]), y, weights, Workers(1)
    )
    loss, gradient = regression.loss_and_gradient(np.append(shared, matrix))

    logits = terms @ shared + features @ matrix.T
    errors = weights[:, None] * (softmax(logits, axis=1) - np.eye(n_classes)[y])
    tolerance = dict.fromkeys(("rtol", "atol"), 1e-4 if dtype == np.float32 else 1e-11)
    assert_allclose(loss, -weights @ log_softmax(logits, axis=1)[np.arange(n_rows), y], **tolerance)
    assert_allclose(
        gradient, np.append(np.einsum("nc,nck->k", errors, terms), errors.T @ features), **tolerance
    )


@pytest.mark.parametrize("width", [16, 48, 64])
def test_a_tree_counts_all_rows_and_leaves_each_held_out_unit_out(variant, width, rng):
    points = rng.random((300, width), np.float32)
    y = np.tile(np.arange(150) // 50, 2).astype(np.int32)
    points[:, width // 2] = y / 2
    weights = rng.uniform(0.5, 2, 300).astype(np.float32)
    nodes, shares, votes = (
        np.empty((99, 3), np.int32),
        np.empty((50, 3), np.float32),
        np.zeros((300, 3), np.float32),
    )
    rows = np.arange(300, dtype=np.int32)
    units = rows // 4
    n_nodes = forest.grow(points, y, weights, units, rows, 150, 16, 2, 1.0, 7, nodes, shares, votes)

    features, thresholds, jumps = nodes[:n_nodes].T
    leaves = np.array(
        [oracles.leaf_of(point, features, thresholds.view(np.float32), jumps) for point in points]
    )
    own = np.eye(3)[y] * weights[:, None]
    counts = np.eye(n_nodes // 2 + 1)[leaves].T @ own
    assert_allclose(shares[: len(counts)], oracles.normalise(counts), atol=1e-6)
    together = (units[:, None] == units) & (leaves[:, None] == leaves) & (rows >= 150)
    others = counts[leaves] - together @ own
    assert_allclose(votes[150:], oracles.normalise(others)[150:], atol=1e-5)
    assert_array_equal(votes[:150], 0)
    assert (features[0], n_nodes) == (width // 2, 5)  # the Gini gain finds the one feature that tells


def test_every_feature_of_a_wide_profile_is_tried_as_often(variant, rng):
    y = np.arange(64, dtype=np.int32) // 32
    points, ones, rows = (
        rng.random((64, 160), np.float32),
        np.ones(64, np.float32),
        np.arange(64, dtype=np.int32),
    )
    nodes, shares, votes = (
        np.empty((3, 3), np.int32),
        np.empty((2, 2), np.float32),
        np.zeros((64, 2), np.float32),
    )
    points[:] = y[:, None]
    chosen = []
    for seed in rng.integers(2**63, size=2000).tolist():
        forest.grow(points, y, ones, rows, rows.copy(), 64, 1, 2, 0.2, seed, nodes, shares, votes)
        chosen.append(nodes[0, 0] // 16)
    assert_allclose(np.bincount(chosen), 200, rtol=0.25)


@given(n_classes=st.sampled_from([2, 3, 8, 9, 17]), unit_rows=st.sampled_from([1, 7]))
def test_confusions_equal_their_oracle_and_leave_each_unit_out(variant, n_classes, unit_rows):
    rng = np.random.default_rng(0)
    chosen, y = (
        rng.integers(-1, n_classes, (40, 3), np.int32),
        rng.integers(n_classes, size=40, dtype=np.int32),
    )
    weights, units = rng.uniform(0.5, 2, 40), (rng.permutation(40) // unit_rows).astype(np.int32)
    usual = (weights @ (chosen == y[:, None]).sum(axis=1) + 1) / (weights @ (chosen >= 0).sum(axis=1) + 2)
    counts = confusions.Confusions(chosen, y, weights, n_classes, 1.5, 2)
    left_out = counts.left_out(units, np.argsort(units).astype(np.int32))
    assert_allclose(
        counts.log_chances(), oracles.confusion_logs(chosen, y, weights, n_classes, 1.5, 2, usual)
    )
    for row, cast in enumerate(chosen):
        logs = oracles.confusion_logs(chosen, y, weights * (units != units[row]), n_classes, 1.5, 2, usual)
        assert_allclose(left_out[row], logs[cast >= 0, cast[cast >= 0]].sum(axis=0), atol=1e-12)


@pytest.mark.parametrize(("unit_rows", "gaps"), [(1, False), (4, False), (4, True)])
def test_the_template_vote_leaves_each_unit_out(variant, unit_rows, gaps, rng):
    points, groups = rng.random((60, 6), np.float32), np.append(np.arange(59) // 3, 20).astype(np.int32)
    classes, prior = np.arange(21) // 7, np.full(3, 1 / 3)
    arrays = {
        "scale": np.ones(6, np.float32),
        "templates": oracles.class_means(points, groups),
        "template_classes": classes,
        "template_sizes": np.bincount(groups).astype(np.float32),
        "prior": prior,
        "bandwidth": 0.1,
    }
    rows = np.arange(60, dtype=np.int32)
    units, absent = rows // unit_rows, (rows[:, None] % 3 == np.arange(2)) & gaps
    votes, nearest, least = np.empty((60, 3)), np.empty(60, np.int32), np.empty(60, np.float32)
    build_voter(arrays).vote_left_out(
        points, absent.view(np.uint8), units, groups, np.ones(60, np.float32), rows, votes, nearest, least
    )
    for row in rows:
        others, present = units != units[row], ~absent[row].repeat(3)
        kept, sizes = np.unique(groups[others], return_counts=True)
        squared = 6 * ((points[row] - oracles.class_means(points[others], groups[others])) ** 2)[
            :, present
        ].mean(1)
        expected = oracles.template_vote(squared[None], sizes, classes[kept], prior, 0.1)[0]
        assert_allclose(votes[row], expected, atol=1e-5)
        assert (nearest[row], least[row]) == (kept[squared.argmin()], pytest.approx(squared.min(), abs=1e-5))


@given(n_rows=st.integers(1, 70), width=st.integers(1, 9))
def test_copies_are_grouped(variant, n_rows, width):
    keys = np.random.default_rng(0).integers(-1, 1, (n_rows, width), np.int32)
    first, group = distinct_rows(keys)
    assert_array_equal(first, np.sort(np.unique(keys, axis=0, return_index=True)[1]))
    assert_array_equal(keys[first][group], keys)


@pytest.mark.parametrize("copies", [1, 3, 20])
def test_memorised_votes_earn_no_trust(copies, rng):
    P, new = (rng.dirichlet([5, 5], (n_rows, 4)) for n_rows in (150, 2000))
    y = rng.integers(2, size=150)
    combiner = ccce.SoftCCCE(random_state=0).fit(P.repeat(copies, axis=0), y.repeat(copies))
    assert log_loss(rng.integers(2, size=2000), combiner.predict_proba(new)) < 0.76


def test_learns_an_interaction_of_hard_votes(rng):
    votes = rng.integers(2, size=(300, 2)).astype(float)
    y = votes[:, 0] != votes[:, 1]
    assert ccce.SoftCCCE(random_state=0).fit(votes, y).score(votes, y) == 1


def test_beats_the_average_and_stays_near_it_with_few_rows():
    (P, y), (new, new_y) = profiles(2000, 5, 4), profiles(2000, 5, 4, seed=1)
    learned = ccce.SoftCCCE(random_state=0).fit(P, y).predict_proba(new)
    assert log_loss(new_y, learned) < 0.6 * log_loss(new_y, new.mean(axis=1))
    barely = ccce.SoftCCCE(random_state=0, classes=range(4)).fit(P[:3], y[:3]).predict_proba(new)
    assert abs(barely - new.mean(axis=1)).mean() < 0.03


@pytest.mark.parametrize("combiner", [ccce.SoftCCCE(random_state=0), ccce.LogPool()], ids=repr)
def test_a_class_without_rows_is_learned_like_the_others(combiner):
    (P, y), (new, new_y) = profiles(600, 4, 4), profiles(2000, 4, 4, seed=1)
    answer = clone(combiner).set_params(classes=range(4)).fit(P[y != 2], y[y != 2]).predict_proba(new)
    assert log_loss(new_y, answer) < 0.7 * log_loss(new_y, new.mean(axis=1))  # where it was only left out
    assert answer[new_y != 2, 2].mean() < 0.3 * new[new_y != 2, :, 2].mean()  # where it never occurs


def test_the_models_order_does_not_matter(rng):
    """Only an interaction of two among 60 models tells the label."""
    P = rng.random((3000, 60))
    errors = []
    for first in 0, 30, 58:
        y = (P[:, first] > 0.3) & (P[:, first + 1] > 0.3)
        errors.append(1 - ccce.SoftCCCE(0, random_state=0).fit(P[:1500], y[:1500]).score(P[1500:], y[1500:]))
    assert max(errors) < min(errors) + 0.025


def test_explanations_show_the_shares_of_the_rows_nearest_to_a_template(rng):
    y = rng.random(6000) < 0.03
    P = 1 / (1 + np.exp(3.5 - rng.normal(size=(6000, 3)) - 0.5 * y[:, None]))
    why = ccce.SoftCCCE(random_state=0).fit(P, y).explain(P, n_templates=1)
    for template in np.flatnonzero(np.bincount(why.templates[:, 0]) > 100):
        rows = why.templates[:, 0] == template
        assert_allclose(why.template_supports[rows, 0, 1], y[rows].mean(), atol=0.04)
    assert why.template_supports[:, 0, 1].mean() == pytest.approx(y.mean(), abs=0.003)


@pytest.mark.parametrize(
    ("n_classes", "n_templates", "n_trees"), [(70, 64, 64), (3, 0, 8), (3, 8, 0), (3, 0, 0)]
)
def test_without_votes(n_classes, n_templates, n_trees):
    P, y = profiles(350, 3, n_classes)
    combiner = ccce.SoftCCCE(n_templates, n_trees=n_trees, random_state=0).fit(P, y)
    why = combiner.explain(P)
    assert_allclose(softmax(why.base + why.contributions.sum(axis=1), axis=1), why.probabilities)
    used = why.contributions[:, -3:-1].any(axis=(0, 2)).tolist()
    assert used == [n_templates > 0 and n_classes < 65, n_trees > 0 and n_classes < 65]
    assert log_loss(y, why.probabilities) < log_loss(y, P.mean(axis=1))


def test_a_sample_fits_as_well_at_any_thread_count(monkeypatch):
    (P, y), (new, new_y) = profiles(8000), profiles(3000, seed=1)
    whole = log_loss(new_y, ccce.SoftCCCE(random_state=0).fit(P, y).predict_proba(new))
    for module, name, value in (
        (_pool, "MAX_ROWS", 4000),
        (_softmax, "BLOCK_VALUES", 1 << 14),
        (_votes, "TEMPLATE_ROWS", 1000),
        (_votes, "BLOCK_VALUES", 1 << 12),
    ):
        monkeypatch.setattr(module, name, value)
    answers = [
        ccce.SoftCCCE(random_state=0, n_jobs=n_jobs).fit(P, y).predict_proba(new) for n_jobs in (1, 2, 8)
    ]
    assert log_loss(new_y, answers[0]) < 1.05 * whole
    assert_array_equal(answers[1:], [answers[0]] * 2)


def test_a_sample_keeps_rare_classes_and_the_weight_of_each(rng):
    y = np.repeat([0, 1, 3], [100_000, 5000, 12])
    kept, weights = draw(y, np.ones(len(y)), sampling_rates(np.bincount(y), np.bincount(y), 2000), rng)
    assert len(kept) == pytest.approx(2000, rel=0.1)
    assert np.count_nonzero(y[kept] == 3) == 12
    assert_allclose(np.bincount(y[kept], weights), np.bincount(y), rtol=0.1)
