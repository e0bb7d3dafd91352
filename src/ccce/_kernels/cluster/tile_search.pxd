# Nearest centre with rows in lanes: no n × k matrix and no horizontal reduction.
#
# Each result comes with bounds that cover its rounding. A row whose bounds overlap is a *close call*, and
# direct float64 differences to the centres that came close decide it, so labels are exact.
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, uint64_t

from ccce._kernels.cluster.distances cimport prefetch_row, squared_distance
from ccce._kernels.cluster.packed_centres cimport (
    BOUND_MARGIN, HUGE_SQUARE, STEP_CENTRES, PackedCentres, lay_out_centres, lower_bounds, quantising_pays,
    score_beyond, units_of, upper_bound, upper_bounds,
)
from ccce._kernels.cluster.packing cimport pack_lanes
from ccce._kernels.common.arena cimport CACHE_LINE, allocate
from ccce._kernels.common.lanes cimport (
    FLANES, fless_bits, fload, fmax, fmin, fsplat, fstore, fvec, fwhere_less, ivec, lowest_bit, pairs_dot,
    pairs_round, pairs_total, pairs_zero,
)
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport WIDEST_VECTOR, round_up


cdef enum:
    TILE_VECTORS = 3  # 3 × 4 accumulators and their operands fit in 16 registers
    TILE_ROWS = TILE_VECTORS * FLANES
    STEP_SCORES = TILE_VECTORS * STEP_CENTRES
    # Up to so many centres, packing is about two thirds of a tile's time; and up to so many, a third.
    FEW_CENTRES = 12
    SOME_CENTRES = 40


# One thread's scratch. A tile is lines of TILE_ROWS floats: squared norms, values, and if quantised, units.
cdef struct TileSearch:
    float* tile
    float* floats
    float* scores  # [centre, row]
    const real* rows[TILE_ROWS]
    const real* ahead[TILE_ROWS]  # the next tile's rows, fetched while this one is searched
    bint looks_ahead
    Py_ssize_t n_close_calls
    int32_t labels[TILE_ROWS]
    float upper[TILE_ROWS]  # at least the distance to the nearest centre, in the scaling's unit
    float lower[TILE_ROWS]  # at most the distance to any other


cdef inline Py_ssize_t tile_floats(const PackedCentres* packed) noexcept nogil:
    return (1 + packed.width + packed.quantised) * TILE_ROWS


cdef inline void lay_out_search(
    TileSearch* search, size_t* arena, const PackedCentres* packed
) noexcept nogil:
    cdef size_t line = TILE_ROWS * sizeof(float)
    search.n_close_calls, search.looks_ahead = 0, False
    search.tile = <float*>allocate(arena, (packed.scaling.n_features + 2) * line)
    search.floats = <float*>allocate(arena, (packed.scaling.n_features + 1) * line)
    search.scores = <float*>allocate(arena, round_up(packed.n_centres, STEP_CENTRES) * line)


cdef inline size_t lay_out_tiles(
    PackedCentres* packed, TileSearch* search, size_t arena, Py_ssize_t n_centres, Py_ssize_t n_features
) noexcept nogil:
    lay_out_centres(packed, &arena, n_centres, n_features, quantising_pays(n_centres, n_features))
    lay_out_search(search, &arena, packed)
    return arena


cdef inline object open_tiles(
    PackedCentres* packed, TileSearch* search, Py_ssize_t n_centres, Py_ssize_t n_features
):
    """Returns the buffer that the centres and the search live in."""
    import numpy as np
    cdef unsigned char[::1] buffer = np.empty(
        lay_out_tiles(packed, search, 0, n_centres, n_features) + CACHE_LINE, np.uint8
    )
    lay_out_tiles(packed, search, <size_t>&buffer[0], n_centres, n_features)
    return buffer


