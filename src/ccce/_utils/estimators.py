"""The life of a scikit-learn estimator: naming, cloning, seeding and fitting it again."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import clone

from ccce._utils.random_state import new_small_seed


@contextmanager
def fresh_fit(estimator: Any) -> Iterator[None]:
    """Clears the last fit, and this one too if it fails, so that no mix of two models is ever left.

    A fit is the attributes whose names end in an underscore, private ones included.
    """
    _clear_fit(estimator)
    try:
        yield
    except BaseException:
        _clear_fit(estimator)
        raise


def _clear_fit(estimator: Any) -> None:
    for name in [name for name in vars(estimator) if name.endswith("_") and not name.startswith("__")]:
        delattr(estimator, name)


def named_pairs(estimators: Any) -> list[tuple[str, Any]]:
    """Empty unless `estimators` is well formed, because `get_params` must never raise."""
    pairs = list(estimators.items()) if isinstance(estimators, Mapping) else estimators
    well_formed = isinstance(pairs, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs
    )
    return [(name, member) for name, member in pairs] if well_formed else []


def seeded_clone(estimator: Any, random_state: np.random.RandomState | None) -> Any:
    """A clone in which every `random_state` that was left at None has a seed."""
    fresh = clone(estimator)
    if random_state is not None:
        unset = [
            key
            for key, value in fresh.get_params().items()
            if key.rpartition("__")[2] == "random_state" and value is None
        ]
        fresh.set_params(**{key: new_small_seed(random_state) for key in sorted(unset)})
    return fresh
