"""Profiles that are put together from memory-mapped outputs one block of rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray


def mapped_rows(X: Any) -> int:
    """The rows of X if it needs stacking and is at least partly mapped from files, or else 0."""
    outputs = [output for output in (X.values() if isinstance(X, Mapping) else [X]) if output is not None]
    if not any(isinstance(output, np.memmap) for output in outputs):
        return 0
    lengths = {
        len(output) if isinstance(output, np.ndarray) and output.ndim in (1, 2) else 0 for output in outputs
    }
    return lengths.pop() if len(lengths) == 1 else 0


def window(X: Any, rows: slice) -> Any:
    if isinstance(X, Mapping):
        return {name: None if output is None else np.asarray(output[rows]) for name, output in X.items()}
    return np.asarray(X[rows])


class MappedProfiles:
    """Can be sliced by rows like an array, and is read when NumPy converts it."""

    def __init__(self, read: Callable[[slice], NDArray], rows: range, profile_shape: tuple[int, ...]) -> None:
        self.read, self.rows, self.shape = read, rows, (len(rows), *profile_shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> MappedProfiles:
        return MappedProfiles(self.read, self.rows[rows], self.shape[1:])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        return np.asarray(self.read(slice(self.rows.start, self.rows.stop)), dtype)
