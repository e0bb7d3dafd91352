# SoftCCCE's pool: each model, their average and two votes add w·log(q + floor) + v·q to a class's logit.

from libc.math cimport INFINITY, exp, log

from ccce._kernels.common.simd cimport LANES, load, splat, store, vec
from ccce._kernels.common.vector_math cimport vectors, vlog
from ccce._kernels.serving.rule cimport Rule


cdef inline vec add_source(const Rule* rule, Py_ssize_t source, vec supports, vec logits) noexcept nogil:
    logits = logits + splat(rule.linear_weights[source]) * supports
    return logits + splat(rule.weights[source]) * vlog(supports + splat(rule.floors[source]))


cdef inline void keep_untrained(const Rule* rule, const double* average, double* logits) noexcept nogil:
    """Gives each class that had no training row the share that it has in the models' average."""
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
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    cdef Py_ssize_t v, model, vote, n_models = rule.n_models, stride = rule.stride
    cdef double* votes = work + stride
    cdef vec logits, supports, sums
    if rule.has_votes:
        rule.voter.cast(rule.voter, profile, votes, stride, votes + 2 * stride)
    for v in range(vectors(rule.n_classes)):
        logits = load(rule.bias + v * LANES)
        sums = splat(0)
        for model in range(n_models):
            supports = load(profile + model * rule.n_classes + v * LANES)
            sums = sums + supports
            logits = add_source(rule, model, supports, logits)
        store(work + v * LANES, sums * splat(1.0 / n_models))
        for vote in range(3 if rule.has_votes else 1):
            logits = add_source(rule, n_models + vote, load(work + vote * stride + v * LANES), logits)
        store(scores + v * LANES, logits)
    if rule.has_untrained:
        keep_untrained(rule, work, scores)
