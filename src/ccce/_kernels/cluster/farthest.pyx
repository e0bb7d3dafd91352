"""The longest distance between two lists of rows, each in order of falling radius."""

from libc.math cimport sqrt

from ccce._kernels.cluster.distances cimport squared_distance
from ccce._kernels.cluster.packed_centres cimport (
    HUGE_SQUARE, STEP_CENTRES, PackedCentres, error_bounds, pack_centres,
)
from ccce._kernels.cluster.packing cimport fit_scaling
from ccce._kernels.cluster.tile_search cimport (
    STEP_SCORES, TILE_ROWS, TILE_VECTORS, TileSearch, open_tiles, pack_tile, tile_scores,
)
from ccce._kernels.common.lanes cimport FLANES, fless_bits, fload, fsplat, fvec
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport all_below, check_shapes

import numpy as np

cdef double RADIUS_MARGIN = 1e-9  # far above float64's rounding of a radius


def longest(
    const real[:, ::1] X, const Py_ssize_t[::1] outer, const double[::1] outer_radii,
    const Py_ssize_t[::1] inner, const double[::1] inner_radii, double best,
):
    """The squared distance and rows of the first longest pair. The distance is -1 if none reaches `best`."""
    cdef Py_ssize_t i, u, v, a, b, count, first, start = 0, d = X.shape[1], k = outer.shape[0]
    cdef Py_ssize_t best_a = X.shape[0], best_b = 0
    check_shapes(
        min(k, d, inner.shape[0]) > 0
        and (outer_radii.shape[0], inner_radii.shape[0]) == (k, inner.shape[0])
        and all_below(&outer[0], k, X.shape[0])
        and all_below(&inner[0], inner.shape[0], X.shape[0]),
        "rows, row numbers and radii",
    )
    cdef const real[:, ::1] ends = np.asarray(X).take(outer, axis=0)
    cdef PackedCentres packed
    cdef TileSearch search
    cdef fvec scores[STEP_SCORES]
    cdef fvec norms, scaled
    cdef fvec bars[TILE_VECTORS]
    cdef unsigned long long shorter[STEP_CENTRES]
    cdef unsigned long long present
    cdef double distance, least_radius
    cdef bint earlier

    _buffer = open_tiles(&packed, &search, k, d)
    with nogil:
        fit_scaling(&packed.scaling, &ends[0, 0], k)
        pack_centres(&packed, &ends[0, 0])
        while start < inner.shape[0]:
            least_radius = sqrt(best) * (1 - RADIUS_MARGIN) - inner_radii[start]
            if outer_radii[0] < least_radius:
                break
            count = min(<Py_ssize_t>TILE_ROWS, inner.shape[0] - start)
            present = (1ULL << count) - 1
            for i in range(count):
                search.rows[i] = &X[inner[start + i], 0]
            pack_tile(&packed, &search, count, search.tile, 0)
            scaled = fsplat(<float>min(best * packed.scaling.scale * packed.scaling.scale, HUGE_SQUARE))
            for v in range(TILE_VECTORS):
                norms = fload(search.tile + v * FLANES)
                bars[v] = fsplat(0.5) * (scaled - norms - error_bounds(&packed, norms, scaled))
            first = 0
            while first < k and outer_radii[first] >= least_radius:
                tile_scores(&packed, search.tile, first, scores)
                for u in range(STEP_CENTRES):
                    shorter[u] = 0
                    for v in range(TILE_VECTORS):
                        shorter[u] |= <unsigned long long>fless_bits(
                            scores[u * TILE_VECTORS + v], bars[v]
                        ) << (v * FLANES)
                for u in range(min(<Py_ssize_t>STEP_CENTRES, k - first)):
                    for i in range(count if shorter[u] & present != present else 0):
                        if not (shorter[u] >> i) & 1:
                            distance = squared_distance(search.rows[i], &ends[first + u, 0], d)
                            a = min(inner[start + i], outer[first + u])
                            b = max(inner[start + i], outer[first + u])
                            earlier = a < best_a or (a == best_a and b < best_b)
                            if distance > best or (distance == best and earlier):
                                best, best_a, best_b = distance, a, b
                first += STEP_CENTRES
            start += count
    return best if best_a < X.shape[0] else -1, best_a, best_b
