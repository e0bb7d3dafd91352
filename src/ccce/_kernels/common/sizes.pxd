# Arithmetic on counts, and the checks that a kernel's `def` makes before it trusts them.
from libc.stdint cimport int32_t


cdef enum:
    WIDEST_VECTOR = 16  # in floats, over all variants, as in _utils/buffers.py

cdef fused index_type:
    int32_t
    Py_ssize_t


cdef inline Py_ssize_t ceil_div(Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    """For a count that is not negative. Unsigned, so that a power of two costs one shift."""
    return <size_t>(count + step - 1) // <size_t>step


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    return ceil_div(count, step) * step


cdef inline bint all_below(const index_type* indices, Py_ssize_t count, Py_ssize_t limit) noexcept nogil:
    """Whether every index lies in [0, limit)."""
    cdef Py_ssize_t i
    cdef index_type lowest = 0, highest = -1
    for i in range(count):
        lowest, highest = min(lowest, indices[i]), max(highest, indices[i])
    return lowest == 0 and highest < limit


cdef inline int check_shapes(bint agree, str arrays) except -1:
    if not agree:
        raise ValueError(f"The shapes of the {arrays} disagree.")
    return 0
