# Nearest centre among a row's open groups alone. group_bounds.pxd says which those are.
#
# Here centres are in lanes: a *panel* is one vector of neighbouring centres, and a group is a run of panels.
# A batch of rows queues at the open groups, so sparse work still fills every lane. The steps are `enqueue`
# for each row, `scan_queues` once, and `decide` for each row.
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t

from ccce._kernels.cluster.distances cimport squared_distance
from ccce._kernels.cluster.group_bounds cimport (
    GroupBounds, as_stored, forget_bounds, group_end, lower_of, open_groups, set_upper, upper_of,
)
from ccce._kernels.cluster.packed_centres cimport (
    HUGE_SQUARE, PackedCentres, allocate_floats, lower_bounds, pack_values, score_beyond, upper_bound,
    upper_bounds,
)
from ccce._kernels.common.arena cimport allocate
from ccce._kernels.common.lanes cimport (
    FLANES, count_bits, fleast, fless_bits, fload, fload_first, fsplat, fstore, fstore_first, fvec,
    fwhere_less, ivec, lowest_bit, pairs_dot, pairs_total, pairs_zero, transpose,
)
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport ceil_div, round_up


cdef enum:
    BATCH_ROWS = 256  # a queue holds places in the batch as bytes
    PANEL_ROWS = 8  # enough independent sums to hide the latency of a multiply-add
    QUEUE_STRIDE = BATCH_ROWS + PANEL_ROWS  # not a power of two, which would crowd one cache set


# The packed centres again, transposed, in the order of `GroupBounds.members`.
cdef struct Panels:
    Py_ssize_t count
    float* values  # [panel, stride, lane]
    float* half_norms  # [panel, lane]; infinite past the last centre
    float* units  # [panel, lane]


# One thread's scratch. Its arrays are indexed by a row's place in the batch, its *slot*.
cdef struct Batch:
    const PackedCentres* packed
    const GroupBounds* bounds
    const Panels* panels
    Py_ssize_t count
    Py_ssize_t n_scanned, n_rescored, n_exact  # scores, again in close calls, and exact distances
    Py_ssize_t group_stride  # the groups, padded to whole vectors
    Py_ssize_t* rows
    float* floats  # scratch for packing
    float* values  # [slot, stride]
    float* norms
    float* units
    float* queued  # [slot, group]: 1 or 0, as floats because they select among vectors of floats
    float* least  # [slot, group]: the least score so far, leaving out the best panel
    float* best  # the least score so far
    float* best_scores  # [slot, lane]: all scores of the panel that has it
    int32_t* best_panel
    int32_t* best_group
    uint8_t* queues  # [group, QUEUE_STRIDE]
    int32_t* queue_lengths


cdef inline void lay_out_panels(Panels* panels, size_t* arena, const PackedCentres* packed) noexcept nogil:
    panels.count = ceil_div(packed.n_centres, FLANES)
    panels.values = <float*>allocate(arena, panels.count * packed.stride * FLANES * sizeof(float))
    panels.half_norms = <float*>allocate(arena, panels.count * FLANES * sizeof(float))
    panels.units = <float*>allocate(arena, panels.count * FLANES * sizeof(float))


cdef inline void lay_out_batch(
    Batch* batch, size_t* arena, const PackedCentres* packed, const GroupBounds* bounds, const Panels* panels
) noexcept nogil:
    cdef size_t column = BATCH_ROWS * sizeof(float)
    batch.packed, batch.bounds, batch.panels = packed, bounds, panels
    batch.count, batch.group_stride = 0, round_up(bounds.n_groups, FLANES)
    batch.n_scanned = batch.n_rescored = batch.n_exact = 0
    batch.rows = <Py_ssize_t*>allocate(arena, BATCH_ROWS * sizeof(Py_ssize_t))
    batch.floats = allocate_floats(arena, packed.scaling.n_features)
    batch.values = <float*>allocate(arena, packed.stride * column)
    batch.units = <float*>allocate(arena, column)
    batch.norms = <float*>allocate(arena, column)
    batch.queued = <float*>allocate(arena, batch.group_stride * column)
    batch.least = <float*>allocate(arena, batch.group_stride * column)
    batch.best = <float*>allocate(arena, column)
    batch.best_scores = <float*>allocate(arena, FLANES * column)
    batch.best_panel = <int32_t*>allocate(arena, BATCH_ROWS * sizeof(int32_t))
    batch.best_group = <int32_t*>allocate(arena, BATCH_ROWS * sizeof(int32_t))
    batch.queues = <uint8_t*>allocate(arena, bounds.n_groups * QUEUE_STRIDE)
    batch.queue_lengths = <int32_t*>allocate(arena, bounds.n_groups * sizeof(int32_t))


