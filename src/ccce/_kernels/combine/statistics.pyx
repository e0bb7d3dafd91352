"""Passes over training profiles, each flattened to one row."""

from libc.stdint cimport int32_t

from ccce._kernels.common.simd cimport LANES, real
from ccce._kernels.common.sizes cimport all_below, check_shapes
from ccce._kernels.common.vector_math cimport sole_argmax

import numpy as np

# Keeps a profile of zeros from a division by 0. Eight of them still multiply without underflow.
cdef double LEAST_TOTAL = 1e-20


def in_unit_range(const real[::1] values):
    """Whether every value lies in [0, 1]; NaN does not."""
    cdef Py_ssize_t k
    cdef int outside = 0
    with nogil:
        for k in range(values.shape[0]):
            outside |= <int>(not values[k] >= 0) | <int>(values[k] > 1)
    return not outside


def add_by_group(
    const real[:, ::1] rows, const int32_t[::1] groups, const double[::1] weights, double[:, ::1] sums
):
    """Adds each weighted row to the sums of its group."""
    cdef Py_ssize_t row, k
    cdef double weight
    check_shapes(
        groups.shape[0] == weights.shape[0] == rows.shape[0]
        and sums.shape[1] == rows.shape[1]
        and (rows.shape[0] == 0 or all_below(&groups[0], rows.shape[0], sums.shape[0])),
        "rows, groups, weights and sums",
    )
    with nogil:
        for row in range(rows.shape[0]):
            weight = weights[row]
            for k in range(rows.shape[1]):
                sums[groups[row], k] += weight * rows[row, k]


def cast_votes(const real[:, ::1] supports, int32_t[::1] votes):
    """The largest column of each row, or -1 where several share that."""
    cdef Py_ssize_t row, j, n_rows = supports.shape[0], n_classes = supports.shape[1]
    cdef Py_ssize_t vector_rows = max(0, n_rows - LANES)  # vector loads must not pass the array's end
    check_shapes(n_classes > 0 and votes.shape[0] == n_rows, "supports and votes")
    cdef real[::1] padded = np.zeros(n_classes + LANES, np.float32 if sizeof(real) == 4 else np.float64)
    with nogil:
        for row in range(vector_rows):
            votes[row] = sole_argmax(&supports[row, 0], n_classes)
        for row in range(vector_rows, n_rows):
            for j in range(n_classes):
                padded[j] = supports[row, j]
            votes[row] = sole_argmax(&padded[0], n_classes)


def count_votes(
    const int32_t[:, ::1] votes, const int32_t[::1] labels, const double[::1] weights,
    double[:, :, ::1] counts,
):
    """Adds each row's weight to counts[model, vote, label]. Votes that are no class are left out."""
    cdef Py_ssize_t row, model, n_rows = votes.shape[0]
    check_shapes(
        labels.shape[0] == weights.shape[0] == n_rows
        and (counts.shape[0], counts.shape[1]) == (votes.shape[1], counts.shape[2])
        and (n_rows == 0 or all_below(&labels[0], n_rows, counts.shape[2])),
        "votes, labels, weights and counts",
    )
    with nogil:
        for row in range(n_rows):
            for model in range(votes.shape[1]):
                if 0 <= votes[row, model] < counts.shape[1]:
                    counts[model, votes[row, model], labels[row]] += weights[row]


def own_and_total(const real[:, :, ::1] profiles, const int32_t[::1] labels, double[:, :, :, ::1] out):
    """Each model's support for the true class and its total, in the tiles that bag_loss takes."""
    cdef Py_ssize_t row, model, j, tile, lane
    cdef double total
    check_shapes(
        0 < labels.shape[0] == profiles.shape[0] <= out.shape[1] * out.shape[3]
        and (out.shape[0], out.shape[2]) == (profiles.shape[1], 2)
        and all_below(&labels[0], labels.shape[0], profiles.shape[2]),
        "profiles, labels and tiles",
    )
    with nogil:
        for row in range(profiles.shape[0]):
            tile, lane = row // out.shape[3], row % out.shape[3]
            for model in range(profiles.shape[1]):
                total = LEAST_TOTAL
                for j in range(profiles.shape[2]):
                    total += profiles[row, model, j]
                out[model, tile, 0, lane] = profiles[row, model, labels[row]]
                out[model, tile, 1, lane] = total
