# Lets Ctrl-C stop a kernel that holds no GIL. Work is counted, since reading a clock would cost more.
from cpython.exc cimport PyErr_CheckSignals


cdef enum:
    WORK_BETWEEN_SIGNAL_CHECKS = 1000000000  # in vector lanes' multiply-adds: some tens of milliseconds


cdef inline int allow_interrupt(double* work_done, double work) except -1 nogil:
    work_done[0] += work
    if work_done[0] > WORK_BETWEEN_SIGNAL_CHECKS:
        work_done[0] = 0
        with gil:
            PyErr_CheckSignals()
    return 0
