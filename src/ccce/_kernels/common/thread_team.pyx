"""The base of kernels whose blocks threads share. thread_team.pxd says how it is used."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.math cimport INFINITY

from ccce._kernels.common.arena cimport CACHE_LINE
from ccce._kernels.common.atomics cimport atomic_add, atomic_read, compare_and_swap, yield_core
from ccce._kernels.common.interrupts cimport allow_interrupt


cdef enum:
    YIELD_WORK = 10000  # a system call takes about as long as this many multiply-adds


cdef class TeamKernel:
    def __dealloc__(self):
        PyMem_Free(self.claims)
        PyMem_Free(self.leader_scratch)

    cdef int set_blocks(self, Py_ssize_t n_blocks, size_t scratch_bytes) except -1:
        self.claims = <long long*>PyMem_Calloc(n_blocks, sizeof(long long))
        self.leader_scratch = PyMem_Malloc(scratch_bytes + CACHE_LINE)
        if self.claims == NULL or self.leader_scratch == NULL:
            raise MemoryError
        self.n_blocks, self.scratch_bytes = n_blocks, scratch_bytes + CACHE_LINE
        return 0

    cdef int run_block(self, Py_ssize_t block, size_t scratch, double* work) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef int run_round(self, double* work) except -1 nogil:
        """Runs every block once, and returns when all have finished."""
        cdef long long round = atomic_add(&self.n_rounds, 1) + 1
        self.take_blocks(round, 0, <size_t>self.leader_scratch, work)
        while atomic_read(&self.n_finished) < round * self.n_blocks:
            yield_core()
            allow_interrupt(work, YIELD_WORK)
        return 0

    cdef int take_blocks(
        self, long long round, Py_ssize_t first, size_t scratch, double* work
    ) except -1 nogil:
        cdef Py_ssize_t i, block
        cdef long long* claim
        for i in range(self.n_blocks):
            block = (first + i) % self.n_blocks
            claim = self.claims + block
            # The read spares a taken block's cache line the write that a failed swap would cost.
            if atomic_read(claim) == round - 1 and compare_and_swap(claim, round - 1, round):
                self.run_block(block, scratch, work)
                atomic_add(&self.n_finished, 1)
        return 0

    cdef void stop(self) noexcept nogil:
        atomic_add(&self.n_stops, 1)

    cdef bint is_stopped(self) noexcept nogil:
        return atomic_read(&self.n_stops) > 0

    @property
    def generation(self):
        """What `assist` is given, so that an assistant that wakes after its dismissal leaves at once."""
        return atomic_read(&self.n_dismissals)

    def assist(self, long long generation, Py_ssize_t first_block):
        """Takes blocks until `dismiss`.

        Each thread starts at its own block, to meet rows that it has cached.
        """
        cdef long long round, last_round = 0
        cdef double work = -INFINITY  # never due: only the main thread gets signals
        if not 0 <= first_block < self.n_blocks:
            raise ValueError(f"There is no block {first_block}.")
        cdef void* scratch = PyMem_Malloc(self.scratch_bytes)
        if scratch == NULL:
            return  # the leader manages alone
        try:
            with nogil:
                while atomic_read(&self.n_dismissals) == generation:
                    round = atomic_read(&self.n_rounds)
                    if round == last_round:
                        yield_core()
                    else:
                        self.take_blocks(round, first_block, <size_t>scratch, &work)
                        last_round = round
        finally:
            PyMem_Free(scratch)

    def dismiss(self):
        """Sends the assistants away. A round that is still open was abandoned by an error, and is stopped."""
        if atomic_read(&self.n_finished) < atomic_read(&self.n_rounds) * self.n_blocks:
            self.stop()
        atomic_add(&self.n_dismissals, 1)
