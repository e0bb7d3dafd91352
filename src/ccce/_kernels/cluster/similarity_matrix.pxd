# The co-association of every two groups, for partitions that agree so little that labels' lists save nothing.
from ccce._kernels.common.simd cimport LANES, load, splat, store, vec, vmax, where_less
from ccce._kernels.common.vector_math cimport largest


cdef enum:
    STRIP_VECTORS = 4
    STRIP = STRIP_VECTORS * LANES  # columns whose labels stay in the first-level cache while rows take turns


cdef inline void associate(
    const double* own, const double* strip, const double* weights, Py_ssize_t n_partitions, double* out
) noexcept nogil:
    """One signature's summed weight of the partitions in which it meets each of a strip's."""
    cdef Py_ssize_t partition, v
    cdef vec gap
    cdef vec sums[STRIP_VECTORS]
    for v in range(STRIP_VECTORS):
        sums[v] = splat(0)
    for partition in range(n_partitions):
        for v in range(STRIP_VECTORS):
            gap = load(strip + partition * STRIP + v * LANES) - splat(own[partition])
            sums[v] = where_less(gap * gap, splat(0.5), sums[v] + splat(weights[partition]), sums[v])
    for v in range(STRIP_VECTORS):
        store(out + v * LANES, sums[v])


cdef inline double best_similarity(const double* row, const double* bars, Py_ssize_t stride) noexcept nogil:
    """`bars` is 0 for a group that may be chosen, and far below that for any other."""
    cdef Py_ssize_t first, v
    cdef vec best[STRIP_VECTORS]
    for v in range(STRIP_VECTORS):
        best[v] = splat(-1)
    for first in range(stride // STRIP):
        for v in range(STRIP_VECTORS):
            best[v] = vmax(
                best[v], load(row + first * STRIP + v * LANES) + load(bars + first * STRIP + v * LANES)
            )
    best[0] = vmax(vmax(best[0], best[1]), vmax(best[2], best[3]))
    return largest(<double*>best, LANES)


cdef inline void blend_rows(
    double* matrix, Py_ssize_t stride, const double* bars, Py_ssize_t kept, Py_ssize_t absorbed, double share
) noexcept nogil:
    """The kept group's row and column become a mean, in which the absorbed one has that share."""
    cdef Py_ssize_t other
    cdef double* row = matrix + kept * stride
    cdef const double* gone = matrix + absorbed * stride
    for other in range(stride):
        row[other] += share * (gone[other] - row[other])
    for other in range(stride):
        if bars[other] == 0:
            matrix[other * stride + kept] = row[other]
