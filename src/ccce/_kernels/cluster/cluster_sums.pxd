# Each cluster's sum of rows, kept up to date from the rows that change cluster.
#
# Each block of rows notes its changes apart, and `gather_changes` adds them in block order, so no sum depends
# on which thread ran which block.
from libc.math cimport fabs
from libc.string cimport memset

from ccce._kernels.cluster.distances cimport add_row
from ccce._kernels.common.arena cimport CACHE_LINE, allocate
from ccce._kernels.common.lanes cimport DLANES
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport round_up


cdef enum:
    # A sum keeps the rounding errors of the largest value that it has held. Once it has shrunk by this
    # factor, as when an outlier leaves, only 11 of float64's 16 digits are left, and it must be taken afresh.
    MOST_SHRINKAGE = 100000
    # Counted from a sum's end.
    MASS = -2
    COUNT = -1


cdef struct Peak:
    double coordinate
    double mass


# A sum is `width` doubles: Σ w·x, padding, Σ w, and the number of rows, which unlike Σ w returns to exactly
# 0.
cdef struct ClusterSums:
    Py_ssize_t n_blocks, n_centres, n_features, width
    Py_ssize_t flag_stride  # whole cache lines, so that threads never share one
    double* changes  # [block, centre, width], since the last gathering
    unsigned char* block_changed  # [block, flag_stride]: which of those are not zero
    double* totals  # [centre, width]
    Peak* peaks  # [centre]: the most that its total has held
    unsigned char* has_new_mean  # [centre]: the last gathering changed its total, and it has rows
    Py_ssize_t n_empty


cdef inline void lay_out_sums(
    ClusterSums* sums, size_t* arena, Py_ssize_t n_blocks, Py_ssize_t n_centres, Py_ssize_t n_features
) noexcept nogil:
    """The arena must hold zeros."""
    sums.n_blocks, sums.n_centres, sums.n_features = n_blocks, n_centres, n_features
    sums.width = round_up(n_features, DLANES) + round_up(2, DLANES)
    sums.flag_stride = round_up(n_centres, CACHE_LINE)
    sums.changes = <double*>allocate(arena, n_blocks * n_centres * sums.width * sizeof(double))
    sums.block_changed = <unsigned char*>allocate(arena, n_blocks * sums.flag_stride)
    sums.totals = <double*>allocate(arena, n_centres * sums.width * sizeof(double))
    sums.peaks = <Peak*>allocate(arena, n_centres * sizeof(Peak))
    sums.has_new_mean = <unsigned char*>allocate(arena, n_centres)


cdef inline double* total_of(const ClusterSums* sums, Py_ssize_t centre) noexcept nogil:
    return sums.totals + centre * sums.width


cdef inline double mass_of(const ClusterSums* sums, Py_ssize_t centre) noexcept nogil:
    return total_of(sums, centre)[sums.width + MASS]


cdef inline bint is_empty(const ClusterSums* sums, Py_ssize_t centre) noexcept nogil:
    return total_of(sums, centre)[sums.width + COUNT] == 0


cdef inline void note_change(
    const ClusterSums* sums, Py_ssize_t block, Py_ssize_t centre, const real* row, double weight, double sign
) noexcept nogil:
    """A row of positive weight joins the cluster (sign 1) or leaves it (sign -1)."""
    cdef double* change = sums.changes + (block * sums.n_centres + centre) * sums.width
    add_row(change, row, sign * weight, sums.n_features)
    change[sums.width + MASS] += sign * weight
    change[sums.width + COUNT] += sign
    sums.block_changed[block * sums.flag_stride + centre] = True


cdef inline void clear_total(const ClusterSums* sums, Py_ssize_t centre) noexcept nogil:
    memset(total_of(sums, centre), 0, sums.width * sizeof(double))
    sums.peaks[centre] = Peak(0, 0)


cdef inline bint add_changes(const ClusterSums* sums, Py_ssize_t centre) noexcept nogil:
    """Moves every block's changes into the total. Returns whether there were any."""
    cdef Py_ssize_t block, f
    cdef double* total = total_of(sums, centre)
    cdef double* change
    cdef bint changed = False
    for block in range(sums.n_blocks):
        if sums.block_changed[block * sums.flag_stride + centre]:
            sums.block_changed[block * sums.flag_stride + centre] = False
            changed = True
            change = sums.changes + (block * sums.n_centres + centre) * sums.width
            for f in range(sums.width):
                total[f] += change[f]
                change[f] = 0
    return changed


cdef inline bint is_precise(const ClusterSums* sums, Py_ssize_t centre) noexcept nogil:
    """Brings the peaks up to date, and compares the total with them."""
    cdef Py_ssize_t f
    cdef const double* total = total_of(sums, centre)
    cdef Peak* peak = sums.peaks + centre
    cdef double coordinate = 0, mass = mass_of(sums, centre)
    for f in range(sums.n_features):
        coordinate = max(coordinate, fabs(total[f]))
    peak.coordinate, peak.mass = max(peak.coordinate, coordinate), max(peak.mass, mass)
    return peak.coordinate <= MOST_SHRINKAGE * coordinate and peak.mass <= MOST_SHRINKAGE * mass


cdef inline bint gather_changes(ClusterSums* sums) noexcept nogil:
    """Returns False if cancellation has spoilt a total."""
    cdef Py_ssize_t centre
    cdef bint precise = True
    sums.n_empty = 0
    for centre in range(sums.n_centres):
        sums.has_new_mean[centre] = add_changes(sums, centre)
        if is_empty(sums, centre):
            sums.n_empty += 1
            sums.has_new_mean[centre] = False
            clear_total(sums, centre)
        elif sums.has_new_mean[centre]:
            precise &= is_precise(sums, centre)
    return precise
