"""Rows that count by their direction, and sparse rows."""

import dask.array as da
import numpy as np
import pytest
from cluster import oracles
from hypothesis import given
from hypothesis import strategies as st
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import chisquare

import ccce
from ccce import KMeans
from ccce.metrics import misclassified

SEEDERS = [
    ccce.RandomRows(),
    ccce.KMeansPlusPlus(),
    ccce.KMeansPlusPlus(1),
    ccce.GreedyCoreset(),
    ccce.KMC2(),
    ccce.AFKMC2(),
    ccce.FarthestPairMC2(),
    ccce.Maximin("farthest_pair"),
]


@pytest.fixture(autouse=True)
def small_matrices_stay_sparse(monkeypatch):
    monkeypatch.setattr("ccce.cluster._sparse.SMALL_PLACES", 0)


def documents(n_rows=400, n_features=60, dtype=np.float64):
    """Sparse rows of very different lengths. Every twentieth is empty."""
    rng = np.random.default_rng(0)
    X = np.maximum(oracles.blobs(n_rows, n_features, 6) - 1.5, 0) * rng.lognormal(size=(n_rows, 1))
    X[19::20] = 0
    return X.astype(dtype)


def chunked(X):
    return da.from_array(X, chunks=(150, X.shape[1]))


def with_wide_indices(X):
    held = sparse.csr_array(X)
    held.indices, held.indptr = held.indices.astype(np.int64), held.indptr.astype(np.int64)
    return held


def with_repeats(X):
    """Each value as two halves, in falling order of the columns."""
    held = sparse.csr_array(X[:, ::-1])
    return sparse.csr_array(
        (held.data.repeat(2) / 2, X.shape[1] - 1 - held.indices.repeat(2), 2 * held.indptr), X.shape
    )


@given(
    st.sampled_from([1, 7, 16, 17, 33, 50, 100, 200, 215]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([0, 1e4, 1e9]),
)
def test_sparse_measures_equal_their_oracles(variant, n_centres, dtype, offset):
    X, model = documents(dtype=dtype), KMeans()
    X[:, 3] += offset
    model.cluster_centers_ = np.r_[X[: n_centres // 2], (X[: n_centres - n_centres // 2] + X[30]) / 2]
    squared, held = oracles.squared_distances(X, model.cluster_centers_), sparse.csr_array(X)
    assert_allclose(
        squared[np.arange(400), model.predict(held)], squared.min(axis=1), rtol=1e-5 if offset else 1e-12
    )
    assert_allclose(model.transform(held), np.sqrt(squared), rtol=1e-5)
    assert model.score(held) == pytest.approx(-squared.min(axis=1).sum(), rel=1e-5)


@pytest.mark.parametrize(
    "form",
    [
        sparse.csr_array,
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_matrix,
        sparse.lil_array,
        sparse.dok_array,
        with_wide_indices,
        with_repeats,
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_sparse_form_gives_the_dense_fit(form, dtype, rng):
    X, weights = documents(dtype=dtype), rng.integers(4, size=400)
    held, start = form(X), np.r_[X[:8], X[:1]]  # the last centre is empty at first
    stored = held.tocsr().indices.copy()
    model, expected = (KMeans(9, init=start).fit(A, sample_weight=weights) for A in (held, X))
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-6, strict=True)
    assert (model.n_iter_, model.inertia_) == (expected.n_iter_, pytest.approx(expected.inertia_))
    assert_array_equal(held.tocsr().indices, stored)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, chunked, np.asfortranarray])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cosine_equals_its_oracle(variant, form, dtype, rng):
    X, weights = documents(dtype=dtype), rng.uniform(0.1, 1, 400)
    model = KMeans(9, metric="cosine", init=X[:9], max_iter=3, tol=0).fit(form(X), sample_weight=weights)
    centres = oracles.spherical_lloyd(X, X[:9], 3, weights)
    distances = 1 - oracles.directions(X) @ centres.T
    assert_allclose(model.cluster_centers_, centres, atol=1e-6)
    assert_allclose(model.transform(form(X)), distances, atol=1e-6)
    for labels in model.labels_, model.predict(form(X)):
        assert_array_equal(labels, distances.argmin(axis=1))
    for cost in model.inertia_, -model.score(form(X), sample_weight=weights):
        assert cost == pytest.approx(weights @ distances.min(axis=1), rel=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, chunked])
@pytest.mark.parametrize("init", ["auto", *SEEDERS], ids=repr)
def test_cosine_finds_directions_whatever_the_lengths(form, init, rng):
    y = np.arange(3000) % 6
    X = (np.eye(6).repeat(5, axis=1)[y] * rng.uniform(1, 1.2, (3000, 30))) * 10.0 ** rng.uniform(
        -9, 9, (3000, 1)
    )
    X[:300] = 0
    model = KMeans(6, metric="cosine", init=init, refine=True, random_state=0).fit(form(X))
    assert misclassified(y[300:], np.asarray(model.labels_)[300:]) == 0
    assert_array_equal(model.labels_[:300], 0)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


def test_cosine_reads_a_file_in_blocks_and_takes_centres_of_any_length(tmp_path):
    for order in "CF":
        X = np.memmap(tmp_path / order, np.float32, "w+", shape=(200_000, 60), order=order)
        X[:] = np.tile(documents(), (500, 1))
        model = KMeans(6, metric="cosine", random_state=0, n_jobs=1)
        assert peak_bytes(lambda model=model, X=X: model.fit(X)) < X.nbytes / 2
    model.cluster_centers_ = model.cluster_centers_ * np.arange(1, 7)[:, None]
    assert_array_equal(model.predict(X[:400]), model.labels_[:400])
    assert KMeans(3, metric="cosine", init=X[18:21]).fit(X[:400]).inertia_ < 400  # one start is empty


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, chunked])
@pytest.mark.parametrize(
    ("metric", "factor", "cause"),
    [
        ("cosine", 0, "needs a direction"),
        ("cosine", 1e-170, "too small"),
        ("cosine", 1e200, "too large"),
        ("cosine", np.nan, "NaN"),
        ("euclidean", np.nan, "NaN"),
        ("euclidean", 1e200, "too large"),
    ],
)
def test_bad_values_are_named(form, metric, factor, cause):
    with pytest.raises(ValueError, match=cause):
        KMeans(3, metric=metric).fit(form(documents() * factor))