cdef inline void pack_tile(
    const PackedCentres* packed, TileSearch* search, Py_ssize_t count, float* tile, Py_ssize_t n_fetched
) noexcept nogil:
    """Packs the first `count` of `search.rows`, and prefetches `n_fetched` vectors of the rows ahead."""
    cdef Py_ssize_t f, v, d = packed.scaling.n_features, width = packed.width
    cdef float* floats = search.floats if packed.quantised else tile + TILE_ROWS
    cdef fvec norms[TILE_VECTORS]
    cdef fvec factors[TILE_VECTORS]
    cdef fvec value
    for v in range(count, TILE_ROWS):
        search.rows[v] = search.rows[0]
    for v in range(TILE_VECTORS):
        pack_lanes(
            &packed.scaling, &search.rows[v * FLANES], &search.ahead[v * FLANES] if v < n_fetched else NULL,
            floats + v * FLANES, TILE_ROWS,
        )
    for v in range(TILE_VECTORS):
        norms[v] = fsplat(0)
    for f in range(d):
        for v in range(TILE_VECTORS):
            value = fload(floats + f * TILE_ROWS + v * FLANES)
            norms[v] += value * value
    for v in range(TILE_VECTORS):
        fstore(tile + v * FLANES, norms[v])
    if packed.quantised:
        for v in range(TILE_VECTORS):
            if d % 2:
                fstore(floats + d * TILE_ROWS + v * FLANES, fsplat(0))
            value = units_of(norms[v])
            fstore(tile + (1 + width) * TILE_ROWS + v * FLANES, value)
            factors[v] = fsplat(1) / value
        for f in range(width):
            for v in range(TILE_VECTORS):
                fstore(tile + (1 + f) * TILE_ROWS + v * FLANES, pairs_round(
                    fload(floats + f * TILE_ROWS + v * FLANES) * factors[v],
                    fload(floats + (f + width) * TILE_ROWS + v * FLANES) * factors[v],
                ))


cdef inline void add_pairs(
    const PackedCentres* packed, const float* values, const float* centres, Py_ssize_t n_centres, ivec* dots
) noexcept nogil:
    cdef Py_ssize_t f, u, v, stride = packed.stride
    for f in range(packed.width):
        for u in range(n_centres):
            for v in range(TILE_VECTORS):
                dots[u * TILE_VECTORS + v] += pairs_dot(fload(values + v * FLANES), centres + u * stride + f)
        values += TILE_ROWS


