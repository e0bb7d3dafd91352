"""Each cluster's mean, summed afresh from its rows in their order, whether those are dense or sparse."""

from libc.math cimport NAN, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from ccce._kernels.cluster.distances cimport exact_dot, squared_distance, squared_length
from ccce._kernels.cluster.rows cimport (
    Rows, add_scaled, copy_scaled, fetch_row, open_rows, start_of, weight_of,
)
from ccce._kernels.common.lanes cimport DLANES
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport all_below, check_shapes, round_up

import numpy as np


cdef enum:
    ROWS_AHEAD = 4  # adding so many rows takes about as long as a fetch from memory

cdef double LEAST_SQUARE = 1e-280  # nearer to float64's least, 1e-308, a sum of squares loses digits


def sort_by_label(const int32_t[::1] labels, Py_ssize_t k):
    """The rows of each cluster in turn, and where each cluster starts, by a counting sort."""
    cdef Py_ssize_t row, label, n = labels.shape[0]
    check_shapes(n > 0 and all_below(&labels[0], n, k), "labels and clusters")
    rows, ends = np.empty(n, np.intp), np.zeros(k + 2, np.intp)
    cdef Py_ssize_t[::1] order = rows, places = ends
    with nogil:
        for row in range(n):
            places[labels[row] + 2] += 1
        for label in range(k):
            places[label + 2] += places[label + 1]
        for row in range(n):
            order[places[labels[row] + 1]] = row
            places[labels[row] + 1] += 1
    return rows, ends[: k + 1]


def move_centres(
    real[:, ::1] centres, X, const double[::1] scales, const double[::1] weights, const Py_ssize_t[::1] order,
    const Py_ssize_t[::1] starts, const Py_ssize_t[::1] clusters, double[:, ::1] facts, bint move,
):
    """Moves those clusters' centres to their means, or with `scales` to their means' directions.

    Their rows of `facts` get the mass, what the sum was divided by, and the squared step.
    A centre without a mean stays, and without `move` all do.
    """
    cdef Py_ssize_t i, place, row, ahead, label
    cdef Py_ssize_t k = centres.shape[0], d = centres.shape[1], n = order.shape[0]
    cdef Rows rows
    open_rows(&rows, X, scales, weights)
    check_shapes(
        rows.n_features == d
        and (facts.shape[0], facts.shape[1], starts.shape[0], n) == (k, 3, k + 1, rows.count)
        and clusters.shape[0] > 0
        and all_below(&clusters[0], clusters.shape[0], k)
        and all_below(&starts[0], k + 1, n + 1),
        "rows, clusters and centres",
    )
    cdef double[::1] total = np.zeros(round_up(d, DLANES))
    cdef real[::1] mean = np.empty_like(np.asarray(centres[0]))
    cdef double mass, divisor, weight
    cdef bint outside = False
    with nogil:
        for i in range(clusters.shape[0]):
            label, mass = clusters[i], 0
            for place in range(starts[label], starts[label + 1]):
                row = order[place]
                outside |= <size_t>row >= <size_t>n
                weight = 0 if outside else weight_of(&rows, row)
                ahead = order[min(place + ROWS_AHEAD, n - 1)]
                if <size_t>ahead < <size_t>n and weight_of(&rows, ahead) > 0:
                    fetch_row(&rows, ahead)
                if weight > 0:
                    add_scaled(&total[0], &rows, row, weight)
                    mass += weight
            divisor = mass if rows.scales == NULL else sqrt(exact_dot(&total[0], &total[0], total.shape[0]))
            facts[label, 0], facts[label, 1], facts[label, 2] = mass, divisor, 0
            divide_and_clear(&total[0], divisor, &mean[0], d)
            if divisor > 0:
                facts[label, 2] = squared_distance(&mean[0], &centres[label, 0], d)
            if divisor > 0 and move:
                memcpy(&centres[label, 0], &mean[0], d * sizeof(real))
    check_shapes(not outside, "rows and their order")


cdef void divide_and_clear(double* total, double divisor, real* mean, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t f
    for f in range(d):
        mean[f], total[f] = <real>(total[f] / divisor), 0


def lengths(X, Py_ssize_t first, double[::1] out):
    """|x| of the rows from `first` on. It is NaN where the square underflows."""
    cdef Py_ssize_t i, f, start, count
    cdef double squared
    cdef Rows rows
    open_rows(&rows, X, None, None)
    check_shapes(0 <= first <= rows.count - out.shape[0], "rows and lengths")
    with nogil:
        for i in range(out.shape[0]):
            start, count = (first + i) * rows.n_features, rows.n_features
            if rows.columns != NULL:
                start = start_of(&rows, first + i)
                count = max(0, start_of(&rows, first + i + 1) - start)
            squared = squared_length(rows.values + start, count)
            for f in range(count if squared < LEAST_SQUARE else 0):
                squared = NAN if rows.values[start + f] else squared
            out[i] = sqrt(squared)


def scale_rows(const real[:, ::1] X, const double[::1] scales not None, real[:, ::1] out):
    cdef Py_ssize_t row
    cdef Rows rows
    open_rows(&rows, X, scales, None)
    check_shapes((out.shape[0], out.shape[1]) == (rows.count, rows.n_features), "rows and their copy")
    with nogil:
        for row in range(rows.count):
            copy_scaled(&out[row, 0], &rows, row)