def test_bad_sparse_input_is_named():
    held = sparse.csr_array(documents())
    model = KMeans(3).fit(held)
    assert model.predict(held[:0]).shape == (0,)
    assert model.transform(held[19:20]).shape == (1, 3)
    held.data[5] = np.inf
    for ask in model.predict, model.transform, model.score:
        with pytest.raises(ValueError, match="infinity"):
            ask(held)
    held.indices[5] = 60
    with pytest.raises(ValueError, match=r"indices|index values"):
        model.predict(held)
    with pytest.raises(TypeError, match=r"[Ss]parse"):
        ccce.ConsensusClustering().fit(held)


@pytest.mark.parametrize("seeder", SEEDERS, ids=repr)
def test_sparse_seeds_are_distinct_rows_of_positive_weight(seeder):
    X, weights = np.tile(documents(20), (120, 1)), np.arange(2400) % 20 > 4
    rows = seeder.indices(sparse.csr_array(X), 15, 0, weights)
    assert sorted(rows % 20) == list(range(5, 20))
    assert_array_equal(seeder(sparse.csc_matrix(X), 15, 0, weights), X[rows])


@pytest.mark.parametrize("seeder", [ccce.KMeansPlusPlus(1), ccce.KMC2(), ccce.AFKMC2()], ids=repr)
def test_sparse_draws_follow_the_squared_distances(seeder):
    X = np.array([[0, 0], [1, 0], [0, 2], [3, 0.0]])
    squared, held = oracles.squared_distances(X, X), sparse.csr_array(X)
    drawn = np.bincount([seeder.indices(held, 2, seed)[1] for seed in range(300)])
    assert chisquare(drawn, 75 * (squared / squared.sum(axis=1, keepdims=True)).sum(axis=0)).pvalue > 1e-3


def test_the_sparse_farthest_pair_is_the_dense_one():
    X, seeder = oracles.directions(documents()) * 3, ccce.Maximin("farthest_pair")
    X[X > 0] += np.random.default_rng(0).random((X > 0).sum()) / 9
    assert_array_equal(seeder.indices(sparse.csr_array(X), 8), seeder.indices(X, 8))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_sparse_rows_are_never_made_dense(metric, init, rng):
    columns = rng.integers(50_000, size=(5000, 1)) // 10_000 * 100 + rng.integers(100, size=(5000, 12))
    X = sparse.csr_array((np.ones(60_000), 99 * columns.ravel(), np.arange(0, 60_001, 12)), (5000, 50_000))
    model = KMeans(16, metric=metric, init=init, n_init=1, max_iter=5, random_state=0, n_jobs=1)
    assert peak_bytes(lambda: model.fit(X)) < 3.5 * model.cluster_centers_.nbytes  # of 312 when dense
