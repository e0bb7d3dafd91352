"""Stacks placed outputs into raw profiles: (rows, models, classes), with each model's own kind of values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ccce._inputs.labels import encode_answers
from ccce._utils.buffers import kernel_dtype

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Columns(NamedTuple):
    """Where one model's values go."""

    what: str
    kind: str
    places: NDArray[np.intp] | None = None  # each column's class, unless all are there in order
    lone: bool = False  # it gives one value a row
    lone_class: int = 1
    unnamed: bool = False  # a lone probability or logit whose header names no class

    def known(self, n_classes: int) -> tuple[int, ...] | None:
        """The classes that it has a column for, or None if that is all of them. Hard labels know all."""
        if self.places is None or len(self.places) == n_classes or self.kind == "label":
            return None
        return tuple(sorted(self.places.tolist()))


def known_classes(columns: Sequence[Columns | None], n_classes: int) -> NDArray[np.bool_] | None:
    """Which classes each model has a column for, or None if that is all of them."""
    knows = None
    for model, own in enumerate(columns):
        if own is not None and (known := own.known(n_classes)) is not None:
            knows = np.ones((len(columns), n_classes), bool) if knows is None else knows
            knows[model] = np.isin(np.arange(n_classes), known)
    return knows


def stack(columns: Sequence[Columns | None], classes: NDArray, *blocks: NDArray) -> NDArray:
    """The raw profiles of some rows, from those rows of each model that is present."""
    single = all(block.ndim == 2 and kernel_dtype(block.dtype) == np.float32 for block in blocks)
    profiles = np.empty((len(blocks[0]), len(columns), len(classes)), np.float32 if single else np.float64)
    remaining = iter(blocks)
    for model, own in enumerate(columns):
        if own is None:
            profiles[:, model] = np.nan
        else:
            _fill(profiles[:, model], next(remaining), own, classes)
    return profiles


def _fill(raw: NDArray, block: NDArray, columns: Columns, classes: NDArray) -> None:
    what = f"The output of {columns.what}"
    if columns.kind == "label" and columns.lone:
        codes = encode_answers(block, classes, what)
        raw[:] = codes[:, None] == np.arange(len(classes))
        raw[codes < 0] = np.nan
        return
    if columns.lone:
        raw[:, columns.lone_class] = block
        raw[:, 1 - columns.lone_class] = 1 - raw[:, columns.lone_class] if columns.kind == "proba" else 0
    elif columns.places is None:
        raw[:] = block
    else:
        raw[:] = -np.inf if columns.kind in ("logit", "score") else 0
        raw[:, columns.places] = block if block.ndim == 2 else block[:, None]
    if columns.kind == "label" and (
        ((raw != 0) & (raw != 1) & ~np.isnan(raw)).any() or (raw.sum(axis=1) > 1).any()
    ):
        raise ValueError(
            f"{what} has a column for each class, but its kind is 'label' and its rows are not one-hot. "
            "Pass the labels that it predicts."
        )


def stack_lone(is_proba: NDArray[np.bool_], for_first: NDArray[np.bool_], values: NDArray) -> NDArray:
    """`stack` for a table with one number for each model, which speaks `for_first` class or the second."""
    profiles = np.empty((*values.shape, 2))
    profiles[:, :, 1] = values
    np.subtract(1, profiles[:, :, 1], out=profiles[:, :, 0])
    profiles[:, ~is_proba, 0] = 0
    profiles[:, for_first] = profiles[:, for_first, ::-1]
    return profiles
