"""Each row's nearest centre, with the labels of direct float64 differences."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from ccce._kernels.clustering.rows cimport exact_nearest, fit_frame, squared_distance
from ccce._kernels.clustering.tiles cimport (
    TILE_ROWS, Found, Table, carve_table, carve_tile, fill_table, search_tile,
)
from ccce._kernels.simd cimport real

import numpy as np


cdef enum:
    FEWEST_PACKED_ROWS = 6  # below this, packing the centres costs more than it saves
    MOST_PACKED_CENTRES = 1 << 24  # float32 lanes count no further


cdef size_t work_size(Py_ssize_t n_centres, Py_ssize_t n_features) noexcept nogil:
    cdef Table table
    cdef size_t cursor = 0
    carve_table(&table, &cursor, n_centres, n_features)
    carve_tile(&cursor, n_features)
    return cursor + 64


cdef bint all_finite(const real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef int faults = 0
    for i in range(count):
        faults |= values[i] - values[i] != 0
    return not faults


cdef int nearest_centres(
    const real* rows, Py_ssize_t n_rows, const real* centres, Py_ssize_t n_centres, Py_ssize_t n_features,
    int32_t* labels, real* squared_distances, void* work,
) noexcept nogil:
    """Returns 1 if a value is not finite or a wanted distance overflows. `squared_distances` may be NULL."""
    cdef Py_ssize_t i, count, start = 0, d = n_features
    cdef size_t cursor = <size_t>work
    cdef Table table
    cdef Found found
    cdef float* tile
    cdef const real* tile_rows[TILE_ROWS]
    cdef double two_least[2]

    if n_centres < 1 or not all_finite(centres, n_centres * d):
        return 1
    if n_rows < FEWEST_PACKED_ROWS or n_centres > MOST_PACKED_CENTRES:
        for i in range(n_rows):
            labels[i] = exact_nearest(rows + i * d, centres, n_centres, d, two_least)
            if labels[i] < 0:
                return 1
    else:
        carve_table(&table, &cursor, n_centres, d)
        tile = carve_tile(&cursor, d)
        fit_frame(&table.frame, centres, n_centres)
        fill_table(&table, centres)
        while start < n_rows:
            count = min(<Py_ssize_t>TILE_ROWS, n_rows - start)
            for i in range(count):
                tile_rows[i] = rows + (start + i) * d
            if search_tile(&table, tile_rows, count, tile, &found):
                return 1
            for i in range(count):
                labels[start + i] = found.labels[i]
            start += count
    if squared_distances != NULL:
        for i in range(n_rows):
            squared_distances[i] = <real>squared_distance(rows + i * d, centres + labels[i] * d, d)
            if not squared_distances[i] < INFINITY:
                return 1
    return 0


def row_function_address():
    return <size_t>&nearest_centres


def work_size_address():
    return <size_t>&work_size


def is_finite(const real[:, ::1] X):
    cdef bint finite
    with nogil:
        finite = X.shape[0] == 0 or all_finite(&X[0, 0], X.shape[0] * X.shape[1])
    return finite


def label(const real[:, ::1] X, const real[:, ::1] centres, int32_t[::1] labels):
    """Fills `labels`. Returns False if a row has no finite distance."""
    cdef Py_ssize_t n = X.shape[0], k = centres.shape[0], d = X.shape[1]
    cdef unsigned char[::1] work = np.empty(work_size(k, d), np.uint8)
    cdef int status = 0
    if centres.shape[1] != d or labels.shape[0] != n:
        raise ValueError("The shapes of the rows, centres and labels disagree.")
    if n:
        with nogil:
            status = nearest_centres(&X[0, 0], n, &centres[0, 0], k, d, &labels[0], NULL, &work[0])
    return status == 0


def worth(const real[:, ::1] X, const double[::1] weights, const real[:, ::1] centres):
    """Per centre, roughly and in a unit of its own: its rows' squared error, and what losing it would add."""
    cdef Py_ssize_t i, count, start = 0, k = centres.shape[0], d = X.shape[1]
    cdef unsigned char[::1] work = np.empty(work_size(k, d), np.uint8)
    cdef size_t cursor = <size_t>&work[0]
    result = np.zeros((2, k))
    cdef double[:, ::1] totals = result
    cdef Table table
    cdef Found found
    cdef const real* rows[TILE_ROWS]
    cdef double weight, error
    cdef bint weighted = weights is not None
    carve_table(&table, &cursor, k, d)
    cdef float* tile = carve_tile(&cursor, d)
    with nogil:
        fit_frame(&table.frame, &centres[0, 0], k)
        fill_table(&table, &centres[0, 0])
        while start < X.shape[0]:
            count = min(<Py_ssize_t>TILE_ROWS, X.shape[0] - start)
            for i in range(count):
                rows[i] = &X[start + i, 0]
            if search_tile(&table, rows, count, tile, &found):
                break
            for i in range(count):
                weight = weights[start + i] if weighted else 1
                error = squared_distance(rows[i], &centres[found.labels[i], 0], d)
                error = error * table.frame.scale * table.frame.scale
                totals[0, found.labels[i]] += weight * error
                totals[1, found.labels[i]] += weight * (<double>found.lower[i] * found.lower[i] - error)
            start += count
    return result
