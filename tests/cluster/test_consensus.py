import numpy as np
import pandas as pd
import pytest
from cluster import oracles
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

import ccce
from ccce import consensus
from ccce.cluster import _consensus, partition_ensemble
from ccce.metrics import misclassified


def noisy_partitions(n_rows, n_partitions, n_labels, seed=0):
    rng = np.random.default_rng(seed)
    noise = rng.integers(n_labels, size=(n_rows, n_partitions))
    return np.where(rng.random(noise.shape) < 0.3, noise, rng.integers(n_labels, size=(n_rows, 1)))


@given(st.integers(1, 40), st.integers(1, 6), st.integers(1, 12), st.booleans(), st.integers(0, 99))
def test_each_merge_joins_two_closest_clusters(variant, n_rows, n_partitions, n_labels, weighted, seed):
    partitions = noisy_partitions(n_rows, n_partitions, n_labels, seed)
    weights = np.random.default_rng(seed).random(n_partitions) if weighted else np.ones(n_partitions)
    together = oracles.co_association(partitions, weights)
    signatures, labels = np.unique(partitions, axis=0, return_inverse=True)
    assert_array_equal(consensus(partitions, weights, n_rows + 1), labels)
    for n_clusters in range(len(signatures) - 1, 0, -1):
        members = labels == np.arange(n_clusters + 1)[:, None]
        members = members / members.sum(axis=1, keepdims=True)
        similarities = members @ together @ members.T - 9 * np.eye(n_clusters + 1)
        coarser = consensus(partitions, weights, n_clusters)
        parents = coarser[members.argmax(axis=1)]
        assert_array_equal(parents[labels], coarser)
        first, second = np.flatnonzero(parents == np.bincount(parents).argmax())
        assert similarities[first, second] == pytest.approx(similarities.max(), abs=1e-8)
        labels = coarser


@given(st.integers(1, 150), st.integers(1, 20), st.integers(2, 12), st.integers(0, 99))
def test_the_matrix_and_the_lists_merge_alike(variant, monkeypatch, n_rows, n_partitions, n_labels, seed):
    rng, found = np.random.default_rng(seed), []
    partitions, says = (
        noisy_partitions(n_rows, n_partitions, n_labels, seed),
        rng.integers(1, 4, n_partitions),
    )
    masses = rng.integers(1, 4, n_rows)
    for with_matrix in False, True:
        monkeypatch.setattr(_consensus, "_matrix_pays", lambda *_, answer=with_matrix: answer)
        found.append([consensus(partitions, says, k, sample_weight=masses) for k in (None, 2, 7, 30)])
    assert_array_equal(*found)


@pytest.mark.parametrize("seed", range(5))
def test_the_cut_has_the_longest_life(seed):
    partitions, weights = noisy_partitions(150, 9, 4, seed), np.random.default_rng(seed).random(9)
    distances = squareform((1 - oracles.co_association(partitions, weights)).round(14), checks=False)
    tree = hierarchy.linkage(distances, "average")
    expected = hierarchy.cut_tree(tree, 149 - np.diff(tree[:, 2]).argmax()).ravel()
    assert misclassified(expected, consensus(partitions, weights)) == 0


@given(st.integers(2, 400), st.integers(1, 6), st.integers(2, 60), st.integers(0, 99))
def test_single_linkage_has_the_dense_levels(variant, n_rows, n_partitions, n_labels, seed):
    partitions = noisy_partitions(n_rows, n_partitions, n_labels, seed)
    weights = np.random.default_rng(seed).integers(1, 4, n_partitions).astype(float)
    tree = hierarchy.linkage(squareform(1 - oracles.co_association(partitions, weights)), "single")
    for height in np.unique(tree[:, 2]):
        expected = hierarchy.fcluster(tree, height, "distance")
        assert misclassified(expected, consensus(partitions, weights, expected.max(), linkage="single")) == 0


@pytest.mark.parametrize("n_clusters", [None, 2, 5, 11])
def test_row_order_never_matters_among_ties(n_clusters, rng):
    partitions = rng.integers(5, size=(200, 2))
    order = rng.permutation(200)
    assert_array_equal(
        consensus(partitions[order], None, n_clusters), consensus(partitions, None, n_clusters)[order]
    )


@pytest.mark.parametrize("n_clusters", [None, 7])
@pytest.mark.parametrize("scale", [1, 0.1, 1e307])
def test_weights_equal_repetition_at_any_scale(n_clusters, scale, rng):
    partitions, repeats, says = noisy_partitions(80, 4, 4), rng.integers(0, 4, 80), np.array([2, 0, 1, 3])
    weighted = consensus(partitions, says * scale, n_clusters, sample_weight=repeats * scale)
    repeated = consensus(partitions.repeat(repeats, axis=0).repeat(says, axis=1), None, n_clusters)
    assert_array_equal(weighted.repeat(repeats), repeated)


def test_a_weightless_row_joins_its_closest_cluster():
    partitions = [[0, 0, 0], [0, 0, 0], [1, 1, 1], [1, 1, 1], [1, 1, 7], [0, 0, 1]]
    assert consensus(partitions, sample_weight=[1, 1, 1, 1, 0, 0]).tolist() == [0, 0, 1, 1, 1, 0]


def test_a_heavy_partition_wins(rng):
    partitions = rng.integers(4, size=(300, 4))
    assert_array_equal(consensus(partitions, [7, 1, 1, 1]), partitions[:, 0])


