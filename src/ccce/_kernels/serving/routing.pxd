# The one path that every answer takes: convert and check rows, route those that lack models, score, link and
# write.

from libc.float cimport DBL_EPSILON
from libc.stdint cimport int32_t

from ccce._kernels.common.arena cimport CACHE_LINE, allocate
from ccce._kernels.common.simd cimport LANES, less_bits, load, prefetch, splat, store, store_first, vec, vmin
from ccce._kernels.common.sizes cimport round_up
from ccce._kernels.common.vector_math cimport largest, sigmoid, total, vectors, vexp
from ccce._kernels.serving.decision cimport Decision, decide
from ccce._kernels.serving.gaps cimport adapt, drop_models, find_present_for, lacks_all
from ccce._kernels.serving.handle cimport (
    ABSENT_MODEL, LABELS, MODEL_OUTPUTS, OK, OUT_OF_RANGE, PROFILES, SCORES, SUPPORTS, Handle, Job, Output,
)
from ccce._kernels.serving.raw_outputs cimport copy_as_doubles, output_width, place_lone
from ccce._kernels.serving.rule cimport COUNT_SHARES, RAW_SCORES, RowGroup, Rule
from ccce._kernels.serving.voter cimport Present

cdef struct Model:
    Handle handle
    Py_ssize_t group_rows
    double rounding  # how far a support may stray from [0, 1]
    Py_ssize_t n_rules  # the full rule, then the fallbacks in the order in which they are tried
    Rule* rules
    const Decision* decision
    const double* class_shares  # the answer without any model; NULL allows only the fallbacks' gaps


cdef inline void link(const Rule* rule, Output output, Py_ssize_t n_rows, vec* scores) noexcept nogil:
    cdef Py_ssize_t row, _row, v, n_classes = rule.n_classes, n_vectors = vectors(n_classes)
    cdef vec shift, sharpness = splat(1 if output == SUPPORTS else rule.sharpness)
    cdef double row_total
    if output == SCORES or (output == SUPPORTS and rule.supports == RAW_SCORES):
        return
    if rule.multilabel:
        for v in range(n_rows * n_vectors):
            scores[v] = sigmoid(scores[v])
        return
    if rule.supports == COUNT_SHARES and output != SUPPORTS:
        # One row's worth of doubt, spread evenly, keeps a pure cell from claiming certainty.
        for v in range(n_rows * n_vectors):
            scores[v] = scores[v] + splat(1.0 / n_classes)
    if rule.softmax:
        for row in range(n_rows):
            shift = splat(largest(<double*>(scores + row * n_vectors), n_classes))
            for v in range(row * n_vectors, (row + 1) * n_vectors):
                scores[v] = vmin(scores[v] - shift, splat(0))
        for v in range(n_rows * n_vectors):
            scores[v] = vexp(scores[v] * sharpness)
    for _row in range(n_rows):
        row_total = total(<double*>scores, n_classes)
        for v in range(n_vectors):
            scores[v] = scores[v] / splat(row_total) if row_total > 0 else splat(1.0 / n_classes)
        scores += n_vectors


cdef inline void write(
    const Model* model, const double* scores, Py_ssize_t first_row, Py_ssize_t n_rows, const Job* job,
    double* work,
) noexcept nogil:
    cdef Py_ssize_t row, j, n_classes = model.handle.n_classes, last = vectors(n_classes) - 1
    cdef double* out
    for row in range(first_row, first_row + n_rows):
        if job.output == LABELS:
            decide(model.decision, scores, row, <int32_t*>job.out, job.defers, work)
        elif job.single_out:
            for j in range(n_classes):
                (<float*>job.out)[row * n_classes + j] = <float>scores[j]
        else:
            out = <double*>job.out + row * n_classes
            for j in range(last):
                store(out + j * LANES, load(scores + j * LANES) + splat(0))  # the sum avoids a call to memcpy
            store_first(out + last * LANES, load(scores + last * LANES), n_classes - last * LANES)
        scores += (last + 1) * LANES


cdef inline void answer(
    const Model* model, const Rule* rule, const double* profiles, Present present, Py_ssize_t first_row,
    Py_ssize_t n_rows, const Job* job, double* scores,
) noexcept nogil:
    cdef double* work = scores + n_rows * rule.stride
    cdef RowGroup group = RowGroup(profiles, n_rows, job.output, scores, work, present)
    if job.output == SUPPORTS:
        rule.score_for_supports(rule, &group)
    else:
        rule.score(rule, &group)
    link(rule, job.output, n_rows, <vec*>scores)
    write(model, scores, first_row, n_rows, job, work)


cdef inline void place_outputs(
    const Handle* handle, const Job* job, Py_ssize_t row, double* raw
) noexcept nogil:
    cdef Py_ssize_t model, width, start = row * handle.n_outputs
    for model in range(handle.n_models):
        width = output_width(handle.conversions, model)
        copy_as_doubles(job.profiles, job.single_profiles, start, width, raw)
        if handle.conversions.inputs[model].lone:
            place_lone(handle.conversions.inputs + model, raw[0], handle.n_classes, raw)
        start += width
        raw += handle.n_classes


