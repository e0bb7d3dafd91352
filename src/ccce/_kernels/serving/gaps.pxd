# Rows that lack models: finds those that answered, and fits a rule to them.

from libc.math cimport NAN, isnan
from libc.stdint cimport int32_t
from libc.string cimport memmove

from ccce._kernels.common.simd cimport LANES, less_bits, load, splat, vec
from ccce._kernels.common.vector_math cimport first_lanes, vectors
from ccce._kernels.serving.raw_outputs cimport fill
from ccce._kernels.serving.rule cimport LEAVE, SKIP_KEEPING_MEAN, SKIP_KEEPING_SUM, TIE, Rule
from ccce._kernels.serving.voter cimport Present


cdef inline bint clip(double* values, Py_ssize_t count, double rounding) noexcept nogil:
    """Clips rounding errors to [0, 1], and says whether that was all that lay outside. NaN stays."""
    cdef Py_ssize_t v, last = vectors(count) - 1
    cdef unsigned outside = 0
    cdef vec x
    for v in range(last + 1):
        x = load(values + v * LANES)
        x = first_lanes(x, count - v * LANES, 0) if v == last else x
        outside |= less_bits(x, splat(0)) | less_bits(splat(1), x)
    if outside:
        for v in range(count):
            if values[v] < -rounding or values[v] > 1 + rounding:
                return False
            values[v] = 0 if values[v] < 0 else 1 if values[v] > 1 else values[v]
    return True


cdef inline Present find_present(
    double* profile, Py_ssize_t n_models, Py_ssize_t n_classes, double rounding, int32_t* models
) noexcept nogil:
    """Clips the models that answered; the count is -1 if that was not enough.

    A model with any NaN is absent. Afterwards, its first value says so.
    """
    cdef Py_ssize_t model, place, j, n_candidates = 0, count = 0
    cdef double total
    for model in range(n_models):
        models[n_candidates] = <int32_t>model
        n_candidates += not isnan(profile[model * n_classes])
    for place in range(n_candidates):
        model, total = models[place], 0
        if not clip(profile + model * n_classes, n_classes, rounding):
            return Present(models, -1)
        for j in range(1, n_classes):
            total += profile[model * n_classes + j]
        if isnan(total):
            profile[model * n_classes] = NAN
        else:
            models[count] = <int32_t>model
            count += 1
    if count == n_models:
        models = NULL
    return Present(models, count)


cdef inline bint all_absent(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        if not isnan(values[j]):
            return False
    return True


cdef inline Present find_present_for(
    const Rule* rule, double* profile, double rounding, int32_t* models
) noexcept nogil:
    """With several labels, a model is present if it has any value, and `models` only says that one lacks."""
    cdef Py_ssize_t model, j, count = 0, width = rule.n_models * rule.n_classes
    cdef bint has_gaps = False
    if not rule.multilabel:
        return find_present(profile, rule.n_models, rule.n_classes, rounding, models)
    if not clip(profile, width, rounding):
        return Present(models, -1)
    for model in range(rule.n_models):
        count += not all_absent(profile + model * rule.n_classes, rule.n_classes)
    for j in range(width):
        has_gaps |= isnan(profile[j]) != 0
    if not has_gaps:
        models = NULL
    return Present(models, count)


cdef inline bint lacks_all(const double* profile, const Rule* fallback) noexcept nogil:
    cdef Py_ssize_t k, n_classes = fallback.n_classes
    for k in range(fallback.n_without):
        if not all_absent(profile + fallback.without[k] * n_classes, n_classes if fallback.multilabel else 1):
            return False
    return True


cdef inline void drop_models(double* profile, const Rule* fallback) noexcept nogil:
    cdef Py_ssize_t k, model, n_after, n_classes = fallback.n_classes
    for k in range(fallback.n_without):
        model = fallback.without[k] - k
        n_after = fallback.n_models + fallback.n_without - k - model - 1
        memmove(
            profile + model * n_classes, profile + (model + 1) * n_classes,
            n_after * n_classes * sizeof(double),
        )


cdef inline void adapt(Rule* rule, double* profile, Present present, double* weights) noexcept nogil:
    """Changes a copy of the rule, and the profile, as its `gaps` says. `weights` is room for its new ones."""
    cdef Py_ssize_t place, model, j, n_classes = rule.n_classes
    if rule.gaps == LEAVE:
        return
    if rule.gaps == TIE:
        for model in range(rule.n_models):
            weights[model] = not isnan(profile[model * n_classes])
            if not weights[model]:
                fill(profile + model * n_classes, n_classes, 0)
    else:
        for place in range(present.count):
            for j in range(n_classes):
                profile[place * n_classes + j] = profile[present.models[place] * n_classes + j]
        if rule.weights != NULL:
            present_weights(rule, present, weights)
        rule.n_models = present.count
    rule.weights = weights


cdef inline void present_weights(const Rule* rule, Present present, double* weights) noexcept nogil:
    """Where none of the present models has a weight, they count alike."""
    cdef Py_ssize_t k
    cdef double kept = 0, wanted = 0
    for k in range(present.count):
        weights[k] = rule.weights[present.models[k]]
        kept += abs(weights[k])
    if kept == 0:
        fill(weights, present.count, 1)
        kept = present.count
    if rule.gaps == SKIP_KEEPING_SUM or rule.gaps == SKIP_KEEPING_MEAN:
        for k in range(rule.n_models):
            wanted += rule.weights[k]
        if rule.gaps == SKIP_KEEPING_MEAN:
            wanted = wanted * present.count / rule.n_models
        for k in range(present.count):
            weights[k] = weights[k] / kept * wanted  # wanted / kept could overflow