@pytest.mark.parametrize(
    "recode",
    [lambda p: p - 2, lambda p: p * 2**40, lambda p: p * 10**8, lambda p: p / 2, np.asfortranarray]
    + [lambda p, dtype=dtype: p.astype(dtype) for dtype in (str, object, ">i4", np.uint64)],
)
def test_labels_of_any_kind(recode):
    partitions = noisy_partitions(60, 4, 5)
    assert_array_equal(consensus(recode(partitions)), consensus(partitions))


def test_degenerate_inputs():
    assert consensus(np.zeros((0, 3), int)).tolist() == []
    assert consensus([[4, 2]] * 3).tolist() == [0, 0, 0]
    assert consensus([[5], [3], [5]]).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1],), "shape"),
        (([[0, np.nan], [1, 0]],), "Partition 1 has missing"),
        (([[0, None], [1, 0]],), "Partition 1 has missing"),
        (([[0, 1]], [1]), "2 weights"),
        (([[0, 1]], [0, 0]), "all zero"),
        (([[0, 1]], None, 0), "n_clusters"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        consensus(*arguments)


def test_too_many_signatures_are_refused(monkeypatch):
    monkeypatch.setattr(_consensus, "MOST_WORK", 1e4)
    with pytest.raises(ValueError, match="distinct signatures, too many"):
        consensus(noisy_partitions(500, 8, 4))


@pytest.mark.parametrize("n_rows", [50, 3000])
def test_a_partition_depends_on_neither_threads_nor_later_counts(n_rows):
    X = oracles.blobs(n_rows, 6, 5)
    many, few = (
        partition_ensemble(
            X, counts, seeder=ccce.GreedyCoreset(), random_state=np.random.RandomState(0), n_jobs=n_jobs
        )
        for counts, n_jobs in (([4, 4, 9, 30], 2), ([4, 4, 9], 1))
    )
    assert_array_equal(many[:, :3], few)
    assert (many.max(axis=0) + 1).tolist() == [4, 4, 9, 30]


def test_partitions_of_few_distinct_rows():
    X = np.array([[0.1], [0.7], [0.1], [0.7], [0.1]])
    for column in partition_ensemble(X, [2, 4, 9], seeder="auto", random_state=0).T:
        assert misclassified([0, 1, 0, 1, 0], column) == 0


def test_consensus_clustering_follows_bent_shapes():
    X, y = ccce.datasets.make_cassini(600, random_state=0)
    model = ccce.ConsensusClustering(3, random_state=0).fit(X)
    assert misclassified(y, model.labels_) == 0
    assert model.n_clusters_ == 3
    assert misclassified(y, ccce.KMeans(3, random_state=0).fit_predict(X)) > 20


def test_the_default_linkage_suits_both_spirals_and_overlapping_clusters():
    arms, turns = np.arange(450) % 3, np.linspace(1, 40, 450) ** 0.5
    points = (1 + turns) * np.exp(1j * (turns + 2 * np.pi / 3 * arms))
    spirals = np.c_[points.real, points.imag]
    assert misclassified(arms, ccce.ConsensusClustering(3, random_state=0).fit_predict(spirals)) == 0
    X, y = ccce.datasets.make_gaussian_mixture(800, 8, 5, separation=5, random_state=1)
    assert misclassified(y, ccce.ConsensusClustering(5, random_state=0).fit_predict(X)) < 40


@pytest.mark.parametrize("linkage", ["average", "single"])
@pytest.mark.parametrize("n_labels", [3, 30])
def test_threads_and_shards_change_no_label(linkage, n_labels, rng, shared_out, monkeypatch):
    monkeypatch.setattr(_consensus, "_MOST_MATRIX_ROWS", 0)
    partitions = rng.integers(n_labels, size=(800, 70)).repeat(2, axis=0)[rng.permutation(1600)]
    weights = rng.integers(0, 3, 1600)

    def cuts(n_jobs):
        options = {"linkage": linkage, "sample_weight": weights, "n_jobs": n_jobs}
        return [consensus(partitions, n_clusters=n_clusters, **options) for n_clusters in (5, 200)]

    monkeypatch.setattr(_consensus, "_SHARD_VISITS", np.inf)
    whole = cuts(1)
    monkeypatch.setattr(_consensus, "_SHARD_VISITS", 1)
    monkeypatch.setattr(_consensus, "_HASHED_VALUES", 50_000)
    for n_jobs in (1, 2, 8):
        assert_array_equal(cuts(n_jobs), whole)
    assert {"Linkage", "_find_signatures"} <= shared_out


@pytest.mark.parametrize("hold", [np.asarray, np.ndarray.tolist, pd.Series])
def test_a_list_of_partitions_is_not_taken_for_a_few_rows(hold):
    table = noisy_partitions(400, 3, 4)
    with pytest.raises(ValueError, match="column_stack"):
        consensus([hold(column) for column in table.T])
    assert_array_equal(consensus([hold(row) for row in table]), consensus(table))


def test_stragglers_do_not_hide_cassinis_three_clusters():
    X, y = ccce.datasets.make_cassini(random_state=0)
    fits = [ccce.ConsensusClustering(random_state=seed).fit(X) for seed in range(10)]
    assert sum(fit.n_clusters_ == 3 and ccce.metrics.misclassified(y, fit.labels_) == 0 for fit in fits) >= 8
