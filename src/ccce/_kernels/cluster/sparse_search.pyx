"""Sparse rows against dense centres. Those are transposed, so each stored value adds one run of k floats."""

from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t

from ccce._kernels.cluster.distances cimport squared_distance, squared_length
from ccce._kernels.cluster.packed_centres cimport UNDERFLOW_SQUARE
from ccce._kernels.cluster.packing cimport Scaling, pack_lanes
from ccce._kernels.cluster.rows cimport Rows, column_at, index_at, open_rows, scale_of, start_of, weight_of
from ccce._kernels.cluster.transfers cimport Transfer, choose_cluster
from ccce._kernels.common.lanes cimport (
    FLANES, count_bits, fleast, fless_bits, fload, fmax, fmin, fsplat, fstore, fvec, lowest_bit,
)
from ccce._kernels.common.simd cimport prefetch, real
from ccce._kernels.common.sizes cimport WIDEST_VECTOR, all_below, ceil_div, check_shapes, round_up

import numpy as np


cdef enum:
    TRANSPOSED_FEATURES = 256  # their runs stay in the cache while the centres take turns to fill them
    VALUES_AHEAD = 48  # adding so many runs takes about as long as a fetch from memory
    MOST_SUMS = 12  # vectors, which with their operands fit in 16 registers

# What a row's columns leave of a centre's squared length is a difference. Below this share of that length,
# it has fewer than six digits.
cdef double LEAST_REMAINDER = 1e-10


cdef struct Centres:
    Py_ssize_t count, n_vectors, stride
    const real* exact  # [centre, feature]
    const double* squares  # [centre]: |c|²
    const float* transposed  # [feature, stride]


cdef int open_centres(
    Centres* out, const Rows* rows, const real[:, ::1] centres, const double[::1] squares,
    const float[:, ::1] transposed,
) except -1:
    out.count, out.stride = centres.shape[0], round_up(centres.shape[0], WIDEST_VECTOR)
    check_shapes(
        rows.columns != NULL
        and 0 < out.count == squares.shape[0]
        and centres.shape[1] == rows.n_features
        and (transposed is None or transposed.shape[0] == rows.n_features)
        and (transposed is None or transposed.shape[1] == out.stride),
        "sparse rows and centres",
    )
    out.n_vectors, out.exact, out.squares = ceil_div(out.count, FLANES), &centres[0, 0], &squares[0]
    out.transposed = &transposed[0, 0] if transposed is not None else NULL
    return 0


def has_plain_indices(X):
    """Whether every index lies in its range, and no row names a column twice."""
    cdef Py_ssize_t row, place
    cdef Rows rows
    open_rows(&rows, X, None, None)
    cdef Py_ssize_t[::1] last_rows = np.full(rows.n_features, -1, np.intp)
    cdef bint plain = True
    with nogil:
        for row in range(rows.count):
            plain &= index_at(&rows, rows.starts, row) <= index_at(&rows, rows.starts, row + 1)
            plain &= index_at(&rows, rows.starts, row + 1) <= <size_t>rows.n_values
            for place in range(start_of(&rows, row), start_of(&rows, row + 1)):
                plain &= index_at(&rows, rows.columns, place) < <size_t>rows.n_features
                plain &= last_rows[column_at(&rows, place)] != row
                last_rows[column_at(&rows, place)] = row
    return plain


def transpose(const real[:, ::1] centres, Py_ssize_t first, float[:, ::1] out):
    """Fills `out` with the features from `first` on. Returns their part of each centre's squared length."""
    cdef Py_ssize_t v, i, start = 0, k = centres.shape[0], width = out.shape[0]
    check_shapes(
        k > 0 and 0 <= first <= centres.shape[1] - width and out.shape[1] == round_up(k, WIDEST_VECTOR),
        "centres and their transpose",
    )
    result = np.zeros(k)
    cdef double[::1] squares = result
    cdef real[::1] origin = np.zeros(TRANSPOSED_FEATURES, np.asarray(centres).dtype)
    cdef Scaling scaling = Scaling(0, &origin[0], 1)
    cdef const real* points[FLANES]
    with nogil:
        while start < width:
            scaling.n_features = min(<Py_ssize_t>TRANSPOSED_FEATURES, width - start)
            for v in range(ceil_div(k, FLANES)):
                for i in range(FLANES):
                    points[i] = &centres[min(v * FLANES + i, k - 1), first + start]
                    if v * FLANES + i < k:
                        squares[v * FLANES + i] += squared_length(points[i], scaling.n_features)
                pack_lanes(&scaling, points, NULL, &out[start, v * FLANES], out.shape[1])
            start += TRANSPOSED_FEATURES
    return result


