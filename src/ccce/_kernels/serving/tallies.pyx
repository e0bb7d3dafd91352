"""Counts what each model's outputs look like, and tests two such counts for a difference.

A model *leans* to the class whose support is largest in relation to its usual support for it. Unlike the most
probable class, that varies from row to row even where one class is nearly all of them.
"""

from libc.math cimport INFINITY, M_SQRT1_2, acos, asin, cbrt, erfc, fabs, log, sqrt
from libc.stdint cimport int32_t

from ccce._kernels.common.lanes cimport count_bits
from ccce._kernels.common.simd cimport (
    LANES, lane_numbers, less_bits, load, load_first, real, reduce_max, reduce_min, splat, vec, vmax,
    where_less,
)
from ccce._kernels.common.sizes cimport check_shapes
from ccce._kernels.common.vector_math cimport first_lanes

import numpy as np


# A model's counts are four tables in turn. Saved summaries depend on them, as docs/model-file.md specifies.
cdef enum:
    N_EDGES = 16  # between the bins of its largest support: whole vectors on every CPU
    ABSENT = 0
    PRESENT = 1
    CONFIDENCE = 2
    LEANS = CONFIDENCE + N_EDGES + 1  # by group of classes; then for each group, disagreement and agreement
    MOST_CLASSES = 1 << 16
    UNUSUAL = -1  # in place of a lean, where a value is out of range or NaN


cdef inline Py_ssize_t find_lean(
    const real* supports, const real* scales, Py_ssize_t n_classes, real rounding, real* largest
) noexcept nogil:
    cdef Py_ssize_t count, first = 0
    cdef vec values, ratios, best = splat(-1), top = splat(0), places = lane_numbers(), best_places = places
    cdef unsigned usual = (1u << <int>LANES) - 1
    if n_classes == 2:
        largest[0] = max(supports[0], supports[1])
        if not ((-rounding < supports[0]) & (-rounding < supports[1]) & (largest[0] < 1 + rounding)):
            return UNUSUAL
        return supports[1] * scales[1] > supports[0] * scales[0]
    while first < n_classes:
        count = min(<Py_ssize_t>LANES, n_classes - first)
        if count == LANES:
            values = load(supports + first)
            ratios = values * load(scales + first)
        else:
            values = load_first(supports + first, count)
            ratios = first_lanes(values * load_first(scales + first, count), count, -INFINITY)
        usual &= less_bits(splat(-rounding), values)
        best_places = where_less(best, ratios, places, best_places)
        best, top, places = vmax(best, ratios), vmax(top, values), places + splat(LANES)
        first += LANES
    largest[0] = reduce_max(top)
    if usual != (1u << <int>LANES) - 1 or not largest[0] < 1 + rounding:
        return UNUSUAL
    places = where_less(best, splat(reduce_max(best)), splat(n_classes - 1), best_places)
    return min(<Py_ssize_t>reduce_min(places), n_classes - 1)


cdef inline bint is_in_range(const real* supports, Py_ssize_t n_classes, real rounding) noexcept nogil:
    cdef Py_ssize_t j
    cdef bint outside = False
    for j in range(n_classes):
        outside |= (supports[j] < -rounding) | (supports[j] > 1 + rounding)
    return not outside