cdef inline void fill_panels(
    const Panels* panels, const PackedCentres* packed, const int32_t* members
) noexcept nogil:
    cdef Py_ssize_t panel, lane, place, centre, f
    cdef const float* centres[FLANES]
    cdef fvec square[FLANES]
    for panel in range(panels.count):
        for lane in range(FLANES):
            place = panel * FLANES + lane
            centre = members[min(place, packed.n_centres - 1)]
            centres[lane] = packed.values + centre * packed.stride
            panels.units[place] = packed.units[centre]
            panels.half_norms[place] = packed.half_norms[centre] if place < packed.n_centres else INFINITY
        for f in range(ceil_div(packed.width, FLANES)):
            for lane in range(FLANES):
                square[lane] = fload(centres[lane] + f * FLANES)
            transpose(square)
            for lane in range(FLANES):
                fstore(panels.values + (panel * packed.stride + f * FLANES + lane) * FLANES, square[lane])


cdef inline void enqueue(Batch* batch, const real* point, Py_ssize_t row, int32_t label) noexcept nogil:
    """Packs a row, and queues it at its own group and at each one that is open."""
    cdef const GroupBounds* bounds = batch.bounds
    cdef Py_ssize_t group, first = 0, slot = batch.count, own = bounds.group_of[label] if label >= 0 else 0
    cdef const float* lower = lower_of(bounds, row)
    cdef float upper = upper_of(bounds, row, label)
    cdef float* queued = batch.queued + slot * batch.group_stride
    cdef uint8_t* queues = batch.queues
    cdef int32_t* lengths = batch.queue_lengths
    cdef unsigned bits
    if slot == 0:
        for group in range(bounds.n_groups):
            lengths[group] = 0
    while first < bounds.n_groups:
        fstore(batch.least + slot * batch.group_stride + first, fsplat(INFINITY))
        fstore(queued + first, fsplat(0))
        bits = open_groups(bounds, lower, first, upper)
        if first <= own < first + FLANES:
            bits |= 1u << (own - first)
        while bits:
            group = first + lowest_bit(bits)
            bits &= bits - 1
            queued[group] = 1
            queues[group * QUEUE_STRIDE + lengths[group]] = <uint8_t>slot
            lengths[group] += 1
        first += FLANES
    batch.rows[slot] = row
    batch.norms[slot] = pack_values(
        batch.packed, point, batch.floats, batch.values + slot * batch.packed.stride, batch.units + slot
    )
    batch.best[slot], batch.best_panel[slot], batch.best_group[slot] = INFINITY, 0, <int32_t>own
    fstore(batch.best_scores + slot * FLANES, fsplat(INFINITY))
    batch.count += 1


cdef inline void panel_scores(
    const Batch* batch, Py_ssize_t panel, const uint8_t* queue, Py_ssize_t n_left, Py_ssize_t n_rows,
    fvec* scores,
) noexcept nogil:
    """The scores of the queue's next `n_rows`, a constant. Past its end, the first of them is repeated."""
    cdef Py_ssize_t f, u, stride = batch.packed.stride, width = batch.packed.width
    cdef const float* centres = batch.panels.values + panel * stride * FLANES
    cdef const float* rows[PANEL_ROWS]
    cdef ivec dots[PANEL_ROWS]
    cdef fvec values, products
    for u in range(n_rows):
        rows[u] = batch.values + queue[u if u < n_left else 0] * stride
    if batch.packed.quantised:
        for u in range(n_rows):
            dots[u] = pairs_zero()
        for f in range(width):
            values = fload(centres + f * FLANES)
            for u in range(n_rows):
                dots[u] += pairs_dot(values, rows[u] + f)
        for u in range(n_rows):
            products = pairs_total(dots[u]) * fsplat(batch.units[queue[u if u < n_left else 0]])
            products *= fload(batch.panels.units + panel * FLANES)
            scores[u] = fload(batch.panels.half_norms + panel * FLANES) - products
    else:
        for u in range(n_rows):
            scores[u] = fload(batch.panels.half_norms + panel * FLANES)
        for f in range(width):
            values = fload(centres + f * FLANES)
            for u in range(n_rows):
                scores[u] -= values * fsplat(rows[u][f])


cdef inline void scan_panel(Batch* batch, Py_ssize_t group, Py_ssize_t panel) noexcept nogil:
    """Brings `best` and `least` up to date for the rows that queue at the panel's group."""
    cdef const uint8_t* queue = batch.queues + group * QUEUE_STRIDE
    cdef Py_ssize_t u, slot, n_left = batch.queue_lengths[group]
    cdef fvec scores[PANEL_ROWS]
    cdef float kept[PANEL_ROWS * FLANES]  # indexing `scores` by a variable would take it out of registers
    cdef float minima[PANEL_ROWS]
    cdef float* least
    batch.n_scanned += n_left * FLANES
    while n_left > 0:
        panel_scores(batch, panel, queue, n_left, PANEL_ROWS, scores)
        for u in range(PANEL_ROWS):
            fstore(kept + u * FLANES, scores[u])
            minima[u] = fleast(scores[u])
        for u in range(min(n_left, <Py_ssize_t>PANEL_ROWS)):
            slot = queue[u]
            least = batch.least + slot * batch.group_stride
            if minima[u] < batch.best[slot]:
                least[batch.best_group[slot]] = min(least[batch.best_group[slot]], batch.best[slot])
                batch.best[slot] = minima[u]
                batch.best_panel[slot], batch.best_group[slot] = <int32_t>panel, <int32_t>group
                fstore(batch.best_scores + slot * FLANES, fload(kept + u * FLANES))
            else:
                least[group] = min(least[group], minima[u])
        queue += PANEL_ROWS
        n_left -= PANEL_ROWS


