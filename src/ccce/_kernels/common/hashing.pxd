# An open-addressing hash table whose keys are rows of integers. It holds row numbers, not copies of rows.

from libc.stdint cimport int32_t, uint32_t, uint64_t


cdef enum:
    EMPTY_SLOT = -1
    FEWEST_SLOTS = 256  # with few keys, room is free, and each collision is a mispredicted branch


cdef inline Py_ssize_t count_slots(Py_ssize_t n_keys) noexcept nogil:
    """A power of two that keeps the table at most two thirds full, where linear probing is still short."""
    cdef Py_ssize_t n_slots = FEWEST_SLOTS
    while n_slots <= 3 * n_keys // 2:
        n_slots *= 2
    return n_slots


cdef inline Py_ssize_t* find_slot(
    const int32_t* key, Py_ssize_t width, const int32_t* keys, Py_ssize_t* slots, Py_ssize_t n_slots
) noexcept nogil:
    """The slot that holds this key's row number among `keys`, or else the empty one where it belongs."""
    cdef uint64_t code = 0
    cdef Py_ssize_t k, slot
    cdef int32_t difference
    for k in range(width):
        code = (code + <uint32_t>key[k]) * 0x9E3779B97F4A7C15ULL  # 2⁶⁴ over the golden ratio (Knuth)
        code ^= code >> 32
    slot = code & (n_slots - 1)
    while slots[slot] != EMPTY_SLOT:
        difference = 0
        for k in range(width):
            difference |= keys[slots[slot] * width + k] ^ key[k]
        if difference == 0:
            break
        slot = (slot + 1) & (n_slots - 1)
    return slots + slot
