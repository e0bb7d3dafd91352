# Drawing rows in proportion to weight × value, through a running total kept per chunk of rows.
from libc.stdint cimport uint64_t

from ccce._kernels.clustering.lanes cimport DLANES, dload, dsplat, dsum, dvec


cdef enum:
    CHUNK_ROWS = 32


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


cdef inline Py_ssize_t draw_row(const Urn* urn, double uniform) noexcept nogil:
    """A row of positive mass, for any `uniform` in [0, 1). The total must be positive and finite."""
    cdef Py_ssize_t i, half, row, stop, chunk = 0, span = urn.n_chunks
    cdef double passed = 0, total = urn.running[urn.n_chunks], target = uniform * total
    if urn.values == NULL and urn.weights == NULL:
        return min(<Py_ssize_t>(uniform * urn.n_rows), urn.n_rows - 1)
    if not target < total:
        target = 0
    while span > 1:
        half = span // 2
        chunk += half * (urn.running[chunk + half] <= target)
        span -= half
    target -= urn.running[chunk]
    row = chunk * CHUNK_ROWS
    stop = min(row + CHUNK_ROWS, urn.n_rows)
    for i in range(chunk * CHUNK_ROWS, stop - 1):
        passed += row_mass(urn, i)
        row += passed <= target
    # Rounding can carry the scan past the chunk's last row of positive mass.
    while row > 0 and not row_mass(urn, row) > 0:
        row -= 1
    return row


cdef inline object open_urn(Urn* urn, Py_ssize_t n_rows, const double* values, const double* weights):
    """Returns the buffer that the urn lives in. Its chunks are not weighed yet."""
    import numpy as np
    urn.n_rows, urn.values, urn.weights = n_rows, values, weights
    urn.n_chunks = (n_rows + CHUNK_ROWS - 1) // CHUNK_ROWS
    cdef double[::1] buffer = np.zeros(2 * urn.n_chunks + 1)
    urn.chunk_masses, urn.running = &buffer[0], &buffer[urn.n_chunks]
    return buffer
