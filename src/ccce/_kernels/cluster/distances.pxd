# What every clustering kernel does with rows: exact distances, sums, and packing into float32.
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, frexp, ldexp

from ccce._kernels.common.lanes cimport (
    DLANES, FLANES, dload, dsplat, dstore, dsum, dvec, fsplat, fstore, fvec, narrow, transpose, widen,
)
from ccce._kernels.common.simd cimport LANES, load_first, prefetch, real, store, vec, vmax, vmin


cdef enum:
    ORIGIN_SAMPLE = 9
    WORK_BETWEEN_SIGNAL_CHECKS = 1000000000  # multiply-adds: some tens of milliseconds


# Packed rows are (x - origin) * scale, which float32 holds well whatever the data's offset and unit.
cdef struct Scaling:
    Py_ssize_t n_features
    real* origin  # zero-padded to whole float vectors
    real scale


# Hands out aligned parts of one buffer. From address 0 it measures the buffer that a layout needs.
cdef inline void* allocate(size_t* arena, size_t n_bytes) noexcept nogil:
    cdef size_t start = (arena[0] + 63) & ~(<size_t>63)
    arena[0] = start + n_bytes
    return <void*>start


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    return (count + step - 1) // step * step


cdef inline int allow_interrupt(double* work_done, double work) except -1 nogil:
    work_done[0] += work
    if work_done[0] > WORK_BETWEEN_SIGNAL_CHECKS:
        work_done[0] = 0
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline void prefetch_row(const real* row, Py_ssize_t n_features) noexcept nogil:
    cdef Py_ssize_t line
    for line in range((n_features * <Py_ssize_t>sizeof(real) + 31) // 64):
        prefetch(<const char*>row + 64 * line)
    prefetch(row + n_features - 1)


cdef inline double squared_distance(const real* a, const real* b, Py_ssize_t n_features) noexcept nogil:
    """By direct float64 differences: the definition that every faster route must agree with."""
    cdef Py_ssize_t f = 0
    cdef double gap, total = 0
    cdef dvec gaps, even = dsplat(0), odd = dsplat(0)
    if n_features < 4:
        for f in range(n_features):
            gap = <double>a[f] - <double>b[f]
            total += gap * gap
        return total
    while f + 2 * DLANES <= n_features:
        gaps = widen(a + f, DLANES) - widen(b + f, DLANES)
        even = even + gaps * gaps
        gaps = widen(a + f + DLANES, DLANES) - widen(b + f + DLANES, DLANES)
        odd = odd + gaps * gaps
        f += 2 * DLANES
    if f + DLANES <= n_features:
        gaps = widen(a + f, DLANES) - widen(b + f, DLANES)
        even = even + gaps * gaps
        f += DLANES
    if f < n_features:
        gaps = widen(a + f, n_features - f) - widen(b + f, n_features - f)
        odd = odd + gaps * gaps
    return dsum(even + odd)


cdef inline void add_row(double* total, const real* row, double weight, Py_ssize_t n_features) noexcept nogil:
    """`total` is padded to whole vectors: a masked store would stall the next load of it."""
    cdef Py_ssize_t f = 0
    cdef dvec factor = dsplat(weight)
    while f + DLANES <= n_features:
        dstore(total + f, dload(total + f) + factor * widen(row + f, DLANES))
        f += DLANES
    if f < n_features:
        dstore(total + f, dload(total + f) + factor * widen(row + f, n_features - f))


cdef inline void lay_out_scaling(Scaling* scaling, size_t* arena, Py_ssize_t n_features) noexcept nogil:
    scaling.n_features = n_features
    scaling.origin = <real*>allocate(arena, round_up(n_features, FLANES) * sizeof(real))


cdef inline void fit_scaling(Scaling* scaling, const real* points, Py_ssize_t n_points) noexcept nogil:
    """Takes the origin and the unit from medians of a few points, which an outlier cannot drag away."""
    cdef Py_ssize_t d = scaling.n_features, f = 0, i, j, count = min(n_points, <Py_ssize_t>ORIGIN_SAMPLE)
    cdef vec ordered[ORIGIN_SAMPLE]
    cdef vec value
    cdef double reach = 0
    cdef double reaches[ORIGIN_SAMPLE]
    cdef Py_ssize_t n_reaches = 0
    cdef int exponent, limit = 100 if sizeof(real) == 4 else 1000
    for i in range(d, round_up(d, FLANES)):
        scaling.origin[i] = 0
    while f < d:
        for i in range(count):
            value = load_first(points + i * n_points // count * d + f, min(<Py_ssize_t>LANES, d - f))
            for j in range(i):
                ordered[j], value = vmin(ordered[j], value), vmax(ordered[j], value)
            ordered[i] = value
        store(scaling.origin + f, ordered[count // 2])
        f += LANES
    for i in range(count):
        reach = 0
        for f in range(d):
            reach = max(reach, fabs(<double>points[i * n_points // count * d + f] - <double>scaling.origin[f]))
        if reach > 0:
            for j in range(n_reaches):
                reaches[j], reach = min(reaches[j], reach), max(reaches[j], reach)
            reaches[n_reaches] = reach
            n_reaches += 1
    if n_reaches:
        reach = reaches[(n_reaches - 1) // 2]
    else:
        for f in range(d):
            reach = max(reach, fabs(scaling.origin[f]))
    frexp(reach if reach < INFINITY else 1, &exponent)
    scaling.scale = <real>ldexp(1, -max(-limit, min(limit, exponent)))


cdef inline fvec pack_row(const Scaling* scaling, const real* row, float* packed) noexcept nogil:
    """Writes whole vectors. Returns lanes that sum to the squared norm."""
    cdef Py_ssize_t f = 0, d = scaling.n_features
    cdef const real* origin = scaling.origin
    cdef real scale = scaling.scale
    cdef fvec values, squares = fsplat(0)
    while f + FLANES <= d:
        values = narrow(row + f, origin + f, scale, FLANES)
        fstore(packed + f, values)
        squares = squares + values * values
        f += FLANES
    if f < d:
        values = narrow(row + f, origin + f, scale, d - f)
        fstore(packed + f, values)
        squares = squares + values * values
    return squares


cdef inline void pack_lanes(
    const Scaling* scaling, const real** rows, const real** ahead, float* packed, Py_ssize_t stride
) noexcept nogil:
    """Puts FLANES rows in lanes, feature f at packed[f * stride].

    The rows in `ahead`, if any, are fetched bit by bit meanwhile: all at once they would stall the core.
    """
    cdef Py_ssize_t f = 0, i, left, d = scaling.n_features
    cdef const real* origin = scaling.origin
    cdef real scale = scaling.scale
    cdef fvec square[FLANES]
    while f + FLANES <= d:
        for i in range(FLANES):
            square[i] = narrow(rows[i] + f, origin + f, scale, FLANES)
        if ahead != NULL:
            for i in range(FLANES):
                prefetch(ahead[i] + f)
                if FLANES * sizeof(real) > 64:
                    prefetch(ahead[i] + f + FLANES // 2)
        transpose(square)
        for i in range(FLANES):
            fstore(packed + (f + i) * stride, square[i])
        f += FLANES
    left = d - f
    if ahead != NULL:
        for i in range(FLANES):
            prefetch(ahead[i] + d - 1)
            if left * sizeof(real) > 32:
                prefetch(ahead[i] + f)
    if left > 4:
        for i in range(FLANES):
            square[i] = narrow(rows[i] + f, origin + f, scale, left)
        transpose(square)
        for i in range(FLANES):
            if i < left:
                fstore(packed + (f + i) * stride, square[i])
    elif left > 0:
        # Reading only four outputs lets the compiler drop half of the transposition.
        for i in range(FLANES):
            square[i] = narrow(rows[i] + f, origin + f, scale, left)
        transpose(square)
        for i in range(min(4, <int>FLANES)):
            if i < left:
                fstore(packed + (f + i) * stride, square[i])
