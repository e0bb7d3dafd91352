# Shares rounds of blocks between a leading thread and any that come to assist, without the GIL.
#
# A round can last microseconds, far less than waking a thread takes, so assistants wait by yielding. The
# leader needs none of them: it takes whatever blocks are left. Who runs a block never affects its result.
from ccce._kernels.cluster.distances cimport allow_interrupt, allocate


cdef extern from "common/atomics.h" nogil:
    long long read "ccce_read"(long long* counter)
    long long add "ccce_add"(long long* counter, long long step)
    bint swap_if "ccce_swap_if"(long long* counter, long long old, long long new)
    void yield_core "ccce_yield"()


# `work` counts towards the next look at Ctrl-C.
ctypedef int (*Task)(void* owner, Py_ssize_t block, size_t scratch, double* work) except -1 nogil


cdef struct Team:
    Py_ssize_t n_blocks
    void* owner
    Task task
    long long* claims  # the last round in which each block was taken
    long long round
    long long finished  # blocks, over all rounds
    long long shift  # assistants leave when this passes the value that they came with
    long long cancelled


cdef inline void lay_out_team(Team* team, size_t* arena, void* owner, Py_ssize_t n_blocks) noexcept nogil:
    team.n_blocks, team.owner = n_blocks, owner
    team.claims = <long long*>allocate(arena, n_blocks * sizeof(long long))


cdef inline int take_blocks(
    Team* team, long long round, double seat, size_t scratch, double* work
) except -1 nogil:
    # Each seat starts at its own place, so a core meets the rows that it has cached.
    cdef Py_ssize_t i, block, first = <Py_ssize_t>(seat * team.n_blocks)
    for i in range(team.n_blocks):
        block = (first + i) % team.n_blocks
        if read(team.claims + block) == round - 1 and swap_if(team.claims + block, round - 1, round):
            team.task(team.owner, block, scratch, work)
            add(&team.finished, 1)
    return 0


cdef inline int lead_round(Team* team, Task task, size_t scratch, double* work) except -1 nogil:
    cdef Py_ssize_t block
    if team.round == 0:
        for block in range(team.n_blocks):
            team.claims[block] = 0
    team.task = task
    take_blocks(team, add(&team.round, 1) + 1, 0, scratch, work)
    while read(&team.finished) < team.round * team.n_blocks:
        yield_core()
        allow_interrupt(work, 1e4)
    return 0


cdef inline int assist(Team* team, long long shift, double seat, size_t scratch) except -1 nogil:
    cdef long long round, seen = 0
    cdef double work = -1e300  # signals go to the main thread
    while read(&team.shift) == shift:
        round = read(&team.round)
        if round == seen:
            yield_core()
        else:
            take_blocks(team, round, seat, scratch, &work)
            seen = round
    return 0


cdef inline void dismiss(Team* team) noexcept nogil:
    """Ends the shift. Blocks still running were abandoned by an error, and stop early."""
    if read(&team.finished) < team.round * team.n_blocks:
        add(&team.cancelled, 1)
    add(&team.shift, 1)
