"""A block of checked training rows, and the statistics that combiners take of one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccce._kernels.combine import statistics
from ccce._kernels.common.distinct_rows import distinct_rows
from ccce.serving._pool_sources import fill_gaps


class LabelledProfiles(NamedTuple):
    profiles: NDArray  # (n_rows, n_models, n_classes), contiguous float32 or float64 in [0, 1]
    labels: NDArray[np.int32]
    weights: NDArray[np.float64]  # positive
    absent: NDArray[np.bool_] | None = None  # (n_rows, n_models), if any row has a gap; gaps hold zeros
    groups: NDArray[np.int64] | None = None
    lacks: NDArray[np.bool_] | None = None  # in a fallback's fit, the same as `absent` for its dropped models

    @property
    def flat(self) -> NDArray:
        n_rows, n_models, n_classes = self.profiles.shape
        return self.profiles.reshape(n_rows, n_models * n_classes)

    @property
    def with_nan(self) -> NDArray:
        """The profiles as a scorer takes them."""
        return (
            self.profiles if self.absent is None else np.where(self.absent[:, :, None], np.nan, self.profiles)
        )

    def take(self, index: NDArray | slice) -> "LabelledProfiles":
        return LabelledProfiles._make(None if column is None else column[index] for column in self)

    def filled(self, prior: NDArray) -> "LabelledProfiles":
        return self._replace(profiles=fill_gaps(self.profiles, self.absent, prior))


def concatenate(blocks: Sequence[LabelledProfiles]) -> LabelledProfiles:
    if len(blocks) == 1:
        return blocks[0]
    columns = zip(*blocks, strict=True)
    return LabelledProfiles._make(None if parts[0] is None else np.concatenate(parts) for parts in columns)


def label_cells(profiles: NDArray, matrix: NDArray, weights: NDArray) -> LabelledProfiles:
    """Each of several labels of each row as a row of two classes, the first of which gets zeros."""
    pairs = np.zeros((matrix.size, profiles.shape[1], 2), profiles.dtype)
    pairs[:, :, 1] = profiles.swapaxes(1, 2).reshape(matrix.size, -1)
    return LabelledProfiles(pairs, matrix.ravel().astype(np.int32), weights.repeat(matrix.shape[1]))


def number_groups(keys: NDArray[np.int64]) -> tuple[NDArray, NDArray]:
    """Each group's first row, and each row's group. They are numbered in order of appearance."""
    return distinct_rows(np.array(keys, np.int64).view(np.int32).reshape(-1, 2))


def uneven(weights: NDArray) -> NDArray | None:
    """The weights, or None where they are all equal and clustering can take its unweighted path."""
    return None if (weights == weights[0]).all() else weights


def votes(rows: LabelledProfiles) -> NDArray[np.int32]:
    """Each model's most supported class, or -1 where several tie or it is absent."""
    chosen = np.empty(rows.profiles.shape[:2], np.int32)
    statistics.cast_votes(rows.profiles.reshape(-1, rows.profiles.shape[2]), chosen.reshape(-1))
    return chosen


def split_votes(rows: LabelledProfiles, chosen: NDArray[np.int32]) -> tuple[NDArray, NDArray, NDArray]:
    """The row and the model of each tied vote, and each class's share of it."""
    row, model = np.nonzero(chosen < 0 if rows.absent is None else (chosen < 0) & ~rows.absent)
    supports = rows.profiles[row, model]
    tied = supports == supports.max(axis=1, keepdims=True)
    return row, model, tied / tied.sum(axis=1, keepdims=True)


def right_shares(rows: LabelledProfiles) -> NDArray:
    """How much of each model's vote goes to the true class, as (n_rows, n_models)."""
    chosen = votes(rows)
    right = chosen == rows.labels[:, None]
    if chosen.min(initial=0) < 0:
        row, model, shares = split_votes(rows, chosen)
        right = right.astype(np.float64)
        right[row, model] = shares[np.arange(len(row)), rows.labels[row]]
    return right


def correct_votes(rows: LabelledProfiles) -> NDArray[np.float64]:
    """The weight of the rows that each model gets right."""
    return np.einsum("n,nm->m", rows.weights, right_shares(rows))


def sums_by_group(values: NDArray, groups: NDArray, weights: NDArray, n_groups: int) -> NDArray[np.float64]:
    sums = np.zeros((n_groups, values.shape[1]))
    statistics.add_by_group(values, np.ascontiguousarray(groups, np.int32), weights, sums)
    return sums


def class_counts(rows: LabelledProfiles, groups: NDArray, n_groups: int) -> NDArray:
    """The weight of each class in each group."""
    n_classes = rows.profiles.shape[2]
    cells = groups.astype(np.intp) * n_classes + rows.labels
    return np.bincount(cells, rows.weights, n_groups * n_classes).reshape(n_groups, n_classes)
