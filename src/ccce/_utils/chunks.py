"""Dask arrays as chunks of whole rows. Dask is imported only once it has been handed one of its arrays."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np


def is_dask(data: object) -> bool:
    return hasattr(type(data), "__dask_graph__")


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
        if hasattr(column, "to_dask_array"):
            column = column.to_dask_array(lengths=True)
        column = known_rows(whole_rows(column)) if is_dask(column) else np.asarray(column)
        if column.shape[:1] != X.shape[:1]:
            raise ValueError(f"{name} has shape {column.shape}, but X has {X.shape[0]} rows.")
        chunks = (X.chunks[0], *column.shape[1:])
        parts.append((da.rechunk if is_dask(column) else da.from_array)(column, chunks).to_delayed().ravel())
    return [chunk for size, chunk in zip(X.chunks[0], zip(*parts, strict=True), strict=True) if size]


def reduce_chunks(combine: Callable[[Sequence[Any]], Any], results: Sequence[Any]) -> Any:
    """Computes delayed results and merges them on the workers, in a tree that only the chunking decides."""
    from dask import delayed

    while len(results) > 1:
        results = [delayed(combine)(results[start : start + 8]) for start in range(0, len(results), 8)]
    # Arrays that crossed the network may be unaligned or read-only; copies of them are neither.
    return deepcopy(results[0].compute())
