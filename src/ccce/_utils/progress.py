"""Progress bars. A quiet run never touches tqdm, which starts a thread even for a disabled bar."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import RLock
from typing import Any

Advance = Callable[[], Any]


def progress(verbose: int, description: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Gives the function that advances a bar, or one that does nothing."""
    return _bar(description, total) if verbose else nullcontext(lambda: None)


def progress_or_none(
    verbose: int, description: str, total: int | None = None
) -> AbstractContextManager[Advance | None]:
    """For loops that stay inside a kernel when nobody watches."""
    return _bar(description, total) if verbose else nullcontext()


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[Advance]:
    from tqdm.auto import tqdm

    # tqdm's monitor is a thread that would outlive the fit, and its own lock would fix the way in which
    # multiprocessing starts processes.
    bar_type: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar_type.set_lock(RLock())
    with bar_type(desc=description, total=total) as bar:
        yield bar.update
