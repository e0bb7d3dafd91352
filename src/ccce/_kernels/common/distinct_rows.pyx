"""Finds the rows of a table that repeat each other."""

from libc.stdint cimport int32_t

from ccce._kernels.common.hashing cimport EMPTY_SLOT, count_slots, find_slot
from ccce._kernels.common.sizes cimport all_below, check_shapes

import numpy as np


def distinct_rows(const int32_t[:, ::1] table, const Py_ssize_t[::1] rows=None):
    """Among `rows`, or all: the first row with each content, and for each row which of those it repeats."""
    cdef bint all_rows = rows is None
    cdef Py_ssize_t n = table.shape[0] if all_rows else rows.shape[0], width = table.shape[1]
    check_shapes(
        width > 0 and (all_rows or n == 0 or all_below(&rows[0], n, table.shape[0])), "table and rows"
    )
    firsts, inverse = np.empty(n, np.intp), np.empty(n, np.intp)
    cdef Py_ssize_t[::1] first_view = firsts, inverse_view = inverse
    cdef Py_ssize_t[::1] slots = np.full(count_slots(n), <int>EMPTY_SLOT, np.intp)
    # A slot holds a row of the table, and this is that row's number among the distinct ones.
    cdef Py_ssize_t[::1] numbers = inverse if all_rows else np.empty(table.shape[0], np.intp)
    cdef Py_ssize_t i, row, count = 0
    cdef Py_ssize_t* slot
    with nogil:
        for i in range(n):
            row = i if all_rows else rows[i]
            slot = find_slot(&table[row, 0], width, &table[0, 0], &slots[0], slots.shape[0])
            if slot[0] == EMPTY_SLOT:
                slot[0] = first_view[count] = row
                numbers[row] = count
                count += 1
            inverse_view[i] = numbers[slot[0]]
    return firsts[:count], inverse
