"""Runs GIL-free kernels over fixed row blocks on Python threads.

Blocks depend on the data's shape alone and results come back in block order, so the thread count never
changes a bit of the answer. Threads live no longer than one ``with`` block, which makes ``fork`` safe.
"""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import count
from numbers import Integral
from time import monotonic
from typing import TYPE_CHECKING, Any, Self, TypeVar

if TYPE_CHECKING:
    from ccce._kernels.common.thread_team import TeamKernel

Item = TypeVar("Item")
Result = TypeVar("Result")


def check_n_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")


@lru_cache(maxsize=1)
def _allowed_cores(*circumstances: object) -> int:
    """Reading the quota costs more than a small fit, so it is read again only when the arguments change."""
    from joblib import cpu_count

    return int(cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """None and -1 mean every core that quota, affinity and OMP_NUM_THREADS allow; -2 is one fewer."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    cores = _allowed_cores(affinity, os.environ.get("LOKY_MAX_CPU_COUNT"), int(monotonic()))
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
        self._helpers: list[Any] = []
        self._jobs: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for _ in self._helpers:
            self._jobs.put(None)
        while self._helpers:
            self._helpers.pop().join()

    @property
    def n_threads(self) -> int:
        self._n_threads = self._n_threads or thread_count(self._n_jobs)
        return self._n_threads

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Results in item order. The earliest item's error is raised, and Ctrl-C stops between items."""
        if len(items) < 2 or self.n_threads == 1:
            return [function(item) for item in items]
        from queue import SimpleQueue

        results: list[Any] = [None] * len(items)
        errors: dict[int, BaseException] = {}
        finished: SimpleQueue[None] = SimpleQueue()
        tickets = count()

        def work(caught: type[BaseException] = BaseException) -> None:
            while (index := next(tickets)) < len(items):
                try:
                    if not errors or index < min(errors.copy()):
                        results[index] = function(items[index])
                except caught as error:
                    errors[index] = error
                finished.put(None)

        try:
            self._hand_out([work] * (min(self.n_threads, len(items)) - 1))
            work(Exception)
            # Counting items, not helpers, means that a helper slow to wake is never waited for.
            for _ in items:
                finished.get()
        except BaseException as interruption:
            errors[-1] = interruption
            raise
        if errors:
            raise errors[min(errors)]
        return results

    def lead(self, kernel: "TeamKernel", function: Callable[[], Result]) -> Result:
        """Calls ``function`` while other threads assist a kernel that shares out its own blocks."""
        n_blocks = kernel.n_blocks
        size = min(self.n_threads, n_blocks) if n_blocks > 1 else 1
        try:
            self._hand_out(
                [
                    partial(kernel.assist, kernel.generation, n_blocks * place // size)
                    for place in range(1, size)
                ]
            )
            return function()
        finally:
            kernel.dismiss()

    def _hand_out(self, jobs: list[Callable[[], None]]) -> None:
        if not jobs:
            return
        from queue import SimpleQueue
        from threading import Thread

        self._jobs = self._jobs or SimpleQueue()
        for job in jobs:
            self._jobs.put(job)
        while len(self._helpers) < len(jobs):
            helper = Thread(target=_serve, args=(self._jobs,), name="ccce", daemon=True)
            helper.start()
            self._helpers.append(helper)


def _serve(jobs: Any) -> None:
    while (job := jobs.get()) is not None:
        job()
        del job
