# Drawing rows in proportion to weight × value, through a running total kept per chunk of rows.
from libc.stdint cimport uint64_t

from ccce._kernels.common.lanes cimport DLANES, dload, dsplat, dsum, dvec
from ccce._kernels.common.simd cimport prefetch
from ccce._kernels.common.sizes cimport ceil_div


cdef enum:
    CHUNK_ROWS = 16  # two cache lines of values: a short scan, for running totals a sixteenth their size


cdef struct Sampler:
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
    return <double><long long>((z ^ (z >> 31)) >> 11) / (1ULL << 53)


cdef inline double row_mass(const Sampler* sampler, Py_ssize_t row) noexcept nogil:
    cdef double value = sampler.values[row] if sampler.values != NULL else 1
    return value * (sampler.weights[row] if sampler.weights != NULL else 1)


cdef inline void weigh_chunk(Sampler* sampler, Py_ssize_t chunk) noexcept nogil:
    cdef Py_ssize_t i, row = chunk * CHUNK_ROWS
    cdef dvec masses, total = dsplat(0)
    cdef double tail = 0
    if row + CHUNK_ROWS > sampler.n_rows:
        for i in range(row, sampler.n_rows):
            tail += row_mass(sampler, i)
        sampler.chunk_masses[chunk] = tail
        return
    for i in range(CHUNK_ROWS // DLANES):
        masses = dload(sampler.values + row + i * DLANES) if sampler.values != NULL else dsplat(1)
        total += masses * dload(sampler.weights + row + i * DLANES) if sampler.weights != NULL else masses
    sampler.chunk_masses[chunk] = dsum(total)


cdef inline double accumulate(Sampler* sampler) noexcept nogil:
    cdef Py_ssize_t chunk
    cdef double total = 0
    sampler.running[0] = 0
    for chunk in range(sampler.n_chunks):
        total += sampler.chunk_masses[chunk]
        sampler.running[chunk + 1] = total
    return total


cdef inline double weigh_all(Sampler* sampler) noexcept nogil:
    cdef Py_ssize_t chunk
    for chunk in range(sampler.n_chunks):
        weigh_chunk(sampler, chunk)
    return accumulate(sampler)


cdef inline void draw_rows(
    const Sampler* sampler, double* uniforms, Py_ssize_t count, Py_ssize_t* rows
) noexcept nogil:
    """A row of positive mass for each uniform in [0, 1), which is used up. The total must be positive.

    The searches advance side by side, because each alone is a chain of dependent loads.
    """
    cdef Py_ssize_t i, j, half, row, span = sampler.n_chunks
    cdef double passed, target, total = sampler.running[sampler.n_chunks]
    if sampler.values == NULL and sampler.weights == NULL:
        for i in range(count):
            rows[i] = min(<Py_ssize_t>(uniforms[i] * sampler.n_rows), sampler.n_rows - 1)
        return
    for i in range(count):
        rows[i], uniforms[i] = 0, uniforms[i] * total if uniforms[i] * total < total else 0
    while span > 1:
        half = span // 2
        for i in range(count):
            rows[i] += half * (sampler.running[rows[i] + half] <= uniforms[i])
        span -= half
    if sampler.values != NULL:
        for i in range(count):
            for j in range(2):
                prefetch(sampler.values + min((2 * rows[i] + j) * CHUNK_ROWS // 2, sampler.n_rows - 1))
    for i in range(count):
        passed, target, row = 0, uniforms[i] - sampler.running[rows[i]], rows[i] * CHUNK_ROWS
        for j in range(rows[i] * CHUNK_ROWS, min((rows[i] + 1) * CHUNK_ROWS, sampler.n_rows) - 1):
            passed += row_mass(sampler, j)
            row += passed <= target
        # Rounding can carry the scan past the chunk's last row of positive mass.
        while row > 0 and not row_mass(sampler, row) > 0:
            row -= 1
        rows[i] = row


cdef inline Py_ssize_t draw_row(const Sampler* sampler, double uniform) noexcept nogil:
    cdef Py_ssize_t row
    draw_rows(sampler, &uniform, 1, &row)
    return row


cdef inline object open_sampler(
    Sampler* sampler, Py_ssize_t n_rows, const double* values, const double* weights
):
    """Returns the buffer that the sampler lives in. Its chunks are not weighed yet."""
    import numpy as np
    sampler.n_rows, sampler.values, sampler.weights = n_rows, values, weights
    sampler.n_chunks = ceil_div(n_rows, CHUNK_ROWS)
    cdef double[::1] buffer = np.zeros(2 * sampler.n_chunks + 1)
    sampler.chunk_masses, sampler.running = &buffer[0], &buffer[sampler.n_chunks]
    return buffer
