"""Numbers out of arrays, frames and tensors, and the check that they are probabilities."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce._utils.chunks import is_dask, whole_rows

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Rounding may push a probability this far out of [0, 1]; the scoring kernel allows the same.
ROUNDING = 1e-6


def describe_model(index: int, names: Sequence[str] | None) -> str:
    return f"model {names[index]!r}" if names else f"model {index}"


def to_array(data: Any, what: str) -> NDArray:
    """An array of any type, without a copy where possible. Dask arrays stay lazy."""
    if type(data) is np.ndarray:
        return data
    if is_dask(data):
        return whole_rows(data)
    if hasattr(data, "tocsr"):
        raise TypeError(f"{what} is sparse: call .toarray() on it.")
    if hasattr(data, "detach"):  # a tensor may track gradients, or be bfloat16, which NumPy lacks
        data = data.detach()
        data = data.float() if str(data.dtype).endswith("bfloat16") else data
    if isinstance(data, np.ndarray) and hasattr(data, "mask"):
        return data.astype(np.float64).filled(np.nan)  # type: ignore[attr-defined]
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{what} is not rectangular: {error}") from None
    if array.dtype == object and hasattr(data, "isna"):
        return np.where(np.asarray(data.isna()), np.nan, array)
    return array


def to_numbers(data: Any, what: str) -> NDArray:
    array = to_array(data, what)
    if array.dtype == object and not any(isinstance(value, str | bytes) for value in array.flat):
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{what} must hold numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise ValueError(
            f"{what} must hold probabilities, not values of type {array.dtype}. "
            "For hard labels, use stack_outputs(outputs, kind='label')."
        )
    return array


def kernel_dtype(array: NDArray) -> type:
    return np.float32 if array.dtype.kind == "f" and array.dtype.itemsize <= 4 else np.float64


def for_kernels(array: NDArray) -> NDArray:
    """Contiguous, aligned, native float32 or float64, copied only if it is not that already."""
    array = np.asarray(array)
    array = np.ascontiguousarray(array, dtype=kernel_dtype(array))
    return array if array.flags.aligned else array.copy()


def check_values(
    profiles: NDArray, names: Sequence[str] | None, absent_allowed: int, first_row: int = 0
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
