"""Turns logits and scores into probabilities, for fits and for scoring alike.

The logits of all models and rows are gathered side by side, so that the exponentials fill every lane however
few the classes are. `vmin` and `vmax` return their second operand where either is NaN, and each is ordered to
let a NaN through: it marks its model as absent.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy

from ccce._kernels.common.simd cimport (
    LANES, less_bits, load, lowest_bit, reduce_max, splat, store, store_first, vec, vmax, vmin, where_less,
)
from ccce._kernels.common.sizes cimport ceil_div, check_shapes
from ccce._kernels.common.vector_math cimport first_lanes, sigmoid, total, vectors, vexp
from ccce._kernels.serving.layout_arrays cimport address
from ccce._kernels.serving.raw_outputs cimport (
    LABEL, LOGIT, PROBA, SCORE, SEGMENTS, Conversions, ModelInput, Segments,
)

import numpy as np


cdef enum:
    LEAST_EXPONENT = -600  # where `vexp` stops; a class so far behind gets exactly 0
    GROUP_VALUES = 512  # rows are converted in groups that stay in the first-level cache

cdef double HUGE_LOGIT = 1e300  # stands for infinity, whose differences would be NaN

KINDS = {"proba": PROBA, "logit": LOGIT, "score": SCORE, "label": LABEL}
n_segments = SEGMENTS


cdef inline double mapped(const Segments* segments, double score) noexcept nogil:
    """The score's logit. It is compared with all the segments' ends at once."""
    cdef unsigned before_end = 1 << (SEGMENTS - 1)
    cdef Py_ssize_t v
    for v in range(SEGMENTS // LANES):
        before_end |= less_bits(splat(score), load(segments.ends + v * LANES)) << (v * LANES)
    cdef int k = lowest_bit(before_end)
    cdef double climbed = (score - segments.starts[k]) * segments.inverse_widths[k]
    climbed = 0 if climbed < 0 else climbed
    return segments.levels[k] + segments.rises[k] * (1 if climbed > 1 else climbed)


cdef inline void map_scores(const ModelInput* input, Py_ssize_t n_classes, double* scores) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n_classes):
        scores[j] = mapped(input.segments, scores[j]) + input.bias[j]


cdef inline vec bounded(vec logits) noexcept nogil:
    return vmax(splat(-HUGE_LOGIT), vmin(splat(HUGE_LOGIT), logits))


cdef inline void gather_logits(const double* raw, Py_ssize_t n_classes, double* logits) noexcept nogil:
    """A model's logits less the largest of them. It may write one vector past their end."""
    cdef Py_ssize_t v
    cdef vec values, top = splat(-HUGE_LOGIT)
    for v in range(vectors(n_classes)):
        values = bounded(load(raw + v * LANES))
        store(logits + v * LANES, values)
        top = vmax(first_lanes(values, n_classes - v * LANES, -HUGE_LOGIT), top)
    top = splat(reduce_max(top))
    for v in range(vectors(n_classes)):
        store(logits + v * LANES, load(logits + v * LANES) - top)


cdef inline double log_odds(const ModelInput* input, const double* raw) noexcept nogil:
    """With two classes, those of the second."""
    if input.kind == LOGIT:
        return raw[1] - raw[0] if raw[1] != raw[0] else 0  # equal infinities tie
    cdef double odds = input.bias[1] - input.bias[0] + mapped(input.segments, raw[1])
    return odds if input.lone else odds - mapped(input.segments, raw[0])


cdef inline vec power(vec logits) noexcept nogil:
    """For logits of at most 0. Adding them times 0 brings back a NaN that `vexp` would clamp away."""
    return where_less(logits, splat(LEAST_EXPONENT), splat(0), vexp(logits) + logits * splat(0))


cdef inline bint is_converted(const ModelInput* input) noexcept nogil:
    return input.kind == LOGIT or input.kind == SCORE


cdef inline void convert_pairs(
    const Conversions* conversions, double* profiles, Py_ssize_t n_rows, double* work
) noexcept nogil:
    """Two classes need one exponential a model."""
    cdef Py_ssize_t row, model, v, n_models = conversions.n_models, count = 0
    cdef Py_ssize_t n_vectors = vectors(n_rows * conversions.n_converted)
    cdef double* second = work + n_vectors * LANES
    cdef vec odds, lesser, greater
    store(work + (n_vectors - 1) * LANES, splat(0))
    for row in range(n_rows):
        for model in range(n_models):
            if is_converted(conversions.inputs + model):
                work[count] = log_odds(conversions.inputs + model, profiles + 2 * (row * n_models + model))
                count += 1
    for v in range(n_vectors):
        odds = load(work + v * LANES)
        lesser = power(vmin(odds, -odds))
        greater = splat(1) / (splat(1) + lesser)
        lesser = lesser * greater
        store(work + v * LANES, where_less(odds, splat(0), greater, lesser))
        store(second + v * LANES, where_less(odds, splat(0), lesser, greater))
    count = 0
    for row in range(n_rows):
        for model in range(n_models):
            if is_converted(conversions.inputs + model):
                profiles[2 * (row * n_models + model)] = work[count]
                profiles[2 * (row * n_models + model) + 1] = second[count]
                count += 1


