"""Step three: turns raw profiles into probabilities, checks those, and finds the models that are absent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce._inputs.reading import Reading, build_converter
from ccce._inputs.recognition import describe_model
from ccce._utils.buffers import for_kernels

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Rounding may push a probability this far out of [0, 1]. Such a value is clipped, and any other refused.
ROUNDING = 1e-6
# The least share that a model keeps for the classes that it knows, however sure the others are of the rest.
LEAST_OWN_SHARE = 1e-3


def to_probabilities(reading: Reading, knows: NDArray[np.bool_] | None, raw: Any) -> NDArray:
    """Unchecked profiles. They are `raw` itself where nothing needs converting and it suits the kernels."""
    if not reading.needs_conversion and knows is None:
        return for_kernels(raw)
    profiles = np.array(raw, np.float64, order="C")
    if reading.needs_conversion:
        build_converter(reading, profiles.shape[2]).convert(profiles)
    if knows is not None:
        for index, model in enumerate(reading.models):
            if model.kind in ("logit", "score") and not knows[index].all():
                profiles[:, index] *= knows[index]
                profiles[:, index] /= np.maximum(profiles[:, index].sum(axis=1, keepdims=True), 1e-300)
        _abstain(profiles, knows, reading.version)
    return profiles


def _abstain(profiles: NDArray, knows: NDArray[np.bool_], version: int) -> None:
    """Fills in the classes that a model does not know, where a zero would be a veto.

    Such a class takes the others' support for it, and the model's own supports share what is left.
    """
    answered = ~np.isnan(profiles).any(axis=2)
    opinion = _mean_support(profiles, answered, knows)
    if version > 1:
        # A model that knows few classes overstates each of them, so those that know all speak first.
        complete = answered & (knows == knows.any(axis=0)).all(axis=1)
        opinion /= np.maximum(opinion.sum(axis=1, keepdims=True), 1)
        opinion = np.where(
            complete.any(axis=1, keepdims=True), _mean_support(profiles, complete, knows), opinion
        )
    for model in np.flatnonzero(~knows.all(axis=1)).tolist():
        borrowed = np.clip(opinion * ~knows[model], 0, 1)
        if version > 1:
            most = 1 - LEAST_OWN_SHARE
            borrowed *= most / np.maximum(borrowed.sum(axis=1, keepdims=True), most)
        own, left = profiles[:, model], np.maximum(1 - borrowed.sum(axis=1, keepdims=True), 0)
        valid = ((own >= -ROUNDING) & (own <= 1 + ROUNDING)).all(axis=1, keepdims=True)
        profiles[:, model] = np.where(valid, own * left, own) + borrowed  # bad values must still be found


def _mean_support(profiles: NDArray, counted: NDArray[np.bool_], knows: NDArray[np.bool_]) -> NDArray:
    """For each row and class, over the models that are counted in that row and know that class; or 0."""
    sums = np.sum(profiles, axis=1, where=counted[:, :, None])
    return sums / np.maximum(np.einsum("nm,mc->nc", counted, knows, dtype=np.float64), 1)


def check_values(
    profiles: NDArray, names: tuple[str, ...] | None, absent_allowed: int, first_row: int = 0
) -> NDArray[np.bool_]:
    """Which models are absent from which rows. Raises for the first value or row that cannot be used."""
    wide = profiles.astype(np.float64, copy=False)
    outside = (wide < -ROUNDING) | (wide > 1 + ROUNDING)
    if outside.any():
        row, model, _ = np.unravel_index(outside.argmax(), outside.shape)
        column = np.flatnonzero(outside[row, model])[-1]  # of a single score and its complement, the score
        values = wide[:, model]
        cause = (
            "For logits, pass kind='logit' to the combiner or to stack_outputs; for labels, kind='label'. "
            "For margins or ratings, pass kind='score' to the combiner."
        )
        if np.isinf(values).any():
            cause = f"Infinity is no probability. {cause}"
        elif np.nanmax(values) <= 100:
            cause = f"If these are percentages, divide by 100. {cause}"
        raise ValueError(
            f"The output of {describe_model(int(model), names)} in row {first_row + row} is "
            f"{wide[row, model, column]:.7g}, outside [0, 1]. {cause}"
        )
    absent = np.isnan(profiles).any(axis=2)
    unusable = absent.sum(axis=1) > absent_allowed
    if unusable.any():
        row = unusable.argmax()
        models = " and ".join(describe_model(int(index), names) for index in np.flatnonzero(absent[row])[:5])
        advice = (
            "A model that ccce 0.1 saved covers only one absent model: fit it again."
            if absent_allowed
            else "To answer without one model, fit with missing='fallback'."
        )
        raise ValueError(f"The output of {models} is absent (NaN) in row {first_row + row}. {advice}")
    return absent


def routes(absent: NDArray[np.bool_], without: Sequence[tuple[int, ...]]) -> Iterator[tuple[int, NDArray]]:
    """Each fit that answers some rows, and those rows. Rows without any model go to none.

    `without` has the models that each fit lacks, and so none for the first, which takes what no other does.
    """
    waiting = np.asarray(~absent.all(axis=1))
    for index in [*range(1, len(without)), 0]:
        rows = np.flatnonzero(waiting & absent[:, list(without[index])].all(axis=1))
        waiting[rows] = False
        if len(rows):
            yield index, rows
