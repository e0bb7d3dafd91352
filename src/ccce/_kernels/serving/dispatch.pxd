# The one table of scoring routines: each one's function, its arrays, its supports and its gaps.
#
# serving/_layout.py builds what a routine lists, and scoring.pyx refuses a name that is not listed or a
# layout that lacks an array. So no function here meets a pointer that was not set, but those marked with ?.

from libc.math cimport INFINITY

from ccce._kernels.common.simd cimport LANES
from ccce._kernels.common.sizes cimport round_up
from ccce._kernels.serving.handle cimport SUPPORTS
from ccce._kernels.serving.lookup_rules cimport cell_row, naive_bayes_row
from ccce._kernels.serving.multilabel_rule cimport multilabel_rows
from ccce._kernels.serving.order_rules cimport CHOQUET, MEDIAN, SUGENO, extreme_rows, sorted_rows
from ccce._kernels.serving.pool_rules cimport (
    counted_ranks_row, gapped_log_row, log_row, packed_log_row, packed_sum_row, product_row, raw_product_row,
    sorted_ranks_row, sum_row, vote_row,
)
from ccce._kernels.serving.rule cimport (
    COUNT_SHARES, LEAVE, LINKED_SCORES, RAW_SCORES, ROW_TILE, SKIP, SKIP_KEEPING_MEAN, SKIP_KEEPING_SUM, TIE,
    Gaps, RowGroup, Rule, Supports,
)
from ccce._kernels.serving.soft_rule cimport SOFT_ARRAYS, soft_rows
from ccce._kernels.serving.template_rules cimport log_beliefs, nearest_rows, place_by_class, similarities

