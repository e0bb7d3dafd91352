"""Passes over training profiles, each flattened to one row."""

from libc.stdint cimport int32_t

from ccce._kernels.common.hashing cimport find_slot
from ccce._kernels.common.simd cimport LANES, real
from ccce._kernels.common.vector_math cimport argmax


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
    with nogil:
        for row in range(rows.shape[0]):
            weight = weights[row]
            for k in range(rows.shape[1]):
                sums[groups[row], k] += weight * rows[row, k]


def cast_votes(const real[:, ::1] supports, int32_t[::1] votes):
    """The first largest column of each row."""
    cdef Py_ssize_t row, j, n_rows = supports.shape[0], n_classes = supports.shape[1]
    cdef Py_ssize_t vector_rows = max(0, n_rows - LANES)  # vector loads must not pass the array's end
    with nogil:
        for row in range(vector_rows):
            votes[row] = argmax(&supports[row, 0], n_classes)
        for row in range(vector_rows, n_rows):
            votes[row] = 0
            for j in range(n_classes):
                if supports[row, j] > supports[row, votes[row]]:
                    votes[row] = j


def first_copies(const int32_t[:, ::1] rows, int32_t[::1] slots, int32_t[::1] first):
    """The index of each row's first copy. `slots` holds -1s: a power of two of them, more than the rows."""
    cdef Py_ssize_t row
    cdef size_t slot
    with nogil:
        for row in range(rows.shape[0]):
            slot = find_slot(&rows[row, 0], rows.shape[1], &rows[0, 0], &slots[0], slots.shape[0] - 1)
            if slots[slot] < 0:
                slots[slot] = row
            first[row] = slots[slot]


def own_and_total(const real[:, :, ::1] profiles, const int32_t[::1] labels, double[:, :, :, ::1] out):
    """Each model's support for the true class and its total, in the tiles that bag_loss takes."""
    cdef Py_ssize_t row, model, j, tile, lane
    cdef double total
    with nogil:
        for row in range(profiles.shape[0]):
            tile, lane = row // out.shape[3], row % out.shape[3]
            for model in range(profiles.shape[1]):
                total = 1e-20
                for j in range(profiles.shape[2]):
                    total += profiles[row, model, j]
                out[model, tile, 0, lane] = profiles[row, model, labels[row]]
                out[model, tile, 1, lane] = total
