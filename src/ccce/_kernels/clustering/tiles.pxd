# Nearest centre with rows in lanes: no n × k matrix and no horizontal reduction.
#
# The search compares |c|² - 2 x·c in float32. Each result comes with bounds that cover its rounding, and a
# row whose bounds overlap is settled by direct float64 differences, so labels are exact.
from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from ccce._kernels.clustering.lanes cimport (
    FLANES, fless_bits, fload, fmax, fmin, fsplat, fsqrt, fstore, fsum, fvec, fwhere_less,
)
from ccce._kernels.clustering.rows cimport (
    Frame, carve, carve_frame, exact_nearest, pack_lanes, pack_row, round_up,
)
from ccce._kernels.simd cimport real


cdef enum:
    TILE_VECTORS = 3
    TILE_CENTRES = 4  # 3 × 4 accumulators and their operands fit in 16 registers
    TILE_ROWS = TILE_VECTORS * FLANES


cdef struct Table:
    Frame frame
    Py_ssize_t n_centres
    Py_ssize_t stride
    const real* centres
    float* packed  # one row per centre
    float* half_norms  # infinite for the centres that pad the last step
    float rounding  # relative error bound of a packed distance; see `upper_bounds`
    bint overflowed  # a centre is beyond float32, so every row needs the exact route


cdef struct Found:
    int32_t labels[TILE_ROWS]
    float upper[TILE_ROWS]  # above the distance to the nearest centre, in the frame's unit
    float lower[TILE_ROWS]  # below the distance to any other


cdef inline void carve_table(
    Table* table, size_t* cursor, Py_ssize_t n_centres, Py_ssize_t n_features
) noexcept nogil:
    cdef Py_ssize_t padded = round_up(n_centres, TILE_CENTRES)
    carve_frame(&table.frame, cursor, n_features)
    table.n_centres, table.overflowed = n_centres, False
    table.stride = round_up(n_features, FLANES)
    table.packed = <float*>carve(cursor, padded * table.stride * sizeof(float))
    table.half_norms = <float*>carve(cursor, padded * sizeof(float))
    table.rounding = (n_features + 8) * FLT_EPSILON / 2


cdef inline float* carve_tile(size_t* cursor, Py_ssize_t n_features) noexcept nogil:
    return <float*>carve(cursor, n_features * TILE_ROWS * sizeof(float))


cdef inline void pack_centre(Table* table, Py_ssize_t j) noexcept nogil:
    cdef const real* centre = table.centres + j * table.frame.n_features
    table.half_norms[j] = fsum(pack_row(&table.frame, centre, table.packed + j * table.stride)) / 2
    table.overflowed = (j > 0 and table.overflowed) or not table.half_norms[j] < 1e36


cdef inline void pad_table(Table* table) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(table.n_centres, round_up(table.n_centres, TILE_CENTRES)):
        memset(table.packed + j * table.stride, 0, table.stride * sizeof(float))
        table.half_norms[j] = INFINITY


cdef inline void fill_table(Table* table, const real* centres) noexcept nogil:
    cdef Py_ssize_t j
    table.centres = centres
    for j in range(table.n_centres):
        pack_centre(table, j)
    pad_table(table)


cdef inline void append_centre(Table* table, real* centres, const real* row) noexcept nogil:
    """Copies a row to the end of `centres`, and packs it."""
    memcpy(centres + table.n_centres * table.frame.n_features, row, table.frame.n_features * sizeof(real))
    table.centres = centres
    pack_centre(table, table.n_centres)
    table.n_centres += 1
    pad_table(table)


# A score is |c|²/2 - x·c. Rounding moves the squared distance D by at most rounding·(|x| + |c|)², and
# |c| ≤ |x| + √D makes that at most rounding·(5|x|² + 5D). The 1e-30 covers underflow.
cdef inline fvec upper_bounds(fvec scores, fvec norms, float rounding) noexcept nogil:
    cdef fvec distances = fmax(fsplat(0), norms + scores + scores)
    return fsqrt(distances + fsplat(6 * rounding) * (norms + distances) + fsplat(1e-30))


cdef inline fvec lower_bounds(fvec scores, fvec norms, float rounding) noexcept nogil:
    cdef fvec distances = fmin(norms + scores + scores, fsplat(1e36))
    return fsqrt(fmax(distances - fsplat(6 * rounding) * (norms + distances) - fsplat(1e-30), fsplat(0)))


