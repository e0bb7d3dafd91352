# Shares rounds of blocks between a leading thread and any that come to assist, without the GIL.
#
# A round can last microseconds, far less than waking a thread takes, so assistants wait by yielding. The
# leader needs none of them: it takes whatever blocks are left. Who runs a block never affects its result.
#
# A kernel derives from `TeamKernel`, calls `set_blocks` once and overrides `run_block`. `Workers.lead` brings
# the assistants. All that the leader wrote before `run_round` is visible to the blocks, and the reverse.

cdef class TeamKernel:
    cdef readonly Py_ssize_t n_blocks
    cdef size_t scratch_bytes
    cdef void* leader_scratch
    cdef long long* claims  # [block]: the last round in which it was taken
    cdef long long n_rounds
    cdef long long n_finished  # blocks, over all rounds
    cdef long long n_dismissals
    cdef long long n_stops

    cdef int set_blocks(self, Py_ssize_t n_blocks, size_t scratch_bytes) except -1
    # `scratch` is the calling thread's own arena, and `work` its count for `allow_interrupt`.
    cdef int run_block(self, Py_ssize_t block, size_t scratch, double* work) except -1 nogil
    cdef int run_round(self, double* work) except -1 nogil
    # After `stop`, results no longer matter. Long blocks look at `is_stopped`, and return early.
    cdef void stop(self) noexcept nogil
    cdef bint is_stopped(self) noexcept nogil
    cdef int take_blocks(
        self, long long round, Py_ssize_t first, size_t scratch, double* work
    ) except -1 nogil
