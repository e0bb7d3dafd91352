# Packs rows into float32 as (x - origin) * scale, which it holds well whatever the data's offset and unit.
from libc.math cimport INFINITY, fabs, frexp, ldexp

from ccce._kernels.common.arena cimport CACHE_LINE, allocate
from ccce._kernels.common.lanes cimport FLANES, fsplat, fstore, fvec, narrow, transpose
from ccce._kernels.common.simd cimport LANES, load_first, prefetch, real, store, vec, vmax, vmin
from ccce._kernels.common.sizes cimport round_up


cdef enum:
    ORIGIN_SAMPLE = 9  # points whose medians withstand four outliers
    # The scale is 2 to a power of at most this, which leaves it a normal number of the rows' precision.
    FLOAT_EXPONENT_LIMIT = 100
    DOUBLE_EXPONENT_LIMIT = 1000


cdef struct Scaling:
    Py_ssize_t n_features
    real* origin  # zero-padded to whole float vectors
    real scale  # a power of two, so multiplying by it is exact


cdef inline void lay_out_scaling(Scaling* scaling, size_t* arena, Py_ssize_t n_features) noexcept nogil:
    scaling.n_features = n_features
    scaling.origin = <real*>allocate(arena, round_up(n_features, FLANES) * sizeof(real))


cdef inline void fit_scaling(Scaling* scaling, const real* points, Py_ssize_t n_points) noexcept nogil:
    """Takes the origin and the unit from medians of a few points, which an outlier cannot drag away."""
    cdef Py_ssize_t d = scaling.n_features, f = 0, i, j, count = min(n_points, <Py_ssize_t>ORIGIN_SAMPLE)
    cdef vec ordered[ORIGIN_SAMPLE]
    cdef vec value
    cdef const real* point
    cdef double reach = 0
    cdef double reaches[ORIGIN_SAMPLE]
    cdef Py_ssize_t n_reaches = 0
    cdef int exponent, limit = FLOAT_EXPONENT_LIMIT if sizeof(real) == 4 else DOUBLE_EXPONENT_LIMIT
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
        reach, point = 0, points + i * n_points // count * d
        for f in range(d):
            reach = max(reach, fabs(<double>point[f] - <double>scaling.origin[f]))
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
                if FLANES * sizeof(real) > CACHE_LINE:
                    prefetch(ahead[i] + f + FLANES // 2)
        transpose(square)
        for i in range(FLANES):
            fstore(packed + (f + i) * stride, square[i])
        f += FLANES
    left = d - f
    if ahead != NULL:
        for i in range(FLANES):
            prefetch(ahead[i] + d - 1)
            if left * sizeof(real) > CACHE_LINE // 2:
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
