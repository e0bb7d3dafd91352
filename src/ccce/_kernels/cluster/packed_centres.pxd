# Centres packed for searching, and bounds on what the packing loses.
#
# A search compares scores |c|²/2 - x·c. The product is taken on *packed*: float32 values, or in a quantised
# table two 16-bit integers each, from vectors scaled to one length. Word f pairs features f and f + packed_width.
from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY, sqrt, sqrtf
from libc.string cimport memcpy, memset

from ccce._kernels.cluster.distances cimport Scaling, allocate, lay_out_scaling, pack_row, round_up
from ccce._kernels.common.lanes cimport (
    FLANES, HAS_PAIRS, fload, fmax, fmin, fsplat, fsqrt, fstore, fsum, fvec, pairs_round,
)
from ccce._kernels.common.simd cimport real


cdef enum:
    STEP_CENTRES = 4
    QUANTISED_LENGTH = 32000  # every coordinate fits in 16 bits, and every product in 32


cdef struct PackedCentres:
    Scaling scaling
    Py_ssize_t n_centres
    Py_ssize_t packed_width
    Py_ssize_t stride
    bint quantised
    const real* centres
    float* packed  # [centre, stride]
    float* half_norms  # infinite for the centres that pad the last step
    float* units  # what 1 stands for in a centre's integers
    float* floats  # one row's scratch
    float longest  # the greatest length of a centre; infinite if one is beyond float32
    float rounding  # see `error_bounds`
    float quantising


cdef inline bint quantising_pays(Py_ssize_t n_centres, Py_ssize_t n_features) noexcept nogil:
    return n_features >= 16 and n_centres >= 16


cdef inline float* allocate_floats(size_t* arena, Py_ssize_t n_features) noexcept nogil:
    return <float*>allocate(arena, (n_features + 3 * FLANES) * sizeof(float))


cdef inline void set_quantised(PackedCentres* table, bint quantised) noexcept nogil:
    """Every buffer has room for either kind of word. The table must be filled again."""
    cdef Py_ssize_t d = table.scaling.n_features
    table.quantised = quantised and HAS_PAIRS and d < 100000
    table.packed_width = (d + 1) // 2 if table.quantised else d
    table.quantising = <float>1.1 * sqrtf(d) / <float>QUANTISED_LENGTH if table.quantised else 0


cdef inline void lay_out_centres(
    PackedCentres* table, size_t* arena, Py_ssize_t n_centres, Py_ssize_t n_features, bint quantised
) noexcept nogil:
    cdef Py_ssize_t padded = round_up(n_centres, STEP_CENTRES)
    lay_out_scaling(&table.scaling, arena, n_features)
    table.n_centres, table.longest = n_centres, 0
    set_quantised(table, quantised)
    # An odd number of vectors spreads the rows over the cache's sets.
    table.stride = round_up(n_features, FLANES) | FLANES
    table.packed = <float*>allocate(arena, padded * table.stride * sizeof(float))
    table.half_norms = <float*>allocate(arena, padded * sizeof(float))
    table.units = <float*>allocate(arena, padded * sizeof(float))
    table.floats = allocate_floats(arena, n_features)
    table.rounding = 3 * (n_features + 8) * FLT_EPSILON


cdef inline fvec units_of(fvec norms) noexcept nogil:
    return fsqrt(norms + fsplat(1e-36)) * fsplat(1 / <float>QUANTISED_LENGTH)


cdef inline float pack_values(
    const PackedCentres* table, const real* row, float* floats, float* packed, float* unit
) noexcept nogil:
    """Returns the row's squared norm."""
    cdef Py_ssize_t f = 0
    cdef float norm = fsum(pack_row(&table.scaling, row, floats if table.quantised else packed))
    cdef fvec factor
    if table.quantised:
        fstore(floats + round_up(table.scaling.n_features, FLANES), fsplat(0))
        unit[0] = sqrtf(norm + <float>1e-36) * (1 / <float>QUANTISED_LENGTH)
        factor = fsplat(1 / unit[0])
        while f < table.packed_width:
            fstore(
                packed + f, pairs_round(fload(floats + f) * factor, fload(floats + f + table.packed_width) * factor)
            )
            f += FLANES
    return norm


cdef inline void pack_centre(PackedCentres* table, Py_ssize_t j) noexcept nogil:
    cdef const real* centre = table.centres + j * table.scaling.n_features
    cdef float norm = pack_values(table, centre, table.floats, table.packed + j * table.stride, table.units + j)
    table.half_norms[j] = norm / 2
    table.longest = max(table.longest if j else 0, sqrtf(norm) if norm < 1e36 else INFINITY)


cdef inline void pad_centres(PackedCentres* table) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(table.n_centres, round_up(table.n_centres, STEP_CENTRES)):
        memset(table.packed + j * table.stride, 0, table.stride * sizeof(float))
        table.half_norms[j], table.units[j] = INFINITY, 0


cdef inline void pack_centres(PackedCentres* table, const real* centres) noexcept nogil:
    cdef Py_ssize_t j
    table.centres = centres
    for j in range(table.n_centres):
        pack_centre(table, j)
    pad_centres(table)


cdef inline void append_centre(PackedCentres* table, real* centres, const real* row) noexcept nogil:
    """Copies a row to the end of `centres`, and packs it."""
    memcpy(centres + table.n_centres * table.scaling.n_features, row, table.scaling.n_features * sizeof(real))
    table.centres = centres
    pack_centre(table, table.n_centres)
    table.n_centres += 1
    pad_centres(table)


cdef inline fvec error_bounds(const PackedCentres* table, fvec norms, fvec distances) noexcept nogil:
    """How far a packed squared distance D can be from the true one, for rows with |x|² = `norms`.

    Float32 costs at most (n_features + 8)·2⁻²⁴·(|x| + |c|)², and quantising 2·quantising·|x|·|c|. Both follow
    from |c| ≤ |x| + √D, so a far centre spoils no other. The constant covers underflow.
    """
    cdef fvec errors = fsplat(table.rounding) * (norms + distances) + fsplat(1e-30)
    if table.quantised:
        errors += fsplat(table.quantising) * fmin(
            fsplat(2 * table.longest) * fsqrt(norms), fsplat(3) * norms + distances
        )
    return errors


cdef inline fvec upper_bounds(const PackedCentres* table, fvec scores, fvec norms) noexcept nogil:
    cdef fvec distances = fmax(fsplat(0), norms + scores + scores)
    return fsqrt(distances + error_bounds(table, norms, distances))


cdef inline float upper_bound(const PackedCentres* table, double exact_squared_distance) noexcept nogil:
    return <float>min(sqrt(exact_squared_distance) * table.scaling.scale * (1 + 1e-6) + 1e-15, 1e30)


cdef inline fvec lower_bounds(const PackedCentres* table, fvec scores, fvec norms) noexcept nogil:
    cdef fvec distances = fmin(norms + scores + scores, fsplat(1e36))
    return fsqrt(fmax(distances - error_bounds(table, norms, distances), fsplat(0)))


cdef inline float score_beyond(const PackedCentres* table, float norm, float reach) noexcept nogil:
    """A centre that scores above this is farther than `reach` from a row with |x|² = `norm`."""
    cdef float slope = table.rounding + table.quantising
    cdef float distance = (
        reach * reach + (table.rounding + 3 * table.quantising) * norm + <float>1e-30
    ) / (1 - slope)
    return (distance - norm) / 2 if table.longest < INFINITY and slope < 0.5 and distance < 1e36 else INFINITY