cdef inline void scan_queues(Batch* batch) noexcept nogil:
    cdef Py_ssize_t panel
    for panel in range(batch.panels.count):
        scan_panel(batch, panel * FLANES // batch.bounds.group_size, panel)


cdef inline int32_t decide(Batch* batch, Py_ssize_t slot, const real* point) noexcept nogil:
    """A scanned row's label, or -1 if it has no finite distance. Renews its bounds."""
    cdef Py_ssize_t row = batch.rows[slot], group = batch.best_group[slot]
    cdef float* least = batch.least + slot * batch.group_stride
    cdef fvec best = fsplat(batch.best[slot]), scores = fload(batch.best_scores + slot * FLANES)
    cdef unsigned winners = ~fless_bits(best, scores) & ((1u << <int>FLANES) - 1)
    cdef fvec uppers
    cdef float upper
    cdef int32_t label
    # Scores may have overflowed.
    if not (batch.norms[slot] < HUGE_SQUARE and batch.packed.longest < INFINITY):
        forget_bounds(batch.bounds, row)
        return decide_in_open_groups(batch, <uint8_t>slot, point, INFINITY)

    # The rest of the best panel joins `least`, which then covers every scanned centre but the winner.
    if winners & (winners - 1):
        least[group] = batch.best[slot]
    else:
        least[group] = min(least[group], fleast(fwhere_less(best, scores, scores, fsplat(INFINITY))))
    uppers = upper_bounds(batch.packed, best, fsplat(batch.norms[slot]))
    upper = (<float*>&uppers)[0]
    if renew_lower_bounds(batch, slot, uppers):
        lower_of(batch.bounds, row)[group] = 0  # the bound left out a winner that may yet lose
        return decide_in_open_groups(batch, <uint8_t>slot, point, upper)
    label = batch.bounds.members[batch.best_panel[slot] * FLANES + lowest_bit(winners)]
    set_upper(batch.bounds, row, label, upper)
    return label


cdef inline bint renew_lower_bounds(const Batch* batch, Py_ssize_t slot, fvec upper) noexcept nogil:
    """Those of the groups that were scanned. Returns whether one is within `upper`: a close call."""
    cdef const GroupBounds* bounds = batch.bounds
    cdef Py_ssize_t count, first = 0, start = slot * batch.group_stride
    cdef float* lower = lower_of(bounds, batch.rows[slot])
    cdef fvec queued, fresh, old, norm = fsplat(batch.norms[slot])
    cdef unsigned close = 0
    while first < bounds.n_groups:
        count = min(<Py_ssize_t>FLANES, bounds.n_groups - first)
        queued, old = fload(batch.queued + start + first), fload_first(lower + first, count)
        fresh = lower_bounds(batch.packed, fload(batch.least + start + first), norm)
        close |= fless_bits(fsplat(0), queued) & ~fless_bits(upper, fresh)
        fresh = as_stored(fresh, fload(bounds.group_drift + first))
        fstore_first(lower + first, fwhere_less(fsplat(0), queued, fresh, old), count)
        first += FLANES
    return close != 0


cdef inline int32_t decide_in_open_groups(
    Batch* batch, uint8_t slot, const real* point, float upper
) noexcept nogil:
    """The first of the nearest centres by exact distances, or -1 if none is finite. Sets the upper bound."""
    cdef const GroupBounds* bounds = batch.bounds
    cdef Py_ssize_t group, panel, place, n_lanes, row = batch.rows[slot], d = batch.packed.scaling.n_features
    cdef int32_t centre, label = -1
    cdef double distance, best = INFINITY
    cdef fvec scores, bar = fsplat(score_beyond(batch.packed, batch.norms[slot], upper))
    cdef unsigned close
    for group in range(bounds.n_groups):
        if upper + bounds.group_drift[group] < lower_of(bounds, row)[group]:
            continue
        for panel in range(group * bounds.group_size // FLANES, ceil_div(group_end(bounds, group), FLANES)):
            # Scoring a panel again costs about two exact distances, and rules out most of its centres.
            panel_scores(batch, panel, &slot, 1, 1, &scores)
            n_lanes = min(<Py_ssize_t>FLANES, bounds.n_centres - panel * FLANES)
            close = ~fless_bits(bar, scores) & ((1u << n_lanes) - 1)
            batch.n_rescored += FLANES
            batch.n_exact += count_bits(close)
            while close:
                place, close = panel * FLANES + lowest_bit(close), close & (close - 1)
                centre = bounds.members[place]
                distance = squared_distance(point, batch.packed.exact + centre * d, d)
                if distance < best or (distance == best and centre < label):
                    best, label = distance, centre
    set_upper(bounds, row, label, upper_bound(batch.packed, best))
    return label
