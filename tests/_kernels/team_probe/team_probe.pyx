# cython: language_level=3, boundscheck=False, wraparound=False
"""A kernel that does nothing but keep account of how its thread team runs it."""

from ccce._kernels.common.atomics cimport atomic_add, atomic_read, yield_core
from ccce._kernels.common.thread_team cimport TeamKernel

import numpy as np


cdef class Probe(TeamKernel):
    """`message` and `totals` are plain memory, so ThreadSanitizer reports any missing barrier."""

    cdef readonly long long[::1] totals  # [block]: the sum of the messages that it was run with
    cdef readonly size_t[::1] scratches  # [block]: the scratch of the thread that last ran it
    cdef long long message, n_arrivals
    cdef public long long meeting_size  # a block waits until so many have begun, or the kernel is stopped
    cdef public bint leader_fails

    def __init__(self, Py_ssize_t n_blocks):
        self.totals, self.scratches = np.zeros(n_blocks, np.longlong), np.zeros(n_blocks, np.uintp)
        self.set_blocks(n_blocks, sizeof(long long))

    cdef int run_block(self, Py_ssize_t block, size_t scratch, double* work) except -1 nogil:
        (<long long*>scratch)[0] = self.message
        atomic_add(&self.n_arrivals, 1)
        while atomic_read(&self.n_arrivals) < self.meeting_size and not self.is_stopped():
            yield_core()
        if self.leader_fails:
            if scratch == <size_t>self.leader_scratch:
                with gil:
                    raise KeyboardInterrupt
            while not self.is_stopped():
                yield_core()
        self.totals[block] += (<long long*>scratch)[0]
        self.scratches[block] = scratch
        return 0

    def run(self, long long n_rounds):
        """Returns in how many cases a round ended before a block had run, or ran it more than once."""
        cdef long long message, n_wrong = 0
        cdef Py_ssize_t block
        cdef double work = 0
        with nogil:
            for message in range(self.message + 1, self.message + 1 + n_rounds):
                self.message = message
                self.run_round(&work)
                for block in range(self.n_blocks):
                    n_wrong += self.totals[block] != message * (message + 1) // 2
        return n_wrong
