"""Builds profiles from arrays: at once in memory, lazily for Dask, and a block at a time from files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce._utils.buffers import is_on_disk
from ccce._utils.chunks import is_dask, known_rows

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Build = Callable[..., NDArray]


class MappedProfiles:
    """Can be sliced by rows like an array, and is built when NumPy converts it."""

    def __init__(self, build: Build, arrays: Sequence[NDArray], profile_shape: tuple[int, ...]) -> None:
        self.build, self.arrays, self.shape = build, arrays, (len(arrays[0]), *profile_shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> MappedProfiles:
        return MappedProfiles(self.build, [array[rows] for array in self.arrays], self.shape[1:])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        return np.asarray(self.build(*self.arrays), dtype)


def build_blockwise(build: Build, arrays: Sequence[NDArray], profile_shape: tuple[int, int]) -> Any:
    """`build` takes the same rows of each array, and gives their profiles."""
    if any(map(is_dask, arrays)):
        return _build_lazily(build, arrays, profile_shape)
    if any(is_on_disk(array) or isinstance(array, MappedProfiles) for array in arrays):
        return MappedProfiles(build, arrays, profile_shape)
    return build(*arrays)


def _build_lazily(build: Build, arrays: Sequence[Any], profile_shape: tuple[int, int]) -> Any:
    import dask.array as da

    meta = build(*(np.zeros((0, *array.shape[1:]), array.dtype) for array in arrays))
    if len(arrays) > 1:
        arrays = [known_rows(array) if is_dask(array) else array for array in arrays]
        if len(lengths := {len(array) for array in arrays}) > 1:
            raise ValueError(f"The outputs have different numbers of rows: {sorted(lengths)}.")
    arguments = []
    for number, array in enumerate(arrays):
        arguments += [da.asarray(array), ("row", f"second {number}", f"third {number}")[: array.ndim]]
    axes = dict(zip(("model", "class"), profile_shape, strict=True))
    return da.blockwise(build, ("row", *axes), *arguments, new_axes=axes, concatenate=True, meta=meta)
