# Rules that compare a profile with templates. Templates lie in lanes: (block, profile value, 2 · LANES).

from ccce._kernels.common.simd cimport (
    LANES, load, load_first, reduce_add, splat, store, vec, vmax, vmin, vsqrt,
)
from ccce._kernels.common.sizes cimport ceil_div
from ccce._kernels.common.vector_math cimport argmax, first_lanes, total, vectors, vlog
from ccce._kernels.serving.pool_rules cimport copy_scores
from ccce._kernels.serving.rule cimport (
    ABSOLUTE, EUCLIDEAN, ROW_TILE, SQUARED, SYMMETRIC_DIFFERENCE, RowGroup, Rule, Similarity,
)
from ccce._kernels.serving.voter cimport nth

cdef enum:
    SAFE_BELIEFS = 16  # beliefs exceed 1e-12, so this many multiply without underflow and share one log
    GAP_SUMS = 4  # independent sums, which hide the latency of adding to one

cdef extern from * nogil:
    const double LEAST_DOUBT "1e-12"  # keeps a lone template, whose φ is 1, from 0 / 0


cdef inline vec add_gap(vec sums, vec a, vec b, Similarity similarity) noexcept nogil:
    if similarity == ABSOLUTE:
        return sums + vmax(a - b, b - a)
    if similarity == SYMMETRIC_DIFFERENCE:
        return sums + vmax(vmin(a, splat(1) - b), vmin(splat(1) - a, b))
    return sums + (a - b) * (a - b)


cdef inline void gap_tile(
    const double** rows, const vec* block, Py_ssize_t count, Similarity similarity,
    double* out, Py_ssize_t stride,
) noexcept nogil:
    cdef vec sums[2 * ROW_TILE]
    cdef Py_ssize_t k, r
    for r in range(2 * ROW_TILE):
        sums[r] = splat(0)
    for k in range(count):
        for r in range(ROW_TILE):
            sums[2 * r] = add_gap(sums[2 * r], splat(rows[r][k]), block[2 * k], similarity)
            sums[2 * r + 1] = add_gap(sums[2 * r + 1], splat(rows[r][k]), block[2 * k + 1], similarity)
    for r in range(ROW_TILE):
        store(out + r * stride, -sums[2 * r])
        store(out + r * stride + LANES, -sums[2 * r + 1])


cdef inline void negative_gaps(
    const Rule* rule, const double* profiles, Py_ssize_t n_rows, Py_ssize_t first, Py_ssize_t count,
    double* out,
) noexcept nogil:
    """Minus each template's summed gap over `count` profile values. `out` has room for whole row tiles."""
    cdef Py_ssize_t pair, start, tile, row, r
    cdef Py_ssize_t stride = rule.template_stride, width = rule.n_models * rule.n_classes
    cdef const double* rows[ROW_TILE]
    cdef const vec* block
    for pair in range(vectors(stride) // 2):
        start = 2 * LANES * pair
        block = <const vec*>(rule.templates + start * width) + 2 * first
        for tile in range(ceil_div(n_rows, ROW_TILE)):
            row = tile * ROW_TILE
            # A short tile repeats its last row: one row alone would wait on FMA latency just as long.
            for r in range(ROW_TILE):
                rows[r] = profiles + min(row + r, n_rows - 1) * width + first
            if rule.similarity == ABSOLUTE:
                gap_tile(rows, block, count, ABSOLUTE, out + row * stride + start, stride)
            elif rule.similarity == SYMMETRIC_DIFFERENCE:
                gap_tile(rows, block, count, SYMMETRIC_DIFFERENCE, out + row * stride + start, stride)
            else:
                gap_tile(rows, block, count, SQUARED, out + row * stride + start, stride)


cdef inline double flat_gap(
    const double* profile, const vec* template, Py_ssize_t width, Similarity similarity
) noexcept nogil:
    cdef Py_ssize_t run, v, k, last = vectors(width) - 1
    cdef vec sums[GAP_SUMS]
    for k in range(GAP_SUMS):
        sums[k] = splat(0)
    for run in range(last // GAP_SUMS):
        for k in range(GAP_SUMS):
            v = run * GAP_SUMS + k
            sums[k] = add_gap(sums[k], load(profile + v * LANES), template[v], similarity)
    for v in range(last - last % GAP_SUMS, last):
        sums[0] = add_gap(sums[0], load(profile + v * LANES), template[v], similarity)
    cdef vec tail = load_first(profile + last * LANES, width - last * LANES)
    sums[1] = add_gap(sums[1], tail, template[last], similarity)
    return reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3]))


cdef inline void negative_flat_gaps(const Rule* rule, const RowGroup* group) noexcept nogil:
    """With the profile's values in the lanes, which a few templates would leave idle."""
    cdef Py_ssize_t row, j, width = rule.n_models * rule.n_classes
    cdef const double* profile
    cdef const vec* template
    cdef double* out
    for row in range(group.n_rows):
        profile, out = group.profiles + row * width, group.work + row * rule.template_stride
        for j in range(vectors(rule.template_stride)):
            store(out + j * LANES, splat(0))
        for j in range(rule.n_templates):
            template = <const vec*>rule.flat_templates + j * vectors(width)
            if rule.similarity == ABSOLUTE:
                out[j] = -flat_gap(profile, template, width, ABSOLUTE)
            elif rule.similarity == SYMMETRIC_DIFFERENCE:
                out[j] = -flat_gap(profile, template, width, SYMMETRIC_DIFFERENCE)
            else:
                out[j] = -flat_gap(profile, template, width, SQUARED)


