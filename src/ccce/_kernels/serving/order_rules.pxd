# Rules on the order of the models' supports, with classes in lanes.

from libc.stdint cimport int32_t

from ccce._kernels.common.simd cimport LANES, lane_numbers, load, splat, store, vec, vmax, vmin, where_less
from ccce._kernels.common.vector_math cimport vectors
from ccce._kernels.serving.rule cimport RowGroup, Rule

cdef enum Statistic:
    MEDIAN
    SUGENO
    CHOQUET

cdef enum:
    MOST_UNSHARED_MODELS = 8  # with more, a sort costs more than moving several rows into one vector


cdef inline void sort_lanes(const Rule* rule, Py_ssize_t count, vec* keys, vec* payload) noexcept nogil:
    """Sorts each lane upwards with the rule's sorting network. `payload` may be NULL.

    Without its steps past `count`, the network sorts fewer keys: the others might as well be infinite.
    """
    cdef Py_ssize_t step, low, high
    cdef const int32_t* comparators = rule.comparators  # or it is read again after each vector store
    cdef vec a, b, with_a, with_b
    for step in range(rule.n_comparators):
        low = comparators[2 * step]
        high = comparators[2 * step + 1]
        if high >= count:
            continue
        a = keys[low]
        b = keys[high]
        keys[low] = vmin(a, b)
        keys[high] = vmax(a, b)
        if payload != NULL:
            with_a = payload[low]
            with_b = payload[high]
            payload[low] = where_less(b, a, with_b, with_a)
            payload[high] = where_less(b, a, with_a, with_b)


cdef inline void extreme_rows(const Rule* rule, bint highest, const RowGroup* group) noexcept nogil:
    cdef Py_ssize_t row, v, model, n_classes = rule.n_classes, n_models = rule.n_models
    cdef const double* profile
    cdef double* scores
    cdef vec extreme, supports
    for row in range(group.n_rows):
        profile, scores = group.profiles + row * n_models * n_classes, group.scores + row * rule.stride
        for v in range(vectors(n_classes)):
            extreme = load(profile + v * LANES)
            for model in range(1, n_models):
                supports = load(profile + model * n_classes + v * LANES)
                extreme = vmax(extreme, supports) if highest else vmin(extreme, supports)
            store(scores + v * LANES, extreme)


cdef inline vec fuzzy_integral(
    const Rule* rule, Statistic statistic, vec* supports, vec* densities
) noexcept nogil:
    cdef Py_ssize_t model
    cdef vec step, measure = splat(0), integral = splat(0)
    for model in range(rule.n_models):
        densities[model] = splat(rule.weights[model])
    sort_lanes(rule, rule.n_models, supports, densities)
    for model in range(rule.n_models - 1, -1, -1):
        step = densities[model] * (splat(1) + splat(rule.interaction) * measure)
        step = vmax(vmin(step, splat(1) - measure), splat(0))
        measure = measure + step
        if statistic == CHOQUET:
            integral = integral + supports[model] * step
        else:
            integral = vmax(integral, vmin(supports[model], measure))
    return integral


cdef inline vec of_sorted(const Rule* rule, Statistic statistic, vec* supports) noexcept nogil:
    if statistic != MEDIAN:
        return fuzzy_integral(rule, statistic, supports, supports + rule.n_models)
    sort_lanes(rule, rule.n_models, supports, NULL)
    return (supports[(rule.n_models - 1) // 2] + supports[rule.n_models // 2]) * splat(0.5)


cdef inline void sorted_rows(const Rule* rule, Statistic statistic, const RowGroup* group) noexcept nogil:
    cdef vec* work = <vec*>group.work
    cdef const double* profiles = group.profiles
    cdef Py_ssize_t row = 0, v, model, place, n_packed, n_classes = rule.n_classes, n_models = rule.n_models
    # Where the sort is long, rows of few classes share a vector.
    cdef Py_ssize_t sharing = max(1, LANES // n_classes) if n_models > MOST_UNSHARED_MODELS else 1
    cdef const double* supports
    cdef double* scores
    cdef vec first_lane
    cdef double results[2 * LANES]
    store(results + LANES, splat(0))
    while row < group.n_rows:
        n_packed = min(sharing, group.n_rows - row)
        for v in range(vectors(n_classes)):
            for model in range(n_models):
                supports = profiles + (row * n_models + model) * n_classes + v * LANES
                work[model] = load(supports)
                for place in range(1, n_packed):
                    supports += (n_models - 1) * n_classes
                    first_lane = splat(place * n_classes)
                    work[model] = where_less(lane_numbers(), first_lane, work[model], load(supports))
            store(results, of_sorted(rule, statistic, work))
            for place in range(n_packed):
                scores = group.scores + (row + place) * rule.stride
                store(scores + v * LANES, load(results + place * n_classes))
        row += n_packed
