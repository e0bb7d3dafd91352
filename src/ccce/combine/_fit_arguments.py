"""How sample weights and other values for each row reach another library's classifier."""

from collections.abc import Callable, Iterator
from inspect import Parameter, signature
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_selection import RFECV, SequentialFeatureSelector
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from ccce._inputs.containers import count_rows, take_rows
from ccce._utils.estimators import named_pairs

# Their open keywords lead to their estimator only under metadata routing.
NEED_ROUTING = (RFECV, SequentialFeatureSelector)


def weight_parameters(estimator: Any, *, routed: bool = False) -> list[str] | None:
    """The arguments of `fit` that carry sample weights without routing, or None if they would be lost."""
    if isinstance(estimator, FrozenEstimator):
        return []
    if isinstance(estimator, Pipeline):
        steps = [(name, step) for name, step in estimator.steps if hasattr(step, "fit")]
        keys = {name: weight_parameters(step, routed=routed) for name, step in steps}
        if keys.get(estimator.steps[-1][0]) is None:
            return None
        return [f"{name}__{key}" for name, step_keys in keys.items() for key in step_keys or ()]
    if "sample_weight" in signature(estimator.fit).parameters:
        return ["sample_weight"]
    methods = [estimator.fit, *([estimator.fit_transform] if hasattr(estimator, "fit_transform") else [])]
    if not all(map(_has_open_keywords, methods)) or (isinstance(estimator, NEED_ROUTING) and not routed):
        return None
    if hasattr(getattr(estimator, "estimator", None), "fit"):
        return weight_parameters(estimator.estimator, routed=routed)
    if inner := _inner_estimators(estimator):
        reached = all(weight_parameters(member, routed=routed) is not None for member in inner)
        return ["sample_weight"] if reached else None
    # scikit-learn's own open keywords are for routing alone. Other libraries' go to the model, as Keras's do.
    return None if estimator.fit.__module__.startswith("sklearn.") else ["sample_weight"]


def _has_open_keywords(method: Callable[..., Any]) -> bool:
    return any(parameter.kind is Parameter.VAR_KEYWORD for parameter in signature(method).parameters.values())


def _inner_estimators(estimator: Any) -> list[Any]:
    """Those that a pipeline ends in, or that a meta-estimator fits."""
    if isinstance(estimator, FrozenEstimator):
        return []
    if isinstance(estimator, Pipeline):
        inner = [estimator.steps[-1][1]]
    else:
        inner = [
            getattr(estimator, "estimator", None),
            *dict(named_pairs(getattr(estimator, "estimators", None))).values(),
        ]
    return [member for member in inner if hasattr(member, "fit")]


def _nested(estimator: Any) -> Iterator[Any]:
    yield estimator
    for inner in _inner_estimators(estimator):
        yield from _nested(inner)


def check_no_resampler(estimator: Any, what: str) -> None:
    for pipeline in _nested(estimator):
        for name, step in pipeline.steps if isinstance(pipeline, Pipeline) else ():
            if hasattr(step, "fit_resample"):
                raise TypeError(
                    f"{what} cannot take sample_weight: its step {name!r} resamples the rows, and the "
                    "weights would no longer match them. Drop the weights or the resampler."
                )


def unreached_by_routing(estimator: Any) -> list[Any]:
    """The estimators in it that take weights but cannot request them, so that routing would skip them."""

    def can_request(inner: Any) -> bool:
        routing = get_routing_for_object(inner)
        return not isinstance(routing, MetadataRequest) or "sample_weight" in routing.fit.requests

    return [
        inner
        for inner in _nested(estimator)
        if weight_parameters(inner, routed=True) and not can_request(inner)
    ]


def for_rows(arguments: dict[str, Any], rows: NDArray[np.intp], n_rows: int) -> dict[str, Any]:
    """The arguments, with those that have a value for each of `n_rows` rows cut to `rows`."""

    def is_per_row(key: str, value: Any) -> bool:
        # Features and validation rows may happen to be as many as the training rows.
        words = key.rpartition("__")[2].split("_")
        if not {"feature", "features", "eval", "val"}.isdisjoint(words):
            return False
        return (
            bool(isinstance(value, list | tuple) or getattr(value, "shape", None))
            and count_rows(value) == n_rows
        )

    return {
        key: take_rows(value, rows) if is_per_row(key, value) else value for key, value in arguments.items()
    }
