# Lays a kernel's arrays out in one buffer that its caller owns.
#
# An arena is the address of the buffer's next free byte. A `lay_out` function runs twice: from address 0 to
# measure the buffer, which needs CACHE_LINE bytes more than that, and then from the buffer's own address.

cdef enum:
    CACHE_LINE = 64  # also the widest vector


cdef inline void* allocate(size_t* arena, size_t n_bytes) noexcept nogil:
    """The next `n_bytes`, from the start of a cache line. They are not cleared."""
    cdef size_t start = (arena[0] + CACHE_LINE - 1) & ~(<size_t>CACHE_LINE - 1)
    arena[0] = start + n_bytes
    return <void*>start
