import itertools
import pickle

import numpy as np
import pytest
import sklearn.cluster
from cluster import oracles
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

import ccce
from ccce._kernels.cluster import chains
from ccce._utils.threads import Workers
from ccce.cluster._points import Points
from ccce.cluster.seeding._coreset import draw_coreset
from ccce.cluster.seeding._seed_set import start_seeds

SEEDERS = [
    ccce.RandomRows(),
    ccce.KMeansPlusPlus(),
    ccce.KMeansPlusPlus(1),
    ccce.KMeansPlusPlus(start="farthest_pair"),
    ccce.GreedyCoreset(),
    ccce.KMC2(),
    ccce.KMC2(1),
    ccce.AFKMC2(),
    ccce.FarthestPairMC2(),
    ccce.FarthestPairMC2(proposal="printed"),
    ccce.Maximin(),
    ccce.Maximin("farthest_pair"),
]
every_seeder = pytest.mark.parametrize("seeder", SEEDERS, ids=repr)
SIZES = st.sampled_from([1, 2, 3, 5, 15, 16, 17, 31, 32, 33, 47, 48, 49, 97])


@every_seeder
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_seeds_are_new_copies_of_the_indexed_rows(seeder, dtype, variant):
    X = oracles.blobs(2000, 5, 7, dtype)
    centres = seeder(X, 20, random_state=3)
    assert centres.dtype == dtype
    assert not np.shares_memory(centres, X)
    assert_array_equal(
        centres, X[pickle.loads(pickle.dumps(seeder)).indices(X, 20, np.random.RandomState(3))]
    )
    assert len(np.unique(centres, axis=0)) == 20


@every_seeder
@pytest.mark.parametrize("n_clusters", [1, 2, 4, 6])
def test_rare_distinct_rows_are_found_and_weightless_ones_never(seeder, n_clusters):
    X = np.r_[77, np.zeros(3000), -np.zeros(3000), 1e-9, 1, 2, 99][:, None]
    weights = np.r_[0, np.ones(6000), 1e-9, 1, 1, 0]
    for seed in range(3):
        values = set(seeder(X, n_clusters, seed, weights).ravel())
        assert values <= {0, 1e-9, 1, 2}
        assert len(values) == min(n_clusters, 4)


@every_seeder
@pytest.mark.parametrize("scale", [1, 0.25, 100, 1e-300, 1e300])
def test_a_weightless_outlier_is_ignored_at_any_scale(seeder, scale):
    X, weights = [[0], [1], [10], [11], [1e6]], np.array([1, 1, 1, 1, 0]) * scale
    for seed in range(4):
        model = ccce.KMeans(2, init=seeder, random_state=seed).fit(X, sample_weight=weights)
        assert sorted(model.cluster_centers_.ravel()) == [0.5, 10.5]


@every_seeder
def test_all_rows_equal(seeder):
    assert_array_equal(seeder(np.full((2000, 3), 0.1), 4, 0), np.full((4, 3), 0.1))