cdef inline void normalise(const double* powers, Py_ssize_t n_classes, double* supports) noexcept nogil:
    cdef Py_ssize_t v, last = vectors(n_classes) - 1
    cdef vec scale = splat(1 / total(powers, n_classes))
    for v in range(last):
        store(supports + v * LANES, load(powers + v * LANES) * scale)
    store_first(supports + last * LANES, load(powers + last * LANES) * scale, n_classes - last * LANES)


cdef inline void convert_labels(
    const Conversions* conversions, double* profiles, Py_ssize_t n_rows
) noexcept nogil:
    cdef Py_ssize_t _row, model, v, n_labels = conversions.n_classes
    cdef vec logits
    for _row in range(n_rows):
        for model in range(conversions.n_models):
            if conversions.inputs[model].kind == SCORE:
                map_scores(conversions.inputs + model, n_labels, profiles)
            for v in range(vectors(n_labels) if is_converted(conversions.inputs + model) else 0):
                logits = bounded(load(profiles + v * LANES))
                store_first(
                    profiles + v * LANES, sigmoid(logits) + logits * splat(0),
                    min(<Py_ssize_t>LANES, n_labels - v * LANES),
                )
            profiles += n_labels


cdef void convert(
    const Conversions* conversions, double* profiles, Py_ssize_t n_rows, double* work
) noexcept nogil:
    cdef Py_ssize_t row, model, v, n_models = conversions.n_models, n_classes = conversions.n_classes
    cdef double* logits = work
    cdef double* scores
    if conversions.multilabel:
        convert_labels(conversions, profiles, n_rows)
        return
    if n_classes == 2:
        convert_pairs(conversions, profiles, n_rows, work)
        return
    for row in range(n_rows):
        for model in range(n_models):
            if conversions.inputs[model].kind == SCORE:
                scores = profiles + (row * n_models + model) * n_classes
                map_scores(conversions.inputs + model, n_classes, scores)
    for row in range(n_rows):
        for model in range(n_models):
            if is_converted(conversions.inputs + model):
                gather_logits(profiles + (row * n_models + model) * n_classes, n_classes, logits)
                logits += n_classes
    store(logits, splat(0))
    for v in range(vectors(logits - work)):
        store(work + v * LANES, power(load(work + v * LANES)))
    for row in range(n_rows):
        for model in range(n_models):
            if is_converted(conversions.inputs + model):
                normalise(work, n_classes, profiles + (row * n_models + model) * n_classes)
                work += n_classes


@cython.final
@cython.auto_pickle(False)
cdef class Converter:
    """Holds each model's (kind, lone, lone_class, layout), where only a score has a layout."""

    cdef Conversions conversions
    cdef list models

    def __cinit__(self, list models not None, Py_ssize_t n_classes, bint multilabel):
        cdef ModelInput* input
        check_shapes(len(models) > 0 and n_classes > 0, "models and classes")
        self.models = models
        self.conversions.inputs = input = <ModelInput*>PyMem_Calloc(len(models), sizeof(ModelInput))
        if input == NULL:
            raise MemoryError
        self.conversions.n_models, self.conversions.n_classes = len(models), n_classes
        self.conversions.convert, self.conversions.multilabel = convert, multilabel
        for kind, input.lone, input.lone_class, layout in models:
            input.kind = KINDS[kind]
            check_shapes(
                0 <= input.lone_class <= 1 and (not input.lone or input.kind == LABEL or n_classes == 2),
                "lone values and classes",
            )
            if input.kind == SCORE:
                input.segments = <Segments*>address(layout, "segments", "float64", 5 * SEGMENTS)
                input.bias = <double*>address(layout, "bias", "float64", n_classes)
            self.conversions.n_converted += is_converted(input)
            input += 1

    def __dealloc__(self):
        PyMem_Free(<void*>self.conversions.inputs)

    @property
    def handle(self):
        return <size_t>&self.conversions

    def convert(self, double[:, :, ::1] profiles not None):
        """Turns raw profiles into probabilities, in place."""
        cdef Py_ssize_t n_rows, first = 0, width = profiles.shape[1] * profiles.shape[2]
        check_shapes(
            (profiles.shape[1], profiles.shape[2]) == (self.conversions.n_models, self.conversions.n_classes),
            "profiles and conversions",
        )
        cdef Py_ssize_t group_rows = ceil_div(GROUP_VALUES, width), size = group_rows * width + 2 * LANES
        # A copy that may be read past its end, and the work.
        cdef double[:, ::1] buffers = np.zeros((2, size))
        with nogil:
            while first < profiles.shape[0] and self.conversions.n_converted:
                n_rows = min(group_rows, profiles.shape[0] - first)
                memcpy(&buffers[0, 0], &profiles[first, 0, 0], n_rows * width * sizeof(double))
                self.conversions.convert(&self.conversions, &buffers[0, 0], n_rows, &buffers[1, 0])
                memcpy(&profiles[first, 0, 0], &buffers[0, 0], n_rows * width * sizeof(double))
                first += n_rows
