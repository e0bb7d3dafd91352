# Nearest centre with one lower bound per group of centres (Ding et al., "Yinyang K-Means", ICML 2015).
#
# Here centres are in lanes: a panel is one vector of neighbouring centres, and a group is a run of panels.
# Rows queue at the groups that their bounds cannot rule out, so sparse work still fills every lane.
# A row with many such groups is cheaper to search in a tile, which renews all of its bounds.
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t

from ccce._kernels.cluster.distances cimport allocate, round_up, squared_distance
from ccce._kernels.cluster.packed_centres cimport (
    PackedCentres, allocate_floats, lower_bounds, pack_values, upper_bound, upper_bounds,
)
from ccce._kernels.cluster.tile_search cimport TILE_ROWS, TileSearch
from ccce._kernels.common.lanes cimport (
    FLANES, count_bits, fleast, fless_bits, fload, fload_first, fmin, fsplat, fstore, fstore_first, fvec,
    fwhere_less, ivec, lowest_bit, pairs_dot, pairs_total, pairs_zero, transpose,
)
from ccce._kernels.common.simd cimport real


cdef enum:
    BATCH_ROWS = 256  # row numbers in a queue are bytes
    PANEL_ROWS = 8  # enough independent sums to hide the latency of a multiply-add


cdef struct Groups:
    Py_ssize_t count
    Py_ssize_t padded_count
    Py_ssize_t panels_each
    Py_ssize_t n_panels
    const int32_t* members  # the centre in each lane of each panel
    int32_t* group_of
    float* panels  # [panel, word, lane]
    float* half_norms  # [panel, lane]
    float* units  # [panel, lane]
    float* drift  # how far each group's fastest centres have moved, summed over iterations


# One thread's scratch. Bounds are stored net of drift, so a row that is skipped is never written to.
cdef struct Batch:
    Py_ssize_t count
    Py_ssize_t* rows
    float* floats
    float* packed
    float* norms
    float* units
    float* least  # [row, group]: the least score outside the row's best panel
    float* best
    float* best_scores  # [row, lane]
    int32_t* best_panel
    int32_t* best_group
    uint8_t* queues  # [group, position]
    int32_t* queue_lengths


cdef inline void lay_out_groups(
    Groups* groups, size_t* arena, const PackedCentres* table, Py_ssize_t most_groups
) noexcept nogil:
    groups.n_panels = round_up(table.n_centres, FLANES) // FLANES
    groups.panels_each = round_up(groups.n_panels, most_groups) // most_groups
    groups.count = round_up(groups.n_panels, groups.panels_each) // groups.panels_each
    groups.padded_count = round_up(groups.count, FLANES)
    groups.group_of = <int32_t*>allocate(arena, table.n_centres * sizeof(int32_t))
    groups.panels = <float*>allocate(arena, groups.n_panels * table.stride * FLANES * sizeof(float))
    groups.half_norms = <float*>allocate(arena, groups.n_panels * FLANES * sizeof(float))
    groups.units = <float*>allocate(arena, groups.n_panels * FLANES * sizeof(float))
    groups.drift = <float*>allocate(arena, groups.padded_count * sizeof(float))


cdef inline void lay_out_batch(
    Batch* batch, size_t* arena, const PackedCentres* table, const Groups* groups
) noexcept nogil:
    batch.count = 0
    batch.rows = <Py_ssize_t*>allocate(arena, BATCH_ROWS * sizeof(Py_ssize_t))
    batch.floats = allocate_floats(arena, table.scaling.n_features)
    batch.packed = <float*>allocate(arena, BATCH_ROWS * table.stride * sizeof(float))
    batch.units = <float*>allocate(arena, BATCH_ROWS * sizeof(float))
    batch.norms = <float*>allocate(arena, BATCH_ROWS * sizeof(float))
    batch.least = <float*>allocate(arena, BATCH_ROWS * groups.padded_count * sizeof(float))
    batch.best = <float*>allocate(arena, BATCH_ROWS * sizeof(float))
    batch.best_scores = <float*>allocate(arena, BATCH_ROWS * FLANES * sizeof(float))
    batch.best_panel = <int32_t*>allocate(arena, BATCH_ROWS * sizeof(int32_t))
    batch.best_group = <int32_t*>allocate(arena, BATCH_ROWS * sizeof(int32_t))
    batch.queues = <uint8_t*>allocate(arena, groups.count * (BATCH_ROWS + PANEL_ROWS))
    batch.queue_lengths = <int32_t*>allocate(arena, groups.count * sizeof(int32_t))


