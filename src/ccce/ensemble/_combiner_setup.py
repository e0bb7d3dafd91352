"""The ensemble's own copy of its combiner."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ccce._inputs.containers import axis_labels, is_numbering
from ccce._utils.estimators import seeded_clone
from ccce.combine import BordaCount, FixedRule, MajorityVote, SoftCCCE, Stacking
from ccce.combine._base import BaseCombiner

# The combiners' parameters that hold a number for each model.
PER_MODEL = ("weights", "densities")


def new_combiner(
    given: Any,
    *,
    skips_folds: bool,
    passthrough: bool,
    random_state: np.random.RandomState | None,
    n_jobs: int | None,
) -> Any:
    if given is not None and not isinstance(given, BaseCombiner):
        raise TypeError(
            f"combiner must be an instance of a ccce combiner, not {given!r}. For a scikit-learn "
            "classifier, use ccce.Stacking(classifier)."
        )
    if passthrough and not isinstance(given, Stacking):
        raise ValueError(
            "passthrough=True needs combiner=ccce.Stacking(classifier): the other combiners take only the "
            "members' outputs."
        )
    is_fixed = isinstance(given, FixedRule | MajorityVote | BordaCount) and not isinstance(given.weights, str)
    if skips_folds and not is_fixed:
        raise ValueError(
            "cv='skip' leaves the combiner nothing to learn from: it needs FixedRule, BordaCount, or "
            "MajorityVote without fitted weights."
        )
    combiner = seeded_clone(SoftCCCE() if given is None else given, random_state)
    return combiner.set_params(n_jobs=n_jobs) if combiner.n_jobs is None else combiner


def leave_out_dropped(combiner: Any, names: list[str], dropped: list[str]) -> None:
    """Takes the dropped members out of settings that list every member."""
    for parameter in PER_MODEL if dropped else ():
        values: Any = getattr(combiner, parameter, None)
        keys = list(values) if isinstance(values, Mapping) else axis_labels(values, 0)
        if keys is None or is_numbering(keys):
            if np.shape(values) != (len(names),):
                continue
            keys = names
        pairs = zip(keys, values.values() if isinstance(values, Mapping) else values, strict=True)
        combiner.set_params(**{parameter: {key: value for key, value in pairs if key not in dropped}})
