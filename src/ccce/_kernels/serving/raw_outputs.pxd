# What the other kernels know of a model's raw outputs, which conversion.pyx turns into probabilities.
#
# A *raw profile* has a profile's shape and each model's own kind of values. A lone probability p of class 1
# stands there as (1 - p, p), a lone logit or score s as (0, s), and a label as a one-hot row.
from libc.math cimport NAN, isnan
from libc.string cimport memcpy


cdef enum Kind:
    PROBA
    LOGIT
    SCORE
    LABEL

cdef enum:
    SEGMENTS = 16  # of a map from scores to logits: whole vectors on every CPU

cdef struct Segments:
    double starts[SEGMENTS]
    double ends[SEGMENTS]
    double inverse_widths[SEGMENTS]
    double levels[SEGMENTS]  # the logit at the start
    double rises[SEGMENTS]

cdef struct ModelInput:
    Kind kind
    bint lone  # it was fitted with one value a row
    Py_ssize_t lone_class
    const Segments* segments  # for scores only, like the bias
    const double* bias

cdef struct Conversions:
    Py_ssize_t n_models, n_classes
    bint multilabel  # each value is a label's own, and is converted alone
    Py_ssize_t n_converted  # the models whose kind is LOGIT or SCORE
    const ModelInput* inputs
    # In place. `profiles` may be read one vector past its end, and `work` has room for it and two vectors
    # more.
    void (*convert)(
        const Conversions* conversions, double* profiles, Py_ssize_t n_rows, double* work
    ) noexcept nogil


cdef inline Py_ssize_t output_width(const Conversions* conversions, Py_ssize_t model) noexcept nogil:
    return 1 if conversions.inputs[model].lone else conversions.n_classes


cdef inline void fill(double* values, Py_ssize_t count, double value) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        values[j] = value


cdef inline void place_lone(
    const ModelInput* input, double value, Py_ssize_t n_classes, double* raw
) noexcept nogil:
    """One value as a model's part of a raw profile. A label is given as its class's index."""
    if input.kind != LABEL:
        raw[input.lone_class] = value
        raw[1 - input.lone_class] = 1 - value if input.kind == PROBA else 0
    elif 0 <= value < n_classes and value == <Py_ssize_t>value:
        fill(raw, n_classes, 0)
        raw[<Py_ssize_t>value] = 1
    else:
        fill(raw, n_classes, NAN if isnan(value) else -1)  # absent, or refused as out of range


cdef inline void copy_as_doubles(
    const void* values, bint single, Py_ssize_t start, Py_ssize_t count, double* out
) noexcept nogil:
    """Copies floats, if `single`, or else doubles."""
    cdef Py_ssize_t k
    if single:
        for k in range(count):
            out[k] = (<const float*>values)[start + k]
    else:
        memcpy(out, <const double*>values + start, count * sizeof(double))
