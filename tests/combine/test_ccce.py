"""The first paper's method."""

import numpy as np
import pytest
from combine import oracles
from combine.examples import profiles
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.mixture import GaussianMixture

import ccce

P, Y = profiles(200)
NEW = profiles(seed=1)[0]


class Spy:
    """The default consensus, which remembers what it saw."""

    def __call__(self, partitions, weights):
        self.partitions, self.weights = partitions, weights
        self.groups = ccce.consensus(partitions, weights)
        return self.groups


@pytest.mark.parametrize("similarity", ["euclidean", "S2", "S3"])
def test_follows_the_papers_definition(variant, similarity):
    spy = Spy()
    combiner = ccce.CCCE(sum([0.1] * 8), consensus=spy, similarity=similarity, random_state=0).fit(P, Y)
    assert spy.weights.tolist() == [1] * 8 + [2]
    assert_array_equal(spy.partitions[:, -1], Y)
    assert all(3 <= len(set(partition)) <= 9 for partition in spy.partitions.T)
    supports = oracles.class_means(np.eye(3)[Y], spy.groups)
    order = supports.argmax(axis=1).argsort(kind="stable")
    assert_allclose(combiner.templates_, oracles.class_means(P, spy.groups)[order])
    assert_allclose(combiner.template_supports_, supports[order])
    assert_array_equal(combiner.template_sizes_, np.bincount(spy.groups)[order])
    nearest = oracles.similarity(NEW, combiner.templates_, similarity).argmax(axis=1)
    assert_allclose(combiner.supports(NEW), combiner.template_supports_[nearest])
    assert_array_equal(ccce.CCCE(0.8, random_state=0).fit(P, Y).templates_, combiner.templates_)


@pytest.mark.parametrize("alpha", [0, 0.1, 0.3, 0.39])
def test_low_alpha_gives_decision_templates(alpha):
    combiner = ccce.CCCE(alpha, random_state=0).fit(P, Y)
    assert_array_equal(combiner.predict(NEW), ccce.DecisionTemplates().fit(P, Y).predict(NEW))
    assert combiner.supports(NEW).min() == 0 < combiner.predict_proba(NEW).min()


def test_auto_alpha_splits_classes_that_one_template_cannot_hold(rng):
    corners = rng.integers(2, size=(400, 2))
    scores, y = 0.1 + 0.8 * corners + rng.uniform(-0.05, 0.05, (400, 2)), corners[:, 0] != corners[:, 1]
    combiner = ccce.CCCE(random_state=0).fit(scores, y)
    assert combiner.alpha_scores_[0] < 0.8 < combiner.alpha_scores_[combiner.alpha_]
    assert combiner.score(scores, y) == 1
    assert_array_equal(
        ccce.CCCE(combiner.alpha_, random_state=0).fit(scores, y).templates_, combiner.templates_
    )


def test_number_and_weights_of_partitions():
    spy = Spy()
    ccce.CCCE(0.5, partition_weights=[2, 3], label_weight=1, consensus=spy, seeder=ccce.KMC2()).fit(P, Y)
    assert spy.weights.tolist() == [2, 3, 1]
    ccce.CCCE(0.5, n_partitions=12, consensus=spy).fit(P, Y)
    assert spy.weights.tolist() == [1] * 12 + [5]


@pytest.mark.parametrize("clusterer", [KMeans(), AgglomerativeClustering(), GaussianMixture(), DBSCAN()])
def test_any_clusterer(clusterer):
    first, second = (ccce.CCCE(0.5, clusterer=clusterer, random_state=0).fit(P, Y) for _ in range(2))
    assert_array_equal(first.templates_, second.templates_)
    assert first.score(P, Y) > 0.8


def test_a_clusterer_never_drops_weights():
    with pytest.raises(TypeError, match="sample_weight"):
        ccce.CCCE(0.5, clusterer=AgglomerativeClustering()).fit(P, Y, Y + 1)
