"""Keeps BLAS on the calling thread, where its own threads would only take cores from ours."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_lock, _limit, _n_callers = Lock(), ExitStack(), 0
_libraries = cache(ThreadpoolController)  # finding them takes milliseconds


@contextmanager
def serial_blas() -> Iterator[None]:
    """The limit is the whole process's, so of overlapping callers the first sets it and the last lifts it."""
    global _n_callers
    with _lock:
        if not _n_callers:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _n_callers += 1
    try:
        yield
    finally:
        with _lock:
            _n_callers -= 1
            if not _n_callers:
                _limit.close()
