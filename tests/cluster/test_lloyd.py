import numpy as np
import pytest
from cluster import oracles
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ccce import KMeans
from ccce.cluster import _lloyd

DTYPES = st.sampled_from([np.float32, np.float64])
AROUND_VECTORS = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 20, 21, 31, 32, 33, 47, 48, 49, 65])


@pytest.fixture(params=["one bound", "groups", "groups and tiles"])
def search(request, monkeypatch, variant):
    monkeypatch.setattr(_lloyd, "uses_groups", lambda *shape: request.param != "one bound")
    monkeypatch.setattr(_lloyd, "_sparse_share", lambda *shape: 1 if request.param == "groups" else 0.5)


def fit(X, start, n_iter=300, weights=None, **options):
    return KMeans(len(start), init=start, max_iter=n_iter, tol=0, **options).fit(X, sample_weight=weights)


def assert_exact(model, X):
    assert_array_equal(model.labels_, oracles.nearest(X, model.cluster_centers_))
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")  # a run cut short can end on an empty one
@given(st.integers(70, 600), AROUND_VECTORS, AROUND_VECTORS, DTYPES, st.integers(1, 8), st.booleans())
def test_iterations_equal_the_oracle(search, n_rows, n_features, n_clusters, dtype, n_iter, weighted):
    X = oracles.blobs(n_rows, n_features, 5, dtype)
    weights = np.random.default_rng(0).uniform(0.1, 3, n_rows) if weighted else None
    model = fit(X, X[:n_clusters], n_iter, weights)
    assert_exact(model, X)
    errors = oracles.squared_distances(X, model.cluster_centers_).min(axis=1)
    assert model.inertia_ == pytest.approx(errors @ weights if weighted else errors.sum(), rel=1e-12)
    expected = oracles.lloyd(X, X[:n_clusters], n_iter, weights)
    if expected is not None:
        assert_allclose(model.cluster_centers_, expected, rtol=4 * np.finfo(dtype).eps, atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_clusters"), [(9000, 3, 9), (2049, 5, 300), (2500, 40, 70)]
)
def test_bounds_hold_to_convergence(search, n_rows, n_features, n_clusters, dtype):
    X = oracles.blobs(n_rows, n_features, 12, dtype)
    model = fit(X, X[:n_clusters])
    assert 5 < model.n_iter_ < 300
    assert_exact(model, X)
    assert_allclose(
        model.cluster_centers_, oracles.lloyd(X, model.cluster_centers_, 1), rtol=1e-6, atol=1e-12
    )


@given(AROUND_VECTORS, AROUND_VECTORS, DTYPES)
def test_exact_ties_go_to_the_lowest_label(search, n_features, n_clusters, dtype):
    rng = np.random.default_rng(n_features)
    centres = rng.integers(0, 3, (n_clusters, n_features)).astype(dtype)
    X = rng.integers(0, 3, (300, n_features)).astype(dtype)
    state = _lloyd._new_state(_lloyd.Points(X, None, None), centres)
    state.assign()
    assert_array_equal(state.labels, oracles.nearest(X, centres))


@pytest.mark.parametrize("cluster_at_zero", [False, True])
def test_float32_far_from_the_origin(search, cluster_at_zero):
    probes = np.linspace(49999, 50003, 401)
    X = np.r_[probes, np.linspace(-1, 1, 900 * cluster_at_zero)].astype(np.float32)[:, None]
    start = np.array([[50000], [50002], [0], [0.5], [-0.5]][: 2 + 3 * cluster_at_zero], np.float32)
    assert_exact(fit(X, start, 1), X)
    assert_exact(fit(X, start), X)


@pytest.mark.parametrize(
    ("dtype", "unit"), [(np.float32, 1e-30), (np.float32, 1e30), (np.float64, 1e-120), (np.float64, 1e120)]
)
def test_the_unit_does_not_matter(search, dtype, unit):
    X = oracles.blobs(500, 6, 4, dtype)
    scaled = X * dtype(2.0 ** round(np.log2(unit)))
    assert_array_equal(fit(scaled, scaled[:20]).labels_, fit(X, X[:20]).labels_)


@pytest.mark.parametrize("outlier", [1e9, 1e20, 1e100])
@pytest.mark.parametrize("n_clusters", [2, 3, 40])
def test_outliers_leave_no_trace_in_the_sums(search, outlier, n_clusters):
    X = np.r_[oracles.blobs(400, 3, 4), [[outlier, 0, 0], [1.1 * outlier, 0, 0]]]
    start = np.r_[X[: n_clusters - 1], [[2.1 * outlier, 0, 0]]]
    model = fit(X, start)
    assert_exact(model, X)
    assert_allclose(model.cluster_centers_, oracles.lloyd(X, model.cluster_centers_, 1), rtol=1e-9, atol=1e-9)


def test_an_empty_cluster_takes_the_farthest_row_with_weight(search):
    X = np.array([[0.0], [1], [2], [9], [500]])
    model = fit(X, np.array([[1.0], [-1000]]), weights=[1, 1, 1, 1, 0])
    assert model.cluster_centers_.ravel().tolist() == [1, 9]


def test_many_empty_clusters_are_all_refilled(search):
    X = oracles.blobs(600, 30, 5)
    model = fit(X, np.zeros((40, 30)))
    assert len(np.unique(model.labels_)) == 40
    assert_exact(model, X)


def test_totals_are_kept_in_float64(search):
    X = np.r_[0, np.ones(1000)].astype(np.float32)[:, None]
    model = fit(X, X[:1], weights=np.r_[2.0**24, np.ones(1000)].astype(np.float32))
    assert model.cluster_centers_[0, 0] == np.float32(1000 / (2**24 + 1000))


def test_weights_equal_repetition(search, rng):
    X = oracles.blobs(300, 4, 5)
    repeats = np.r_[np.ones(6, int), rng.integers(0, 4, 294)]
    weighted, repeated = fit(X, X[:6], weights=repeats), fit(X.repeat(repeats, axis=0), X[:6])
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, rtol=1e-12)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)
    assert weighted.n_iter_ == repeated.n_iter_


def test_thread_count_changes_no_bit(search, small_blocks, shared_out):
    X = oracles.blobs(30_000, 30, 20)
    first, *others = (fit(X, X[:50], 6, n_jobs=n_jobs) for n_jobs in (1, 2, 8))
    for other in others:
        assert_array_equal(other.cluster_centers_, first.cluster_centers_)
        assert_array_equal(other.labels_, first.labels_)
        assert other.inertia_ == first.inertia_
    assert {"Lloyd", "errors"} <= shared_out
