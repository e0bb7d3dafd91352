"""Step three: checks that profiles hold probabilities, and finds the models that are absent."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ccce._inputs.recognition import describe_model

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Rounding may push a probability this far out of [0, 1]. Such a value is clipped, and any other refused.
ROUNDING = 1e-6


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
        if np.isinf(values).any():
            cause = "Infinity is no probability. For logits, use stack_outputs(outputs, kind='logit')."
        elif np.nanmin(values) >= 0 and 50 <= np.nanmax(np.nansum(values, axis=1)) <= 101:
            cause = "If these are percentages, divide by 100; if logits, use stack_outputs(kind='logit')."
        else:
            cause = (
                "If these are logits, use stack_outputs(outputs, kind='logit'); if labels, kind='label'; "
                "if percentages, divide by 100."
            )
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
            "A fallback covers only one absent model."
            if absent_allowed
            else "To answer without one model, fit with missing='fallback'."
        )
        raise ValueError(f"The output of {models} is absent (NaN) in row {first_row + row}. {advice}")
    return absent


def routes(profiles: NDArray, absent: NDArray[np.bool_]) -> Iterator[tuple[NDArray, NDArray, int]]:
    """Rows by the fit that answers them: 0 for whole rows, 1 + m for those whose model m is dropped."""
    route = np.where(absent.any(axis=1), 1 + absent.argmax(axis=1), 0)
    for index in np.unique(route).tolist():
        rows = np.flatnonzero(route == index)
        yield rows, np.delete(profiles[rows], index - 1, axis=1) if index else profiles[rows], index