cdef inline Py_ssize_t confidence_bin(const real* edges, real largest) noexcept nogil:
    cdef Py_ssize_t v, below = 0
    for v in range(N_EDGES // LANES):
        below += count_bits(less_bits(load(edges + v * LANES), splat(largest)))
    return below


def tally(
    const real[:, :, ::1] profiles not None, const real[:, ::1] scales not None, const double[::1] weights,
    const real[::1] edges not None, double rounding, double[:, ::1] counts not None,
):
    """Adds each model's rows to its counts. Returns False if a value may be out of range.

    A model agrees if no other class has more of the other models' leans than its own has. Class j is in the
    group j mod the number of groups.
    """
    cdef Py_ssize_t row, model, lean, n_present, first, second, leader, n_models = profiles.shape[1]
    cdef Py_ssize_t n_classes = profiles.shape[2], n_groups = (counts.shape[1] - LEANS) // 3
    check_shapes(
        min(n_models, n_classes, n_groups) > 0
        and n_classes <= MOST_CLASSES
        and (scales.shape[0], scales.shape[1], edges.shape[0]) == (n_models, n_classes, N_EDGES)
        and (counts.shape[0], counts.shape[1]) == (n_models, LEANS + 3 * n_groups)
        and (weights is None or weights.shape[0] == profiles.shape[0]),
        "profiles, scales and counts",
    )
    cdef int32_t[::1] leans = np.empty(n_models, np.int32), votes = np.zeros(n_classes, np.int32)
    cdef int32_t[::1] groups = np.arange(n_classes, dtype=np.int32) % n_groups
    cdef bint weighted = weights is not None, in_range = True, agrees
    cdef double weight = 1
    cdef real largest
    with nogil:
        for row in range(profiles.shape[0]):
            weight, n_present, leader = weights[row] if weighted else 1, 0, 0
            for model in range(n_models):
                lean = find_lean(
                    &profiles[row, model, 0], &scales[model, 0], n_classes, <real>rounding, &largest
                )
                leans[model] = <int32_t>lean
                if lean == UNUSUAL:
                    in_range &= is_in_range(&profiles[row, model, 0], n_classes, <real>rounding)
                    counts[model, ABSENT] += weight
                    continue
                counts[model, PRESENT] += weight
                counts[model, CONFIDENCE + confidence_bin(&edges[0], largest)] += weight
                counts[model, LEANS + groups[lean]] += weight
                votes[lean] += 1
                n_present, leader = n_present + 1, max(leader, votes[lean] * <Py_ssize_t>MOST_CLASSES + lean)
            # The most votes for a class, and for any other.
            first, second, lean = leader // MOST_CLASSES, 0, leader % MOST_CLASSES
            for model in range(n_models):
                if leans[model] >= 0:
                    second = max(second, votes[leans[model]] * (leans[model] != lean))
            for model in range(n_models):
                if leans[model] >= 0:
                    agrees = (leans[model] == lean) & (first > second)
                    counts[model, LEANS + n_groups + 2 * groups[leans[model]] + agrees] += (
                        weight * (n_present > 1)
                    )
                    votes[leans[model]] = 0
    return in_range


cdef void compare_tables(const double* old, const double* new, Py_ssize_t count, double* out) noexcept nogil:
    """The squared effect and the p-value. Both are as for no change if either table is empty."""
    cdef Py_ssize_t k, freedom = -1
    cdef double n_old = 0, n_new = 0, overlap = 0, statistic = 0, inverses = 0, both, total, spread
    for k in range(count):
        n_old, n_new = n_old + old[k], n_new + new[k]
    total, out[0], out[1] = n_old + n_new, 0, 1
    if not (0 < n_old < INFINITY and 0 < n_new):
        return
    for k in range(count):
        both = old[k] + new[k]
        if both > 0:
            freedom, inverses = freedom + 1, inverses + total / max(both, 1)
            overlap += sqrt(old[k] * new[k])
            statistic += 2 * old[k] * log(old[k] * total / (both * n_old)) if old[k] > 0 else 0
            statistic += 2 * new[k] * log(new[k] * total / (both * n_new)) if new[k] > 0 else 0
    if freedom < 1:
        return
    # Cohen's h for any number of bins, less what chance alone gives it.
    overlap = 2 * acos(min(1, overlap / sqrt(n_old * n_new)))
    out[0] = max(0, overlap * overlap - freedom * (1 / n_old + 1 / n_new))
    # The G-test with Williams's correction, and Wilson and Hilferty's form of χ².
    statistic /= 1 + (total / n_old + total / n_new - 1) * (inverses - 1) / (6 * total * freedom)
    spread = 2.0 / (9 * freedom)
    out[1] = erfc((cbrt(max(0, statistic) / freedom) - 1 + spread) / sqrt(spread) * M_SQRT1_2) / 2


cdef double confidence_shift(const double* old, const double* new) noexcept nogil:
    """The largest Cohen's h between the shares below an edge, beyond what a move of half a bin explains.

    A model that is refitted on all rows is a little surer or less sure than its folds were, and a tree's
    few values fall in other bins. Neither is a change that matters.
    """
    cdef Py_ssize_t k
    cdef double n_old = 0, n_new = 0, old_below = 0, new_below = 0, most = 0, share, nearest
    for k in range(N_EDGES + 1):
        n_old, n_new = n_old + old[k], n_new + new[k]
    for k in range(N_EDGES):
        old_below, new_below = old_below + old[k], new_below + new[k]
        share = new_below / n_new
        nearest = min(max(share, (old_below - old[k] / 2) / n_old), (old_below + old[k + 1] / 2) / n_old)
        most = max(most, 2 * fabs(asin(sqrt(min(1, share))) - asin(sqrt(min(1, nearest)))))
    return most


def compare(const double[:, ::1] old not None, const double[:, ::1] new not None):
    """For each model and each of its four tables, the squared effect and the p-value."""
    cdef Py_ssize_t model, table, n_groups = (old.shape[1] - LEANS) // 3
    check_shapes(n_groups > 0 and (old.shape[0], old.shape[1]) == (new.shape[0], new.shape[1]), "counts")
    cdef Py_ssize_t[5] starts = [ABSENT, CONFIDENCE, LEANS, LEANS + n_groups, LEANS + 3 * n_groups]
    cdef double shift
    result = np.empty((old.shape[0], 4, 2))
    cdef double[:, :, ::1] out = result
    for model in range(old.shape[0]):
        for table in range(4):
            compare_tables(
                &old[model, starts[table]], &new[model, starts[table]], starts[table + 1] - starts[table],
                &out[model, table, 0],
            )
        if out[model, 1, 0] > 0:
            shift = confidence_shift(&old[model, CONFIDENCE], &new[model, CONFIDENCE])
            out[model, 1, 0] = min(out[model, 1, 0], shift * shift)
    return result