cdef inline void compare_present(const Rule* rule, const RowGroup* group) noexcept nogil:
    """`negative_gaps` of whole profiles, into the group's work. An absent model counts as the mean."""
    cdef Py_ssize_t v, place, first, n_classes = rule.n_classes
    cdef double* out = group.work
    cdef double* own = out + ROW_TILE * rule.template_stride
    cdef vec scale = splat(<double>rule.n_models / group.present.count)
    if group.present.models == NULL:
        if rule.flat_templates != NULL:
            negative_flat_gaps(rule, group)
        else:
            negative_gaps(rule, group.profiles, group.n_rows, 0, rule.n_models * n_classes, out)
        return
    for v in range(vectors(rule.template_stride)):
        store(out + v * LANES, splat(0))
    for place in range(group.present.count):
        first = group.present.models[place] * n_classes
        negative_gaps(rule, group.profiles, 1, first, n_classes, own)
        for v in range(vectors(rule.template_stride)):
            store(out + v * LANES, load(out + v * LANES) + scale * load(own + v * LANES))


cdef inline void similarities(const Rule* rule, const RowGroup* group) noexcept nogil:
    """Into the group's work."""
    cdef Py_ssize_t v, width = rule.n_models * rule.n_classes, n_rows = group.n_rows
    cdef double* out = group.work
    cdef vec gaps
    compare_present(rule, group)
    for v in range(vectors(n_rows * rule.template_stride)):
        gaps = -load(out + v * LANES)
        if rule.similarity == EUCLIDEAN:
            gaps = vsqrt(gaps)
        store(out + v * LANES, splat(1) - gaps * splat(1.0 / width))


cdef inline void place_by_class(
    const Rule* rule, const double* by_template, Py_ssize_t n_rows, double no_template, double* scores
) noexcept nogil:
    cdef Py_ssize_t _row, j
    for _row in range(n_rows):
        if rule.n_templates == rule.n_classes:
            copy_scores(rule, by_template, scores)
        else:
            for j in range(rule.stride):
                scores[j] = no_template
            for j in range(rule.n_templates):
                scores[rule.template_classes[j]] = by_template[j]
        by_template += rule.template_stride
        scores += rule.stride


cdef inline void nearest_rows(const Rule* rule, const RowGroup* group) noexcept nogil:
    cdef Py_ssize_t row, nearest
    compare_present(rule, group)
    for row in range(group.n_rows):
        nearest = argmax(group.work + row * rule.template_stride, rule.n_templates)
        copy_scores(rule, rule.counts + nearest * rule.n_classes, group.scores + row * rule.stride)


cdef inline void multiply_beliefs(Py_ssize_t n_templates, vec* gaps, vec* products) noexcept nogil:
    """With φ the normalised proximities and D = Π(1 − φ), one model's belief is φD / ((1 − φ)² + φD)."""
    cdef Py_ssize_t v
    cdef vec scale, belief, doubt, doubts = splat(1)
    cdef double lanes[LANES]
    cdef double all_doubts = 1
    for v in range(vectors(n_templates)):
        gaps[v] = first_lanes(splat(1) / (splat(1) - gaps[v]), n_templates - v * LANES, 0)
    scale = splat(1 / total(<double*>gaps, n_templates))
    for v in range(vectors(n_templates)):
        gaps[v] = gaps[v] * scale
        doubts = doubts * vmax(splat(1) - gaps[v], splat(LEAST_DOUBT))
    store(lanes, doubts)
    for v in range(LANES):
        all_doubts *= lanes[v]
    for v in range(vectors(n_templates)):
        doubt = splat(1) - gaps[v]
        belief = gaps[v] * splat(all_doubts)
        products[v] = products[v] * (belief / (doubt * doubt + belief))


cdef inline void log_beliefs(
    const Rule* rule, const RowGroup* group, double* logs, double* products, double* gaps
) noexcept nogil:
    cdef Py_ssize_t v, run, place, first, row, stride = rule.template_stride, n_rows = group.n_rows
    for v in range(vectors(n_rows * stride)):
        store(logs + v * LANES, splat(0))
    for run in range(ceil_div(group.present.count, SAFE_BELIEFS)):
        for v in range(vectors(n_rows * stride)):
            store(products + v * LANES, splat(1))
        for place in range(run * SAFE_BELIEFS, min((run + 1) * SAFE_BELIEFS, group.present.count)):
            first = nth(group.present, place) * rule.n_classes
            negative_gaps(rule, group.profiles, n_rows, first, rule.n_classes, gaps)
            for row in range(n_rows):
                multiply_beliefs(
                    rule.n_templates, <vec*>(gaps + row * stride), <vec*>(products + row * stride)
                )
        for v in range(vectors(n_rows * stride)):
            store(logs + v * LANES, load(logs + v * LANES) + vlog(load(products + v * LANES)))
