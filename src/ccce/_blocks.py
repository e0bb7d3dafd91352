"""Runs GIL-free kernels over fixed row blocks on Python threads.

Blocks depend on the data's shape alone and results come back in block order, so the thread count never
changes a bit of the answer. Threads live no longer than one ``with`` block, which makes ``fork`` safe.
"""

import os
from collections.abc import Callable, Sequence
from itertools import count
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")


def check_n_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")


def thread_count(n_jobs: int | None) -> int:
    """None and -1 mean every core that quota, affinity and OMP_NUM_THREADS allow; -2 is one fewer."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    from joblib import cpu_count

    cores = cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        cores = min(cores, int(limit))
    return max(1, cores + 1 + (n_jobs or -1))


def row_blocks(n_rows: int, block_rows: int) -> list[slice]:
    block_rows = max(1, block_rows)
    return [slice(start, min(start + block_rows, n_rows)) for start in range(0, n_rows, block_rows)]


class Workers:
    """A team of threads, the caller among them. None starts until a ``map`` has several items."""

    def __init__(self, n_jobs: int | None) -> None:
        check_n_jobs(n_jobs)
        self._n_jobs = n_jobs
        self._n_threads = 0
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    @property
    def n_threads(self) -> int:
        self._n_threads = self._n_threads or thread_count(self._n_jobs)
        return self._n_threads

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Results in item order. The earliest item's error is raised, and Ctrl-C stops between items."""
        if len(items) < 2 or self.n_threads == 1:
            return [function(item) for item in items]
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(self.n_threads - 1, thread_name_prefix="ccce")
        results: list[Any] = [None] * len(items)
        errors: dict[int, Exception] = {}
        tickets = count()
        stopped = False

        def work() -> None:
            while not (stopped or errors) and (index := next(tickets)) < len(items):
                try:
                    results[index] = function(items[index])
                except Exception as error:
                    errors[index] = error

        try:
            helpers = [self._pool.submit(work) for _ in range(min(self.n_threads, len(items)) - 1)]
            work()
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        finally:
            stopped = True
        if errors:
            raise errors[min(errors)]
        return results
