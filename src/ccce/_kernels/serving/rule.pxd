# A fitted rule as the kernels see it. dispatch.pxd says which of its arrays each routine needs.

from libc.stdint cimport int32_t

from ccce._kernels.serving.handle cimport Output
from ccce._kernels.serving.voter cimport VoteHandle

cdef enum Similarity:
    EUCLIDEAN
    SQUARED
    ABSOLUTE
    SYMMETRIC_DIFFERENCE

# What a method's supports are.
cdef enum Supports:
    RAW_SCORES
    LINKED_SCORES  # its probabilities, before any sharpness
    COUNT_SHARES  # its scores are counts, and probabilities add one row's worth to them

cdef enum:
    ROW_TILE = 4  # rows that are compared with templates together

# Rows that are scored together. No row affects another's bits.
cdef struct RowGroup:
    const double* profiles  # [row, model, class], checked; may be read one vector past its end
    Py_ssize_t n_rows
    Output output
    double* scores  # [row, Rule.stride]
    double* work  # `rule_work` doubles, aligned for vectors

cdef struct Rule:
    void (*score)(const Rule* rule, const RowGroup* group) noexcept nogil
    void (*score_for_supports)(const Rule* rule, const RowGroup* group) noexcept nogil
    Supports supports
    Similarity similarity
    bint softmax
    bint splits_ties  # or a model's tied vote goes to the first class
    Py_ssize_t n_models
    Py_ssize_t n_classes
    Py_ssize_t stride  # the classes, padded to whole vectors
    double log_floor
    double sharpness
    double interaction  # the λ of a fuzzy measure
    const double* weights  # [model], or for SoftCCCE [source]
    const double* value_weights  # [model, class]: the weights again, one for each profile value
    const double* bias
    const double* vote_logs  # [model, vote, class]
    const double* counts  # [cell or template, class]

    const int32_t* comparators  # [step, 2]: a sorting network
    Py_ssize_t n_comparators
    Py_ssize_t n_sorted

    const int32_t* cells  # [cell, model]
    Py_ssize_t* slots
    Py_ssize_t n_slots

    const double* templates
    const int32_t* template_classes
    Py_ssize_t n_templates
    Py_ssize_t template_stride

    bint has_votes, has_untrained
    const VoteHandle* voter
    const double* floors
    const double* linear_weights
    const double* prior
