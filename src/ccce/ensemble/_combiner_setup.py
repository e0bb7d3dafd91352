"""The ensemble's own copy of its combiner."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.containers import axis_labels, is_numbering
from ccce._inputs.multilabel import check_one_label, check_several_labels
from ccce._utils.estimators import fresh_copy, seeded_clone
from ccce.combine import BordaCount, DecisionPolicy, FixedRule, MajorityVote, Stacking
from ccce.combine._base import BaseCombiner
from ccce.combine._multilabel_pool import default_combiner

# The combiners' parameters that hold a number for each model.
PER_MODEL = ("weights", "densities")


def new_combiner(
    given: Any,
    *,
    labels: NDArray,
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
    combiner = default_combiner(labels.ndim == 2) if given is None else fresh_copy(given)
    inner = combiner._innermost(labels.ndim == 2)
    if inner._multilabel:
        check_several_labels(labels)
    else:
        check_one_label(labels, type(inner).__name__)
    if passthrough and not isinstance(inner, Stacking):
        raise ValueError(
            "passthrough=True needs combiner=ccce.Stacking(classifier): the other combiners take only the "
            "members' outputs."
        )
    is_fixed = isinstance(inner, FixedRule | MajorityVote | BordaCount) and not isinstance(inner.weights, str)
    if skips_folds and isinstance(combiner, DecisionPolicy) and combiner._needs_answers:
        raise ValueError("cv='skip' leaves a policy's metric and max_error no held-out rows to learn from.")
    if skips_folds and not is_fixed:
        raise ValueError(
            "cv='skip' leaves the combiner nothing to learn from: it needs FixedRule, BordaCount, or "
            "MajorityVote without fitted weights."
        )
    inner.set_params(n_jobs=n_jobs if inner.n_jobs is None else inner.n_jobs)
    return seeded_clone(combiner, random_state)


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
