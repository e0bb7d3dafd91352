"""CPU detection, compiled for the baseline so that it is safe to import anywhere."""

cdef extern from "common/cpu.h":
    int ccce_cpu_level()


def level():
    """0 for the baseline, 1 for AVX2, 2 for AVX-512."""
    return ccce_cpu_level()
