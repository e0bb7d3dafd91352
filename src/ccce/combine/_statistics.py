"""A block of checked training rows, and the statistics that combiners take of one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccce._kernels.combine import statistics


class LabelledProfiles(NamedTuple):
    profiles: NDArray  # (n_rows, n_models, n_classes), contiguous float32 or float64 in [0, 1]
    labels: NDArray[np.int32]
    weights: NDArray[np.float64]  # positive

    @property
    def flat(self) -> NDArray:
        n_rows, n_models, n_classes = self.profiles.shape
        return self.profiles.reshape(n_rows, n_models * n_classes)

    def take(self, index: NDArray | slice) -> "LabelledProfiles":
        return LabelledProfiles(self.profiles[index], self.labels[index], self.weights[index])


def concatenate(blocks: Sequence[LabelledProfiles]) -> LabelledProfiles:
    return (
        blocks[0] if len(blocks) == 1 else LabelledProfiles(*map(np.concatenate, zip(*blocks, strict=True)))
    )


def uneven(weights: NDArray) -> NDArray | None:
    """The weights, or None where they are all equal and clustering can take its unweighted path."""
    return None if (weights == weights[0]).all() else weights


def votes(rows: LabelledProfiles) -> NDArray[np.int32]:
    """Each model's most supported class, the first of them on a tie."""
    chosen = np.empty(rows.profiles.shape[:2], np.int32)
    statistics.cast_votes(rows.profiles.reshape(-1, rows.profiles.shape[2]), chosen.reshape(-1))
    return chosen


def correct_votes(rows: LabelledProfiles) -> NDArray[np.float64]:
    """The weight of the rows that each model gets right."""
    return np.einsum("n,nm->m", rows.weights, votes(rows) == rows.labels[:, None])


def sums_by_group(values: NDArray, groups: NDArray, weights: NDArray, n_groups: int) -> NDArray[np.float64]:
    sums = np.zeros((n_groups, values.shape[1]))
    statistics.add_by_group(values, np.ascontiguousarray(groups, np.int32), weights, sums)
    return sums


def class_counts(rows: LabelledProfiles, groups: NDArray, n_groups: int) -> NDArray:
    """The weight of each class in each group."""
    n_classes = rows.profiles.shape[2]
    cells = groups.astype(np.intp) * n_classes + rows.labels
    return np.bincount(cells, rows.weights, n_groups * n_classes).reshape(n_groups, n_classes)
