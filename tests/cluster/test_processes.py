import multiprocessing
import os
import signal
import threading
import time

import joblib
import numpy as np
import pandas as pd
import pytest
from cluster import oracles
from numpy.testing import assert_array_equal

import ccce
from ccce._utils.threads import Workers
from ccce.cluster._assign import nearest_labels

X = oracles.blobs(60_000, 20, 30, np.float32)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def fit(n_jobs=2):
    model = ccce.KMeans(30, random_state=0, n_jobs=n_jobs).fit(X)
    return np.r_[model.cluster_centers_.ravel(), model.predict(X), model.inertia_, model.score(X)]


def test_the_default_fit_has_the_same_bits_at_any_thread_count(small_blocks, shared_out):
    assert_array_equal(fit(1), fit(2))
    assert_array_equal(fit(1), fit(8))
    assert {"mean_and_variance", "errors", "GreedySeeding", "Lloyd", "_each_block"} <= shared_out


def test_threads_can_share_a_model():
    model = ccce.KMeans(30, init=X[:30], max_iter=2).fit(X)
    with Workers(8) as workers:
        for labels in workers.map(lambda _: model.predict(X), range(8)):
            assert_array_equal(labels, model.labels_)


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fits_after_its_parent():
    expected = fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit).get(60), expected)


def test_a_frame_that_joblib_maps_to_a_file_gives_the_same_clusters():
    frame = pd.DataFrame(oracles.blobs(120_000, 20, 30))
    model = ccce.KMeans(12, random_state=0)
    (in_worker,) = joblib.Parallel(2)([joblib.delayed(model.fit)(frame)])
    assert_array_equal(in_worker.cluster_centers_, model.fit(frame).cluster_centers_)


def long_jobs():
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((200_000, 32), np.float32)
    partitions = rng.integers(20, size=(150_000, 8))
    sphere = noise[:80_000] / np.linalg.norm(noise[:80_000], axis=1, keepdims=True)
    wide, fitted = np.tile(noise, 4), ccce.KMeans()
    fitted.cluster_centers_ = wide[:65_536]
    return {
        "Lloyd": lambda n_jobs: ccce.KMeans(20_000, init=noise[:20_000], n_jobs=n_jobs).fit(noise),
        "default": lambda n_jobs: ccce.KMeans(30_000, n_jobs=n_jobs).fit(noise),
        "greedy": lambda n_jobs: ccce.KMeansPlusPlus(n_jobs=n_jobs)(noise, 20_000),
        "chains": lambda n_jobs: ccce.KMC2(n_jobs=n_jobs)(noise, 100_000),
        "pair": lambda n_jobs: [ccce.farthest_pair(sphere, n_jobs=n_jobs) for _ in range(50)],
        "predict": lambda n_jobs: fitted.set_params(n_jobs=n_jobs).predict(wide),
        "consensus": lambda n_jobs: ccce.consensus(partitions, n_jobs=n_jobs),
        "ensemble": lambda n_jobs: ccce.ConsensusClustering(n_partitions=5000, n_jobs=n_jobs).fit(
            noise[:9000]
        ),
    }


@pytest.fixture(scope="module")
def jobs():
    return long_jobs()


@posix_only
@pytest.mark.parametrize(
    "name", ["Lloyd", "default", "greedy", "chains", "pair", "predict", "consensus", "ensemble"]
)
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_the_work_and_its_threads(jobs, name, n_jobs):
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    # Processor time, so that a busy machine changes nothing.
    start = time.process_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.25)
    try:
        with pytest.raises(KeyboardInterrupt):
            jobs[name](n_jobs)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert time.process_time() - start < 0.5 + n_jobs
    assert "ccce" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.skipif(not os.environ.get("CCCE_TEST_HUGE"), reason="reads 9 GB; set CCCE_TEST_HUGE=1")
def test_more_values_than_32_bits_can_index():
    huge = np.zeros((2**31 // 500 + 1000, 500), np.float32)
    huge[-3:, -1] = 7, 7, 9
    for init in ("auto", "k-means++", ccce.FarthestPairMC2()):
        model = ccce.KMeans(3, init=init, random_state=0).fit(huge)
        assert model.cluster_centers_[model.labels_[-4:], -1].tolist() == [0, 7, 7, 9]
    assert_array_equal(nearest_labels(huge, model.cluster_centers_), model.labels_)
