"""The default fit with many centres: its kernels against their oracles, and what it must find."""

import dask.array as da
import numpy as np
import pytest
from cluster import oracles
from hypothesis import given
from hypothesis import strategies as st
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from ccce import GreedyCoreset, KMeans
from ccce._kernels.cluster import local_search
from ccce._utils.threads import Workers
from ccce.cluster._local import LocalSearch
from ccce.cluster._passes import Means
from ccce.cluster._points import Points
from ccce.metrics import centroid_index

DTYPES = st.sampled_from([np.float32, np.float64])
FORMS = st.sampled_from([np.asarray, sparse.csr_array])


@given(st.sampled_from([2, 15, 16, 33, 200]), st.integers(2, 70), DTYPES, FORMS, st.booleans())
def test_means_and_the_gains_of_parting_equal_their_oracles(
    variant, n_clusters, n_features, dtype, form, cosine
):
    rng = np.random.default_rng(0)
    X, weights = oracles.blobs(1000, n_features, 3, dtype), rng.uniform(0.1, 1, 1000)
    labels, leaves = rng.permutation(1000).astype(np.int32) % n_clusters, rng.random(1000) < 0.4
    rows = oracles.directions(X) if cosine else X.astype(float)

    def fitted(members):
        centre = weights[members] @ rows[members] / max(weights[members].sum(), 1e-300)
        centre = oracles.directions(centre[None])[0] if cosine else centre
        return centre, weights[members] @ np.square(rows[members] - centre).sum(axis=1)

    means = Means(Points.of(form(X), weights, Workers(1), cosine), X[:n_clusters].copy())
    steps, gains = means.follow(labels), means.gains_of_parting(leaves)
    for label in 0, n_clusters - 1:
        (centre, error), own = fitted(labels == label), labels == label
        assert_allclose(means.centres[label], centre, atol=1e-6)
        assert steps[label] == pytest.approx(np.square(centre - X[label]).sum(), rel=1e-5)
        assert gains[label] == pytest.approx(
            error - fitted(own & leaves)[1] - fitted(own & ~leaves)[1], abs=1e-3
        )


@given(st.sampled_from([2, 15, 33, 64, 65, 210]), st.integers(2, 70), DTYPES, FORMS)
def test_transfers_equal_hartigans_rule(variant, n_clusters, n_features, dtype, form):
    rng = np.random.default_rng(0)
    X, weights = oracles.blobs(700, n_features, 3, dtype), rng.uniform(0.1, 1, 700)
    search = LocalSearch(Points.of(form(X), weights, Workers(1)), X[:n_clusters].copy(), n_clusters, rng)
    search.means.follow(labels := rng.permutation(700).astype(np.int32) % n_clusters)
    search.labels, candidates = labels, np.full((n_clusters, n_clusters), form is not np.asarray)
    neighbours = search._neighbours(search.centres)
    search._neighbours = lambda centres: neighbours
    np.put_along_axis(candidates, neighbours, True, axis=1)
    search._offer_rows()
    best, second, errors, margins = oracles.hartigan(
        X, search.centres, labels, search.means.masses, weights, candidates
    )
    found, unit = search.found, search._unit**2
    same = (found["label"] == best) & (found["runner_up"] == second)
    assert same.mean() > 0.99  # but for ties within float32
    assert_allclose(found["error"][same] / unit, errors[same], atol=1e-5 * errors.max())
    assert_allclose(found["margin"][same] / unit, margins[same], atol=1e-4 * errors.max())


