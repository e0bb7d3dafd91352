# Exact distances between rows, and sums of rows, in float64 whatever the rows' precision.
from ccce._kernels.common.arena cimport CACHE_LINE
from ccce._kernels.common.lanes cimport DLANES, dload, dsplat, dstore, dsum, dvec, widen
from ccce._kernels.common.simd cimport prefetch, real


cdef enum:
    NARROW_FEATURES = 4  # so few share a cache line with the next row, and do not fill a vector


cdef inline double search_work(Py_ssize_t n_rows, Py_ssize_t n_centres, Py_ssize_t n_features) noexcept nogil:
    """Roughly, in multiply-adds. Packing a row costs about 16 centres, and ranking a centre 8 features."""
    return <double>n_rows * (n_centres + 16) * (n_features + 8)


cdef inline double exact_work(Py_ssize_t n_distances, Py_ssize_t n_features) noexcept nogil:
    """In the same unit. One exact distance at a time runs at about an eighth of a search's rate."""
    return 8.0 * n_distances * (n_features + 8)


cdef inline void prefetch_row(const real* row, Py_ssize_t n_features) noexcept nogil:
    """The lines that the row mostly fills, and the one that it ends in."""
    cdef Py_ssize_t line
    for line in range((n_features * <Py_ssize_t>sizeof(real) + CACHE_LINE // 2 - 1) // CACHE_LINE):
        prefetch(<const char*>row + CACHE_LINE * line)
    prefetch(row + n_features - 1)


cdef inline double squared_distance(const real* a, const real* b, Py_ssize_t n_features) noexcept nogil:
    """By direct float64 differences: the definition that every faster route must agree with."""
    cdef Py_ssize_t f = 0
    cdef double gap, total = 0
    cdef dvec gaps, even = dsplat(0), odd = dsplat(0)
    if n_features < NARROW_FEATURES:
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


cdef inline double squared_length(const real* row, Py_ssize_t n_features) noexcept nogil:
    cdef Py_ssize_t f = 0
    cdef dvec values, even = dsplat(0), odd = dsplat(0)
    while f + DLANES <= n_features:
        values = widen(row + f, DLANES)
        even, odd = odd, even + values * values
        f += DLANES
    if f < n_features:
        values = widen(row + f, n_features - f)
        even = even + values * values
    return dsum(even + odd)


cdef inline double exact_dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    """`count` is a whole number of vectors."""
    cdef Py_ssize_t v
    cdef dvec total = dsplat(0)
    for v in range(count // DLANES):
        total += dload(a + v * DLANES) * dload(b + v * DLANES)
    return dsum(total)


cdef inline void add_row(double* total, const real* row, double weight, Py_ssize_t n_features) noexcept nogil:
    """`total` is padded to whole vectors: a masked store would stall the next load of it."""
    cdef Py_ssize_t f = 0
    cdef dvec factor = dsplat(weight)
    while f + DLANES <= n_features:
        dstore(total + f, dload(total + f) + factor * widen(row + f, DLANES))
        f += DLANES
    if f < n_features:
        dstore(total + f, dload(total + f) + factor * widen(row + f, n_features - f))
