# Lower bounds on scores from 8-bit products, which x86 takes at four times the rate of float32.
#
# Products are summed in 16 bits. A sum covers a *part* of 64 features, and by Cauchy-Schwarz it cannot
# overflow if both parts are shorter than √32768. A coded tile has lines of TILE_ROWS floats: the facts
# below, and then for each chunk of two parts a starting value and words of four bytes.
from ccce._kernels.cluster.packed_centres cimport STEP_CENTRES, TINY_SQUARE
from ccce._kernels.cluster.tile_search cimport STEP_SCORES, TILE_ROWS, TILE_VECTORS
from ccce._kernels.common.lanes cimport (
    FLANES, bytes_add, bytes_start, bytes_total, fload, fmax, fmin, fsplat, fsqrt, fstore, fvec, fwhere_less,
    ivec, pairs_round, pairs_total, pairs_zero,
)
from ccce._kernels.common.sizes cimport WIDEST_VECTOR, ceil_div


cdef enum:
    CHUNK_WORDS = 32
    PART_LENGTH = 176  # rounding adds up to 4, and 180² is below 32768
    LARGEST_BYTE = 63  # a row's bytes must be unsigned, so they get 64 more, and still no product saturates
    # A coded tile's first lines.
    HALF_NORM = 0
    UNIT = 1
    LENGTH = 2
    RESIDUAL = 3  # the length of what rounding lost
    FACTS = 4


cdef inline Py_ssize_t byte_lines(Py_ssize_t n_features) noexcept nogil:
    return FACTS + ceil_div(n_features, 4) + ceil_div(n_features, 4 * CHUNK_WORDS)


cdef inline fvec byte_factors(const float* values, Py_ssize_t d) noexcept nogil:
    """The most that each lane's row can be scaled by."""
    cdef Py_ssize_t f
    cdef fvec x, low = fsplat(0), high = fsplat(0), part = fsplat(TINY_SQUARE), largest = part
    for f in range(d):
        if f % (4 * CHUNK_WORDS) == 0:
            part, low, high = fmax(part, fmax(low, high)), fsplat(0), fsplat(0)
        x = fload(values + f * TILE_ROWS) * fload(values + f * TILE_ROWS)
        largest = fmax(largest, x)
        if f & 2:
            high += x
        else:
            low += x
    part = fmax(part, fmax(low, high))
    return fmin(fsplat(PART_LENGTH) / fsqrt(part), fsplat(LARGEST_BYTE) / fsqrt(largest))


cdef inline void code_bytes(const float* tile, Py_ssize_t d, bint are_rows, float* coded) noexcept nogil:
    """Of a tile of float32 values, which holds rows or centres."""
    cdef Py_ssize_t v, word, f, i, n_words = ceil_div(d, 4)
    cdef const float* values
    cdef float* out
    cdef float* start = NULL
    cdef fvec factors, x, lost, norms, offset = fsplat(LARGEST_BYTE + 1)
    cdef fvec rounder = fsplat(12582912.0)  # adding 1.5 · 2²³ and taking it away rounds to a whole number
    cdef fvec whole[4]
    cdef fvec sums[2]
    for v in range(TILE_VECTORS):
        values, out = tile + TILE_ROWS + v * FLANES, coded + FACTS * TILE_ROWS + v * FLANES
        factors, lost, sums[0], sums[1] = byte_factors(values, d), fsplat(0), fsplat(0), fsplat(0)
        for word in range(n_words):
            if word % CHUNK_WORDS == 0:
                start, out, sums[0], sums[1] = out, out + TILE_ROWS, fsplat(0), fsplat(0)
            for i in range(4):
                f = 4 * word + i
                x = fload(values + f * TILE_ROWS) * factors if f < d else fsplat(0)
                whole[i] = (x + rounder) - rounder
                lost += (x - whole[i]) * (x - whole[i])
                sums[i // 2] += whole[i]
                whole[i] += offset if are_rows else fwhere_less(whole[i], fsplat(0), fsplat(256), fsplat(0))
            fstore(out, pairs_round(whole[0] + fsplat(256) * whole[1], whole[2] + fsplat(256) * whole[3]))
            fstore(start, pairs_round(-offset * sums[0], -offset * sums[1]))  # takes a row's offset out again
            out += TILE_ROWS
        out, norms = coded + v * FLANES, fload(tile + v * FLANES)
        # The margins cover the roundings here, and those in the product of two residuals' bounds.
        lost = fsqrt(lost) / factors * fsplat(1.01) + fsqrt(norms) * fsplat(1e-5)
        fstore(out + HALF_NORM * TILE_ROWS, norms * fsplat(0.5))
        fstore(out + UNIT * TILE_ROWS, fsplat(1) / factors)
        fstore(out + LENGTH * TILE_ROWS, fsqrt(norms) + lost if are_rows else fsqrt(norms))
        fstore(out + RESIDUAL * TILE_ROWS, lost)


cdef inline void add_bytes(
    const float* rows, const float* centres, Py_ssize_t n_words, Py_ssize_t n_centres, ivec* totals
) noexcept nogil:
    """One chunk's products."""
    cdef Py_ssize_t word, u, v
    cdef ivec sums[STEP_SCORES]
    for u in range(n_centres):
        for v in range(TILE_VECTORS):
            sums[u * TILE_VECTORS + v] = bytes_start(centres + u)
    for word in range(1, n_words + 1):
        for u in range(n_centres):
            for v in range(TILE_VECTORS):
                sums[u * TILE_VECTORS + v] = bytes_add(
                    sums[u * TILE_VECTORS + v], fload(rows + word * TILE_ROWS + v * FLANES),
                    centres + word * TILE_ROWS + u,
                )
    for u in range(n_centres * TILE_VECTORS):
        totals[u] += bytes_total(sums[u])


cdef inline void byte_scores(
    const float* rows, const float* centres, Py_ssize_t d, fvec* scores
) noexcept nogil:
    """As `tile_scores`, for the step of centres whose first lane is at `centres`."""
    cdef Py_ssize_t u, v, count, line = FACTS * TILE_ROWS, left = ceil_div(d, 4)
    cdef ivec totals[STEP_SCORES]
    cdef fvec score
    for u in range(STEP_SCORES):
        totals[u] = pairs_zero()
    while left:
        count = min(left, <Py_ssize_t>CHUNK_WORDS)
        if <int>FLANES < <int>WIDEST_VECTOR:  # 16 registers do not hold a whole step
            for u in range(2):
                add_bytes(
                    rows + line, centres + line + u * STEP_CENTRES // 2, count, STEP_CENTRES // 2,
                    totals + u * STEP_SCORES // 2,
                )
        else:
            add_bytes(rows + line, centres + line, count, STEP_CENTRES, totals)
        line, left = line + (count + 1) * TILE_ROWS, left - count
    for u in range(STEP_CENTRES):
        for v in range(TILE_VECTORS):
            score = pairs_total(totals[u * TILE_VECTORS + v]) * fload(rows + UNIT * TILE_ROWS + v * FLANES)
            score = fsplat(centres[HALF_NORM * TILE_ROWS + u]) - score * fsplat(centres[UNIT * TILE_ROWS + u])
            score -= fload(rows + RESIDUAL * TILE_ROWS + v * FLANES) * fsplat(centres[LENGTH * TILE_ROWS + u])
            score -= fload(rows + LENGTH * TILE_ROWS + v * FLANES) * fsplat(centres[RESIDUAL * TILE_ROWS + u])
            scores[u * TILE_VECTORS + v] = score
