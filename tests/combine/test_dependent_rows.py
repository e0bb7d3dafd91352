"""Rows that share their noise must not vouch for each other, whether or not `groups` names them."""

import numpy as np
import pandas as pd
import pytest
from combine import hard_cases
from combine.examples import every_combiner, make, profiles
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss, recall_score, roc_auc_score

import ccce
from ccce import _kernels
from ccce._utils.threads import Workers
from ccce.combine._statistics import LabelledProfiles
from ccce.combine.soft._votes import Space

P, Y = profiles()
GROUPS = np.arange(120) // 4
# Where the plain mean is the best answer there is, a fit can only tie with it. This is a standard error.
ERROR_NOISE = 0.007


@pytest.mark.parametrize("case", hard_cases.CASES)
def test_the_default_is_no_worse_than_the_plain_mean(case):
    scores = [
        [((answer.argmax(axis=1) != y).mean(), log_loss(y, answer)) for answer in answers]
        for *answers, y in map(hard_cases.CASES[case], range(3))
    ]
    (error, loss), (mean_error, mean_loss) = np.mean(scores, axis=0)
    assert error < mean_error + ERROR_NOISE
    assert loss < 1.01 * mean_loss


def test_a_class_in_one_group_is_still_found():
    answer, mean, y = hard_cases.CASES["ensemble, a class in one group"](0)
    ours, plain = (recall_score(y, each.argmax(axis=1), average=None)[3] for each in (answer, mean))
    assert ours > plain - 0.02


@pytest.mark.parametrize("combiner", [ccce.SoftCCCE(random_state=0), ccce.LogPool()], ids=repr)
def test_a_rare_class_is_ranked_and_predicted_at_its_rate(combiner):
    answer, mean, y = hard_cases.rare_class(0, combiner=combiner)
    assert roc_auc_score(y == 2, answer[:, 2]) > roc_auc_score(y == 2, mean[:, 2]) - 0.005
    assert answer[:, 2].mean() == pytest.approx(0.001, rel=0.4)


@pytest.mark.parametrize("order", ["shuffled", "by label"])
def test_independent_rows_are_left_out_one_at_a_time(order, rng):
    X, y = profiles(3000)
    rows = np.argsort(y) if order == "by label" else np.arange(3000)
    space = Space.of(LabelledProfiles(X[rows], y[rows].astype(np.int32), np.ones(3000)), rng, Workers(1))
    assert len(set(space.units)) == 3000


@every_combiner
def test_groups_may_have_any_names(name):
    expected = make(name).fit(P, Y, groups=GROUPS).predict_proba(P)
    text = pd.Series([f"customer {99 - group}" for group in GROUPS])
    for groups in text, text.astype("category"), GROUPS[:, None] * -1.5, pd.to_datetime(GROUPS, unit="D"):
        assert_array_equal(make(name).fit(P, Y, groups=groups).predict_proba(P), expected)


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        (GROUPS[1:], "119 values"),
        (np.ones((120, 2)), "one value a row"),
        ([None, *GROUPS[1:]], "missing"),
        (pd.to_datetime([None, *GROUPS[1:]]), "missing"),
    ],
)
def test_bad_groups_name_their_cause(groups, cause):
    with pytest.raises(ValueError, match=cause):
        ccce.SoftCCCE().fit(P, Y, groups=groups)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_stackers_own_folds_keep_groups_whole():
    stacking = ccce.Stacking(LogisticRegressionCV(Cs=2, cv=3)).fit(P, Y, groups=GROUPS)
    assert len(stacking.estimator_.cv) == 3
    assert not any(set(GROUPS[train]) & set(GROUPS[test]) for train, test in stacking.estimator_.cv)


def test_ccce_chooses_alpha_on_whole_groups(rng):
    X, y = rng.dirichlet([1, 1], (12, 3)).repeat(10, axis=0), (np.arange(12) % 2).repeat(10)
    scores = [
        max(ccce.CCCE(random_state=0).fit(X, y, groups=groups).alpha_scores_.values())
        for groups in (None, np.arange(120) // 10)
    ]
    assert scores[1] < scores[0] - 0.15


@given(n_rows=st.sampled_from([1, 2, 63, 64, 65, 150]), width=st.sampled_from([16, 48]))
def test_links_are_each_buckets_minimum_spanning_tree(variant, n_rows, width):
    neighbours, rng = _kernels.compiled("neighbours", "f32", variant), np.random.default_rng(0)
    points, given_rows = rng.random((n_rows, width), np.float32), rng.permutation(n_rows).astype(np.int32)
    rows, partners, lengths = given_rows.copy(), np.empty(n_rows, np.int32), np.empty(n_rows, np.float32)
    neighbours.span(points, rows, partners, lengths)
    for start in range(0, n_rows - 1, neighbours.bucket_rows):
        bucket, links = (
            given_rows[start:][: neighbours.bucket_rows],
            slice(start + 1, start + neighbours.bucket_rows),
        )
        squared = pdist(points[bucket], "sqeuclidean")
        tree = minimum_spanning_tree(squareform(squared)).tocoo()
        found = set(map(frozenset, zip(rows[links], partners[links], strict=True)))
        assert found == set(map(frozenset, zip(bucket[tree.row], bucket[tree.col], strict=True)))
        assert_allclose(np.sort(lengths[links]), np.sort(tree.data) / squared.mean(), rtol=1e-5)


@given(n_links=st.integers(0, 60))
def test_joined_units_are_connected_components_up_to_a_size(variant, n_links):
    neighbours = _kernels.compiled("neighbours", "f32", variant)
    links = np.random.default_rng(n_links).integers(50, size=(n_links, 2), dtype=np.int32)
    components = connected_components(coo_array((np.ones(n_links), links.T), shape=(50, 50)), directed=False)[
        1
    ]
    units, small = np.arange(50, dtype=np.int32), np.arange(50, dtype=np.int32)
    neighbours.join(units, links, 50)
    neighbours.join(small, links, 4)
    assert_array_equal(np.unique(units, return_inverse=True)[1], components)
    assert np.bincount(small).max() <= 4
    assert_array_equal(units[small], units)