cdef inline void fill_panels(Groups* groups, const PackedCentres* table) noexcept nogil:
    cdef Py_ssize_t panel, lane, slot, f, k = table.n_centres
    cdef const float* centres[FLANES]
    cdef fvec square[FLANES]
    for panel in range(groups.n_panels):
        for lane in range(FLANES):
            slot = panel * FLANES + lane
            centres[lane] = table.packed + groups.members[min(slot, k - 1)] * table.stride
            groups.units[slot] = table.units[groups.members[min(slot, k - 1)]]
            groups.half_norms[slot] = table.half_norms[groups.members[slot]] if slot < k else INFINITY
        for f in range(round_up(table.packed_width, FLANES) // FLANES):
            for lane in range(FLANES):
                square[lane] = fload(centres[lane] + f * FLANES)
            transpose(square)
            for lane in range(FLANES):
                fstore(groups.panels + (panel * table.stride + f * FLANES + lane) * FLANES, square[lane])


cdef inline unsigned open_groups(
    const Groups* groups, const float* lower, Py_ssize_t first, float upper
) noexcept nogil:
    """One bit for each of the next FLANES groups that may hold a centre within `upper`."""
    cdef Py_ssize_t count = min(<Py_ssize_t>FLANES, groups.count - first)
    cdef fvec reach = fsplat(upper) + fload(groups.drift + first)
    return ~fless_bits(reach, fload_first(lower + first, count)) & ((1u << count) - 1)


cdef inline Py_ssize_t count_open(const Groups* groups, const float* lower, float upper) noexcept nogil:
    cdef Py_ssize_t first = 0, count = 0
    while first < groups.count:
        count += count_bits(open_groups(groups, lower, first, upper))
        first += FLANES
    return count


cdef inline fvec with_drift(fvec lower, fvec drift) noexcept nogil:
    return (lower + drift) * fsplat(1 - 1e-6)


cdef inline void bounds_from_tile(
    const PackedCentres* table, const Groups* groups, TileSearch* search, Py_ssize_t count, float** lowers
) noexcept nogil:
    """Renews every group's bound for the rows of a tile that has just been searched."""
    cdef Py_ssize_t i, slot, group, first, start = 0, size = groups.panels_each * FLANES
    cdef const float* scores
    cdef fvec square[FLANES]
    cdef fvec least, norms
    for i in range(count):
        search.scores[search.labels[i] * TILE_ROWS + i] = INFINITY
    while start < count:
        scores, norms, first = search.scores + start, fload(search.tile + start), 0
        while first < groups.count:
            for i in range(FLANES):
                group, square[i] = first + i, fsplat(0)
                if group < groups.count and table.longest < INFINITY:
                    least = fsplat(INFINITY)
                    for slot in range(group * size, min((group + 1) * size, table.n_centres)):
                        least = fmin(least, fload(scores + groups.members[slot] * TILE_ROWS))
                    square[i] = with_drift(lower_bounds(table, least, norms), fsplat(groups.drift[group]))
            transpose(square)
            for i in range(min(<Py_ssize_t>FLANES, count - start)):
                fstore_first(
                    lowers[start + i] + first, square[i], min(<Py_ssize_t>FLANES, groups.count - first)
                )
            first += FLANES
        start += FLANES


cdef inline void enqueue(
    Batch* batch, const PackedCentres* table, const Groups* groups, const real* values, Py_ssize_t row, int32_t label,
    const float* lower, float upper,
) noexcept nogil:
    """Packs a row, and queues it at its own group and at each one that is open."""
    cdef Py_ssize_t group, first = 0, slot = batch.count, own = groups.group_of[label] if label >= 0 else 0
    cdef uint8_t* queues = batch.queues
    cdef int32_t* lengths = batch.queue_lengths
    cdef unsigned bits
    if slot == 0:
        for group in range(groups.count):
            lengths[group] = 0
    while first < groups.count:
        fstore(batch.least + slot * groups.padded_count + first, fsplat(INFINITY))
        bits = open_groups(groups, lower, first, upper)
        if first <= own < first + FLANES:
            bits |= 1u << (own - first)
        while bits:
            group = first + lowest_bit(bits)
            bits &= bits - 1
            queues[group * (BATCH_ROWS + PANEL_ROWS) + lengths[group]] = <uint8_t>slot
            lengths[group] += 1
        first += FLANES
    batch.rows[slot] = row
    batch.norms[slot] = pack_values(
        table, values, batch.floats, batch.packed + slot * table.stride, batch.units + slot
    )
    batch.best[slot], batch.best_panel[slot], batch.best_group[slot] = INFINITY, 0, <int32_t>own
    fstore(batch.best_scores + slot * FLANES, fsplat(INFINITY))
    batch.count += 1


cdef inline void scan_panel(
    Batch* batch, const PackedCentres* table, const Groups* groups, Py_ssize_t group, Py_ssize_t panel
) noexcept nogil:
    cdef const uint8_t* queue = batch.queues + group * (BATCH_ROWS + PANEL_ROWS)
    cdef const float* centres = groups.panels + panel * table.stride * FLANES
    cdef Py_ssize_t f, u, slot, left = batch.queue_lengths[group], stride = table.stride
    cdef const float* rows[PANEL_ROWS]
    cdef fvec scores[PANEL_ROWS]
    cdef ivec dots[PANEL_ROWS]
    cdef float kept[PANEL_ROWS * FLANES]
    cdef float minima[PANEL_ROWS]
    cdef float* least
    cdef fvec values
    while left > 0:
        for u in range(PANEL_ROWS):
            rows[u] = batch.packed + queue[u if u < left else 0] * stride
        if table.quantised:
            for u in range(PANEL_ROWS):
                dots[u] = pairs_zero()
            for f in range(table.packed_width):
                values = fload(centres + f * FLANES)
                for u in range(PANEL_ROWS):
                    dots[u] += pairs_dot(values, rows[u] + f)
            for u in range(PANEL_ROWS):
                values = pairs_total(dots[u]) * fsplat(batch.units[queue[u if u < left else 0]])
                values *= fload(groups.units + panel * FLANES)
                scores[u] = fload(groups.half_norms + panel * FLANES) - values
        else:
            for u in range(PANEL_ROWS):
                scores[u] = fload(groups.half_norms + panel * FLANES)
            for f in range(table.packed_width):
                values = fload(centres + f * FLANES)
                for u in range(PANEL_ROWS):
                    scores[u] -= values * fsplat(rows[u][f])
        for u in range(PANEL_ROWS):
            fstore(kept + u * FLANES, scores[u])
            minima[u] = fleast(scores[u])
        for u in range(min(left, <Py_ssize_t>PANEL_ROWS)):
            slot = queue[u]
            least = batch.least + slot * groups.padded_count
            if minima[u] < batch.best[slot]:
                least[batch.best_group[slot]] = min(least[batch.best_group[slot]], batch.best[slot])
                batch.best[slot] = minima[u]
                batch.best_panel[slot], batch.best_group[slot] = <int32_t>panel, <int32_t>group
                fstore(batch.best_scores + slot * FLANES, fload(kept + u * FLANES))
            else:
                least[group] = min(least[group], minima[u])
        queue += PANEL_ROWS
        left -= PANEL_ROWS


cdef inline void scan_queues(Batch* batch, const PackedCentres* table, const Groups* groups) noexcept nogil:
    cdef Py_ssize_t panel
    for panel in range(groups.n_panels):
        scan_panel(batch, table, groups, panel // groups.panels_each, panel)


cdef inline int32_t resolve(
    const Batch* batch, const PackedCentres* table, const Groups* groups, Py_ssize_t slot, const real* row,
    float* lower, float* upper,
) noexcept nogil:
    """A scanned row's label, or -1 if it has no finite distance. Renews its bounds."""
    cdef Py_ssize_t count, first = 0, group = batch.best_group[slot]
    cdef float* least = batch.least + slot * groups.padded_count
    cdef fvec best = fsplat(batch.best[slot]), norm = fsplat(batch.norms[slot]), infinite = fsplat(INFINITY)
    cdef fvec fresh, reach, scores = fload(batch.best_scores + slot * FLANES)
    cdef unsigned close = 0, winners = ~fless_bits(best, scores) & ((1u << <int>FLANES) - 1)
    cdef bint trusted = batch.norms[slot] < 1e36 and table.longest < INFINITY

    if not trusted:
        for group in range(groups.count):
            lower[group] = 0
        upper[0] = INFINITY
        return settle_in_groups(table, groups, row, lower, upper)
    reach = upper_bounds(table, best, norm)
    upper[0] = (<float*>&reach)[0]
    if winners & (winners - 1):
        least[group] = batch.best[slot]
    else:
        least[group] = min(least[group], fleast(fwhere_less(best, scores, scores, infinite)))
    # A group of one centre has no runner-up, but was scanned all the same.
    least[group] = min(least[group], <float>1e37)
    while first < groups.count:
        count = min(<Py_ssize_t>FLANES, groups.count - first)
        scores = fload(least + first)
        fresh = lower_bounds(table, scores, norm)
        close |= fless_bits(scores, infinite) & ~fless_bits(reach, fresh)
        fresh = with_drift(fresh, fload(groups.drift + first))
        fstore_first(
            lower + first, fwhere_less(scores, infinite, fresh, fload_first(lower + first, count)), count
        )
        first += FLANES
    if close:
        lower[group] = 0
        return settle_in_groups(table, groups, row, lower, upper)
    return groups.members[batch.best_panel[slot] * FLANES + lowest_bit(winners)]


cdef inline int32_t settle_in_groups(
    const PackedCentres* table, const Groups* groups, const real* row, const float* lower, float* upper
) noexcept nogil:
    cdef Py_ssize_t group, slot, size = groups.panels_each * FLANES, d = table.scaling.n_features
    cdef int32_t centre, label = -1
    cdef double distance, best = INFINITY
    for group in range(groups.count):
        if not upper[0] + groups.drift[group] < lower[group]:
            for slot in range(group * size, min((group + 1) * size, table.n_centres)):
                centre = groups.members[slot]
                distance = squared_distance(row, table.centres + centre * d, d)
                if distance < best or (distance == best and centre < label):
                    best, label = distance, centre
    upper[0] = upper_bound(table, best)
    return label
