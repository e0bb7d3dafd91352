# bias + Σ weight · g(support), for g the identity, log, one-hot or rank, with classes in lanes.

from libc.math cimport isnan, pow

from ccce._kernels.common.simd cimport LANES, lane_numbers, load, splat, store, vec, vmax, where_less
from ccce._kernels.common.vector_math cimport argmax, first_lanes, largest, sole_argmax, vectors, vlog
from ccce._kernels.serving.order_rules cimport sort_lanes
from ccce._kernels.serving.rule cimport Rule

cdef enum:
    # So many supports multiply without underflow, with a floor of 1e-7.
    SAFE_FACTORS = 40


cdef inline vec floored(const Rule* rule, const double* supports) noexcept nogil:
    return vmax(load(supports), splat(rule.log_floor))


cdef inline void copy_scores(const Rule* rule, const double* source, double* scores) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(vectors(rule.n_classes)):
        store(scores + v * LANES, load(source + v * LANES) + splat(0))  # the sum avoids a call to memcpy


cdef inline void weighted_row(
    const Rule* rule, const double* profile, bint logs, double* scores
) noexcept nogil:
    cdef Py_ssize_t v, model, n_classes = rule.n_classes, n_models = rule.n_models
    cdef const double* supports
    cdef vec sums, values
    for v in range(vectors(n_classes)):
        sums = load(rule.bias + v * LANES)
        for model in range(n_models):
            supports = profile + model * n_classes + v * LANES
            values = vlog(floored(rule, supports)) if logs else load(supports)
            sums = sums + splat(rule.weights[model]) * values
        store(scores + v * LANES, sums)


cdef inline void packed_row(
    const Rule* rule, const double* profile, bint logs, double* scores, vec* work
) noexcept nogil:
    """`weighted_row` for many models of few classes. Whole vectors of the flat profile are summed first:
    every n_classes-th one has the same classes in the same lanes."""
    cdef Py_ssize_t phase, k, n_classes = rule.n_classes, width = rule.n_models * n_classes
    cdef vec sums, values
    for phase in range(n_classes):
        sums = splat(0)
        k = phase * LANES
        while k < width:
            values = vlog(floored(rule, profile + k)) if logs else load(profile + k)
            sums = sums + load(rule.value_weights + k) * first_lanes(values, width - k, 0)
            k += n_classes * LANES
        work[phase] = sums
    work[n_classes] = splat(0)
    for phase in range(vectors(n_classes)):
        sums = load(rule.bias + phase * LANES)
        for k in range(LANES):
            sums = sums + load(<double*>work + k * n_classes + phase * LANES)
        store(scores + phase * LANES, sums)


