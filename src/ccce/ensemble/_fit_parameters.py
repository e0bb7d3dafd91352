"""Which arguments of the ensemble's `fit` reach which member."""

from collections.abc import Collection
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from ccce.combine._fit_arguments import check_no_resampler, unreached_by_routing, weight_parameters


def build_router(owner: str, own_request: Any, members: dict[str, Any]) -> MetadataRouter:
    router = MetadataRouter(owner=owner).add_self_request(own_request)
    for name, member in members.items():
        mapping = MethodMapping().add(caller="fit", callee="fit").add(caller="fit_transform", callee="fit")
        router.add(method_mapping=mapping, **{f"member {name}": member})
    return router


def fit_arguments(
    ensemble: Any,
    members: dict[str, Any],
    dropped: Collection[str],
    weights: Any,
    groups: Any,
    params: dict[str, Any],
) -> dict[str, dict[str, Any]]:
    """For each member that is to be fitted, the keywords of its `fit`."""
    addressed: dict[str, dict[str, Any]] = {name: {} for name in [*members, *dropped]}
    metadata = {}
    for key, value in params.items():
        name, _, parameter = key.partition("__")
        if parameter and name in addressed:
            addressed[name][parameter] = value
        else:
            metadata[key] = value
    routing = get_config()["enable_metadata_routing"]
    if metadata and not routing:
        raise TypeError(
            f"fit got {sorted(metadata)}. Write name__parameter to reach one of the members that are fitted "
            f"here, {list(members)}, or use sklearn.set_config(enable_metadata_routing=True)."
        )
    weighted = {
        name: _weight_keys(name, member, routing)
        for name, member in members.items()
        if weights is not None and not any(key.endswith("sample_weight") for key in addressed[name])
    }
    arguments = {name: dict.fromkeys(weighted.get(name, ()), weights) for name in members}
    if routing:
        own = {
            key: value
            for key, value in {"sample_weight": weights, "groups": groups}.items()
            if value is not None
        }
        routed = process_routing(ensemble, "fit", **metadata, **own)
        for name in members:
            arguments[name] |= routed[f"member {name}"]["fit"]
    for name, member in members.items():
        if any(key.endswith("sample_weight") for key in arguments[name]):
            check_no_resampler(member, f"Member {name!r}")
    return {name: arguments[name] | addressed[name] for name in members}


def _weight_keys(name: str, member: Any, routing: bool) -> list[str]:
    """The keywords by which the ensemble itself must hand the member its weights."""
    keys = weight_parameters(member, routed=routing)
    if keys is None:
        raise TypeError(
            f"Member {name!r} cannot take sample_weight. Replace it, or fit it first and wrap it in "
            "sklearn.frozen.FrozenEstimator."
        )
    if not routing:
        return keys
    unreached = unreached_by_routing(member)
    if unreached and unreached[0] is not member:
        raise TypeError(
            f"Member {name!r} cannot take sample_weight under metadata routing, which the "
            f"{type(unreached[0]).__name__} in it does not support. Turn routing off for this fit."
        )
    return keys if unreached else []