cdef inline void pack_tile(
    const Frame* frame, const real** rows, Py_ssize_t count, float* tile
) noexcept nogil:
    """`rows` has room for a whole tile, and is padded here."""
    cdef Py_ssize_t i
    for i in range(count, TILE_ROWS):
        rows[i] = rows[0]
    for i in range(TILE_VECTORS):
        pack_lanes(frame, rows + i * FLANES, tile + i * FLANES, TILE_ROWS)


cdef inline void tile_scores(const Table* table, const float* tile, Py_ssize_t first, fvec* scores) noexcept nogil:
    """scores[u * TILE_VECTORS + v] for centre first + u and the tile's vector v."""
    cdef Py_ssize_t f, u, v, stride = table.stride
    cdef const float* centres = table.packed + first * stride
    cdef fvec value
    for u in range(TILE_CENTRES):
        for v in range(TILE_VECTORS):
            scores[u * TILE_VECTORS + v] = fsplat(table.half_norms[first + u])
    for f in range(table.frame.n_features):
        for u in range(TILE_CENTRES):
            value = fsplat(centres[u * stride + f])
            for v in range(TILE_VECTORS):
                scores[u * TILE_VECTORS + v] -= value * fload(tile + f * TILE_ROWS + v * FLANES)


cdef inline void tile_norms(const float* tile, Py_ssize_t n_features, fvec* norms) noexcept nogil:
    cdef Py_ssize_t f, v
    cdef fvec value
    for v in range(TILE_VECTORS):
        norms[v] = fsplat(0)
    for f in range(n_features):
        for v in range(TILE_VECTORS):
            value = fload(tile + f * TILE_ROWS + v * FLANES)
            norms[v] += value * value


cdef inline int search_tile(
    const Table* table, const real** rows, Py_ssize_t count, float* tile, Found* found
) noexcept nogil:
    """Finds the nearest centres of up to TILE_ROWS rows. Returns 1 if a row has no finite distance."""
    cdef Py_ssize_t i, u, v, first = 0
    cdef fvec scores[TILE_CENTRES * TILE_VECTORS]
    cdef fvec best[TILE_VECTORS]
    cdef fvec second[TILE_VECTORS]
    cdef fvec nearest[TILE_VECTORS]
    cdef fvec norms[TILE_VECTORS]
    cdef fvec score, upper, lower, index = fsplat(0)
    cdef float indices[TILE_ROWS]
    cdef unsigned long long settled = 0

    pack_tile(&table.frame, rows, count, tile)
    for v in range(TILE_VECTORS):
        best[v], second[v], nearest[v] = fsplat(INFINITY), fsplat(INFINITY), fsplat(0)
    while first < table.n_centres:
        tile_scores(table, tile, first, scores)
        for u in range(TILE_CENTRES):
            for v in range(TILE_VECTORS):
                score = scores[u * TILE_VECTORS + v]
                nearest[v] = fwhere_less(score, best[v], index, nearest[v])
                second[v] = fmin(second[v], fmax(score, best[v]))
                best[v] = fmin(best[v], score)
            index += fsplat(1)
        first += TILE_CENTRES

    tile_norms(tile, table.frame.n_features, norms)
    for v in range(TILE_VECTORS):
        upper = upper_bounds(best[v], norms[v], table.rounding)
        lower = lower_bounds(second[v], norms[v], table.rounding)
        fstore(found.upper + v * FLANES, upper)
        fstore(found.lower + v * FLANES, lower)
        fstore(indices + v * FLANES, nearest[v])
        settled |= <unsigned long long>fless_bits(upper, lower) << (v * FLANES)
    for i in range(TILE_ROWS):
        found.labels[i] = <int32_t>indices[i]
    if table.overflowed:
        settled = 0
    if settled != (1ULL << <int>TILE_ROWS) - 1:
        for i in range(count):
            if not (settled >> i) & 1 and settle(table, rows[i], found, i):
                return 1
    return 0


cdef inline int settle(const Table* table, const real* row, Found* found, Py_ssize_t i) noexcept nogil:
    cdef double two_least[2]
    cdef double scale = table.frame.scale
    found.labels[i] = exact_nearest(row, table.centres, table.n_centres, table.frame.n_features, two_least)
    found.upper[i] = <float>min(sqrt(two_least[0]) * scale * (1 + 1e-6) + 1e-15, 1e30)
    found.lower[i] = <float>min(sqrt(two_least[1]) * scale * (1 - 1e-6), 1e18)
    return found.labels[i] < 0
