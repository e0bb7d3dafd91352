# Rules on the order of the models' supports, with classes in lanes.

from ccce._kernels.common.simd cimport LANES, lane_numbers, load, splat, store, vec, vmax, vmin, where_less
from ccce._kernels.common.vector_math cimport vectors
from ccce._kernels.serving.rule cimport CHOQUET, MAXIMUM, MEDIAN, Rule


cdef inline void sort_lanes(const Rule* rule, vec* keys, vec* payload) noexcept nogil:
    """Sorts each lane upwards with the rule's sorting network. `payload` may be NULL."""
    cdef Py_ssize_t step, low, high
    cdef vec a, b, with_a, with_b
    for step in range(rule.n_comparators):
        low = rule.comparators[2 * step]
        high = rule.comparators[2 * step + 1]
        a = keys[low]
        b = keys[high]
        keys[low] = vmin(a, b)
        keys[high] = vmax(a, b)
        if payload != NULL:
            with_a = payload[low]
            with_b = payload[high]
            payload[low] = where_less(b, a, with_b, with_a)
            payload[high] = where_less(b, a, with_a, with_b)


cdef inline void extreme_row(const Rule* rule, const double* profile, double* scores) noexcept nogil:
    cdef Py_ssize_t v, model, n_classes = rule.n_classes, n_models = rule.n_models
    cdef bint highest = rule.method == MAXIMUM
    cdef vec extreme, supports
    for v in range(vectors(n_classes)):
        extreme = load(profile + v * LANES)
        for model in range(1, n_models):
            supports = load(profile + model * n_classes + v * LANES)
            extreme = vmax(extreme, supports) if highest else vmin(extreme, supports)
        store(scores + v * LANES, extreme)


cdef inline vec fuzzy_integral(const Rule* rule, vec* supports, vec* densities) noexcept nogil:
    cdef Py_ssize_t model
    cdef vec step, measure = splat(0), integral = splat(0)
    for model in range(rule.n_models):
        densities[model] = splat(rule.weights[model])
    sort_lanes(rule, supports, densities)
    for model in range(rule.n_models - 1, -1, -1):
        step = densities[model] * (splat(1) + splat(rule.interaction) * measure)
        step = vmax(vmin(step, splat(1) - measure), splat(0))
        measure = measure + step
        if rule.method == CHOQUET:
            integral = integral + supports[model] * step
        else:
            integral = vmax(integral, vmin(supports[model], measure))
    return integral


cdef inline vec of_sorted(const Rule* rule, vec* supports) noexcept nogil:
    if rule.method != MEDIAN:
        return fuzzy_integral(rule, supports, supports + rule.n_models)
    sort_lanes(rule, supports, NULL)
    return (supports[(rule.n_models - 1) // 2] + supports[rule.n_models // 2]) * splat(0.5)


cdef inline void sorted_rows(
    const Rule* rule, const double* profiles, Py_ssize_t n_rows, double* scores, vec* work
) noexcept nogil:
    cdef Py_ssize_t row = 0, v, model, place, n_packed, n_classes = rule.n_classes, n_models = rule.n_models
    # Where the sort is long, rows of few classes share a vector.
    cdef Py_ssize_t sharing = max(1, LANES // n_classes) if n_models > 8 else 1
    cdef const double* supports
    cdef vec first_lane
    cdef double results[2 * LANES]
    store(results + LANES, splat(0))
    while row < n_rows:
        n_packed = min(sharing, n_rows - row)
        for v in range(vectors(n_classes)):
            for model in range(n_models):
                supports = profiles + (row * n_models + model) * n_classes + v * LANES
                work[model] = load(supports)
                for place in range(1, n_packed):
                    supports += (n_models - 1) * n_classes
                    first_lane = splat(place * n_classes)
                    work[model] = where_less(lane_numbers(), first_lane, work[model], load(supports))
            store(results, of_sorted(rule, work))
            for place in range(n_packed):
                store(scores + (row + place) * rule.stride + v * LANES, load(results + place * n_classes))
        row += n_packed
