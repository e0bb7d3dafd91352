# Rules that look the models' votes up in a table.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from ccce._kernels.common.hashing cimport EMPTY_SLOT, find_slot
from ccce._kernels.common.simd cimport LANES, load, load_first, splat, store, vec, vmax
from ccce._kernels.common.vector_math cimport largest, vectors, vexp, vlog
from ccce._kernels.serving.pool_rules cimport cast_vote, copy_scores, vote_row
from ccce._kernels.serving.rule cimport Rule


cdef inline void cast_votes(const Rule* rule, const double* profile, int32_t* votes) noexcept nogil:
    cdef Py_ssize_t model
    for model in range(rule.n_models):
        votes[model] = cast_vote(rule, profile + model * rule.n_classes)


cdef inline vec vote_logs(const Rule* rule, Py_ssize_t model, Py_ssize_t vote, Py_ssize_t v) noexcept nogil:
    """The table may be most of the memory in use, so it is read in place, and never past its end."""
    cdef const double* logs = rule.vote_logs + (model * rule.n_classes + vote) * rule.n_classes + v * LANES
    cdef Py_ssize_t count = rule.n_classes - v * LANES
    return load(logs) if count >= LANES else load_first(logs, count)


cdef inline void add_split_vote(
    const Rule* rule, Py_ssize_t model, const double* supports, int32_t* tied, double* scores
) noexcept nogil:
    """Adds the log of the chance of any of the tied votes. Where all classes tie, that is 0."""
    cdef Py_ssize_t v, j, n_tied = 0
    cdef double best = largest(supports, rule.n_classes)
    cdef vec top, chance
    for j in range(rule.n_classes):
        tied[n_tied] = <int32_t>j
        n_tied += supports[j] == best
    if n_tied == rule.n_classes:
        return
    for v in range(vectors(rule.n_classes)):
        top, chance = splat(-INFINITY), splat(0)
        for j in range(n_tied):
            top = vmax(top, vote_logs(rule, model, tied[j], v))
        for j in range(n_tied):
            chance = chance + vexp(vote_logs(rule, model, tied[j], v) - top)
        store(scores + v * LANES, load(scores + v * LANES) + top + vlog(chance))


cdef inline void naive_bayes_row(
    const Rule* rule, const double* profile, double* scores, double* work
) noexcept nogil:
    cdef int32_t* votes = <int32_t*>work
    cdef Py_ssize_t v, model
    cdef bint has_split_vote = False
    cdef vec sums
    cast_votes(rule, profile, votes)
    for v in range(vectors(rule.n_classes)):
        sums = load(rule.bias + v * LANES)
        for model in range(rule.n_models):
            if votes[model] < 0:
                has_split_vote = True
            else:
                sums = sums + vote_logs(rule, model, votes[model], v)
        store(scores + v * LANES, sums)
    if has_split_vote:
        for model in range(rule.n_models):
            if votes[model] < 0:
                add_split_vote(rule, model, profile + model * rule.n_classes, votes + rule.n_models, scores)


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
