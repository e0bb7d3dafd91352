"""A single profile in any accepted form."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce._inputs.arrays import to_numbers
from ccce._inputs.outputs import headers
from ccce._inputs.profiles import InOrder

if TYPE_CHECKING:
    from numpy.typing import NDArray


def as_batch_of_one(profile: Any, n_models: int, n_classes: int) -> Any:
    """One row in any accepted form, as the same form of batch."""
    if hasattr(profile, "columns"):  # a row for each model, a column for each class
        named = hasattr(profile, "iloc") and type(profile.index).__name__ != "RangeIndex"
        if headers(profile) is not None or named:
            rows = [profile[index : index + 1] for index in range(len(profile))]
            rows = [row.reset_index(drop=True) if hasattr(row, "iloc") else row for row in rows]
            return dict(zip(profile.index, rows, strict=True)) if named else InOrder(rows)
    elif hasattr(profile, "iloc") and type(profile.index).__name__ != "RangeIndex":
        profile = profile.to_dict()  # a row of a frame of scores
    if isinstance(profile, Mapping):
        return {name: _one_output(row, name) for name, row in profile.items()}
    values = to_numbers(profile, "The profile")
    if values.shape != (n_models, n_classes) and (values.shape, n_classes) != ((n_models,), 2):
        raise ValueError(
            f"The profile has shape {values.shape}, not (n_models, n_classes) = {n_models, n_classes}."
        )
    return values[None]


def _one_output(row: Any, name: Any) -> Any:
    if row is None:
        return None
    if hasattr(row, "iloc") and row.ndim == 1:
        return row.to_frame().T.reset_index(drop=True)
    if isinstance(row, Mapping):
        return _LabelledRow(row)
    values = to_numbers(row, f"The output of model {name!r}")
    return row if values.ndim == 2 and len(values) == 1 else values[None]


class _LabelledRow:
    """A mapping from class to support, as a frame of one row."""

    def __init__(self, row: Mapping[Any, float]) -> None:
        self.columns, self._values = tuple(row), list(row.values())

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        return np.array([self._values])
