"""Each row's nearest centre, with the labels of direct float64 differences."""

from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from ccce._kernels.cluster.distances cimport NARROW_FEATURES, squared_distance
from ccce._kernels.cluster.packed_centres cimport UNDERFLOW_SQUARE, PackedCentres, pack_centres, set_quantised
from ccce._kernels.cluster.packing cimport fit_scaling
from ccce._kernels.cluster.screening cimport AXES, BYTES, Screen, lay_out_screen, may_screen, screen_rows
from ccce._kernels.cluster.tile_search cimport TILE_ROWS, TileSearch, lay_out_tiles, search_tile
from ccce._kernels.common.arena cimport CACHE_LINE
from ccce._kernels.common.simd cimport LANES, load, load_first, real, reduce_add, splat, vec
from ccce._kernels.common.sizes cimport check_shapes

import numpy as np


cdef enum:
    FEWEST_PACKED_ROWS = 6  # below this, packing the centres costs more than it saves
    MOST_PACKED_CENTRES = 1 << 24  # float32 lanes count no further
    ROUGH_SUMS = 4  # hide the latency of a multiply-add
    FEWEST_ROUGH = 32  # with fewer features, a mispredicted branch costs more than float64 does


cdef size_t work_size(Py_ssize_t n_centres, Py_ssize_t n_features) noexcept nogil:
    cdef PackedCentres packed
    cdef TileSearch search
    cdef Screen screen
    cdef size_t size = lay_out_tiles(&packed, &search, 0, n_centres, n_features)
    if may_screen(n_centres, n_features):
        lay_out_screen(&screen, &size, n_centres, n_features)
    return size + CACHE_LINE


cdef Py_ssize_t label_by_screens(
    const real* rows, Py_ssize_t n_rows, const real* centres, Py_ssize_t k, Py_ssize_t d, int32_t* labels,
    void* work,
) noexcept nogil:
    """Returns how many rows, from the first on, have got their label."""
    cdef PackedCentres packed
    cdef TileSearch search
    cdef Screen screen
    cdef size_t arena = lay_out_tiles(&packed, &search, <size_t>work, k, d)
    lay_out_screen(&screen, &arena, k, d)
    fit_scaling(&packed.scaling, centres, k)
    set_quantised(&packed, False)
    packed.exact = centres
    cdef Py_ssize_t done = screen_rows(&screen, AXES, &packed, &search, rows, n_rows, labels)
    return done + screen_rows(&screen, BYTES, &packed, &search, rows + done * d, n_rows - done, labels + done)


cdef void open_search(
    PackedCentres* packed, TileSearch* search, void* work, const real* centres, Py_ssize_t k, Py_ssize_t d
) noexcept nogil:
    lay_out_tiles(packed, search, <size_t>work, k, d)
    fit_scaling(&packed.scaling, centres, k)
    pack_centres(packed, centres)


cdef Py_ssize_t search_next(
    const PackedCentres* packed, TileSearch* search, const real* rows, Py_ssize_t left
) noexcept nogil:
    """Searches one tile. Returns how many rows that was, or 0 if one has no finite distance."""
    cdef Py_ssize_t i, count = min(<Py_ssize_t>TILE_ROWS, left), d = packed.scaling.n_features
    for i in range(count):
        search.rows[i] = rows + i * d
    search.looks_ahead = d > NARROW_FEATURES and left >= 2 * TILE_ROWS
    for i in range(TILE_ROWS if search.looks_ahead else 0):
        search.ahead[i] = rows + (TILE_ROWS + i) * d
    return 0 if search_tile(packed, search, count) else count


cdef inline bint is_beyond(const real* a, const real* b, Py_ssize_t d, double squared) noexcept nogil:
    """Whether differences in the rows' own precision prove a finite squared distance above that."""
    cdef Py_ssize_t u, f = 0
    cdef vec gaps
    cdef vec sums[ROUGH_SUMS]
    for u in range(ROUGH_SUMS):
        sums[u] = splat(0)
    while f + ROUGH_SUMS * LANES <= d:
        for u in range(ROUGH_SUMS):
            gaps = load(a + f + u * LANES) - load(b + f + u * LANES)
            sums[u] += gaps * gaps
        f += ROUGH_SUMS * LANES
    while f < d:
        u = min(<Py_ssize_t>LANES, d - f)
        gaps = load_first(a + f, u) - load_first(b + f, u)
        sums[0] += gaps * gaps
        f += LANES
    cdef double rough = reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3]))
    return squared + UNDERFLOW_SQUARE < rough * (1 - (d + 8) * <double>FLT_EPSILON) < INFINITY


