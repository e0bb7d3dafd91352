# Counters that threads share. A read sees all that was written before the change that it sees.

cdef extern from "common/atomics.h" nogil:
    long long atomic_read "ccce_read"(long long* counter)
    long long atomic_add "ccce_add"(long long* counter, long long step)  # returns the old value
    bint compare_and_swap "ccce_swap_if"(long long* counter, long long old, long long new)
    void yield_core "ccce_yield"()
