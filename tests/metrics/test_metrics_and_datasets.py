import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

from ccce import datasets
from ccce.metrics import centroid_index, misclassified


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_misclassified_takes_the_best_matching(pairs):
    true, found = np.array(pairs).T
    fewest = min((np.array(names)[found] != true).sum() for names in itertools.permutations(range(4)))
    assert misclassified(true, found) == misclassified(found.astype(str), true - 1) == fewest


def test_misclassified_counts_the_rows_of_unmatched_classes():
    labels = np.arange(6000)
    assert misclassified(labels, labels // 2) == 3000


@pytest.mark.parametrize(("true", "message"), [([0], "inconsistent"), ([0, np.nan], "NaN")])
def test_bad_labels_are_named(true, message):
    with pytest.raises(ValueError, match=message):
        misclassified(true, [0, 1])


@pytest.mark.parametrize(
    ("found", "expected"),
    [([21, 1, 9], 0), ([-1, 1, 14], 1), ([0, 1, 2], 2), ([0, 20], 1), ([0, 9, 11, 20], 1)],
)
def test_centroid_index(found, expected):
    assert centroid_index([[0], [10], [20]], np.c_[found]) == expected


@pytest.mark.parametrize("name", datasets.__all__)
def test_a_seed_repeats_a_set(name):
    first, again, other = (getattr(datasets, name)(101, random_state=seed) for seed in (0, 0, 1))
    assert first[0].shape == (101, 2)
    assert_array_equal(np.c_[first], np.c_[again])
    assert not np.array_equal(first[0], other[0])


def test_smiley_has_the_papers_sizes_and_a_face():
    assert np.bincount(datasets.make_smiley()[1]).tolist() == [33, 33, 50, 84]
    X, y = datasets.make_smiley(20_000, random_state=0)
    means = [X[y == part].mean(axis=0) for part in range(4)]
    assert_allclose(means, [[-0.8, 1], [0.8, 1], [0, 0.375], [0, -2 / 3]], atol=0.02)


def test_cassini_fills_its_ovals():
    X, y = datasets.make_cassini(50_000, random_state=0)
    assert np.bincount(y).tolist() == [20_000, 20_000, 10_000]
    assert np.hypot(*X[y == 2].T).max() == pytest.approx(0.6, abs=1e-3)
    band = X[y == 0]
    waist = band[np.abs(band[:, 0]) < 0.05, 1]
    assert_allclose([band[:, 0].max(), waist.min(), waist.max()], [1.393, -1.904, -0.857], atol=0.015)


def test_a_mixture_has_its_separation_and_imbalance():
    X, y = datasets.make_gaussian_mixture(50_000, 3, 9, separation=7, imbalance=5, dtype="f4", random_state=0)
    centres, sizes = np.array([X[y == label].mean(axis=0) for label in range(9)]), np.bincount(y)
    assert X.dtype == np.float32
    assert np.median(KDTree(centres).query(centres, 2)[0][:, 1]) == pytest.approx(7, rel=0.02)
    assert sizes.max() / sizes.min() == pytest.approx(5, rel=0.1)
    assert (X - centres[y]).std() == pytest.approx(1, rel=0.01)
