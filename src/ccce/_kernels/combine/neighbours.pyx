"""Finds the shortest links among nearby rows, with features in lanes, and joins rows along them."""

from libc.float cimport FLT_MAX
from libc.stdint cimport int32_t

from ccce._kernels.common.simd cimport LANES, load, real, reduce_add, splat, vec
from ccce._kernels.common.sizes cimport WIDEST_VECTOR, all_below, ceil_div, check_shapes

import numpy as np

cdef enum:
    BUCKET = 64  # rows that are all compared with each other

bucket_rows = BUCKET


cdef inline real squared_distance(const real* a, const real* b, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t v
    cdef vec gap, sums = splat(0)
    for v in range(width // LANES):
        gap = load(a + v * LANES) - load(b + v * LANES)
        sums = sums + gap * gap
    return reduce_add(sums)


cdef inline void span_bucket(
    const real* points, Py_ssize_t width, int32_t* rows, Py_ssize_t count, int32_t* partners, real* lengths
) noexcept nogil:
    """Prim's algorithm. The rows before `done` are in the tree; each other one knows its nearest of those."""
    cdef Py_ssize_t done, i, nearest
    cdef int32_t newest
    cdef real distance, least
    cdef double total = 0
    for i in range(count):
        partners[i], lengths[i] = rows[0], FLT_MAX
    for done in range(1, count):
        newest, nearest, least = rows[done - 1], done, FLT_MAX
        for i in range(done, count):
            distance = squared_distance(points + newest * width, points + rows[i] * width, width)
            total += distance
            partners[i] = newest if distance < lengths[i] else partners[i]
            lengths[i] = min(lengths[i], distance)
            nearest = i if lengths[i] < least else nearest
            least = min(least, lengths[i])
        rows[done], rows[nearest] = rows[nearest], rows[done]
        partners[done], partners[nearest] = partners[nearest], partners[done]
        lengths[done], lengths[nearest] = lengths[nearest], lengths[done]
    for i in range(1, count):
        lengths[i] = <real>(lengths[i] * count * (count - 1) / (2 * total)) if total > 0 else 0


def span(const real[:, ::1] points, int32_t[::1] rows, int32_t[::1] partners, real[::1] lengths):
    """The minimum spanning tree of each run of `bucket_rows` rows, within which it reorders them.

    A row's link goes to its partner. Its length is their squared distance over the mean one in the bucket.
    A bucket's first row has no link, and the largest length.
    """
    cdef Py_ssize_t bucket, first, n_rows = rows.shape[0]
    check_shapes(
        0 < n_rows == partners.shape[0] == lengths.shape[0]
        and points.shape[1] % WIDEST_VECTOR == 0
        and all_below(&rows[0], n_rows, points.shape[0]),
        "points, rows and links",
    )
    with nogil:
        for bucket in range(ceil_div(n_rows, BUCKET)):
            first = bucket * BUCKET
            span_bucket(
                &points[0, 0], points.shape[1], &rows[first], min(<Py_ssize_t>BUCKET, n_rows - first),
                &partners[first], &lengths[first],
            )


cdef inline int32_t find_root(int32_t* parents, int32_t unit) noexcept nogil:
    while parents[unit] != unit:
        parents[unit] = parents[parents[unit]]
        unit = parents[unit]
    return unit


def join(int32_t[::1] units, const int32_t[:, ::1] links, Py_ssize_t most_rows):
    """Joins the units of each pair of rows in turn, under the lower number, up to `most_rows` rows."""
    cdef Py_ssize_t i, n_rows = units.shape[0]
    cdef int32_t a, b
    check_shapes(
        n_rows > 0
        and links.shape[1] == 2
        and all_below(&units[0], n_rows, n_rows)
        and (links.shape[0] == 0 or all_below(&links[0, 0], 2 * links.shape[0], n_rows)),
        "units and links",
    )
    cdef int32_t[::1] parents = np.arange(n_rows, dtype=np.int32)
    cdef int32_t[::1] sizes = np.bincount(units, minlength=n_rows).astype(np.int32)
    with nogil:
        for i in range(links.shape[0]):
            a = find_root(&parents[0], units[links[i, 0]])
            b = find_root(&parents[0], units[links[i, 1]])
            if a != b and sizes[a] + sizes[b] <= most_rows:
                parents[max(a, b)] = min(a, b)
                sizes[min(a, b)] = sizes[a] + sizes[b]
        for i in range(n_rows):
            units[i] = find_root(&parents[0], units[i])
