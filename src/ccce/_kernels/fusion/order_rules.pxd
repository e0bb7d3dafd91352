# Rules on the order of the models' supports, with classes in lanes.

from ccce._kernels.fusion.rule cimport CHOQUET, MAXIMUM, MEDIAN, Rule
from ccce._kernels.fusion.vector_math cimport vectors
from ccce._kernels.simd cimport LANES, load, splat, store, vec, vmax, vmin, where_less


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


cdef inline void sorted_row(
    const Rule* rule, const double* profile, double* scores, vec* work
) noexcept nogil:
    cdef Py_ssize_t v, model, n_models = rule.n_models
    for v in range(vectors(rule.n_classes)):
        for model in range(n_models):
            work[model] = load(profile + model * rule.n_classes + v * LANES)
        if rule.method == MEDIAN:
            sort_lanes(rule, work, NULL)
            store(scores + v * LANES, (work[(n_models - 1) // 2] + work[n_models // 2]) * splat(0.5))
        else:
            store(scores + v * LANES, fuzzy_integral(rule, work, work + n_models))
