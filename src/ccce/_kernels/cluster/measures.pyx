"""Measures of rows against centres, by direct differences. Each is one pass over the rows."""

from libc.stdint cimport int32_t

from ccce._kernels.cluster.distances cimport add_row, squared_distance
from ccce._kernels.common.lanes cimport DLANES, dload, dsplat, dstore, dvec, widen
from ccce._kernels.common.simd cimport LANES, load, real, reduce_add, splat, store_first, vec, vsqrt
from ccce._kernels.common.sizes cimport all_below, check_shapes, round_up

import numpy as np


cdef enum:
    STEP_ROWS = 8  # enough independent sums to hide the latency of a multiply-add
    MOMENT_ROWS = 16  # few enough to stay in the first-level cache while their columns are summed


cdef int check_columns(
    const real[:, ::1] X, const double[::1] weights, const int32_t[::1] labels, Py_ssize_t k
) except -1:
    """The weights and labels, where given, must have one for each row."""
    cdef Py_ssize_t n = X.shape[0]
    return check_shapes(
        min(X.shape[1], k) > 0
        and (weights is None or weights.shape[0] == n)
        and (labels is None or (labels.shape[0] == n and (n == 0 or all_below(&labels[0], n, k)))),
        "rows, weights and labels",
    )


def moments(const real[:, ::1] X, const double[::1] weights, const real[::1] origin):
    """Σ w·(x - origin) and Σ w·(x - origin)², per feature, as two rows."""
    cdef Py_ssize_t i, f, count, stop, start = 0, d = X.shape[1]
    check_columns(X, weights, None, 1)
    check_shapes(origin.shape[0] == d, "rows and origin")
    result = np.zeros((2, round_up(d, DLANES)))
    cdef double[:, ::1] totals = result
    cdef dvec gaps, weighted, first, second, centre
    cdef bint has_weights = weights is not None
    with nogil:
        while start < X.shape[0]:
            stop, f = min(start + MOMENT_ROWS, X.shape[0]), 0
            while f < d:
                count = min(<Py_ssize_t>DLANES, d - f)
                centre = widen(&origin[f], count)
                first, second = dsplat(0), dsplat(0)
                for i in range(start, stop):
                    gaps = widen(&X[i, f], count) - centre
                    weighted = gaps * dsplat(weights[i]) if has_weights else gaps
                    first += weighted
                    second += weighted * gaps
                dstore(&totals[0, f], dload(&totals[0, f]) + first)
                dstore(&totals[1, f], dload(&totals[1, f]) + second)
                f += DLANES
            start = stop
    return result[:, :d]


def errors(
    const real[:, ::1] X, const double[::1] weights, const real[:, ::1] centres, const int32_t[::1] labels,
    double[::1] out,
):
    """Σ w·|x - its centre|². Without labels that is the first centre. `out` takes the unweighted terms."""
    cdef Py_ssize_t i, d = X.shape[1]
    cdef double distance, total = 0
    cdef bint has_weights = weights is not None, has_labels = labels is not None, has_out = out is not None
    check_columns(X, weights, labels, centres.shape[0])
    check_shapes(centres.shape[1] == d and (out is None or out.shape[0] == X.shape[0]), "rows and centres")
    with nogil:
        for i in range(X.shape[0]):
            distance = squared_distance(&X[i, 0], &centres[labels[i] if has_labels else 0, 0], d)
            total += distance * weights[i] if has_weights else distance
            if has_out:
                out[i] = distance
    return total


def cluster_sums(
    const real[:, ::1] X, const double[::1] weights, const int32_t[::1] labels not None, Py_ssize_t k
):
    """Each cluster's Σ w·x and Σ w."""
    cdef Py_ssize_t i, d = X.shape[1]
    check_columns(X, weights, labels, k)
    sums, masses = np.zeros((k, round_up(d, DLANES))), np.zeros(k)
    cdef double[:, ::1] sum_view = sums
    cdef double[::1] mass_view = masses
    cdef bint has_weights = weights is not None
    cdef double weight
    with nogil:
        for i in range(X.shape[0]):
            weight = weights[i] if has_weights else 1
            add_row(&sum_view[labels[i], 0], &X[i, 0], weight, d)
            mass_view[labels[i]] += weight
    return sums[:, :d], masses


def distances(const real[:, ::1] X, const real[:, ::1] centres, real[:, ::1] out):
    """Every row's distance to every centre, in the rows' precision. Returns False if one is not finite."""
    cdef Py_ssize_t j, f, u, count, width, start = 0, n = X.shape[0], d = X.shape[1], k = centres.shape[0]
    check_shapes(
        min(k, d) > 0 and (centres.shape[1], out.shape[0], out.shape[1]) == (d, n, k), "rows, centres and out"
    )
    padded = np.asarray(centres).take(np.arange(round_up(k, LANES)), axis=0, mode="clip")
    cdef real[:, :, ::1] panels = np.ascontiguousarray(padded.reshape(-1, LANES, d).transpose(0, 2, 1))
    cdef const real* rows[STEP_ROWS]
    cdef vec totals[STEP_ROWS]
    cdef vec values, gaps, faults = splat(0)
    with nogil:
        while start < n:
            count = min(<Py_ssize_t>STEP_ROWS, n - start)
            for u in range(STEP_ROWS):
                rows[u] = &X[start + min(u, count - 1), 0]
            for j in range(panels.shape[0]):
                width = min(<Py_ssize_t>LANES, k - j * LANES)
                for u in range(STEP_ROWS):
                    totals[u] = splat(0)
                for f in range(d):
                    values = load(&panels[j, f, 0])
                    for u in range(STEP_ROWS):
                        gaps = values - splat(rows[u][f])
                        totals[u] += gaps * gaps
                for u in range(STEP_ROWS):
                    if u < count:
                        faults += totals[u] * splat(0)
                        store_first(&out[start + u, j * LANES], vsqrt(totals[u]), width)
            start += count
    return reduce_add(faults) == 0