@every_seeder
def test_as_init_of_scikit_learn(seeder):
    X = np.r_[oracles.blobs(100, 2, 1), oracles.blobs(100, 2, 1) + 50]
    model = sklearn.cluster.KMeans(2, init=seeder, n_init=1, random_state=0).fit(X)
    assert ccce.metrics.misclassified(np.arange(200) // 100, model.labels_) == 0


@every_seeder
@pytest.mark.parametrize("n_clusters", [1, 3])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_bad_values_are_named(seeder, n_clusters, value, message):
    X = oracles.blobs(3000, 2, 3)
    X[1234, 1] = value
    with pytest.raises(ValueError, match=message):
        seeder(X, n_clusters, 0)
    with pytest.raises(ValueError, match=message):
        ccce.KMeans(n_clusters, init=seeder, tol=0, random_state=0).fit(X)


@every_seeder
def test_bad_arguments_are_named(seeder):
    with pytest.raises(ValueError, match="n_samples=2 should be >= n_clusters=3"):
        seeder([[0], [1]], 3)
    with pytest.raises(ValueError, match="negative"):
        seeder([[0], [1]], 2, sample_weight=[1, -1])


@every_seeder
def test_thread_count_changes_no_seed(seeder, small_blocks, shared_out):
    X = oracles.blobs(6000, 12, 9, np.float32)
    first, *others = (clone(seeder).set_params(n_jobs=n_jobs).indices(X, 150, 0) for n_jobs in (1, 2, 8))
    for other in others:
        assert_array_equal(other, first)
    # RandomRows has no pass but the one for NaN; every other seeder's choice rests on one.
    passes = (
        {"check_finite"} if isinstance(seeder, ccce.RandomRows) else {"errors", "absorb", "GreedySeeding"}
    )
    assert passes & shared_out


@pytest.mark.parametrize("n_rows", [3, 32, 33, 64, 100])
@pytest.mark.parametrize("share", [0, 0.5])
def test_extreme_uniforms_draw_rows_of_positive_weight(n_rows, share, rng, variant):
    weights = np.r_[0, rng.random(n_rows - 2), 0]
    proposal = chains.Proposal(np.zeros((n_rows, 1)), weights, rng.random(n_rows), share)
    drawn, _ = proposal.draw(np.array([0, np.nextafter(0.5, 0), 0.5, np.nextafter(1, 0)]))
    assert weights[drawn].all()


@given(SIZES, st.booleans())
def test_draws_invert_the_cumulative_weights(variant, n_rows, sparse_weights):
    rng = np.random.default_rng(n_rows)
    weights = rng.random(n_rows) * np.r_[1, rng.random(n_rows - 1) > 0.8 * sparse_weights]
    uniforms = rng.random(200)
    drawn, _ = chains.Proposal(np.zeros((n_rows, 1)), weights).draw(uniforms)
    assert_array_equal(drawn, np.searchsorted(weights.cumsum(), uniforms * weights.sum(), side="right"))


def probability(X, weights, order, n_trials=1, n_given=0):
    """The chance that k-means++ with `n_trials` draws exactly these rows."""
    distances = oracles.squared_distances(X, X)
    chance = 1 if n_given else weights[order[0]] / weights.sum()
    for step in range(max(1, n_given), len(order)):
        closest = distances[list(order[:step])].min(axis=0)
        draws = weights * closest / (weights @ closest)
        costs = np.minimum(distances, closest) @ weights
        cost = costs[order[step]]
        tied, worse = draws[np.isclose(costs, cost)].sum(), draws[costs > cost + 1e-9].sum()
        chance *= ((tied + worse) ** n_trials - worse**n_trials) * draws[order[step]] / tied
    return chance


@pytest.mark.parametrize(
    ("seeder", "n_trials", "given_rows"),
    [
        (ccce.KMeansPlusPlus(1), 1, ()),
        (ccce.KMeansPlusPlus(2), 2, ()),
        (ccce.KMC2(), 1, ()),
        (ccce.AFKMC2(), 1, ()),
        (ccce.FarthestPairMC2(200), 1, (0, 4)),
        (ccce.FarthestPairMC2(200, proposal="printed"), 1, (0, 4)),
    ],
    ids=repr,
)
def test_draws_follow_the_exact_distribution(seeder, n_trials, given_rows):
    X, weights = np.array([[0, 0], [1, 2], [3, 0.5], [2.5, 3], [5, 3]]), np.array([1, 2, 1, 1.5, 0.7])
    size, n_runs = 3 + bool(given_rows), 2000
    orders = [
        order for order in itertools.permutations(range(5), size) if order[: len(given_rows)] == given_rows
    ]
    rng = np.random.default_rng(0)
    drawn = [orders.index(tuple(seeder.indices(X, size, rng, weights))) for _ in range(n_runs)]
    expected = [n_runs * probability(X, weights, order, n_trials, len(given_rows)) for order in orders]
    assert stats.chisquare(np.bincount(drawn, minlength=len(orders)), expected).pvalue > 1e-3


@pytest.mark.parametrize("reading", ["balanced", "printed"])
def test_both_readings_of_the_proposal(reading, rng):
    X = oracles.blobs(40, 2, 3)
    rows = Points(X, None, Workers(1))
    pair, values, share = ccce.FarthestPairMC2(proposal=reading)._open(rows, rng)
    distances = oracles.squared_distances(X, X[pair])
    product = (distances / distances.sum(axis=0)).prod(axis=1)
    expected = (product / product.sum() if reading == "balanced" else product) / 2 + 1 / 80
    drawn, importances = chains.Proposal(X, None, values, share).draw(rng.random(100))
    assert_allclose(1 / importances, expected[drawn] / expected.sum())


@given(SIZES, SIZES, st.sampled_from([np.float32, np.float64]), st.booleans())
def test_closest_distances_equal_the_oracle(variant, n_rows, n_features, dtype, far_apart):
    X = oracles.blobs(3 * n_rows, n_features, 4, dtype)
    X[::3] += 50_000 * far_apart
    seeds = start_seeds(Points(X, None, Workers(1)), n_rows + 2, [0, 1], np.random.default_rng(0))
    seeds.grow_plainly()
    assert_allclose(seeds.closest(), oracles.squared_distances(X, X[seeds.chosen]).min(axis=1), rtol=1e-12)


@pytest.mark.parametrize("offset", [0, 1e7])
@pytest.mark.parametrize("n_features", [3, 11, 40])
@pytest.mark.parametrize("spare_bytes", [0, 10**6])
@pytest.mark.parametrize("n_rows", [60, 2000])
def test_many_trials_find_the_best_seeds(variant, offset, n_features, spare_bytes, n_rows, rng, monkeypatch):
    monkeypatch.setattr("ccce.cluster.seeding._seed_set._spare_bytes", lambda X: spare_bytes)
    distinct = oracles.blobs(20, n_features, 3)
    distinct[::2] += offset
    X, weights = np.tile(distinct, (n_rows // 20, 1)), rng.uniform(0.1, 1, n_rows)
    seeds = start_seeds(Points(X, weights, Workers(1)), 6, [0, 1], rng)
    seeds.grow_greedily(800)
    distances = oracles.squared_distances(distinct, X)
    for step in range(2, 6):
        costs = np.minimum(distances, distances[seeds.chosen[:step] % 20].min(axis=0)) @ weights
        assert costs[seeds.chosen[step] % 20] == pytest.approx(costs.min(), rel=1e-4)


def test_maximin_takes_the_farthest_row(variant):
    X = oracles.blobs(500, 7, 5)
    chosen = ccce.Maximin().indices(X, 40, 0)
    closest = np.minimum.accumulate(oracles.squared_distances(X, X[chosen]), axis=1)
    assert_array_equal(chosen[1:], closest.argmax(axis=0)[:-1])


def test_a_coreset_estimates_the_cost_of_all_rows(rng):
    X, weights = oracles.blobs(30_000, 3, 6), rng.random(30_000)
    X[:10] += 300
    _, coreset = draw_coreset(Points(X, weights, Workers(1)), 4000, rng)
    cost, estimate = (
        np.average(oracles.squared_distances(rows, X[-6:]).min(axis=1), weights=masses)
        for rows, masses in ((X, weights), (coreset.X, coreset.weights))
    )
    assert estimate == pytest.approx(cost, rel=0.03)
