"""Arrays in the type, alignment and layout that kernels read."""

from __future__ import annotations

from mmap import mmap
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

CACHE_LINE = 64
# The float32 values in the widest vector. Kernels read up to one vector past an array's end.
WIDEST_VECTOR = 16


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def kernel_dtype(dtype: np.dtype) -> type[np.floating]:
    """float32 stays float32 in either byte order; everything else is computed in float64."""
    return np.float32 if dtype.kind == "f" and dtype.itemsize == 4 else np.float64


def for_kernels(array: Any, dtype: Any = None) -> NDArray:
    """Contiguous, aligned and of `dtype` or else its `kernel_dtype`; copied only if it must be."""
    array = np.asarray(array)
    array = np.ascontiguousarray(array, dtype or kernel_dtype(array.dtype))
    return array if array.flags.aligned else array.copy()


def is_ready_for_kernels(array: NDArray) -> bool:
    return array.flags.c_contiguous and array.flags.aligned and array.dtype == kernel_dtype(array.dtype)


def is_on_disk(array: object) -> bool:
    """Whether it is a view of a memory-mapped file, which may be too large to copy.

    joblib hands arrays to its workers as such files. Those were in memory, and must give the same results.
    """
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and "joblib_memmapping_folder" in str(array.filename):
            return False
        array = array.base
    return isinstance(array, mmap)


def with_spare(array: NDArray) -> NDArray:
    """Flattened, with a vector of zeros after it."""
    return np.concatenate([array.ravel(), np.zeros(WIDEST_VECTOR, array.dtype)])


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> NDArray:
    """Zeros that start on a cache line, since a vector load across two lines costs double."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % CACHE_LINE
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


def in_lanes(rows: NDArray, lanes: int, dtype: Any = None) -> NDArray:
    """(n, ...) as (ceil(n / lanes), ..., lanes), padded with zeros."""
    n_full, n_left = divmod(len(rows), lanes)
    tiles = aligned_zeros((ceil_div(len(rows), lanes), *rows.shape[1:], lanes), dtype or rows.dtype)
    by_row = np.moveaxis(tiles, -1, 1)
    by_row[:n_full] = rows[: n_full * lanes].reshape(n_full, lanes, *rows.shape[1:])
    by_row[n_full:, :n_left] = rows[n_full * lanes :]
    return tiles
