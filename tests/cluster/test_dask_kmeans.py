import os
import signal
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from cluster import oracles
from dask import delayed
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import ccce
from ccce import KMeans
from ccce.cluster import _chunked

X = oracles.blobs(3000, 4, 6)
WEIGHTS = np.r_[np.zeros(700), np.random.default_rng(0).random(2300)]


def with_unknown_chunks(array):
    lazy = da.from_array(array, chunks=(500, 2))
    return lazy[lazy[:, 0] < np.inf]


CHUNKINGS = {
    "even": partial(da.from_array, chunks=(100, 4)),
    "uneven and empty": partial(da.from_array, chunks=((0, 1, 600, 0, 2399, 0), (4,))),
    "split columns": partial(da.from_array, chunks=(1000, 3)),
    "unknown": with_unknown_chunks,
}


@pytest.mark.parametrize("chunking", CHUNKINGS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize(
    "weights", [None, WEIGHTS, da.from_array(WEIGHTS, chunks=777)], ids=["none", "array", "lazy"]
)
def test_one_start_gives_the_in_memory_fit(chunking, dtype, weights):
    rows = (10 * X).astype(dtype)
    lazy = CHUNKINGS[chunking](rows)
    model, expected = (
        KMeans(6, init=rows[-6:], max_iter=4).fit(A, sample_weight=weights) for A in (lazy, rows)
    )
    assert model.cluster_centers_.dtype == expected.cluster_centers_.dtype
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-6)
    assert model.n_iter_ == expected.n_iter_
    assert model.inertia_ == pytest.approx(expected.inertia_)
    assert model.score(lazy, sample_weight=weights) == pytest.approx(-expected.inertia_)
    assert_array_equal(model.labels_.compute(), expected.labels_)
    distances = model.transform(lazy)
    assert distances.dtype == model.cluster_centers_.dtype
    assert_array_equal(distances.compute(), model.transform(rows))


def test_predictions_are_lazy():
    model = KMeans(3).fit(X)
    with dask.config.set(scheduler=lambda *graph, **options: pytest.fail("The rows were computed.")):
        answers = model.predict(with_unknown_chunks(X)), model.transform(with_unknown_chunks(X))
    assert [answer.shape[1:] for answer in answers] == [(), (3,)]
    assert_array_equal(answers[0].compute(), model.labels_)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_bounded_sample_gives_the_in_memory_quality(weighted, monkeypatch):
    rows, _ = ccce.datasets.make_gaussian_mixture(200_000, 3, 20, separation=6, random_state=0)
    rows[:30] += 1000
    weights = np.exp(rows[:, 0] / 10).clip(0, 9) if weighted else None
    samples, draw = [], _chunked.ChunkedPoints.sample
    monkeypatch.setattr(
        _chunked.ChunkedPoints, "sample", lambda *given: samples.append(draw(*given)) or samples[0]
    )
    lazy, expected = (
        KMeans(21, random_state=0).fit(A, sample_weight=weights)
        for A in (da.from_array(rows, (30_000, 3)), rows)
    )
    assert lazy.inertia_ < 1.005 * expected.inertia_
    assert 10_000 < len(samples[0].X) < 51_000


def test_empty_clusters_are_refilled():
    model = KMeans(6, init=np.zeros((6, 4))).fit(da.from_array(X, (500, 4)))
    assert len(np.unique(model.labels_.compute())) == 6


def test_too_few_distinct_rows_warn_once():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(1\)") as caught:
        model = KMeans(3).fit(da.full((100_000, 2), 0.1, chunks=(30_000, 2)))
    assert len(caught) == 1
    assert model.n_iter_ < 10


@pytest.mark.parametrize(
    ("rows", "weights", "message"),
    [
        (np.r_[X[:50], [[np.nan] * 4]], None, "NaN"),
        (np.repeat([[1e200], [-1e200]], 20, axis=0), None, "too large"),
        (X[:2], None, "n_samples=2"),
        (X[:0], None, "n_samples=0"),
        (X[:50, 0], None, "2D array"),
        (X[:50], np.zeros(50), "all zero"),
        (X[:50], -np.ones(50), "negative"),
        (X[:50], np.ones(49), "50 rows"),
    ],
)
def test_bad_input_is_named(rows, weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(3).fit(da.from_array(rows, chunks=20), sample_weight=weights)


def test_tools_that_need_all_rows_refuse_to_fetch_them():
    for tool in (
        partial(ccce.GreedyCoreset(), n_clusters=2),
        ccce.farthest_pair,
        ccce.ConsensusClustering().fit,
    ):
        with pytest.raises(TypeError, match="only KMeans takes Dask"):
            tool(da.from_array(X))


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_a_worker_killed_in_the_middle_of_a_fit_changes_nothing(monkeypatch):
    rows = da.random.default_rng(0).standard_normal((120_000, 3), chunks=(10_000, 3))
    fit = KMeans(7, init="k-means++", max_iter=5, tol=0, random_state=0).fit
    expected = fit(rows).cluster_centers_
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        passes, run_pass = [], _chunked.run_pass

        def kill_on_the_fourth_pass(task, parts, *arguments):
            passes.append(client.compute([delayed(task)(*part) for part in parts]))
            if len(passes) == 4:
                passes[-1][0].result()
                os.kill(victim, signal.SIGKILL)
            return run_pass(task, parts, *arguments)

        monkeypatch.setattr(_chunked, "run_pass", kill_on_the_fourth_pass)
        assert_array_equal(fit(rows.persist()).cluster_centers_, expected)
        assert len(passes) == 8
        assert victim not in client.run(os.getpid).values()


def test_score_refuses_no_weight_and_no_rows():
    rows = np.arange(40.0).reshape(20, 2)
    model, lazy = KMeans(2, random_state=0).fit(rows), da.from_array(rows, chunks=(5, 2))
    weights = np.r_[np.zeros(10), np.full(10, 3.0)]
    assert_allclose(model.score(lazy, sample_weight=weights), model.score(rows, sample_weight=weights))
    with pytest.raises(ValueError, match="zero"):
        model.score(lazy, sample_weight=np.zeros(20))
    with pytest.raises(ValueError, match="n_samples=0"):
        model.score(lazy[:0])
