# The nearest of many wide centres: a cheap lower bound rules most out, and exact distances decide.
#
# Which bound is tight depends on the data, so each is tried on the rows themselves, and given up once the
# exact distances that it leaves have cost more than it saved.
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t

from ccce._kernels.cluster.axis_screen cimport (
    AXIS_LINES, Axes, axis_scores, code_axes, find_axes, lay_out_axes,
)
from ccce._kernels.cluster.byte_screen cimport byte_lines, byte_scores, code_bytes
from ccce._kernels.cluster.distances cimport prefetch_row, squared_distance
from ccce._kernels.cluster.packed_centres cimport (
    HUGE_SQUARE, STEP_CENTRES, PackedCentres, score_beyond, upper_bound,
)
from ccce._kernels.cluster.tile_search cimport STEP_SCORES, TILE_ROWS, TILE_VECTORS, TileSearch, pack_tile
from ccce._kernels.common.arena cimport allocate
from ccce._kernels.common.lanes cimport (
    FLANES, HAS_BYTES, HAS_PAIRS, fless_bits, fload, fmin, fsplat, fstore, fvec, fwhere_less, lowest_bit,
)
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport ceil_div


# In the order in which they are tried.
cdef enum Bound:
    AXES
    BYTES
    NO_BOUND

cdef enum:
    FEWEST_ROWS = 1024  # a bound that fails has cost about as much as searching 150
    FEWEST_CENTRES = 128
    FEWEST_FEATURES = 48


cdef struct Screen:
    Bound bound
    Py_ssize_t n_lines, n_tiles  # in a coded tile; and of centres
    Axes axes
    float* rows  # one coded tile
    float* centres  # coded tiles
    float* least  # [tile of centres, row]


cdef inline bint may_screen(Py_ssize_t n_centres, Py_ssize_t n_features) noexcept nogil:
    return n_centres >= FEWEST_CENTRES and n_features >= FEWEST_FEATURES


cdef inline void lay_out_screen(Screen* screen, size_t* arena, Py_ssize_t k, Py_ssize_t d) noexcept nogil:
    cdef size_t line = TILE_ROWS * sizeof(float), n_lines = max(<Py_ssize_t>AXIS_LINES, byte_lines(d))
    screen.n_tiles = ceil_div(k, TILE_ROWS)
    lay_out_axes(&screen.axes, arena, d)
    screen.rows = <float*>allocate(arena, n_lines * line)
    screen.centres = <float*>allocate(arena, screen.n_tiles * n_lines * line)
    screen.least = <float*>allocate(arena, screen.n_tiles * line)


cdef inline double row_cost(Bound bound, double k, double d) noexcept nogil:
    """Estimates, in the time of one 16-bit multiply-add, without the exact distances."""
    if bound == AXES:
        return k * 40 + 28 * d
    if bound == BYTES and HAS_BYTES:
        return k * (d / 2 + 16) + 40 * d
    return k * (d + 12) * (1 if HAS_PAIRS else 2)


cdef inline double exact_cost(double d) noexcept nogil:
    return 8 * d + 100 * FLANES


cdef inline bint code_tile(
    const Screen* screen, const PackedCentres* packed, TileSearch* search, const real* first,
    Py_ssize_t count, bint are_rows, float* coded,
) noexcept nogil:
    """False if a length is beyond float32."""
    cdef Py_ssize_t i, d = packed.scaling.n_features
    cdef bint trusted = True
    for i in range(count):
        search.rows[i] = first + i * d
    pack_tile(packed, search, count, search.tile, 0)
    if screen.bound == AXES:
        code_axes(&screen.axes, search.tile, d, are_rows, coded)
    else:
        code_bytes(search.tile, d, are_rows, coded)
    for i in range(count):
        trusted &= search.tile[i] < HUGE_SQUARE
    return trusted