cdef inline void copy_profiles(
    const Handle* handle, const Job* job, Py_ssize_t first, Py_ssize_t n_rows, double* copy, double* work
) noexcept nogil:
    """Some of the job's rows as probabilities in float64, with a vector of zeros after them."""
    cdef Py_ssize_t row, width = handle.n_models * handle.n_classes
    if job.form == MODEL_OUTPUTS:
        for row in range(n_rows):
            place_outputs(handle, job, first + row, copy + row * width)
    else:
        copy_as_doubles(job.profiles, job.single_profiles, first * width, n_rows * width, copy)
    store(copy + n_rows * width, splat(0))
    if job.form != PROFILES and handle.conversions.n_converted:
        handle.conversions.convert(handle.conversions, copy, n_rows, work)


cdef inline bint all_in_range(
    const double* values, Py_ssize_t count, const char* upcoming, bint single
) noexcept nogil:
    """Whether the values, and any others in their last vector, lie in [0, 1]. Prefetches the next group."""
    cdef Py_ssize_t v
    cdef vec x, below_zero = splat(-5e-324), above_one = splat(1 + DBL_EPSILON)  # the next doubles
    for v in range(vectors(count)):
        prefetch(upcoming + v * LANES * (4 if single else 8))
        x = load(values + v * LANES)
        if less_bits(below_zero, x) & less_bits(x, above_one) != (1 << LANES) - 1:
            return False
    return True


cdef inline int route(
    const Model* model, double* profile, Py_ssize_t row, const Job* job, double* spare, double* scores
) noexcept nogil:
    """Answers a row that may have rounding errors or lack models, by the first fallback that it suits."""
    cdef Py_ssize_t k
    cdef int32_t* models = <int32_t*>(spare + model.handle.n_models)
    cdef const Rule* rule = model.rules
    cdef Rule adapted
    cdef Present present = find_present_for(rule, profile, model.rounding, models)
    if present.count < 0:
        return OUT_OF_RANGE
    if present.count == 0 and model.class_shares != NULL:
        write(model, model.class_shares, row, 1, job, scores)
        return OK
    for k in range(1, model.n_rules):
        if lacks_all(profile, model.rules + k):
            rule = model.rules + k
            drop_models(profile, rule)
            present = find_present_for(rule, profile, 0, models)
            break
    if present.models != NULL:
        if model.class_shares == NULL:
            return ABSENT_MODEL
        adapted = rule[0]
        rule = &adapted
        adapt(&adapted, profile, present, spare)
    answer(model, rule, profile, present, row, 1, job, scores)
    return OK


cdef inline Py_ssize_t copy_size(const Model* model) noexcept nogil:
    cdef Py_ssize_t n_values = model.group_rows * model.handle.n_models * model.handle.n_classes
    return round_up(n_values + LANES, CACHE_LINE // sizeof(double))


cdef inline Py_ssize_t gaps_size(const Model* model) noexcept nogil:
    """Room for a weight and a number for each model."""
    return round_up(2 * model.handle.n_models, CACHE_LINE // sizeof(double))


cdef inline int score(const Handle* handle, Job* job, void* work) noexcept nogil:
    cdef const Model* model = <const Model*>handle
    cdef Py_ssize_t first = 0, n_rows, row, width = handle.n_models * handle.n_classes
    cdef size_t arena = <size_t>work
    cdef double* copy = <double*>allocate(&arena, copy_size(model) * sizeof(double))
    cdef double* spare = <double*>allocate(&arena, gaps_size(model) * sizeof(double))
    cdef double* scores = <double*>arena
    cdef const double* profiles
    cdef const char* upcoming
    cdef int status
    cdef bint needs_copy = job.single_profiles or job.form != PROFILES
    cdef Py_ssize_t row_bytes = handle.n_outputs if job.form == MODEL_OUTPUTS else width
    row_bytes *= sizeof(float) if job.single_profiles else sizeof(double)
    while first < job.n_rows:
        n_rows = min(model.group_rows, job.n_rows - first)
        if needs_copy or (job.n_rows - first - n_rows) * width < LANES:
            copy_profiles(handle, job, first, n_rows, copy, scores)
            profiles = copy
        else:
            profiles = <const double*>job.profiles + first * width
        upcoming = <const char*>job.profiles + (first + n_rows) * row_bytes
        if all_in_range(profiles, n_rows * width, upcoming, job.single_profiles):
            answer(model, model.rules, profiles, Present(NULL, handle.n_models), first, n_rows, job, scores)
        else:
            if profiles != copy:
                copy_profiles(handle, job, first, n_rows, copy, scores)
            for row in range(n_rows):
                status = route(model, copy + row * width, first + row, job, spare, scores)
                if status != OK:
                    job.failed_row = first + row
                    return status
        first += n_rows
    return OK
