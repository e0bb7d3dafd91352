# MultiLabelPool's logits, with labels in lanes. Any one value may be absent. Arrays by label are padded with
# zeros to whole vectors.

from ccce._kernels.common.simd cimport LANES, load, splat, store, vec, vsqrt, where_less
from ccce._kernels.common.vector_math cimport first_lanes, multiply, vectors, vlog
from ccce._kernels.serving.rule cimport RowGroup, Rule


cdef inline vec where_present(vec value, vec yes, vec no) noexcept nogil:
    return where_less(value, splat(2), yes, no)  # NaN is below nothing


cdef inline vec soft_logit(const Rule* rule, vec support) noexcept nogil:
    return vlog((support + splat(rule.logit_floor)) / (splat(1 + rule.logit_floor) - support))


cdef inline vec supports_of(const Rule* rule, const double* profile, Py_ssize_t first) noexcept nogil:
    return first_lanes(load(profile + first), rule.n_classes - first, 0)


cdef inline void pool_labels(
    const Rule* rule, const double* profile, bint has_gaps, double* scores, double* roots
) noexcept nogil:
    """Each label's logit from its own supports, and the square root of their mean."""
    cdef Py_ssize_t v, model, first, place, n_labels = rule.n_classes
    cdef vec value, total, count, filler, mean, logit
    for v in range(vectors(n_labels)):
        first, total, count = v * LANES, splat(0), splat(0)
        for model in range(rule.n_models):
            value = supports_of(rule, profile + model * n_labels, first)
            total += where_present(value, value, splat(0)) if has_gaps else value
            count += where_present(value, splat(1), splat(0)) if has_gaps else splat(1)
        filler = (total + load(rule.prior + first)) / (count + splat(1))
        mean = where_less(splat(0), count, total / count, filler) if has_gaps else total / count
        logit = load(rule.bias + first)
        for model in range(rule.n_models):
            value, place = supports_of(rule, profile + model * n_labels, first), model * rule.stride + first
            if has_gaps:
                if rule.absence != NULL:
                    logit += where_present(value, splat(0), load(rule.absence + model * n_labels + first))
                value = where_present(value, value, filler)
            logit += load(rule.logit_weights + place) * soft_logit(rule, value)
            logit += load(rule.support_weights + place) * value
        logit += load(rule.logit_weights + rule.n_models * rule.stride + first) * soft_logit(rule, mean)
        store(scores + first, logit)
        store(roots + first, vsqrt(mean))


cdef inline void multilabel_rows(const Rule* rule, const RowGroup* group) noexcept nogil:
    """Its work is three arrays of the scores' size."""
    cdef Py_ssize_t row, v, n_rows = group.n_rows, stride = rule.stride, context_stride = stride
    cdef const double* profile = group.profiles
    cdef double* roots = group.work
    cdef double* context = roots
    cdef double* terms = roots + 2 * n_rows * stride
    for row in range(n_rows):
        if group.present.models == NULL:
            pool_labels(rule, profile, False, group.scores + row * stride, roots + row * stride)
        else:
            pool_labels(rule, profile, True, group.scores + row * stride, roots + row * stride)
        profile += rule.n_models * rule.n_classes
    if rule.axes != NULL:
        context, context_stride = roots + n_rows * stride, vectors(rule.n_context) * LANES
        multiply(roots, stride, n_rows, rule.n_classes, rule.axes, context_stride, context)
    multiply(context, context_stride, n_rows, rule.n_context, rule.context_weights, stride, terms)
    for v in range(n_rows * stride // LANES):
        store(group.scores + v * LANES, load(group.scores + v * LANES) + load(terms + v * LANES))
