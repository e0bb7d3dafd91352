# Centres packed for searching, and bounds on what the packing loses.
#
# A search compares scores |c|²/2 - x·c. The product is taken on float32 values or, where the centres are
# *quantised*, on 16-bit integers from vectors scaled to one length. Two of those share a float's place:
# place f holds features f and f + width. All lengths are in the scaling's unit.
from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY, sqrt, sqrtf
from libc.string cimport memcpy, memset

from ccce._kernels.cluster.packing cimport Scaling, lay_out_scaling, pack_row
from ccce._kernels.common.arena cimport allocate
from ccce._kernels.common.lanes cimport (
    FLANES, HAS_PAIRS, fload, fmax, fmin, fsplat, fsqrt, fstore, fsum, fvec, pairs_round,
)
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport ceil_div, round_up


cdef enum:
    STEP_CENTRES = 4  # centres that are scored in one pass over a tile
    QUANTISED_LENGTH = 32000  # every coordinate fits in 16 bits, and every product in 32
    MOST_QUANTISED_FEATURES = 100000  # past this, rounding could lengthen a vector beyond those bits
    FEWEST_QUANTISED = 16  # features, and centres: with fewer, quantising a row costs more than it saves


# A pxd file cannot define a float, so each of these has its value as its C name.
cdef extern from * nogil:
    # Widens a bound to cover the few float32 roundings, of 6e-8 each, that it goes through.
    const double BOUND_MARGIN "1e-6"
    # Squares above this are not trusted: the sum of a few of them could pass float32's 3e38.
    const double HUGE_SQUARE "1e36"
    # Added to a squared norm before dividing by its root, so that a row at the origin has a unit.
    const double TINY_SQUARE "1e-36"
    # Above all that a sum of squares can lose by underflow, at 1e-38 a term; and its root.
    const double UNDERFLOW_SQUARE "1e-30"
    const double UNDERFLOW_LENGTH "1e-15"
    # Stands for any longer distance: beyond every trusted one, yet finite when drift is added.
    const double HUGE_LENGTH "1e30"
    # Rounding to integers moves each of two vectors by up to √d / 2, so their product by √d times their
    # length. The extra tenth covers the product of the two errors and the conversions around it.
    const double QUANTISING_MARGIN "1.1"


cdef struct PackedCentres:
    Scaling scaling
    Py_ssize_t n_centres
    Py_ssize_t width  # floats in use for each centre
    Py_ssize_t stride
    bint quantised
    const real* exact  # the centres as they were given
    float* values  # [centre, stride]
    float* half_norms  # infinite for the centres that pad the last step
    float* units  # what 1 stands for in a centre's integers
    float* floats  # one row's scratch
    float longest  # the greatest length of a centre; infinite if one is beyond float32
    float rounding_error  # see `error_bounds`
    float quantising_error


cdef inline bint quantising_pays(Py_ssize_t n_centres, Py_ssize_t n_features) noexcept nogil:
    return n_features >= FEWEST_QUANTISED and n_centres >= FEWEST_QUANTISED


cdef inline float* allocate_floats(size_t* arena, Py_ssize_t n_features) noexcept nogil:
    """Scratch for `pack_values`, which pads a row to whole vectors and reads a little past that."""
    return <float*>allocate(arena, (n_features + 3 * FLANES) * sizeof(float))


cdef inline void set_quantised(PackedCentres* packed, bint quantised) noexcept nogil:
    """Only centres that were laid out as floats have room for either form. They must be packed again."""
    cdef Py_ssize_t d = packed.scaling.n_features
    packed.quantised = quantised and HAS_PAIRS and d < MOST_QUANTISED_FEATURES
    packed.width, packed.quantising_error = d, 0
    if packed.quantised:
        packed.width = ceil_div(d, 2)
        packed.quantising_error = <float>QUANTISING_MARGIN * sqrtf(d) / <float>QUANTISED_LENGTH


cdef inline void lay_out_centres(
    PackedCentres* packed, size_t* arena, Py_ssize_t n_centres, Py_ssize_t n_features, bint quantised
) noexcept nogil:
    cdef Py_ssize_t padded = round_up(n_centres, STEP_CENTRES)
    lay_out_scaling(&packed.scaling, arena, n_features)
    packed.n_centres, packed.longest = n_centres, 0
    set_quantised(packed, quantised)
    # An odd number of vectors spreads the rows over the cache's sets.
    packed.stride = round_up(packed.width, FLANES) | FLANES
    packed.values = <float*>allocate(arena, padded * packed.stride * sizeof(float))
    packed.half_norms = <float*>allocate(arena, padded * sizeof(float))
    packed.units = <float*>allocate(arena, padded * sizeof(float))
    packed.floats = allocate_floats(arena, n_features)
    packed.rounding_error = 3 * (n_features + 8) * FLT_EPSILON


