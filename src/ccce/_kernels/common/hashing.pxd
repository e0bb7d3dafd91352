# An open-addressing hash table whose keys are rows of integers.

from libc.stdint cimport int32_t, uint64_t


cdef inline size_t find_slot(
    const int32_t* key, Py_ssize_t width, const int32_t* keys, const int32_t* slots, size_t slot_mask
) noexcept nogil:
    """The slot that holds the index of this key among `keys`, or else the empty one (-1) for it."""
    cdef uint64_t code = 0
    cdef Py_ssize_t k
    cdef int32_t difference
    cdef size_t slot
    for k in range(width):
        code = (code + key[k] + 1) * 0x9E3779B97F4A7C15ULL
        code ^= code >> 32
    slot = code & slot_mask
    while slots[slot] >= 0:
        difference = 0
        for k in range(width):
            difference |= keys[slots[slot] * width + k] ^ key[k]
        if difference == 0:
            break
        slot = (slot + 1) & slot_mask
    return slot
