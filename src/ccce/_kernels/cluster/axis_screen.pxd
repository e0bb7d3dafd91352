# Lower bounds on scores from the centres' few leading axes, for rows that lie near those, as pictures do.
#
# x·c is at most their product along the axes plus the product of what is left of their lengths. A coded tile
# has lines of TILE_ROWS floats: the part of the score that is its own, its coordinates, and that remainder.
from libc.float cimport FLT_EPSILON
from libc.math cimport sqrt

from ccce._kernels.cluster.distances cimport exact_dot
from ccce._kernels.cluster.packed_centres cimport STEP_CENTRES, UNDERFLOW_SQUARE
from ccce._kernels.cluster.packing cimport Scaling, pack_row
from ccce._kernels.cluster.tile_search cimport TILE_ROWS, TILE_VECTORS
from ccce._kernels.common.arena cimport allocate
from ccce._kernels.common.lanes cimport FLANES, fload, fmax, fsplat, fsqrt, fstore, fsum, fvec
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport round_up


cdef enum:
    N_AXES = 16
    AXIS_LINES = N_AXES + 2
    SAMPLED_CENTRES = 128


cdef struct Axes:
    Py_ssize_t stride
    float* values  # [axis, stride]: orthonormal, or zero
    float* point
    double* exact  # [axis, stride]


cdef inline void lay_out_axes(Axes* axes, size_t* arena, Py_ssize_t n_features) noexcept nogil:
    axes.stride = round_up(n_features, FLANES)
    axes.values = <float*>allocate(arena, N_AXES * axes.stride * sizeof(float))
    axes.point = <float*>allocate(arena, axes.stride * sizeof(float))
    axes.exact = <double*>allocate(arena, N_AXES * axes.stride * sizeof(double))


cdef inline void orthonormalise(const Axes* axes) noexcept nogil:
    """Gram-Schmidt on `exact`, into `values`. An axis that the others all but span becomes zero."""
    cdef Py_ssize_t a, b, f, _sweep, n = axes.stride
    cdef double* axis
    cdef double before, factor
    for a in range(N_AXES):
        axis = axes.exact + a * n
        before = exact_dot(axis, axis, n)
        for _sweep in range(2):  # twice leaves only float64's rounding
            for b in range(a):
                factor = exact_dot(axis, axes.exact + b * n, n)
                for f in range(n):
                    axis[f] -= factor * axes.exact[b * n + f]
        factor = exact_dot(axis, axis, n)
        factor = 1 / sqrt(factor) if factor > 1e-20 * before else 0
        for f in range(n):
            axis[f] = axis[f] * factor if factor else 0
            axes.values[a * n + f] = <float>axis[f]


cdef inline void find_axes(
    const Axes* axes, const Scaling* scaling, const real* centres, Py_ssize_t n_centres
) noexcept nogil:
    """One step of power iteration on a sample, from some of the centres. More steps rule out few more."""
    cdef Py_ssize_t i, a, f, v, n = axes.stride, d = scaling.n_features
    cdef fvec products
    cdef double along
    for a in range(N_AXES):
        pack_row(scaling, centres + a * n_centres // N_AXES * d, axes.point)
        for f in range(n):
            axes.exact[a * n + f] = axes.point[f]
    orthonormalise(axes)
    for f in range(N_AXES * n):
        axes.exact[f] = 0
    for i in range(SAMPLED_CENTRES):
        pack_row(scaling, centres + i * n_centres // SAMPLED_CENTRES * d, axes.point)
        for a in range(N_AXES):
            products = fsplat(0)
            for v in range(n // FLANES):
                products += fload(axes.values + a * n + v * FLANES) * fload(axes.point + v * FLANES)
            along = fsum(products)
            for f in range(n):
                axes.exact[a * n + f] += along * axes.point[f]
    orthonormalise(axes)


cdef inline void subtract_products(
    const float* rows, const float* others, Py_ssize_t n_lines, Py_ssize_t line_step, Py_ssize_t other_step,
    fvec* totals,
) noexcept nogil:
    """Of a tile's rows with a step of other vectors."""
    cdef Py_ssize_t line, u, v
    for line in range(n_lines):
        for u in range(STEP_CENTRES):
            for v in range(TILE_VECTORS):
                totals[u * TILE_VECTORS + v] -= (
                    fsplat(others[line * line_step + u * other_step])
                    * fload(rows + line * TILE_ROWS + v * FLANES)
                )


cdef inline void code_axes(
    const Axes* axes, const float* tile, Py_ssize_t d, bint are_rows, float* coded
) noexcept nogil:
    """Of a tile of float32 values, which holds rows or centres."""
    cdef Py_ssize_t step, u, v, a
    cdef fvec along[STEP_CENTRES * TILE_VECTORS]
    cdef fvec norms, left
    # Each coordinate is off by up to (d + 4) · 2⁻²⁴ · |x|, so a product along 16 axes by 8 times that share.
    cdef fvec slack = fsplat(5 * (d + 8) * FLT_EPSILON)
    for step in range(N_AXES // STEP_CENTRES):
        for u in range(STEP_CENTRES * TILE_VECTORS):
            along[u] = fsplat(0)
        subtract_products(
            tile + TILE_ROWS, axes.values + step * STEP_CENTRES * axes.stride, d, 1, axes.stride, along
        )
        for u in range(STEP_CENTRES * TILE_VECTORS):
            fstore(coded + (1 + step * STEP_CENTRES) * TILE_ROWS + u * FLANES, along[u])
    for v in range(TILE_VECTORS):
        left = norms = fload(tile + v * FLANES)
        for a in range(1, N_AXES + 1):
            left -= fload(coded + a * TILE_ROWS + v * FLANES) * fload(coded + a * TILE_ROWS + v * FLANES)
        left = fsqrt(fmax(left, fsplat(0)) + slack * norms + fsplat(UNDERFLOW_SQUARE))
        fstore(coded + (N_AXES + 1) * TILE_ROWS + v * FLANES, left)
        fstore(coded + v * FLANES, (fsplat(not are_rows) - slack) * norms * fsplat(0.5))


cdef inline void axis_scores(const float* rows, const float* centres, fvec* scores) noexcept nogil:
    """As `tile_scores`, for the step of centres whose first lane is at `centres`."""
    cdef Py_ssize_t u, v
    for u in range(STEP_CENTRES):
        for v in range(TILE_VECTORS):
            scores[u * TILE_VECTORS + v] = fsplat(centres[u]) + fload(rows + v * FLANES)
    subtract_products(rows + TILE_ROWS, centres + TILE_ROWS, N_AXES + 1, TILE_ROWS, 1, scores)