cdef inline void add_runs(
    const Rows* rows, Py_ssize_t row, const Centres* centres, Py_ssize_t first, Py_ssize_t n_sums, float* dots
) noexcept nogil:
    """x·c for `n_sums` vectors of centres from `first` on. A constant `n_sums` keeps them in registers."""
    cdef Py_ssize_t v, place, last = rows.n_values - 1, stride = centres.stride
    cdef const float* runs = centres.transposed + first * FLANES
    cdef const float* run
    cdef fvec value
    cdef fvec sums[MOST_SUMS]
    cdef double scale = scale_of(rows, row)
    for v in range(n_sums):
        sums[v] = fsplat(0)
    for place in range(start_of(rows, row), start_of(rows, row + 1)):
        run = runs + column_at(rows, min(place + VALUES_AHEAD, last)) * stride
        for v in range(ceil_div(n_sums * FLANES, WIDEST_VECTOR)):
            prefetch(run + v * WIDEST_VECTOR)
        run, value = runs + column_at(rows, place) * stride, fsplat(<float>(rows.values[place] * scale))
        for v in range(n_sums):
            sums[v] += value * fload(run + v * FLANES)
    for v in range(n_sums):
        fstore(dots + (first + v) * FLANES, sums[v])


cdef double multiply(const Rows* rows, Py_ssize_t row, const Centres* centres, float* dots) noexcept nogil:
    """x·c for every centre. Returns |x|²."""
    cdef Py_ssize_t first = 0, start = start_of(rows, row), left = centres.n_vectors
    cdef Rows local = rows[0]  # the compiler cannot tell that vector stores leave it alone
    while left:
        if left >= MOST_SUMS:
            add_runs(&local, row, centres, first, MOST_SUMS, dots)
            first += MOST_SUMS
        elif left >= 8:
            add_runs(&local, row, centres, first, 8, dots)
            first += 8
        elif left >= 4:
            add_runs(&local, row, centres, first, 4, dots)
            first += 4
        elif left == 3:
            add_runs(&local, row, centres, first, 3, dots)
            first += 3
        elif left == 2:
            add_runs(&local, row, centres, first, 2, dots)
            first += 2
        else:
            add_runs(&local, row, centres, first, 1, dots)
            first += 1
        left = centres.n_vectors - first
    cdef double scale = scale_of(rows, row)
    return squared_length(rows.values + start, max(0, start_of(rows, row + 1) - start)) * scale * scale


cdef double exact_distance(
    const Rows* rows, Py_ssize_t row, const Centres* centres, Py_ssize_t label, real* zeros
) noexcept nogil:
    """Squared: direct differences in the row's columns, and the rest of the centre's squared length."""
    cdef Py_ssize_t place, start = start_of(rows, row), stop = start_of(rows, row + 1)
    cdef const real* centre = centres.exact + label * rows.n_features
    cdef double value, gap, total = 0, covered = 0, scale = scale_of(rows, row)
    for place in range(start, stop):
        value = centre[column_at(rows, place)]
        gap = <double><real>(rows.values[place] * scale) - value
        total, covered = total + gap * gap, covered + value * value
    total += centres.squares[label] - covered
    if not total < LEAST_REMAINDER * centres.squares[label]:
        return total
    for place in range(start, stop):
        zeros[column_at(rows, place)] = <real>(rows.values[place] * scale)
    total = squared_distance(zeros, centre, rows.n_features)
    for place in range(start, stop):
        zeros[column_at(rows, place)] = 0
    return total


cdef double exact_product(const Rows* rows, Py_ssize_t row, const real* centre) noexcept nogil:
    cdef Py_ssize_t place
    cdef double total = 0
    for place in range(start_of(rows, row), start_of(rows, row + 1)):
        total += <double>rows.values[place] * centre[column_at(rows, place)]
    return total


def distances(
    const real[:, ::1] centres, const double[::1] squares, X, const double[::1] scales,
    const Py_ssize_t[::1] listed, const int32_t[::1] labels, double[::1] out,
):
    """The exact squared distance of each listed row to the centre beside it in `labels`."""
    cdef Py_ssize_t i, n = listed.shape[0]
    cdef Rows rows
    cdef Centres held
    open_rows(&rows, X, scales, None)
    open_centres(&held, &rows, centres, squares, None)
    check_shapes(
        0 < n == labels.shape[0] == out.shape[0]
        and all_below(&listed[0], n, rows.count)
        and all_below(&labels[0], n, held.count),
        "rows, labels and distances",
    )
    cdef real[::1] zeros = np.zeros(rows.n_features, X.dtype)
    with nogil:
        for i in range(n):
            out[i] = exact_distance(&rows, listed[i], &held, labels[i], &zeros[0])


cdef object padded(values, Py_ssize_t size):
    result = np.zeros(size, np.float32)
    with np.errstate(over="ignore"):
        result[: len(values)] = values
    return result