cdef inline fvec units_of(fvec norms) noexcept nogil:
    return fsqrt(norms + fsplat(TINY_SQUARE)) * fsplat(1 / <float>QUANTISED_LENGTH)


cdef inline float pack_values(
    const PackedCentres* packed, const real* row, float* floats, float* values, float* unit
) noexcept nogil:
    """Packs a row in the centres' form, and returns its squared norm."""
    cdef Py_ssize_t f = 0
    cdef float norm = fsum(pack_row(&packed.scaling, row, floats if packed.quantised else values))
    cdef fvec factor
    if packed.quantised:
        fstore(floats + round_up(packed.scaling.n_features, FLANES), fsplat(0))
        unit[0] = sqrtf(norm + <float>TINY_SQUARE) * (1 / <float>QUANTISED_LENGTH)
        factor = fsplat(1 / unit[0])
        while f < packed.width:
            fstore(
                values + f, pairs_round(fload(floats + f) * factor, fload(floats + f + packed.width) * factor)
            )
            f += FLANES
    return norm


cdef inline void pack_centre(PackedCentres* packed, Py_ssize_t j) noexcept nogil:
    cdef const real* centre = packed.exact + j * packed.scaling.n_features
    cdef float* values = packed.values + j * packed.stride
    cdef float norm = pack_values(packed, centre, packed.floats, values, packed.units + j)
    packed.half_norms[j] = norm / 2
    packed.longest = max(packed.longest if j else 0, sqrtf(norm) if norm < HUGE_SQUARE else INFINITY)


cdef inline void pad_centres(PackedCentres* packed) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(packed.n_centres, round_up(packed.n_centres, STEP_CENTRES)):
        memset(packed.values + j * packed.stride, 0, packed.stride * sizeof(float))
        packed.half_norms[j], packed.units[j] = INFINITY, 0


cdef inline void pack_centres(PackedCentres* packed, const real* centres) noexcept nogil:
    cdef Py_ssize_t j
    packed.exact = centres
    for j in range(packed.n_centres):
        pack_centre(packed, j)
    pad_centres(packed)


cdef inline void append_centre(PackedCentres* packed, real* centres, const real* row) noexcept nogil:
    """Copies a row to the end of `centres`, and packs it."""
    cdef Py_ssize_t d = packed.scaling.n_features
    memcpy(centres + packed.n_centres * d, row, d * sizeof(real))
    packed.exact = centres
    pack_centre(packed, packed.n_centres)
    packed.n_centres += 1
    pad_centres(packed)


cdef inline fvec error_bounds(const PackedCentres* packed, fvec norms, fvec distances) noexcept nogil:
    """How far a packed squared distance D can be from the true one, for rows with |x|² = `norms`.

    Float32 costs at most (n_features + 8)·2⁻²⁴·(|x| + |c|)², and quantising 2·quantising_error·|x|·|c|. Both
    follow from |c| ≤ |x| + √D, so a far centre spoils no other.
    """
    cdef fvec errors = fsplat(packed.rounding_error) * (norms + distances) + fsplat(UNDERFLOW_SQUARE)
    if packed.quantised:
        errors += fsplat(packed.quantising_error) * fmin(
            fsplat(2 * packed.longest) * fsqrt(norms), fsplat(3) * norms + distances
        )
    return errors


cdef inline fvec upper_bounds(const PackedCentres* packed, fvec scores, fvec norms) noexcept nogil:
    """At least the true distance to a centre with this score."""
    cdef fvec distances = fmax(fsplat(0), norms + scores + scores)
    return fsqrt(distances + error_bounds(packed, norms, distances))


cdef inline float upper_bound(const PackedCentres* packed, double exact_squared_distance) noexcept nogil:
    cdef double distance = sqrt(exact_squared_distance) * packed.scaling.scale
    return <float>min(distance * (1 + BOUND_MARGIN) + UNDERFLOW_LENGTH, HUGE_LENGTH)


cdef inline fvec lower_bounds(const PackedCentres* packed, fvec scores, fvec norms) noexcept nogil:
    """At most the true distance to any centre with this score or more. It is finite for an infinite score."""
    cdef fvec distances = fmin(norms + scores + scores, fsplat(HUGE_SQUARE))
    return fsqrt(fmax(distances - error_bounds(packed, norms, distances), fsplat(0)))


cdef inline float score_beyond(const PackedCentres* packed, float norm, float reach) noexcept nogil:
    """A centre that scores above this is farther than `reach` from a row with |x|² = `norm`.

    It solves D - error_bounds(D) = reach² for D, and is infinite where that bound cannot be trusted.
    """
    cdef float slope = packed.rounding_error + packed.quantising_error
    cdef float distance = (
        reach * reach + (packed.rounding_error + 3 * packed.quantising_error) * norm + <float>UNDERFLOW_SQUARE
    ) / (1 - slope)
    cdef bint trusted = packed.longest < INFINITY and slope < 0.5 and distance < HUGE_SQUARE
    return (distance - norm) / 2 if trusted else INFINITY