cdef inline void sum_row(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    weighted_row(rule, profile, False, scores)


cdef inline void log_row(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    weighted_row(rule, profile, True, scores)


cdef inline void gapped_log_row(const Rule* rule, const double* profile, double* scores) noexcept nogil:
    cdef Py_ssize_t v, model, start, n_classes = rule.n_classes
    cdef vec sums
    for v in range(vectors(n_classes)):
        sums = load(rule.bias + v * LANES)
        for model in range(rule.n_models):
            start = model * n_classes + v * LANES
            if not isnan(profile[model * n_classes]):
                sums = sums + splat(rule.weights[model]) * vlog(floored(rule, profile + start))
            elif rule.absence != NULL:
                sums = sums + load(rule.absence + start)
        store(scores + v * LANES, sums)


cdef inline void packed_sum_row(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    packed_row(rule, profile, False, scores, <vec*>work)


cdef inline void packed_log_row(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    packed_row(rule, profile, True, scores, <vec*>work)


cdef inline void product_row(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    """The unweighted product or, ahead of a softmax, its log, which takes one log for many factors."""
    cdef Py_ssize_t v, n_left, _factor, n_classes = rule.n_classes
    cdef const double* supports
    cdef vec product, result
    for v in range(vectors(n_classes)):
        result, supports, n_left = splat(0), profile + v * LANES, rule.n_models
        while n_left > 0:
            product = splat(1)
            for _factor in range(min(n_left, <Py_ssize_t>SAFE_FACTORS)):
                product = product * floored(rule, supports)
                supports += n_classes
            result = result + (vlog(product) if rule.softmax else product)
            n_left -= SAFE_FACTORS
        store(scores + v * LANES, result)


cdef inline void raw_product_row(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    cdef Py_ssize_t j, model
    cdef double support
    for j in range(rule.n_classes):
        scores[j] = 1
        for model in range(rule.n_models):
            support = profile[model * rule.n_classes + j]
            scores[j] *= support if rule.weights[model] == 1 else pow(support, rule.weights[model])


cdef inline Py_ssize_t cast_vote(const Rule* rule, const double* supports) noexcept nogil:
    """A model's most supported class, or -1 for a vote that is split."""
    return sole_argmax(supports, rule.n_classes) if rule.splits_ties else argmax(supports, rule.n_classes)


cdef inline void split_vote(
    const Rule* rule, const double* supports, double weight, double* scores
) noexcept nogil:
    cdef Py_ssize_t v, j, n_tied = 0
    cdef double best = largest(supports, rule.n_classes)
    cdef vec shares
    for j in range(rule.n_classes):
        n_tied += supports[j] == best
    for v in range(vectors(rule.n_classes)):
        shares = where_less(load(supports + v * LANES), splat(best), splat(0), splat(weight / n_tied))
        store(scores + v * LANES, load(scores + v * LANES) + shares)


cdef inline void vote_row(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    cdef Py_ssize_t model, vote, lane
    cdef vec offset
    copy_scores(rule, rule.bias, scores)
    for model in range(rule.n_models):
        vote = cast_vote(rule, profile + model * rule.n_classes)
        if vote < 0:
            split_vote(rule, profile + model * rule.n_classes, rule.weights[model], scores)
            continue
        # A whole vector is updated, since the link's vector loads would stall on scalar stores.
        lane = vote & (LANES - 1)
        offset = lane_numbers() - splat(lane)
        offset = where_less(offset * offset, splat(0.5), splat(rule.weights[model]), splat(0))
        store(scores + vote - lane, load(scores + vote - lane) + offset)


cdef inline void counted_ranks_row(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    """A mid-rank is (n_classes − 1 + supports below − supports above) / 2."""
    cdef Py_ssize_t v, model, j, n_classes = rule.n_classes
    cdef vec sums, own, other, below, above
    for v in range(vectors(n_classes)):
        sums = load(rule.bias + v * LANES)
        for model in range(rule.n_models):
            own = load(profile + model * n_classes + v * LANES)
            below = splat(n_classes - 1)
            above = splat(0)
            for j in range(n_classes):
                other = splat(profile[model * n_classes + j])
                below = where_less(other, own, below + splat(1), below)
                above = where_less(own, other, above + splat(1), above)
            sums = sums + splat(rule.weights[model] / 2) * (below - above)
        store(scores + v * LANES, sums)


cdef inline void sorted_ranks_row(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    """For many classes: sorts with models in lanes, then gives each run of ties its middle rank."""
    cdef Py_ssize_t v, first, lane, j, start, stop, n_classes = rule.n_classes
    cdef double* supports = work
    cdef double* classes = work + n_classes * LANES
    cdef double points
    copy_scores(rule, rule.bias, scores)
    for v in range(vectors(rule.n_models)):
        first = v * LANES
        for j in range(n_classes):
            store(classes + j * LANES, splat(j))
            for lane in range(LANES):
                supports[j * LANES + lane] = profile[min(first + lane, rule.n_models - 1) * n_classes + j]
        sort_lanes(rule, n_classes, <vec*>supports, <vec*>classes)
        for lane in range(min(LANES, rule.n_models - first)):
            start = 0
            for stop in range(1, n_classes + 1):
                if stop == n_classes or supports[stop * LANES + lane] != supports[start * LANES + lane]:
                    points = rule.weights[first + lane] * (start + stop - 1) / 2
                    for j in range(start, stop):
                        scores[<Py_ssize_t>classes[j * LANES + lane]] += points
                    start = stop