cdef int32_t decide(
    const Rows* rows, Py_ssize_t row, const Centres* centres, const float* lower, float bar, real* zeros
) noexcept nogil:
    """The first of the nearest centres whose score may be within `bar`, or -1 if no distance is finite."""
    cdef Py_ssize_t j
    cdef int32_t label = -1
    cdef double distance, best = INFINITY
    for j in range(centres.count):
        if not bar < lower[j]:
            # Among directions, rounding in the centres' lengths must not decide between equal products.
            if rows.scales != NULL:
                distance = -exact_product(rows, row, centres.exact + j * rows.n_features)
            else:
                distance = exact_distance(rows, row, centres, j, zeros)
            if distance < best:
                best, label = distance, <int32_t>j
    return label


def label(
    const real[:, ::1] centres, const double[::1] squares, const float[:, ::1] transposed not None, X,
    const double[::1] scales, Py_ssize_t first, int32_t[::1] labels,
):
    """The nearest centres of the rows from `first` on. Returns False if a row has no finite distance."""
    cdef Py_ssize_t i, v, row, n_close, closest
    cdef Rows rows
    cdef Centres held
    open_rows(&rows, X, scales, None)
    open_centres(&held, &rows, centres, squares, transposed)
    check_shapes(0 <= first <= rows.count - labels.shape[0], "rows and labels")
    cdef float[::1] halves = padded(np.divide(squares, 2), held.stride)
    cdef float[::1] lengths = padded(np.sqrt(squares) + UNDERFLOW_SQUARE, held.stride)
    cdef float[::1] lower = np.empty(held.stride, np.float32)
    cdef real[::1] zeros = np.zeros(rows.n_features, X.dtype)
    cdef fvec length, rounding, score, error, bar
    cdef unsigned close, real_lanes = (1u << (held.count - (held.n_vectors - 1) * FLANES)) - 1
    cdef bint finite = True
    halves[held.count:] = INFINITY  # keeps the lanes past the last centre from setting the bar
    with nogil:
        for i in range(labels.shape[0]):
            row, bar, n_close, closest = first + i, fsplat(INFINITY), 0, 0
            length = fsplat(<float>(sqrt(multiply(&rows, row, &held, &lower[0])) + UNDERFLOW_SQUARE))
            # Each value and each sum is rounded to float32 once.
            rounding = fsplat((start_of(&rows, row + 1) - start_of(&rows, row) + 8) * FLT_EPSILON)
            for v in range(held.n_vectors):
                score = fload(&halves[v * FLANES]) - fload(&lower[v * FLANES])
                error = rounding * (length * fload(&lengths[v * FLANES]) + fload(&halves[v * FLANES]))
                error += fsplat(UNDERFLOW_SQUARE)
                fstore(&lower[v * FLANES], score - error)
                bar = fmin(score + error, bar)
            bar = fsplat(fleast(bar))
            for v in range(held.n_vectors):
                close = ~fless_bits(bar, fload(&lower[v * FLANES]))
                close &= real_lanes if v == held.n_vectors - 1 else (1u << <int>FLANES) - 1
                n_close += count_bits(close)
                closest = v * FLANES + lowest_bit(close | 1u << <int>FLANES) if close else closest
            labels[i] = <int32_t>closest
            if n_close != 1 or not -INFINITY < fleast(bar) < INFINITY:
                labels[i] = decide(&rows, row, &held, &lower[0], fleast(bar), &zeros[0])
                finite &= labels[i] >= 0
    return finite


def search(
    const real[:, ::1] centres, const double[::1] squares, const float[:, ::1] transposed not None, X,
    const double[::1] scales, const double[::1] weights, Py_ssize_t first, const int32_t[::1] labels,
    const float[::1] masses, Transfer[::1] found,
):
    """Offers the rows from `first` on, which have these labels, to all other clusters."""
    cdef Py_ssize_t i, v, n = labels.shape[0]
    cdef Rows rows
    cdef Centres held
    open_rows(&rows, X, scales, weights)
    open_centres(&held, &rows, centres, squares, transposed)
    check_shapes(
        0 < n == found.shape[0]
        and 0 <= first <= rows.count - n
        and masses.shape[0] == held.count
        and all_below(&labels[0], n, held.count),
        "rows, labels and masses",
    )
    cdef float[::1] norms = padded(squares, held.stride), others = padded(masses, held.stride)
    cdef float[:, ::1] work = np.empty((2, held.stride), np.float32)
    cdef int32_t[::1] numbers = np.arange(held.stride, dtype=np.int32)
    cdef float* squared = &work[0, 0]
    cdef fvec norm, products
    cdef int32_t own
    with nogil:
        for i in range(n):
            own, norm = labels[i], fsplat(<float>multiply(&rows, first + i, &held, squared))
            for v in range(held.n_vectors):
                products = fsplat(2) * fload(squared + v * FLANES)
                fstore(squared + v * FLANES, fmax(fsplat(0), norm + fload(&norms[v * FLANES]) - products))
            others[own] = 0
            found[i] = choose_cluster(
                own, squared[own], masses[own], <float>weight_of(&rows, first + i), &numbers[0], squared,
                &others[0], held.count, &work[1, 0],
            )
            others[own] = masses[own]
