"""Lays a checked record out for the kernels of one CPU variant."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce import _kernels

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ccce._kernels.serving.scoring import Engine
    from ccce._kernels.serving.votes import Voter
    from ccce.serving._record import Record, Rule

# Past this many classes, sorting them beats comparing every pair.
MAX_COUNTED_RANKS = 96
# Kernels read up to one vector past an array's end.
SPARE_VALUES = 16


def build_engine(record: Record) -> Engine:
    scoring = _kernels.compiled("scoring", "f64", _kernels.variant)
    n_classes = len(record.classes)
    layouts = [
        _lay_out(rule, record.n_models - (index > 0), n_classes, scoring.lanes)
        for index, rule in enumerate(record.rules)
    ]
    return scoring.Engine(layouts, row_cost(record))


def row_cost(record: Record) -> int:
    """Roughly the time to score one row, in units of reading one profile value."""
    rule, width = record.rules[0], record.n_models * len(record.classes)
    if rule.method == "soft":
        return 8 * width + rule.arrays["templates"].size // 4 + 32 * len(rule.arrays["roots"])
    if "templates" in rule.arrays:
        return 4 * width + rule.arrays["templates"].size // 2
    if rule.method in ("median", "sugeno", "choquet"):
        return width * record.n_models.bit_length() ** 2 + 32
    return width * (1 if rule.method in ("sum", "product", "min", "max") else 4) + 32


def _lay_out(rule: Rule, n_models: int, n_classes: int, lanes: int) -> dict[str, Any]:
    arrays = {"weights": np.ones(n_models), "bias": np.zeros(n_classes)}
    # Unpickled arrays can be unaligned.
    arrays |= {name: np.require(array, requirements=["C", "A"]) for name, array in rule.arrays.items()}
    layout: dict[str, Any] = {
        **arrays,
        "method": rule.method,
        "link": rule.link,
        "similarity": rule.similarity,
        "n_models": n_models,
        "n_classes": n_classes,
        "unweighted": bool((arrays["weights"] == 1).all()),
    }
    for name in {"bias", "table"} & arrays.keys():
        layout[name] = _with_spare(arrays[name])
    if rule.method == "soft":
        del layout["templates"], layout["template_classes"]
        if len(arrays["roots"]) or len(arrays["templates"]):
            layout["voter"] = build_voter(arrays)
        if not arrays["prior"].all():
            layout["trained"] = (arrays["prior"] > 0).astype(np.int32)
    elif rule.method in ("sum", "log") and n_classes < 16 <= n_models // 2:
        layout["value_weights"] = _with_spare(arrays["weights"].repeat(n_classes))
    elif rule.method in ("median", "sugeno", "choquet"):
        layout["comparators"] = sorting_network(n_models)
    elif rule.method == "rank" and n_classes > MAX_COUNTED_RANKS:
        layout["comparators"] = sorting_network(n_classes)
    elif rule.method == "cells":
        layout["slots"] = empty_slots(len(arrays["cells"]))
    elif "templates" in arrays:
        layout["n_templates"] = len(arrays["templates"])
        layout["templates"] = in_lanes(arrays["templates"].reshape(-1, n_models * n_classes), 2 * lanes)
    return layout


def build_voter(arrays: dict[str, NDArray]) -> Voter:
    """SoftCCCE's voter. While it is being fitted, `arrays` has no forest yet."""
    votes = _kernels.compiled("votes", "f32", _kernels.variant)
    width, n_classes = arrays["scale"].size, len(arrays["prior"])
    layout = {
        "width": width,
        "scale": _with_spare(np.abs(arrays["scale"])),
        "templates": in_lanes(arrays["templates"].reshape(-1, width), votes.block_size),
        "sizes": _with_spare(arrays["template_sizes"]),
        "class_starts": np.searchsorted(arrays["template_classes"], np.arange(n_classes + 1)).astype(
            np.int32
        ),
        "prior": arrays["prior"].astype(np.float32),
        "bandwidth": float(arrays["bandwidth"]),
    }
    if "roots" in arrays:
        layout |= _lay_out_forest(arrays)
    return votes.Voter(layout)


def _lay_out_forest(arrays: dict[str, NDArray]) -> dict[str, Any]:
    nodes = np.zeros(len(arrays["jumps"]), [("threshold", "u4"), ("feature", "u2"), ("jump", "u2")])
    nodes["threshold"] = np.abs(arrays["thresholds"]).view(np.uint32)
    nodes["feature"], nodes["jump"] = arrays["features"], arrays["jumps"]
    nodes["threshold"][arrays["jumps"] == 0] = 0x7F800000 + np.arange(len(arrays["leaf_shares"]))
    return {"roots": arrays["roots"], "nodes": nodes, "leaf_shares": _with_spare(arrays["leaf_shares"])}


def _with_spare(array: NDArray) -> NDArray:
    return np.concatenate([array.ravel(), np.zeros(SPARE_VALUES, array.dtype)])


def empty_slots(n_keys: int) -> NDArray[np.int32]:
    """A hash table that stays under half full."""
    return np.full(2 << n_keys.bit_length(), -1, np.int32)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> NDArray:
    """Zeros that start on a cache line, since a vector load across two lines costs double."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


def in_lanes(rows: NDArray, lanes: int, dtype: Any = None) -> NDArray:
    """(n, ...) as (ceil(n / lanes), ..., lanes), padded with zeros."""
    n_full, n_left = divmod(len(rows), lanes)
    tiles = aligned_zeros((n_full + (n_left > 0), *rows.shape[1:], lanes), dtype or rows.dtype)
    by_row = np.moveaxis(tiles, -1, 1)
    by_row[:n_full] = rows[: n_full * lanes].reshape(n_full, lanes, *rows.shape[1:])
    by_row[n_full:, :n_left] = rows[n_full * lanes :]
    return tiles


@lru_cache(maxsize=4)
def sorting_network(size: int) -> NDArray[np.int32]:
    """The index pairs of Batcher's odd-even merge sort."""
    pairs, index = [np.empty((0, 2), np.intp)], np.arange(size)
    for level in range((size - 1).bit_length()):
        run = 1 << level
        for gap in (run >> step for step in range(level + 1)):
            offset = index - gap % run
            paired = (offset >= 0) & (offset % (2 * gap) < gap) & (index + gap < size)
            low = index[paired & (index // (2 * run) == (index + gap) // (2 * run))]
            pairs.append(np.stack([low, low + gap], axis=1))
    return np.concatenate(pairs).astype(np.int32)
