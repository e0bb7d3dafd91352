# A fitted rule as the kernels see it. serving/_layout.py lays out the arrays; unused ones are NULL.
#
# Every family scores a group of rows: `profiles` holds n_rows × n_models × n_classes checked values and may
# be read one vector past its end, and `scores` has `stride` values a row. No row affects another's bits.

from libc.stdint cimport int32_t

from ccce._kernels.serving.voter cimport VoteHandle

cdef enum Method:
    SUM
    PRODUCT
    LOG
    VOTE
    RANK
    MINIMUM
    MAXIMUM
    MEDIAN
    SUGENO
    CHOQUET
    NAIVE_BAYES
    CELLS
    SIMILARITY
    NEAREST
    DEMPSTER_SHAFER
    SOFT

cdef enum Similarity:
    EUCLIDEAN
    SQUARED
    ABSOLUTE
    SYMMETRIC_DIFFERENCE

cdef enum:
    ROW_TILE = 4

cdef struct Rule:
    Method method
    Similarity similarity
    bint softmax
    bint unweighted
    Py_ssize_t n_models
    Py_ssize_t n_classes
    Py_ssize_t stride
    double sharpness
    double interaction  # the λ of a fuzzy measure
    const double* weights
    const double* value_weights  # the weights again, one for each profile value, or NULL
    const double* bias
    const double* table

    const int32_t* comparators
    Py_ssize_t n_comparators

    const int32_t* cells
    int32_t* slots
    size_t slot_mask

    const double* templates
    const int32_t* template_classes
    Py_ssize_t n_templates
    Py_ssize_t template_stride

    const VoteHandle* ballot
    const double* floors
    const double* linear_weights
    const int32_t* trained  # by class; NULL if all are