ctypedef void (*ScoreGroup)(const Rule* rule, const RowGroup* group) noexcept nogil
ctypedef void (*ScoreRow)(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil


cdef inline dict list_routines():
    """A routine has its method's name, with a prefix where some shapes have a quicker way."""
    return {
        "sum": routine(score_sum, RAW_SCORES, SKIP_KEEPING_SUM, "weights bias"),
        "packed_sum": routine(score_packed_sum, RAW_SCORES, SKIP_KEEPING_SUM, "weights value_weights bias"),
        "log": routine(score_log, LINKED_SCORES, LEAVE, "weights bias absence?"),
        "packed_log": routine(score_packed_log, LINKED_SCORES, LEAVE, "weights value_weights bias absence?"),
        "product": routine(
            score_weighted_product, RAW_SCORES, SKIP_KEEPING_MEAN, "weights bias", product_supports
        ),
        "unweighted_product": routine(score_product, RAW_SCORES, SKIP, "weights", product_supports),
        "vote": routine(score_vote, RAW_SCORES, SKIP, "weights bias"),
        "rank": routine(score_rank, RAW_SCORES, SKIP, "weights bias"),
        "sorted_rank": routine(score_sorted_rank, RAW_SCORES, SKIP, "weights bias class_network"),
        "min": routine(score_min, RAW_SCORES, SKIP, ""),
        "max": routine(score_max, RAW_SCORES, SKIP, ""),
        "median": routine(score_median, RAW_SCORES, SKIP, "model_network"),
        "sugeno": routine(score_sugeno, RAW_SCORES, SKIP, "weights model_network"),
        "choquet": routine(score_choquet, RAW_SCORES, SKIP, "weights model_network"),
        "naive_bayes": routine(score_naive_bayes, LINKED_SCORES, TIE, "vote_logs bias"),
        "cells": routine(score_cells, COUNT_SHARES, TIE, "cells counts weights bias"),
        "similarity": routine(
            score_similarity, RAW_SCORES, LEAVE, "templates flat_templates? template_classes"
        ),
        "dempster_shafer": routine(score_dempster_shafer, LINKED_SCORES, LEAVE, "templates template_classes"),
        "nearest": routine(nearest_rows, COUNT_SHARES, LEAVE, "templates flat_templates? counts"),
        "soft": routine(
            soft_rows, LINKED_SCORES, LEAVE,
            "weights linear_weights floors floor_scales trust bias prior absence? vote_logs? voter?",
        ),
        "multilabel": routine(
            multilabel_rows, LINKED_SCORES, LEAVE,
            "logit_weights support_weights context_weights bias prior axes? absence?",
        ),
    }


cdef inline tuple routine(
    ScoreGroup function, Supports supports, Gaps gaps, str arrays, ScoreGroup for_supports=NULL
):
    return <size_t>function, <size_t>(for_supports or function), supports, gaps, arrays.split()


cdef inline Py_ssize_t rule_work(const Rule* rule, Py_ssize_t n_rows) noexcept nogil:
    """The doubles of scratch that its routine may use: the most that any family would."""
    cdef Py_ssize_t for_sorting = 2 * LANES * max(rule.n_models, rule.n_sorted)
    cdef Py_ssize_t for_templates = 3 * round_up(n_rows, ROW_TILE) * rule.template_stride
    cdef Py_ssize_t for_votes = rule.voter.work_size // sizeof(double) if rule.voter != NULL else 0
    cdef Py_ssize_t for_labels = 3 * n_rows * rule.stride if rule.multilabel else 0
    return max(for_sorting, for_templates, for_labels, SOFT_ARRAYS * rule.stride + for_votes)


cdef inline void each_row(const Rule* rule, const RowGroup* group, ScoreRow function) noexcept nogil:
    cdef Py_ssize_t row, width = rule.n_models * rule.n_classes, stride = rule.stride
    cdef const double* profiles = group.profiles
    cdef double* scores = group.scores
    for row in range(group.n_rows):
        function(rule, profiles + row * width, scores + row * stride, group.work)


cdef inline void score_sum(const Rule* rule, const RowGroup* group) noexcept nogil:
    each_row(rule, group, sum_row)


cdef inline void score_packed_sum(const Rule* rule, const RowGroup* group) noexcept nogil:
    if group.present.models == NULL:
        each_row(rule, group, packed_sum_row)
    else:
        score_sum(rule, group)


cdef inline void score_weighted_product(const Rule* rule, const RowGroup* group) noexcept nogil:
    each_row(rule, group, log_row)


cdef inline void score_log(const Rule* rule, const RowGroup* group) noexcept nogil:
    if group.present.models == NULL:
        each_row(rule, group, log_row)
    else:
        gapped_log_row(rule, group.profiles, group.scores)


cdef inline void score_packed_log(const Rule* rule, const RowGroup* group) noexcept nogil:
    if group.present.models == NULL:
        each_row(rule, group, packed_log_row)
    else:
        gapped_log_row(rule, group.profiles, group.scores)


cdef inline void score_product(const Rule* rule, const RowGroup* group) noexcept nogil:
    each_row(rule, group, product_row)


cdef inline void product_supports(const Rule* rule, const RowGroup* group) noexcept nogil:
    each_row(rule, group, raw_product_row)


cdef inline void score_vote(const Rule* rule, const RowGroup* group) noexcept nogil:
    each_row(rule, group, vote_row)


cdef inline void score_rank(const Rule* rule, const RowGroup* group) noexcept nogil:
    each_row(rule, group, counted_ranks_row)


cdef inline void score_sorted_rank(const Rule* rule, const RowGroup* group) noexcept nogil:
    each_row(rule, group, sorted_ranks_row)


cdef inline void score_min(const Rule* rule, const RowGroup* group) noexcept nogil:
    extreme_rows(rule, False, group)


cdef inline void score_max(const Rule* rule, const RowGroup* group) noexcept nogil:
    extreme_rows(rule, True, group)


cdef inline void score_median(const Rule* rule, const RowGroup* group) noexcept nogil:
    sorted_rows(rule, MEDIAN, group)


cdef inline void score_sugeno(const Rule* rule, const RowGroup* group) noexcept nogil:
    sorted_rows(rule, SUGENO, group)


cdef inline void score_choquet(const Rule* rule, const RowGroup* group) noexcept nogil:
    sorted_rows(rule, CHOQUET, group)


cdef inline void score_naive_bayes(const Rule* rule, const RowGroup* group) noexcept nogil:
    each_row(rule, group, naive_bayes_row)


cdef inline void score_cells(const Rule* rule, const RowGroup* group) noexcept nogil:
    each_row(rule, group, cell_row)


cdef inline void score_similarity(const Rule* rule, const RowGroup* group) noexcept nogil:
    similarities(rule, group)
    place_by_class(rule, group.work, group.n_rows, 0 if group.output == SUPPORTS else -INFINITY, group.scores)


cdef inline void score_dempster_shafer(const Rule* rule, const RowGroup* group) noexcept nogil:
    cdef Py_ssize_t size = round_up(group.n_rows, ROW_TILE) * rule.template_stride
    log_beliefs(rule, group, group.work, group.work + size, group.work + 2 * size)
    place_by_class(rule, group.work, group.n_rows, -INFINITY, group.scores)
