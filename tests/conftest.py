import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from ccce import _kernels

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
def rng():
    return np.random.default_rng(0)
