import ctypes

import numpy as np
import pytest
from cluster import oracles
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from ccce import _kernels
from ccce._kernels.cluster import measures, nearest
from ccce.cluster._assign import all_distances, nearest_labels

SIZES = st.integers(1, 70)
DTYPES = st.sampled_from([np.float32, np.float64])


@given(st.integers(1, 150), SIZES, SIZES, DTYPES)
def test_measures_equal_their_oracles(variant, n_rows, n_features, n_centres, dtype):
    X, centres = (
        oracles.blobs(n_rows, n_features, 3, dtype),
        oracles.blobs(n_centres, n_features, 3, dtype, 1),
    )
    weights = np.random.default_rng(0).random(n_rows)
    squared = oracles.squared_distances(X, centres)
    labels = nearest_labels(X, centres)
    assert_array_equal(labels, squared.argmin(axis=1))
    assert_allclose(all_distances(X, centres), np.sqrt(squared), rtol=20 * np.finfo(dtype).eps)
    assert measures.errors(X, weights, centres, labels, None) == pytest.approx(weights @ squared.min(axis=1))

    members = (labels == np.arange(n_centres)[:, None]) * weights
    sums, masses = measures.cluster_sums(X, weights, labels, n_centres)
    assert_allclose(sums, members @ X, atol=1e-11)
    assert_allclose(masses, members.sum(axis=1))
    gaps = X.astype(np.float64) - centres[0]
    assert_allclose(measures.moments(X, weights, centres[0]), [weights @ gaps, weights @ gaps**2], atol=1e-10)


@given(SIZES, st.integers(2, 70), DTYPES)
def test_worth_is_error_and_the_cost_of_removal(variant, n_features, n_centres, dtype):
    X = oracles.blobs(300, n_features, 3, dtype)
    squared = oracles.squared_distances(X[100:], X[:n_centres])
    first, second = np.sort(squared, axis=1)[:, :2].T
    expected = np.array([np.bincount(squared.argmin(axis=1), v, n_centres) for v in (first, second - first)])
    found = nearest.errors_and_utilities(X[100:], None, X[:n_centres])
    assert_allclose(found / first.sum(), expected / first.sum(), atol=2e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_features", [2, 16, 33, 300])
@pytest.mark.parametrize("kind", ["bisectors", "heavy tails", "far islands"])
def test_labels_are_exact_where_packing_is_not(variant, dtype, n_features, kind, rng):
    centres = rng.standard_normal((40, n_features))
    if kind == "bisectors":
        ends = centres[rng.integers(40, size=(2, 400))]
        X = ends.mean(axis=0) + 10.0 ** rng.uniform(-7, -2, (400, 1)) * (ends[0] - ends[1])
    elif kind == "heavy tails":
        centres, X = centres**15, rng.standard_normal((400, n_features)) ** 15
    else:
        centres[::2] += 1e5
        X = centres[rng.integers(40, size=400)] + rng.standard_normal((400, n_features))
    X, centres = X.astype(dtype), centres.astype(dtype)
    expected = oracles.nearest(X, centres)
    assert_array_equal(nearest_labels(X, centres), expected)
    assert_array_equal([nearest_labels(row[None], centres)[0] for row in X], expected)  # alone, unpacked


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_centres", "n_features"), [(301, 129), (150, 390)])
@pytest.mark.parametrize(
    "kind",
    ["round", "flat", "flat, then round", "bisectors", "spiky", "signs", "far islands", "ties", "huge"],
)
def test_labels_are_exact_behind_each_screen(variant, dtype, n_centres, n_features, kind, rng):
    """A few axes bound flat data and bytes bound round data, and each gives way where it fails."""
    points = oracles.blobs(n_centres + 2100, n_features, 100)
    if kind.startswith("flat"):
        flat = points[:, :5] @ rng.standard_normal((5, n_features)) + points / 100
        points = flat if kind == "flat" else np.r_[flat[:-1100], points[-1100:]]
    elif kind == "spiky":
        points **= 5
    elif kind == "signs":  # every part is as long as a sum allows
        points = np.sign(points)
    elif kind == "far islands":
        points[::2] += 1e5
    elif kind == "huge":
        points[-600] *= 1e30
    centres, X = points[:n_centres], points[n_centres:]
    if kind == "ties":
        centres[1::2] = centres[: n_centres // 2]
    elif kind == "bisectors":
        ends = centres[rng.integers(n_centres, size=(2, len(X)))]
        X = ends.mean(axis=0) + 10.0 ** rng.uniform(-7, -2, (len(X), 1)) * (ends[0] - ends[1])
    X, centres, labels = X.astype(dtype), centres.astype(dtype), np.empty(len(X), np.int32)
    assert nearest.label(X, centres, labels)
    squared = cdist(X, centres, "sqeuclidean")
    assert_allclose(squared[np.arange(len(X)), labels], squared.min(axis=1), rtol=1e-13)
    if kind in ("ties", "signs"):
        assert_array_equal(labels, squared.argmin(axis=1))
    X[1500, 7] = np.nan
    assert not nearest.label(X, centres, labels)


@pytest.mark.parametrize("precision", ["f32", "f64"])
@pytest.mark.parametrize("n_rows", [1, 5, 6, 100])
@pytest.mark.parametrize(("n_centres", "n_features"), [(3, 2), (21, 19), (9, 70)])
def test_the_row_function_works_in_the_callers_unaligned_scratch(
    variant, precision, n_rows, n_centres, n_features
):
    module = _kernels.compiled("nearest", precision, variant)
    size, address = ctypes.c_ssize_t, ctypes.c_void_p
    work_size = ctypes.CFUNCTYPE(ctypes.c_size_t, size, size)(module.work_size_address())
    signature = ctypes.CFUNCTYPE(ctypes.c_int, address, size, address, size, size, address, address, address)
    dtype = np.float32 if precision == "f32" else np.float64
    X, centres = (
        oracles.blobs(n_rows, n_features, 3, dtype),
        oracles.blobs(n_centres, n_features, 3, dtype, 1),
    )
    labels, distances = np.empty(n_rows, np.int32), np.empty(n_rows, dtype)
    work = np.full(work_size(n_centres, n_features) + 4, 255, np.uint8)

    def call():
        buffers = (array.ctypes.data for array in (labels, distances, work[3:]))
        function = signature(module.row_function_address())
        return function(X.ctypes.data, n_rows, centres.ctypes.data, n_centres, n_features, *buffers)

    assert call() == 0
    assert_array_equal(labels, oracles.nearest(X, centres))
    assert_allclose(distances, oracles.squared_distances(X, centres).min(axis=1), rtol=1e-6)
    assert (work[[0, 1, 2, -1]] == 255).all()
    for array in (X, centres):
        for value in (np.nan, np.inf):
            array[-1, -1] = value
            assert call() == 1
        array[-1, -1] = 0