cdef int32_t exact_nearest(const real* row, const real* centres, Py_ssize_t k, Py_ssize_t d) noexcept nogil:
    """The first of the nearest centres, or -1 if no distance is finite or a centre is not."""
    cdef Py_ssize_t j
    cdef int32_t label = -1
    cdef double distance, best = INFINITY, total = 0
    for j in range(k):
        if sizeof(real) < sizeof(double) and d >= FEWEST_ROUGH and is_beyond(row, centres + j * d, d, best):
            continue
        distance = squared_distance(row, centres + j * d, d)
        total += distance
        label = <int32_t>j if distance < best else label
        best = min(best, distance)
    return label if total < INFINITY or all_finite(centres, k * d) else -1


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
    cdef PackedCentres packed
    cdef TileSearch search
    if n_centres < 1:
        return 1
    if n_rows < FEWEST_PACKED_ROWS or n_centres > MOST_PACKED_CENTRES:
        for i in range(n_rows):
            labels[i] = exact_nearest(rows + i * d, centres, n_centres, d)
            if labels[i] < 0:
                return 1
    else:
        if not all_finite(centres, n_centres * d):
            return 1
        if may_screen(n_centres, d):
            start = label_by_screens(rows, n_rows, centres, n_centres, d, labels, work)
        if start < n_rows:
            open_search(&packed, &search, work, centres, n_centres, d)
        while start < n_rows:
            count = search_next(&packed, &search, rows + start * d, n_rows - start)
            if not count:
                return 1
            for i in range(count):
                labels[start + i] = search.labels[i]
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
        finite = X.shape[0] * X.shape[1] == 0 or all_finite(&X[0, 0], X.shape[0] * X.shape[1])
    return finite


def label(const real[:, ::1] X, const real[:, ::1] centres, int32_t[::1] labels):
    """Fills `labels`. Returns False if a row has no finite distance."""
    cdef Py_ssize_t n = X.shape[0], k = centres.shape[0], d = X.shape[1]
    check_shapes(min(k, d) > 0 and centres.shape[1] == d and labels.shape[0] == n, "rows, centres and labels")
    cdef unsigned char[::1] work = np.empty(work_size(k, d), np.uint8)
    cdef int status = 0
    if n:
        with nogil:
            status = nearest_centres(&X[0, 0], n, &centres[0, 0], k, d, &labels[0], NULL, &work[0])
    return status == 0


def errors_and_utilities(const real[:, ::1] X, const double[::1] weights, const real[:, ::1] centres):
    """Per centre, roughly: its rows' squared error, and what losing it would add."""
    cdef Py_ssize_t i, count = 1, start = 0, k = centres.shape[0], d = X.shape[1]
    check_shapes(
        min(k, d) > 0 and centres.shape[1] == d and (weights is None or weights.shape[0] == X.shape[0]),
        "rows, weights and centres",
    )
    cdef unsigned char[::1] work = np.empty(work_size(k, d), np.uint8)
    result = np.zeros((2, k))
    cdef double[:, ::1] totals = result
    cdef PackedCentres packed
    cdef TileSearch search
    cdef double weight, error
    cdef bint weighted = weights is not None
    with nogil:
        open_search(&packed, &search, &work[0], &centres[0, 0], k, d)
        while start < X.shape[0] and count:
            count = search_next(&packed, &search, &X[start, 0], X.shape[0] - start)
            for i in range(count):
                weight = weights[start + i] if weighted else 1
                error = squared_distance(search.rows[i], &centres[search.labels[i], 0], d)
                error = error * packed.scaling.scale * packed.scaling.scale
                totals[0, search.labels[i]] += weight * error
                totals[1, search.labels[i]] += weight * (<double>search.lower[i] * search.lower[i] - error)
            start += count
    with np.errstate(over="ignore"):
        return result / <double>packed.scaling.scale / <double>packed.scaling.scale
