import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from ccce import _kernels
from ccce._utils.threads import Workers

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=_kernels.VARIANTS)
def variant(request, monkeypatch):
    """Runs a test once on each kernel variant that this CPU has."""
    monkeypatch.setattr(_kernels, "variant", request.param)
    return request.param


@pytest.fixture
def shared_out(monkeypatch):
    """The names of the tasks and kernels that have had several blocks for several threads.

    A comparison of thread counts proves nothing about the others.
    """
    names, run_map, lead = set(), Workers.map, Workers.lead

    def noting_map(workers, function, items):
        if min(len(items), workers.n_threads) > 1:
            names.update(function.__qualname__.split("."))
        return run_map(workers, function, items)

    def noting_lead(workers, kernel, function):
        if min(kernel.n_blocks, workers.n_threads) > 1:
            names.add(type(kernel).__name__)
        return lead(workers, kernel, function)

    monkeypatch.setattr(Workers, "map", noting_map)
    monkeypatch.setattr(Workers, "lead", noting_lead)
    return names


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes clustering split a small input as it would a large one."""
    monkeypatch.setattr("ccce.cluster._points._BLOCK_VALUES", 1 << 12)
    monkeypatch.setattr("ccce.cluster._points._BLOCK_WORK", 10_000)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
