# One bound a row that shows when its label cannot have changed (Hamerly, SDM 2010).
#
# When a row is searched, its *lead* is how much nearer its centre is than any other. A move of the centres
# shortens that by at most its own centre's step plus the longest step of the others. Those losses are summed
# for each centre, not for each row, so a row that is skipped is never written to.
from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from ccce._kernels.cluster.packed_centres cimport BOUND_MARGIN, UNDERFLOW_SQUARE
from ccce._kernels.common.arena cimport allocate


# Invariant: row i of label j still leads by at least leads[i] - drift[j]. All zeros prove nothing.
cdef struct SingleBounds:
    float* leads  # [row]
    float* drift  # [centre], from index -1


cdef inline float* allocate_drift(size_t* arena, Py_ssize_t n_centres) noexcept nogil:
    """It has an entry for -1, the label of a row not yet assigned, which stays 0."""
    return <float*>allocate(arena, (n_centres + 1) * sizeof(float)) + 1


cdef inline void add_drift(float* drift, double step) noexcept nogil:
    """Rounds upwards: the factor outweighs the conversion to float32, and the constant a step's underflow."""
    if step:
        drift[0] = <float>((drift[0] + step) * (1 + 4 * FLT_EPSILON) + UNDERFLOW_SQUARE)


cdef inline void lay_out_single_bounds(
    SingleBounds* bounds, size_t* arena, Py_ssize_t n_rows, Py_ssize_t n_centres
) noexcept nogil:
    bounds.drift = allocate_drift(arena, n_centres)
    bounds.leads = <float*>allocate(arena, n_rows * sizeof(float))


cdef inline bint still_leads(const SingleBounds* bounds, Py_ssize_t row, int32_t label) noexcept nogil:
    return bounds.leads[row] > bounds.drift[label]


cdef inline void set_lead(
    const SingleBounds* bounds, Py_ssize_t row, int32_t label, float upper, float lower
) noexcept nogil:
    bounds.leads[row] = (lower + bounds.drift[label]) * <float>(1 - BOUND_MARGIN) - upper


cdef inline void forget_lead(const SingleBounds* bounds, Py_ssize_t row) noexcept nogil:
    bounds.leads[row] = -INFINITY


cdef inline void shorten_leads(
    const SingleBounds* bounds, const double* steps, Py_ssize_t n_centres
) noexcept nogil:
    """Keeps the invariant after each centre has moved by its step."""
    cdef Py_ssize_t j, fastest = 0
    cdef double runner_up = 0
    for j in range(1, n_centres):
        if steps[j] > steps[fastest]:
            runner_up, fastest = steps[fastest], j
        else:
            runner_up = max(runner_up, steps[j])
    for j in range(n_centres):
        add_drift(bounds.drift + j, steps[j] + (runner_up if j == fastest else steps[fastest]))