cdef inline void tile_scores(
    const PackedCentres* packed, const float* tile, Py_ssize_t first, fvec* scores
) noexcept nogil:
    """scores[u * TILE_VECTORS + v] for centre first + u and the tile's vector v."""
    cdef Py_ssize_t f, u, v, stride = packed.stride
    cdef const float* centres = packed.values + first * stride
    cdef const float* values = tile + TILE_ROWS
    cdef fvec product
    cdef ivec dots[STEP_SCORES]
    if packed.quantised:
        for u in range(STEP_SCORES):
            dots[u] = pairs_zero()
        # An integer product needs a register of its own, and 16 of them do not hold that and a whole step.
        if <int>FLANES < <int>WIDEST_VECTOR:
            add_pairs(packed, values, centres, STEP_CENTRES // 2, dots)
            centres += STEP_CENTRES // 2 * stride
            add_pairs(packed, values, centres, STEP_CENTRES // 2, dots + STEP_SCORES // 2)
        else:
            add_pairs(packed, values, centres, STEP_CENTRES, dots)
        values += packed.width * TILE_ROWS
        for u in range(STEP_CENTRES):
            for v in range(TILE_VECTORS):
                scores[u * TILE_VECTORS + v] = fsplat(packed.half_norms[first + u]) - (
                    pairs_total(dots[u * TILE_VECTORS + v]) * fload(values + v * FLANES)
                ) * fsplat(packed.units[first + u])
    else:
        for u in range(STEP_CENTRES):
            for v in range(TILE_VECTORS):
                scores[u * TILE_VECTORS + v] = fsplat(packed.half_norms[first + u])
        for f in range(packed.width):
            for u in range(STEP_CENTRES):
                for v in range(TILE_VECTORS):
                    product = fsplat(centres[u * stride + f]) * fload(values + v * FLANES)
                    scores[u * TILE_VECTORS + v] -= product
            values += TILE_ROWS


cdef inline int search_tile(const PackedCentres* packed, TileSearch* search, Py_ssize_t count) noexcept nogil:
    """Finds the nearest centres of the first `count` of `search.rows`. 1 if one has no finite distance."""
    cdef Py_ssize_t i, u, v, first = 0, fetched = 0, each_step = 0
    cdef fvec scores[STEP_SCORES]
    cdef fvec best[TILE_VECTORS]
    cdef fvec second[TILE_VECTORS]
    cdef fvec nearest[TILE_VECTORS]
    cdef fvec score, upper, lower, index = fsplat(0)
    cdef float indices[TILE_ROWS]
    cdef uint64_t close_calls, clear = 0
    cdef float* kept = search.scores
    cdef PackedCentres local = packed[0]  # the compiler cannot tell that vector stores leave it alone

    # Prefetches are spread over the packing and the steps, in proportion to their time.
    if search.looks_ahead:
        fetched = ((local.n_centres <= FEW_CENTRES) + (local.n_centres <= SOME_CENTRES)) * FLANES
        each_step = (TILE_ROWS - fetched) * STEP_CENTRES // local.n_centres + 1
    pack_tile(&local, search, count, search.tile, fetched // FLANES if search.looks_ahead else 0)
    for v in range(TILE_VECTORS):
        best[v], second[v], nearest[v] = fsplat(INFINITY), fsplat(INFINITY), fsplat(0)
    while first < local.n_centres:
        for i in range(fetched, min(fetched + each_step, <Py_ssize_t>TILE_ROWS)):
            prefetch_row(search.ahead[i], local.scaling.n_features)
        fetched += each_step
        tile_scores(&local, search.tile, first, scores)
        for u in range(STEP_CENTRES):
            for v in range(TILE_VECTORS):
                score = scores[u * TILE_VECTORS + v]
                fstore(kept + (first + u) * TILE_ROWS + v * FLANES, score)
                nearest[v] = fwhere_less(score, best[v], index, nearest[v])
                second[v] = fmin(second[v], fmax(score, best[v]))
                best[v] = fmin(best[v], score)
            index += fsplat(1)
        first += STEP_CENTRES

    for v in range(TILE_VECTORS):
        upper = upper_bounds(&local, best[v], fload(search.tile + v * FLANES))
        lower = lower_bounds(&local, second[v], fload(search.tile + v * FLANES))
        fstore(&search.upper[v * FLANES], upper)
        fstore(&search.lower[v * FLANES], lower)
        fstore(indices + v * FLANES, nearest[v])
        clear |= <uint64_t>fless_bits(upper, lower) << (v * FLANES)
    for i in range(TILE_ROWS):
        search.labels[i] = <int32_t>indices[i]
    if not local.longest < INFINITY:
        clear = 0
    close_calls = ~clear & ((1ULL << count) - 1)
    while close_calls:
        search.n_close_calls += 1
        if decide_exactly(packed, search, lowest_bit(close_calls)):
            return 1
        close_calls &= close_calls - 1
    return 0


cdef inline int decide_exactly(const PackedCentres* packed, TileSearch* search, Py_ssize_t i) noexcept nogil:
    """Gives the tile's row i its label and bounds from exact distances. 1 if none is finite."""
    cdef Py_ssize_t j, d = packed.scaling.n_features
    cdef float bar = score_beyond(packed, search.tile[i], search.upper[i])
    cdef double distance, best = INFINITY, second = INFINITY, scale = packed.scaling.scale
    cdef int32_t label = -1
    for j in range(packed.n_centres):
        if not search.scores[j * TILE_ROWS + i] > bar:
            distance = squared_distance(search.rows[i], packed.exact + j * d, d)
            second = min(second, max(best, distance))
            if distance < best:
                best, label = distance, <int32_t>j
    search.labels[i] = label
    # Centres that were skipped lie beyond the old upper bound.
    search.lower[i] = <float>min(
        sqrt(second) * scale * (1 - BOUND_MARGIN), search.upper[i] if bar < INFINITY else sqrt(HUGE_SQUARE)
    )
    search.upper[i] = upper_bound(packed, best)
    return label < 0
