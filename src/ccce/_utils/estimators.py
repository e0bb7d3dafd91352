"""The life of a scikit-learn estimator: naming, cloning, seeding and fitting it again."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy, deepcopy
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


def fresh_copy(estimator: Any) -> Any:
    """A clone, also of what `clone` refuses because its constructor copies arguments, as CatBoost's."""
    try:
        return clone(estimator)
    except RuntimeError:
        return _copy_in_parts(estimator)


def _can_clone(value: Any) -> bool:
    try:
        clone(value, safe=False)
    except RuntimeError:
        return False
    return True


def _copy_in_parts(value: Any) -> Any:
    """Clones all around the estimators that refuse, and copies those as they are."""
    if isinstance(value, dict):
        return dict(zip(value, _copy_in_parts(list(value.values())), strict=True))
    if isinstance(value, list | tuple):
        return type(value)(
            clone(item, safe=False) if _can_clone(item) else _copy_in_parts(item) for item in value
        )
    refusing = {name: part for name, part in value.get_params(deep=False).items() if not _can_clone(part)}
    if not refusing:
        return deepcopy(value)
    shell = copy(value)
    vars(shell).update(dict.fromkeys(refusing))
    fresh = clone(shell)
    vars(fresh).update(_copy_in_parts(refusing))
    return fresh


class HoldsEstimators:
    """Lets a grid search clone an estimator whose parameters hold one that only `fresh_copy` can."""

    def __sklearn_clone__(self) -> Any:
        try:
            return super().__sklearn_clone__()  # type: ignore[misc]
        except RuntimeError:
            return _copy_in_parts(self)


class RequestsWeights:
    """Under metadata routing, asks for `sample_weight` by default if scikit-learn's own estimators do.

    They do from its version 1.10, which brought `add_auto_request`.
    """

    def get_metadata_routing(self) -> Any:
        """The metadata that this estimator's methods request."""
        requests = super().get_metadata_routing()  # type: ignore[misc]
        for method in requests.fit, requests.score:
            if hasattr(method, "add_auto_request") and "sample_weight" in method.requests:
                method.add_auto_request("sample_weight")
        return requests


def seeded_clone(estimator: Any, random_state: np.random.RandomState | None) -> Any:
    """A clone in which every `random_state` that was left at None has a seed."""
    fresh = fresh_copy(estimator)
    if random_state is not None:
        unset = [
            key
            for key, value in fresh.get_params().items()
            if key.rpartition("__")[2] == "random_state" and value is None
        ]
        for key in sorted(unset):
            fresh.set_params(**{key: new_small_seed(random_state)})
    return fresh
