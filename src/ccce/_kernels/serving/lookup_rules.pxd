# Rules that look the models' votes up in a table.

from libc.stdint cimport int32_t

from ccce._kernels.common.hashing cimport EMPTY_SLOT, find_slot
from ccce._kernels.common.simd cimport LANES, load, store, vec
from ccce._kernels.common.vector_math cimport argmax, vectors
from ccce._kernels.serving.pool_rules cimport copy_scores, vote_row
from ccce._kernels.serving.rule cimport Rule


cdef inline void cast_votes(const Rule* rule, const double* profile, int32_t* votes) noexcept nogil:
    cdef Py_ssize_t model
    for model in range(rule.n_models):
        votes[model] = argmax(profile + model * rule.n_classes, rule.n_classes)


cdef inline void naive_bayes_row(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    cdef int32_t* votes = <int32_t*>work
    cdef Py_ssize_t v, model, n_classes = rule.n_classes
    cdef vec sums
    cast_votes(rule, profile, votes)
    for v in range(vectors(n_classes)):
        sums = load(rule.bias + v * LANES)
        for model in range(rule.n_models):
            sums = sums + load(rule.vote_logs + (model * n_classes + votes[model]) * n_classes + v * LANES)
        store(scores + v * LANES, sums)


cdef inline void cell_row(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    cdef int32_t* votes = <int32_t*>work
    cdef Py_ssize_t cell
    cast_votes(rule, profile, votes)
    cell = find_slot(votes, rule.n_models, rule.cells, rule.slots, rule.n_slots)[0]
    if cell == EMPTY_SLOT:
        vote_row(rule, profile, scores, work)
    else:
        copy_scores(rule, rule.counts + cell * rule.n_classes, scores)
