"""Which arguments of the ensemble's `fit` reach which member."""

from inspect import signature
from typing import Any

from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from ccce.ensemble._members import active_members


def build_router(ensemble: Any, members: dict[str, Any]) -> MetadataRouter:
    router = MetadataRouter(owner=type(ensemble).__name__).add_self_request(ensemble)
    for name, member in members.items():
        router.add(
            method_mapping=MethodMapping().add(caller="fit", callee="fit"), **{f"member {name}": member}
        )
    return router


def fit_arguments(
    ensemble: Any, members: dict[str, Any], weights: Any, groups: Any, params: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """For each member that is to be fitted, the keywords of its `fit`."""
    keys = {name: [] if weights is None else weight_parameters(member) for name, member in members.items()}
    if unable := [name for name in members if keys[name] is None]:
        raise TypeError(
            f"Member {', '.join(map(repr, unable))} cannot take sample_weight. Replace it, or fit it "
            "first and wrap it in sklearn.frozen.FrozenEstimator."
        )
    if not get_config()["enable_metadata_routing"]:
        if params:
            raise TypeError(
                f"fit got {sorted(params)}, which reach members only under "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        return {name: dict.fromkeys(keys[name] or (), weights) for name in members}
    own = {"sample_weight": weights, "groups": groups}
    routed = process_routing(ensemble, "fit", **params, **{k: v for k, v in own.items() if v is not None})
    return {name: dict(routed[f"member {name}"]["fit"]) for name in members}


def weight_parameters(estimator: Any) -> list[str] | None:
    """The arguments of `fit` that carry sample weights without routing, or None if they would be lost."""
    if isinstance(estimator, FrozenEstimator):
        return []
    if isinstance(estimator, Pipeline):
        keys = {name: weight_parameters(step) for name, step in estimator.steps if hasattr(step, "fit")}
        if keys[estimator.steps[-1][0]] is None:
            return None
        return [f"{name}__{key}" for name, step_keys in keys.items() for key in step_keys or ()]
    parameters = signature(estimator.fit).parameters
    if "sample_weight" in parameters:
        return ["sample_weight"]
    # Open keywords count only where they lead to estimators that are known to take weights.
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        if hasattr(getattr(estimator, "estimator", None), "fit"):
            return weight_parameters(estimator.estimator)
        inner = active_members(getattr(estimator, "estimators", None)).values()
        if inner and all(weight_parameters(member) is not None for member in inner):
            return ["sample_weight"]
    return None
