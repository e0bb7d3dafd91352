# Hartigan's rule for the cluster that a row should be in ("Clustering Algorithms", 1975).
#
# Lloyd's rule takes the nearest centre. But a row has pulled its own centre towards itself, and in many
# dimensions that alone keeps it there. A row of weight w adds w·D²·M / (M + w) to a cluster of mass M that it
# joins, and takes w·D²·M / (M - w) from the one that it leaves.
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from ccce._kernels.common.lanes cimport (
    FLANES, fleast, fless_bits, fload, fmin, fsplat, fstore, fvec, fwhere_less, lowest_bit,
)
from ccce._kernels.common.sizes cimport ceil_div


# What a search finds for a row. Costs are squared distances.
cdef struct Transfer:
    int32_t label
    int32_t runner_up  # the label itself where there is no other
    float error  # to its label's centre
    float margin  # what going to the runner-up would add


cdef inline Py_ssize_t take_least(float* costs, Py_ssize_t n_vectors, float* cost) noexcept nogil:
    """The place of the first least cost, which is then struck out; or -1 if none is finite."""
    cdef Py_ssize_t v, place = -1
    cdef fvec least = fsplat(INFINITY)
    cdef unsigned hits
    for v in range(n_vectors):
        least = fmin(fload(costs + v * FLANES), least)
    cost[0] = fleast(least)
    if not cost[0] < INFINITY:
        return -1
    for v in range(n_vectors - 1, -1, -1):
        hits = ~fless_bits(fsplat(cost[0]), fload(costs + v * FLANES)) & ((1u << <int>FLANES) - 1)
        place = v * FLANES + lowest_bit(hits | 1u << <int>FLANES) if hits else place
    costs[place] = INFINITY
    return place


cdef inline Transfer choose_cluster(
    int32_t own, float own_distance, float own_mass, float weight, const int32_t* others,
    const float* distances, const float* masses, Py_ssize_t count, float* costs,
) noexcept nogil:
    """The other clusters' arrays are padded to whole vectors. One without mass is no candidate."""
    cdef Py_ssize_t v, first, second, n_vectors = ceil_div(count, FLANES)
    cdef float best, next_best, staying = 0
    cdef fvec mass, cost
    for v in range(n_vectors):
        mass = fload(masses + v * FLANES)
        cost = fmin(fload(distances + v * FLANES) * (mass / (mass + fsplat(weight))), fsplat(INFINITY))
        fstore(costs + v * FLANES, fwhere_less(fsplat(0), mass, cost, fsplat(INFINITY)))
    first = take_least(costs, n_vectors, &best)
    if first < 0:
        return Transfer(own, own, own_distance, 0)
    if own_mass > 1.0001 * weight:  # or else it is alone, but for rounding, and stays
        staying = own_distance * (own_mass / (own_mass - weight))
    if not best < staying or staying == 0:
        return Transfer(own, others[first], own_distance, best - own_distance)
    second = take_least(costs, n_vectors, &next_best)
    if next_best < staying:
        return Transfer(others[first], others[second], distances[first], next_best - best)
    return Transfer(others[first], own, distances[first], staying - best)
