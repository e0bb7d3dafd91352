# SoftCCCE's pool: each model, their average and three votes add w·log(q + floor) + v·q to a class's logit.

from libc.math cimport INFINITY, exp, log

from ccce._kernels.common.simd cimport LANES, load, splat, store, vec, vmin
from ccce._kernels.common.vector_math cimport largest, sole_argmax, total, vectors, vexp, vlog
from ccce._kernels.serving.lookup_rules cimport vote_logs
from ccce._kernels.serving.rule cimport RowGroup, Rule
from ccce._kernels.serving.voter cimport Present, nth


# A row's work is these arrays, of a value for each class, and then the voter's own.
cdef enum:
    AVERAGE
    STAND_IN  # for an absent model: the average, with the class shares as one more model
    CONFUSION_VOTE
    TEMPLATE_VOTE
    TREE_VOTE
    MATRIX_LOGITS
    SOFT_ARRAYS

cdef enum:
    N_POOLED = 4  # sources after the models: the average, and the votes of templates, trees and confusions


cdef inline void confusion_vote(
    const Rule* rule, const double* profile, Present present, double* out
) noexcept nogil:
    cdef Py_ssize_t v, place, model, vote, n_classes = rule.n_classes
    cdef vec shift
    for v in range(vectors(n_classes)):
        store(out + v * LANES, splat(0))
    if rule.vote_logs == NULL:
        return
    for place in range(present.count):
        model = nth(present, place)
        vote = sole_argmax(profile + model * n_classes, n_classes)
        if vote >= 0:
            for v in range(vectors(n_classes)):
                store(out + v * LANES, load(out + v * LANES) + vote_logs(rule, model, vote, v))
    shift = splat(largest(out, n_classes))
    for v in range(vectors(n_classes)):
        store(out + v * LANES, vexp(vmin(load(out + v * LANES) - shift, splat(0))))
    shift = splat(1 / total(out, n_classes))
    for v in range(vectors(n_classes)):
        store(out + v * LANES, load(out + v * LANES) * shift)


cdef inline void gather_evidence(
    const Rule* rule, const double* profile, Present present, double* work
) noexcept nogil:
    """Fills the arrays of the row's work. A vote without voters is all zeros."""
    cdef Py_ssize_t v, place, array, stride = rule.stride
    cdef vec sums
    for v in range(vectors(rule.n_classes)):
        sums = splat(0)
        for place in range(present.count):
            sums = sums + load(profile + nth(present, place) * rule.n_classes + v * LANES)
        store(work + AVERAGE * stride + v * LANES, sums * splat(1.0 / present.count))
        if present.models != NULL:
            sums = (sums + load(rule.prior + v * LANES)) * splat(1.0 / (present.count + 1))
            store(work + STAND_IN * stride + v * LANES, sums)
        for array in range(<Py_ssize_t>TEMPLATE_VOTE, <Py_ssize_t>SOFT_ARRAYS):
            store(work + array * stride + v * LANES, splat(0))
    confusion_vote(rule, profile, present, work + CONFUSION_VOTE * stride)
    if rule.voter != NULL:
        rule.voter.cast(
            rule.voter, profile, present, work + STAND_IN * stride, work + TEMPLATE_VOTE * stride, stride,
            work + SOFT_ARRAYS * stride,
        )


cdef inline vec add_source(
    const Rule* rule, Py_ssize_t source, vec supports, vec floor_scales, vec logits
) noexcept nogil:
    logits = logits + splat(rule.linear_weights[source]) * supports
    return logits + splat(rule.weights[source]) * vlog(supports + splat(rule.floors[source]) * floor_scales)


