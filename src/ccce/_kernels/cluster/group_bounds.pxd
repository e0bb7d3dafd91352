# An upper bound a row, and a lower bound for each group of centres (Ding et al., "Yinyang K-Means", ICML
# 2015).
#
# A group is a run of neighbouring centres. It is *open* for a row while the bounds cannot rule out that it
# holds a nearer centre than the row's own. Bounds are stored net of *drift*, the summed steps of the centres,
# so a row that is skipped is never written to.
from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memset

from ccce._kernels.cluster.packed_centres cimport BOUND_MARGIN, PackedCentres, lower_bounds
from ccce._kernels.cluster.single_bounds cimport add_drift, allocate_drift
from ccce._kernels.cluster.tile_search cimport TILE_ROWS, TileSearch
from ccce._kernels.common.arena cimport allocate
from ccce._kernels.common.lanes cimport (
    FLANES, count_bits, fless_bits, fload, fload_first, fmin, fsplat, fstore_first, fvec, transpose,
)
from ccce._kernels.common.sizes cimport ceil_div, round_up


# Invariants, for row i of label j:
#   the distance to centre j is at most upper[i] + centre_drift[j];
#   the distance to any other centre of group g is at least lower[i, g] - group_drift[g].
# A row not yet assigned has label -1 and zeros, which leave every group open.
cdef struct GroupBounds:
    Py_ssize_t n_centres
    Py_ssize_t n_groups
    Py_ssize_t group_size  # a whole number of vectors; the last group may be short
    const int32_t* members  # the centres, group by group
    int32_t* group_of  # [centre]
    float* upper  # [row]
    float* lower  # [row, group]
    float* centre_drift  # [centre], from index -1
    float* group_drift  # [group], padded to whole vectors: the longest step in the group, summed


cdef inline void lay_out_group_bounds(
    GroupBounds* bounds, size_t* arena, Py_ssize_t n_rows, Py_ssize_t n_centres, Py_ssize_t most_groups
) noexcept nogil:
    bounds.n_centres = n_centres
    bounds.group_size = round_up(ceil_div(n_centres, most_groups), FLANES)
    bounds.n_groups = ceil_div(n_centres, bounds.group_size)
    bounds.group_of = <int32_t*>allocate(arena, n_centres * sizeof(int32_t))
    bounds.centre_drift = allocate_drift(arena, n_centres)
    bounds.group_drift = <float*>allocate(arena, round_up(bounds.n_groups, FLANES) * sizeof(float))
    bounds.upper = <float*>allocate(arena, n_rows * sizeof(float))
    bounds.lower = <float*>allocate(arena, n_rows * bounds.n_groups * sizeof(float))


cdef inline void set_members(GroupBounds* bounds, const int32_t* members) noexcept nogil:
    cdef Py_ssize_t place
    bounds.members = members
    for place in range(bounds.n_centres):
        bounds.group_of[members[place]] = <int32_t>(place // bounds.group_size)


cdef inline Py_ssize_t group_end(const GroupBounds* bounds, Py_ssize_t group) noexcept nogil:
    """Its centres are members[group * group_size : group_end]."""
    return min((group + 1) * bounds.group_size, bounds.n_centres)


cdef inline float* lower_of(const GroupBounds* bounds, Py_ssize_t row) noexcept nogil:
    return bounds.lower + row * bounds.n_groups


cdef inline float upper_of(const GroupBounds* bounds, Py_ssize_t row, int32_t label) noexcept nogil:
    return bounds.upper[row] + bounds.centre_drift[label]


cdef inline void set_upper(
    const GroupBounds* bounds, Py_ssize_t row, int32_t label, float upper
) noexcept nogil:
    cdef float drift = bounds.centre_drift[label]
    bounds.upper[row] = upper * <float>(1 + BOUND_MARGIN) - drift * <float>(1 - BOUND_MARGIN)


cdef inline fvec as_stored(fvec lower, fvec drift) noexcept nogil:
    """What `GroupBounds.lower` holds for a lower bound that is true now."""
    return (lower + drift) * fsplat(1 - BOUND_MARGIN)


cdef inline void forget_bounds(const GroupBounds* bounds, Py_ssize_t row) noexcept nogil:
    bounds.upper[row] = INFINITY
    memset(lower_of(bounds, row), 0, bounds.n_groups * sizeof(float))


cdef inline void loosen_bounds(const GroupBounds* bounds, const double* steps) noexcept nogil:
    """Keeps the invariants after each centre has moved by its step."""
    cdef Py_ssize_t group, place, centre
    cdef double longest
    for group in range(bounds.n_groups):
        longest = 0
        for place in range(group * bounds.group_size, group_end(bounds, group)):
            centre = bounds.members[place]
            add_drift(bounds.centre_drift + centre, steps[centre])
            longest = max(longest, steps[centre])
        add_drift(bounds.group_drift + group, longest)


cdef inline unsigned open_groups(
    const GroupBounds* bounds, const float* lower, Py_ssize_t first, float upper
) noexcept nogil:
    """One bit for each of the FLANES groups from `first` that may hold a centre within `upper`."""
    cdef Py_ssize_t count = min(<Py_ssize_t>FLANES, bounds.n_groups - first)
    cdef fvec reach = fsplat(upper) + fload(bounds.group_drift + first)
    return ~fless_bits(reach, fload_first(lower + first, count)) & ((1u << count) - 1)


cdef inline Py_ssize_t count_open(const GroupBounds* bounds, Py_ssize_t row, int32_t label) noexcept nogil:
    cdef Py_ssize_t first = 0, count = 0
    cdef float upper = upper_of(bounds, row, label)
    while first < bounds.n_groups:
        count += count_bits(open_groups(bounds, lower_of(bounds, row), first, upper))
        first += FLANES
    return count


cdef inline fvec least_score(const GroupBounds* bounds, Py_ssize_t group, const float* scores) noexcept nogil:
    """Over the group's centres, for one vector of a tile's rows."""
    cdef Py_ssize_t place
    cdef fvec least = fsplat(INFINITY)
    for place in range(group * bounds.group_size, group_end(bounds, group)):
        least = fmin(least, fload(scores + bounds.members[place] * TILE_ROWS))
    return least


cdef inline void renew_from_tile(
    const GroupBounds* bounds, const PackedCentres* packed, TileSearch* search, const Py_ssize_t* rows,
    Py_ssize_t count,
) noexcept nogil:
    """Renews all bounds of the rows of a tile that has just been searched. It spoils the tile's scores."""
    cdef Py_ssize_t i, group, first, n_stored, start = 0
    cdef fvec square[FLANES]  # [group, row], and then transposed
    cdef fvec lower, norms
    for i in range(count):
        set_upper(bounds, rows[i], search.labels[i], search.upper[i])
        search.scores[search.labels[i] * TILE_ROWS + i] = INFINITY  # lower bounds are on the other centres
    while start < count:
        norms, first = fload(search.tile + start), 0
        while first < bounds.n_groups:
            for i in range(FLANES):
                group, square[i] = first + i, fsplat(0)
                if group < bounds.n_groups and packed.longest < INFINITY:
                    lower = lower_bounds(packed, least_score(bounds, group, search.scores + start), norms)
                    square[i] = as_stored(lower, fsplat(bounds.group_drift[group]))
            transpose(square)
            n_stored = min(<Py_ssize_t>FLANES, bounds.n_groups - first)
            for i in range(min(<Py_ssize_t>FLANES, count - start)):
                fstore_first(lower_of(bounds, rows[start + i]) + first, square[i], n_stored)
            first += FLANES
        start += FLANES
