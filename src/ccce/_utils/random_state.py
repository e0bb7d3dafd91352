"""What a `random_state` parameter may be, and the seeds that are drawn from one."""

from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


def to_random_state(random_state: Any) -> np.random.RandomState:
    """From anything that scikit-learn takes, or from a Generator, whose stream it then shares."""
    if isinstance(random_state, np.random.Generator):
        return np.random.RandomState(random_state.bit_generator)
    return check_random_state(random_state)


def new_seed(random_state: Any) -> int:
    """One draw of 53 bits."""
    if isinstance(random_state, Integral):
        return _seed_of_integer(int(random_state))
    if not isinstance(random_state, np.random.Generator):
        random_state = to_random_state(random_state)
    return int(random_state.random() * 2**53)


@lru_cache(maxsize=64)
def _seed_of_integer(seed: int) -> int:
    # Building a RandomState takes longer than a small fit.
    return new_seed(np.random.RandomState(seed))


def new_small_seed(random_state: Any) -> int:
    """One draw that any library's `random_state` takes: some stop at a signed 32-bit integer."""
    return int(to_random_state(random_state).randint(2**31 - 1))
