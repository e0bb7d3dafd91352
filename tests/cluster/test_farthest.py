import numpy as np
import pytest
from cluster import oracles
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import ccce
from ccce import farthest_pair
from ccce.cluster.seeding import _farthest


def on_sphere(n_rows, n_features):
    X = np.random.default_rng(0).standard_normal((n_rows, n_features))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


SHAPES = {
    "blobs": lambda n, d: oracles.blobs(n, d, 3),
    "sphere": on_sphere,
    "ties": lambda n, d: np.random.default_rng(n).integers(0, 3, (n, d)),
    "offset": lambda n, d: oracles.blobs(n, d, 3) + 50_000,
    "heavy tails": lambda n, d: np.random.default_rng(n).standard_cauchy((n, d)) ** 5,
}


@pytest.mark.parametrize("shape", SHAPES)
@given(st.integers(2, 400), st.integers(1, 40), st.sampled_from([np.float32, np.float64]))
def test_the_first_farthest_pair_is_found(variant, shape, n_rows, n_features, dtype):
    X = SHAPES[shape](n_rows, n_features).astype(dtype)
    distances = np.triu(oracles.squared_distances(X, X) + 1e-300, 1)
    assert farthest_pair(X) == np.unravel_index(distances.argmax(), distances.shape)


@pytest.mark.parametrize("shape", ["blobs", "sphere"])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_many_strips(shape, n_jobs):
    X = SHAPES[shape](4200, 24)
    assert pdist(X[list(farthest_pair(X, n_jobs=n_jobs))])[0] == pdist(X).max()


def test_many_copies_of_few_rows_take_no_quadratic_time():
    X = np.tile(np.eye(3), (300_000, 1))
    assert farthest_pair(X) == (0, 1)
    assert farthest_pair(np.ones((300_000, 2))) == (0, 1)


def test_quadratic_work_is_announced_and_seeders_avoid_it(monkeypatch):
    X = on_sphere(3000, 50)
    monkeypatch.setattr(_farthest, "_ANNOUNCED_WORK", 1e6)
    with pytest.warns(RuntimeWarning, match="quadratic"):
        exact = farthest_pair(X)
    monkeypatch.setattr(_farthest, "_BUDGET", 0)
    monkeypatch.setattr(_farthest._PairSearch, "finish", lambda self: pytest.fail("The budget was ignored."))
    assert pdist(ccce.Maximin("farthest_pair")(X, 2))[0] > 0.95 * pdist(X[list(exact)])[0]


def test_one_row_has_no_pair():
    with pytest.raises(ValueError, match="minimum of 2"):
        farthest_pair([[1.0]])