@given(st.integers(1, 60), st.integers(1, 70), st.integers(1, 9), DTYPES)
def test_the_nearest_in_each_run_equals_its_oracle(variant, n_centres, n_features, run, dtype):
    X = oracles.blobs(130, n_features, 3, dtype)
    squared = oracles.squared_distances(X[60:], X[:n_centres]).T
    _, places = local_search.nearest_in_runs(X[60:], X[:n_centres], run)
    assert_array_equal(places // run, np.indices(places.shape)[0])
    least = np.minimum.reduceat(squared, np.arange(0, n_centres, run))
    assert_allclose(np.take_along_axis(squared, places, axis=0), least, atol=2e-3 * squared.max())


@pytest.mark.parametrize(
    ("dtype", "unit", "offset"), [(np.float32, 1, 0), (np.float32, 1e-25, 0), (np.float64, 1e40, 1e47)]
)
def test_the_default_finds_many_wide_clusters_in_any_unit(variant, dtype, unit, offset, rng):
    truth = 2 * rng.standard_normal((150, 64))
    X = (unit * (truth[np.arange(6000) % 150] + rng.standard_normal((6000, 64))) + offset).astype(dtype)
    model = KMeans(150, random_state=0).fit(X)
    assert centroid_index(truth, (model.cluster_centers_.astype(float) - offset) / unit) == 0
    assert_array_equal(model.labels_[:500], oracles.nearest(X[:500], model.cluster_centers_))
    assert model.inertia_ == pytest.approx(-model.score(X))
    assert model.n_iter_ <= 3


def test_the_default_beats_lloyd_and_refine_beats_the_default(rng):
    X = (rng.standard_normal((8000, 96)) * np.arange(1, 97) ** -0.4).astype(np.float32)
    plain, quick, thorough = (KMeans(200, refine=how, random_state=0).fit(X) for how in (False, "auto", True))
    assert thorough.inertia_ < quick.inertia_ < plain.inertia_
    settled = KMeans(200, tol=0, random_state=0).fit(X)
    assert_allclose(
        [X[settled.labels_ == label].mean(axis=0) for label in range(200)],
        settled.cluster_centers_,
        atol=1e-5,
    )


@pytest.mark.parametrize(
    ("form", "metric"), [(np.asarray, "euclidean"), (np.asarray, "cosine"), (sparse.csr_array, "cosine")]
)
def test_the_same_bits_at_any_thread_count(form, metric, shared_out):
    X = form(np.maximum(oracles.blobs(12_000, 80, 30, np.float32), 0))
    fits = [KMeans(130, metric=metric, random_state=0, n_jobs=n_jobs).fit(X) for n_jobs in (1, 2, 8)]
    assert {"_offer_rows", "_add_up"} <= shared_out
    for model in fits[1:]:
        assert_array_equal(model.cluster_centers_, fits[0].cluster_centers_)
        assert model.inertia_ == fits[0].inertia_


def test_rows_without_weight_move_no_centre(rng):
    X, weights = oracles.blobs(4000, 64, 20), rng.integers(3, size=4000)
    X[weights == 0] += 1000
    assert abs(KMeans(120, random_state=0).fit(X, sample_weight=weights).cluster_centers_).max() < 20


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_too_few_distinct_rows_warn(metric):
    X = np.tile(oracles.blobs(50, 64, 5), (8, 1))
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(50\)"):
        model = KMeans(130, metric=metric, random_state=0).fit(X)
    assert model.inertia_ < 1e-20
    assert KMeans(130, metric=metric, random_state=0).fit(oracles.blobs(130, 64, 5)).inertia_ < 1e-20


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_input_is_not_copied(metric):
    X = oracles.blobs(40_000, 256, 50, np.float32)
    assert peak_bytes(lambda: KMeans(200, metric=metric, random_state=0, n_jobs=1).fit(X)) < X.nbytes / 2


@pytest.mark.parametrize("case", oracles.FAR_CASES)
@pytest.mark.parametrize(
    ("form", "n_features", "n_rows"),
    [
        (np.asarray, 4, 100_000),
        (np.asarray, 700, 9000),
        (np.asarray, 700, 3000),
        (da.from_array, 4, 100_000),
        (sparse.csr_array, 4, 20_000),
    ],
)
def test_small_far_clusters_and_outliers_get_their_centres(case, form, n_features, n_rows):
    X, truth = oracles.with_far_rows(case, n_features, n_rows)
    for seed in range(4):
        assert centroid_index(truth, KMeans(len(truth), random_state=seed).fit(form(X)).cluster_centers_) == 0


def test_an_outlier_does_not_take_the_seeders_sample():
    X, _ = oracles.with_far_rows("a far cluster and an outlier", 4, 100_000)
    assert all((abs(GreedyCoreset()(X, 12, seed) - 500) < 9).any() for seed in range(10))
