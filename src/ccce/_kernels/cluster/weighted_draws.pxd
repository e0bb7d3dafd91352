# Drawing rows in proportion to weight × value, through a running total kept per chunk of rows.
from libc.stdint cimport uint64_t

from ccce._kernels.common.lanes cimport DLANES, dload, dsplat, dsum, dvec
from ccce._kernels.common.simd cimport prefetch


cdef enum:
    CHUNK_ROWS = 16


cdef struct Urn:
    Py_ssize_t n_rows
    Py_ssize_t n_chunks
    const double* values  # NULL means ones
    const double* weights  # NULL means ones
    double* chunk_masses
    double* running  # n_chunks + 1 totals, from 0


cdef inline double next_uniform(uint64_t* state) noexcept nogil:
    """SplitMix64 (Steele, Lea and Flood, OOPSLA 2014), in [0, 1)."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return <double><long long>((z ^ (z >> 31)) >> 11) * 1.1102230246251565e-16


cdef inline double row_mass(const Urn* urn, Py_ssize_t row) noexcept nogil:
    return (urn.values[row] if urn.values != NULL else 1) * (urn.weights[row] if urn.weights != NULL else 1)


cdef inline void weigh_chunk(Urn* urn, Py_ssize_t chunk) noexcept nogil:
    cdef Py_ssize_t i, row = chunk * CHUNK_ROWS
    cdef dvec masses, total = dsplat(0)
    cdef double tail = 0
    if row + CHUNK_ROWS > urn.n_rows:
        for i in range(row, urn.n_rows):
            tail += row_mass(urn, i)
        urn.chunk_masses[chunk] = tail
        return
    for i in range(CHUNK_ROWS // DLANES):
        masses = dload(urn.values + row + i * DLANES) if urn.values != NULL else dsplat(1)
        total += masses * dload(urn.weights + row + i * DLANES) if urn.weights != NULL else masses
    urn.chunk_masses[chunk] = dsum(total)


cdef inline double total_urn(Urn* urn) noexcept nogil:
    cdef Py_ssize_t chunk
    cdef double total = 0
    urn.running[0] = 0
    for chunk in range(urn.n_chunks):
        total += urn.chunk_masses[chunk]
        urn.running[chunk + 1] = total
    return total


cdef inline double weigh_urn(Urn* urn) noexcept nogil:
    cdef Py_ssize_t chunk
    for chunk in range(urn.n_chunks):
        weigh_chunk(urn, chunk)
    return total_urn(urn)


cdef inline void draw_rows(
    const Urn* urn, double* uniforms, Py_ssize_t count, Py_ssize_t* rows
) noexcept nogil:
    """A row of positive mass for each uniform in [0, 1), which is used up. The total must be positive.

    The searches advance side by side, because each alone is a chain of dependent loads.
    """
    cdef Py_ssize_t i, j, half, row, span = urn.n_chunks
    cdef double passed, target, total = urn.running[urn.n_chunks]
    if urn.values == NULL and urn.weights == NULL:
        for i in range(count):
            rows[i] = min(<Py_ssize_t>(uniforms[i] * urn.n_rows), urn.n_rows - 1)
        return
    for i in range(count):
        rows[i], uniforms[i] = 0, uniforms[i] * total if uniforms[i] * total < total else 0
    while span > 1:
        half = span // 2
        for i in range(count):
            rows[i] += half * (urn.running[rows[i] + half] <= uniforms[i])
        span -= half
    for i in range(count if urn.values != NULL else 0):
        for j in range(CHUNK_ROWS // 8):
            prefetch(urn.values + min(rows[i] * CHUNK_ROWS + 8 * j, urn.n_rows - 1))
    for i in range(count):
        passed, target, row = 0, uniforms[i] - urn.running[rows[i]], rows[i] * CHUNK_ROWS
        for j in range(rows[i] * CHUNK_ROWS, min((rows[i] + 1) * CHUNK_ROWS, urn.n_rows) - 1):
            passed += row_mass(urn, j)
            row += passed <= target
        # Rounding can carry the scan past the chunk's last row of positive mass.
        while row > 0 and not row_mass(urn, row) > 0:
            row -= 1
        rows[i] = row


cdef inline Py_ssize_t draw_row(const Urn* urn, double uniform) noexcept nogil:
    cdef Py_ssize_t row
    draw_rows(urn, &uniform, 1, &row)
    return row


cdef inline object open_urn(Urn* urn, Py_ssize_t n_rows, const double* values, const double* weights):
    """Returns the buffer that the urn lives in. Its chunks are not weighed yet."""
    import numpy as np
    urn.n_rows, urn.values, urn.weights = n_rows, values, weights
    urn.n_chunks = (n_rows + CHUNK_ROWS - 1) // CHUNK_ROWS
    cdef double[::1] buffer = np.zeros(2 * urn.n_chunks + 1)
    urn.chunk_masses, urn.running = &buffer[0], &buffer[urn.n_chunks]
    return buffer
