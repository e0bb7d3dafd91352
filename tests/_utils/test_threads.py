import os
import threading

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from ccce._utils.blas import serial_blas
from ccce._utils.threads import Workers, row_blocks, thread_count


def helpers():
    return [thread for thread in threading.enumerate() if thread.name == "ccce"]


def test_blocks_cover_the_rows():
    assert row_blocks(5, 2) == [slice(0, 2), slice(2, 4), slice(4, 5)]
    assert row_blocks(0, 2) == []


@pytest.mark.parametrize("n_jobs", [1, 2, 8])
def test_results_come_in_order(n_jobs):
    with Workers(n_jobs) as workers:
        for size in (0, 1, 2, 100):
            assert workers.map(str, range(size)) == list(map(str, range(size)))
    assert not helpers()


def test_items_run_at_once():
    meeting = threading.Barrier(3, timeout=30)
    with Workers(3) as workers:
        assert sorted(workers.map(lambda _: meeting.wait(), range(3))) == [0, 1, 2]


def test_one_item_starts_no_thread():
    with Workers(4) as workers:
        assert workers.map(lambda _: helpers(), [0]) == [[]]


def test_the_earliest_error_is_raised():
    later_failed = threading.Event()

    def fail(item):
        later_failed.set() if item else later_failed.wait(30)
        raise ValueError(item)

    with Workers(2) as workers:
        with pytest.raises(ValueError, match="0"):
            workers.map(fail, range(9))
        assert workers.map(abs, [-1, -2]) == [1, 2]


def test_ctrl_c_skips_the_remaining_items():
    started, interrupted = [], threading.Event()

    def work(item):
        started.append(item)
        if threading.current_thread() is threading.main_thread():
            interrupted.set()
            raise KeyboardInterrupt
        interrupted.wait(30)
        threading.Event().wait(0.01)

    with pytest.raises(KeyboardInterrupt), Workers(2) as workers:
        workers.map(work, range(1000))
    assert len(started) < 100
    assert not helpers()


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_bad_n_jobs(n_jobs):
    with pytest.raises(ValueError, match="n_jobs"):
        Workers(n_jobs)


def test_the_default_respects_the_environment(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert thread_count(None) == thread_count(-1) == joblib.cpu_count()
    assert thread_count(-2) == max(1, joblib.cpu_count() - 1)
    for variable, value in (("OMP_NUM_THREADS", "1,4"), ("LOKY_MAX_CPU_COUNT", "1")):
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            assert (thread_count(None), thread_count(3)) == (1, 3)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_respects_affinity():
    allowed = os.sched_getaffinity(0)
    thread_count(None)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert thread_count(None) == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_workers_of_a_parallel_search_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    counts = joblib.Parallel(2)(joblib.delayed(thread_count)(None) for _ in range(2))
    assert counts == [max(1, joblib.cpu_count() // 2)] * 2


def test_overlapping_limits_on_blas_leave_it_as_it_was():
    def n_threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2):
        before, first, second = n_threads(), serial_blas(), serial_blas()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        during = n_threads()
        second.__exit__(None, None, None)
        assert n_threads() == before
    assert 1 in during or not before  # Apple's BLAS cannot be seen