cdef inline vec add_vote(
    const Rule* rule, Py_ssize_t source, const double* work, Py_ssize_t vote, vec floor_scales, Py_ssize_t j,
    vec logits,
) noexcept nogil:
    cdef vec trust = load(rule.trust + j)
    if rule.weights[source] == 0 and rule.linear_weights[source] == 0:
        return logits
    cdef vec supports = trust * load(work + vote * rule.stride + j)
    supports = supports + (splat(1) - trust) * load(work + AVERAGE * rule.stride + j)
    return add_source(rule, source, supports, floor_scales, logits)


cdef inline void add_absent(
    const Rule* rule, Present present, const double* work, double* scores
) noexcept nogil:
    """Absent models all have the same supports, and the average's floor, so they count as one source.

    The layout gives the sums over all models, after their own values, and the present ones are taken away.
    """
    cdef Py_ssize_t v, j, place, n_models = rule.n_models, n_classes = rule.n_classes
    cdef double weight = rule.weights[n_models + N_POOLED]
    cdef double linear_weight = rule.linear_weights[n_models + N_POOLED]
    cdef vec supports, logits
    for place in range(present.count):
        weight -= rule.weights[present.models[place]]
        linear_weight -= rule.linear_weights[present.models[place]]
    for v in range(vectors(n_classes)):
        j = v * LANES
        supports = load(work + STAND_IN * rule.stride + j)
        logits = load(scores + j) + splat(linear_weight) * supports
        supports = supports + splat(rule.floors[n_models]) * load(rule.floor_scales + j)
        logits = logits + splat(weight) * vlog(supports)
        if rule.absence != NULL:
            logits = logits + load(rule.absence + n_models * n_classes + j)
            for place in range(present.count):
                logits = logits - load(rule.absence + present.models[place] * n_classes + j)
        store(scores + j, logits)


cdef inline void keep_untrained(const Rule* rule, const double* average, double* logits) noexcept nogil:
    """Gives each class whose prior is 0, as in format version 1, its share of the models' average."""
    cdef Py_ssize_t j
    cdef double top = -INFINITY, powers = 0, share = 0
    for j in range(rule.n_classes):
        if rule.prior[j] > 0:
            top = max(top, logits[j])
    for j in range(rule.n_classes):
        if rule.prior[j] > 0:
            powers += exp(logits[j] - top)
            share += max(average[j], rule.log_floor)
    for j in range(rule.n_classes):
        if rule.prior[j] == 0:
            logits[j] = top + log(powers * max(average[j], rule.log_floor) / share)


cdef inline void soft_row(
    const Rule* rule, const double* profile, Present present, double* scores, double* work
) noexcept nogil:
    cdef Py_ssize_t v, j, place, model, n_models = rule.n_models
    cdef vec logits, scales
    gather_evidence(rule, profile, present, work)
    for v in range(vectors(rule.n_classes)):
        j = v * LANES
        logits, scales = load(rule.bias + j), load(rule.floor_scales + j)
        for place in range(present.count):
            model = nth(present, place)
            logits = add_source(rule, model, load(profile + model * rule.n_classes + j), scales, logits)
        logits = add_source(rule, n_models, load(work + AVERAGE * rule.stride + j), scales, logits)
        logits = add_vote(rule, n_models + 1, work, TEMPLATE_VOTE, scales, j, logits)
        logits = add_vote(rule, n_models + 2, work, TREE_VOTE, scales, j, logits)
        logits = add_vote(rule, n_models + 3, work, CONFUSION_VOTE, scales, j, logits)
        store(scores + j, logits + load(work + MATRIX_LOGITS * rule.stride + j))
    if present.models != NULL:
        add_absent(rule, present, work, scores)
    if rule.has_untrained:
        keep_untrained(rule, work + AVERAGE * rule.stride, scores)


cdef inline void soft_rows(const Rule* rule, const RowGroup* group) noexcept nogil:
    cdef Py_ssize_t row, width = rule.n_models * rule.n_classes
    for row in range(group.n_rows):
        soft_row(
            rule, group.profiles + row * width, group.present, group.scores + row * rule.stride, group.work
        )
