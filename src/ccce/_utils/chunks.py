"""Dask arrays as chunks of whole rows, and passes over chunks. Dask is imported only for its own arrays."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from ccce._utils.threads import Workers, row_blocks

# Few enough for a worker to hold, and enough to keep the graph shallow.
MERGED_AT_ONCE = 8


def is_dask(data: object) -> bool:
    """Every xarray has the method too, and only wraps what may be a Dask array."""
    return hasattr(type(data), "__dask_graph__") and not hasattr(type(data), "coords")


def as_dask_array(data: Any) -> Any:
    """Of a Dask array, frame or series."""
    if not hasattr(data, "to_dask_array"):
        return data
    if not all(isinstance(dtype, np.dtype) for dtype in (data.dtypes if data.ndim == 2 else [data.dtype])):
        data = data.astype(object)  # Dask would do the same, with a warning
    return data.to_dask_array(lengths=True)


def whole_rows(X: Any) -> Any:
    """X, chunked along its rows only."""
    if not hasattr(X, "chunks"):
        raise TypeError("Dask frames are not supported: pass frame.to_dask_array(lengths=True).")
    if any(np.isnan(size) for size in X.shape[1:]):
        X = X.copy().compute_chunk_sizes()
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1)) if X.npartitions > X.numblocks[0] else X


def known_rows(X: Any) -> Any:
    """X with known chunk sizes, which costs a pass where they are unknown."""
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X


def aligned_chunks(X: Any, **columns: Any) -> list[tuple[Any, ...]]:
    """For each non-empty chunk of X, its delayed rows followed by those of each per-row column (or None)."""
    import dask.array as da

    X = known_rows(whole_rows(X))
    parts = [X.to_delayed().ravel()]
    for name, column in columns.items():
        if column is None:
            parts.append([None] * X.numblocks[0])
            continue
        column = known_rows(whole_rows(as_dask_array(column))) if is_dask(column) else np.asarray(column)
        if column.shape[:1] != X.shape[:1]:
            raise ValueError(f"{name} has shape {column.shape}, but X has {X.shape[0]} rows.")
        chunks = (X.chunks[0], *column.shape[1:])
        parts.append((da.rechunk if is_dask(column) else da.from_array)(column, chunks).to_delayed().ravel())
    return [chunk for size, chunk in zip(X.chunks[0], zip(*parts, strict=True), strict=True) if size]


def run_pass(
    task: Callable[..., Any],
    parts: Sequence[tuple[Any, ...]],
    merge: Callable[[Sequence[Any]], Any],
    workers: Workers,
) -> Any:
    """Merges ``task(*part)`` over the parts: on Dask's workers if they hold delayed rows, or else on threads.

    The order of merging depends on the parts alone.
    """
    if not any(map(is_dask, parts[0])):
        return merge(workers.map(lambda part: task(*part), parts))
    from dask import delayed

    # One node holds the task and its arrays, so each worker receives them once.
    shared, call = delayed(task, traverse=False), delayed(_call)
    results = [call(shared, *part) for part in parts]
    while len(results) > 1:
        results = [delayed(merge)(results[group]) for group in row_blocks(len(results), MERGED_AT_ONCE)]
    # Arrays that crossed the network may be unaligned or read-only; copies of them are neither.
    return deepcopy(results[0].compute())


def map_chunks(task: Callable[[Any], Any], column: Any, merge: Callable[[Sequence[Any]], Any]) -> Any:
    """`run_pass` over one lazy array or series, or else ``task(column)``."""
    if not is_dask(column):
        return task(column)
    chunks = column.to_delayed()
    parts = [(chunk,) for chunk in (chunks.ravel() if hasattr(column, "chunks") else chunks)]
    return run_pass(task, parts, merge, Workers(1))


def _call(task: Callable[..., Any], *part: Any) -> Any:
    return task(*part)