cdef inline void bound_scores(
    const Screen* screen, Bound bound, const PackedCentres* packed, TileSearch* search, const real* ahead,
    Py_ssize_t n_ahead,
) noexcept nogil:
    """Fills the search's scores and the screen's least, and gives each row the label of its lowest bound."""
    cdef Py_ssize_t tile, step, u, v, i, first = 0, d = packed.scaling.n_features, k = packed.n_centres
    cdef const float* rows = screen.rows
    cdef const float* centres
    cdef float* kept = search.scores
    cdef fvec scores[STEP_SCORES]
    cdef fvec least[TILE_VECTORS]
    cdef fvec best[TILE_VECTORS]
    cdef fvec best_tiles[TILE_VECTORS]
    for v in range(TILE_VECTORS):
        best[v], best_tiles[v] = fsplat(INFINITY), fsplat(0)
    for tile in range(screen.n_tiles):
        centres = screen.centres + tile * screen.n_lines * TILE_ROWS
        for i in range(tile * n_ahead // screen.n_tiles, (tile + 1) * n_ahead // screen.n_tiles):
            prefetch_row(ahead + i * d, d)
        for v in range(TILE_VECTORS):
            least[v] = fsplat(INFINITY)
        for step in range(ceil_div(min(<Py_ssize_t>TILE_ROWS, k - tile * TILE_ROWS), STEP_CENTRES)):
            if bound == AXES:
                axis_scores(rows, centres + step * STEP_CENTRES, scores)
            else:
                byte_scores(rows, centres + step * STEP_CENTRES, d, scores)
            for u in range(STEP_CENTRES):
                for v in range(TILE_VECTORS):
                    fstore(kept + (u * TILE_VECTORS + v) * FLANES, scores[u * TILE_VECTORS + v])
                    least[v] = fmin(least[v], scores[u * TILE_VECTORS + v])
            kept += STEP_CENTRES * TILE_ROWS
        for v in range(TILE_VECTORS):
            fstore(screen.least + tile * TILE_ROWS + v * FLANES, least[v])
            best_tiles[v] = fwhere_less(least[v], best[v], fsplat(tile), best_tiles[v])
            best[v] = fmin(best[v], least[v])
    for v in range(TILE_VECTORS):
        fstore(&search.upper[v * FLANES], best_tiles[v])
        fstore(&search.lower[v * FLANES], best[v])
    for i in range(TILE_ROWS):
        first = <Py_ssize_t>search.upper[i] * TILE_ROWS
        while first < k - 1 and search.scores[first * TILE_ROWS + i] > search.lower[i]:
            first += 1
        search.labels[i] = <int32_t>first


cdef inline uint64_t within(const float* scores, const float* bars) noexcept nogil:
    """A bit for each of the tile's rows whose score is not above its bar."""
    cdef Py_ssize_t v
    cdef uint64_t above = 0
    for v in range(TILE_VECTORS):
        above |= <uint64_t>fless_bits(fload(bars + v * FLANES), fload(scores + v * FLANES)) << (v * FLANES)
    return ~above & ((1ULL << <int>TILE_ROWS) - 1)


cdef inline Py_ssize_t decide_among_survivors(
    const Screen* screen, const PackedCentres* packed, TileSearch* search, Py_ssize_t most
) noexcept nogil:
    """Corrects the labels, and returns the exact distances that it took. It stops once they pass `most`."""
    cdef Py_ssize_t tile, i, j, d = packed.scaling.n_features, count = TILE_ROWS
    cdef double distance
    cdef double best[TILE_ROWS]
    cdef float bars[TILE_ROWS]
    cdef uint64_t hits
    for i in range(TILE_ROWS):
        best[i] = squared_distance(search.rows[i], packed.exact + search.labels[i] * d, d)
        bars[i] = score_beyond(packed, search.tile[i], upper_bound(packed, best[i]))
    for tile in range(screen.n_tiles):
        if count > most:
            break
        if not within(screen.least + tile * TILE_ROWS, bars):
            continue
        for j in range(tile * TILE_ROWS, min((tile + 1) * TILE_ROWS, packed.n_centres)):
            hits = within(search.scores + j * TILE_ROWS, bars)
            while hits:
                i, hits = lowest_bit(hits), hits & (hits - 1)
                if j != search.labels[i]:
                    count += 1
                    distance = squared_distance(search.rows[i], packed.exact + j * d, d)
                    if distance < best[i] or (distance == best[i] and j < search.labels[i]):
                        best[i], search.labels[i] = distance, <int32_t>j
                        bars[i] = score_beyond(packed, search.tile[i], upper_bound(packed, distance))
    return count


cdef inline Py_ssize_t screen_rows(
    Screen* screen, Bound bound, const PackedCentres* packed, TileSearch* search, const real* rows,
    Py_ssize_t n_rows, int32_t* labels,
) noexcept nogil:
    """Labels rows from the first on while the bound pays, and returns how many.

    `packed` has the scaling and the exact centres, and is not quantised.
    """
    cdef Py_ssize_t i, tile, count, start = 0, k = packed.n_centres, d = packed.scaling.n_features
    cdef double next_cost = min(row_cost(<Bound>(bound + 1), k, d), row_cost(NO_BOUND, k, d))
    # Both in exact distances. A few hard rows must not end a bound that serves the others.
    cdef double saved = TILE_ROWS * (next_cost - row_cost(bound, k, d)) / exact_cost(d), credit = saved
    if saved <= TILE_ROWS or n_rows < FEWEST_ROWS:
        return 0
    screen.bound, screen.n_lines = bound, AXIS_LINES if bound == AXES else byte_lines(d)
    if bound == AXES:
        find_axes(&screen.axes, &packed.scaling, packed.exact, k)
    for tile in range(screen.n_tiles):
        if not code_tile(
            screen, packed, search, packed.exact + tile * TILE_ROWS * d,
            min(<Py_ssize_t>TILE_ROWS, k - tile * TILE_ROWS), False,
            screen.centres + tile * screen.n_lines * TILE_ROWS,
        ):
            return 0
    while start < n_rows:
        count = min(<Py_ssize_t>TILE_ROWS, n_rows - start)
        if not code_tile(screen, packed, search, rows + start * d, count, True, screen.rows):
            break
        i = min(<Py_ssize_t>TILE_ROWS, n_rows - start - count)
        if bound == AXES:  # a constant, so that each gets a loop of its own
            bound_scores(screen, AXES, packed, search, rows + (start + count) * d, i)
        else:
            bound_scores(screen, BYTES, packed, search, rows + (start + count) * d, i)
        credit += saved
        credit -= decide_among_survivors(screen, packed, search, <Py_ssize_t>credit)
        if credit < 0:
            break
        for i in range(count):
            labels[start + i] = search.labels[i]
        start += count
    return start
