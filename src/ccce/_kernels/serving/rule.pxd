# A fitted rule as the kernels see it. dispatch.pxd says which of its arrays each routine needs.

from libc.stdint cimport int32_t

from ccce._kernels.serving.handle cimport Output
from ccce._kernels.serving.voter cimport Present, VoteHandle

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

# What is done to a row that lacks models before its routine sees it.
cdef enum Gaps:
    SKIP  # it gets a rule and a profile of the present models alone
    SKIP_KEEPING_SUM  # the same, with weights that have the sum that they had
    SKIP_KEEPING_MEAN
    TIE  # an absent model supports no class, and has no weight
    LEAVE  # the routine looks at the present models itself

cdef enum:
    ROW_TILE = 4  # rows that are compared with templates together

# Rows that are scored together. No row affects another's bits.
cdef struct RowGroup:
    const double* profiles  # [row, model, class], checked; may be read one vector past its end
    Py_ssize_t n_rows
    Output output
    double* scores  # [row, Rule.stride]
    double* work  # `rule_work` doubles, aligned for vectors
    Present present  # a row that lacks models comes alone

cdef struct Rule:
    void (*score)(const Rule* rule, const RowGroup* group) noexcept nogil
    void (*score_for_supports)(const Rule* rule, const RowGroup* group) noexcept nogil
    Supports supports
    Gaps gaps
    Similarity similarity
    bint softmax
    bint multilabel  # its link is a sigmoid, and a model may lack some labels only
    bint splits_ties  # or a model's tied vote goes to the first class
    const int32_t* without  # the models that a fallback was fitted without, in order
    Py_ssize_t n_without
    Py_ssize_t n_models
    Py_ssize_t n_classes
    Py_ssize_t stride  # the classes, padded to whole vectors
    double log_floor
    double sharpness
    double interaction  # the λ of a fuzzy measure
    const double* weights  # [model], or for SoftCCCE [source]
    const double* value_weights  # [model, class]: the weights again, one for each profile value
    const double* bias
    const double* absence  # [model, class]: what a model adds to the scores by being absent, or NULL
    const double* vote_logs  # [model, vote, class]
    const double* counts  # [cell or template, class]

    const int32_t* comparators  # [step, 2]: a sorting network
    Py_ssize_t n_comparators
    Py_ssize_t n_sorted

    const int32_t* cells  # [cell, model]
    Py_ssize_t* slots
    Py_ssize_t n_slots

    const double* templates
    const double* flat_templates  # a row of whole vectors for each; NULL unless they are few and wide
    const int32_t* template_classes
    Py_ssize_t n_templates
    Py_ssize_t template_stride

    bint has_untrained
    const VoteHandle* voter  # or NULL, like SoftCCCE's `vote_logs`
    const double* floors  # [source], times a class's scale
    const double* floor_scales
    const double* trust  # [class]: a vote's share in its source, beside the average
    const double* linear_weights
    const double* prior

    double logit_floor
    const double* logit_weights  # [model and then their mean, stride]
    const double* support_weights  # [model, stride]
    Py_ssize_t n_context
    const double* axes  # [label, context], or NULL where the labels are the context
    const double* context_weights  # [context, stride]
