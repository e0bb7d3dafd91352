"""Importance sampling of rows, and the Markov chains that run on it."""

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from ccce._kernels.clustering.draws cimport Urn, draw_row, next_uniform, open_urn, total_urn, weigh_chunk
from ccce._kernels.clustering.rows cimport allow_interrupt, fit_frame, squared_distance
from ccce._kernels.clustering.tiles cimport (
    TILE_ROWS, Found, Table, append_centre, carve_table, carve_tile, search_tile,
)
from ccce._kernels.simd cimport prefetch, real

import numpy as np


cdef class Proposal:
    """Draws row i with probability q = w·(share·value / Σ w·value + (1 - share) / Σ w)."""

    cdef const real[:, ::1] X
    cdef Urn by_weight, by_value
    cdef object buffers
    cdef double share, weight_total, value_total

    def __init__(
        self, const real[:, ::1] X, const double[::1] weights, const double[::1] values=None, double share=0
    ):
        cdef Py_ssize_t chunk, n = X.shape[0]
        if n < 1 or any([given is not None and len(given) != n for given in (weights, values)]):
            raise ValueError("The shapes of the rows, weights and values disagree.")
        cdef const double* weight_data = &weights[0] if weights is not None else NULL
        cdef const double* value_data = &values[0] if values is not None else NULL
        self.X, self.weight_total = X, n
        self.buffers = (
            weights, values,
            open_urn(&self.by_weight, n, NULL, weight_data), open_urn(&self.by_value, n, value_data, weight_data),
        )
        with nogil:
            if weight_data != NULL:
                for chunk in range(self.by_weight.n_chunks):
                    weigh_chunk(&self.by_weight, chunk)
                self.weight_total = total_urn(&self.by_weight)
            if value_data != NULL:
                for chunk in range(self.by_value.n_chunks):
                    weigh_chunk(&self.by_value, chunk)
                self.value_total = total_urn(&self.by_value)
        self.share = share if 0 < self.value_total < INFINITY else 0

    cdef inline Py_ssize_t pick(self, double uniform) noexcept nogil:
        if uniform < self.share:
            return draw_row(&self.by_value, uniform / self.share)
        return draw_row(&self.by_weight, (uniform - self.share) / (1 - self.share))

    cdef inline double density(self, Py_ssize_t row) noexcept nogil:
        """q / w."""
        cdef double even = (1 - self.share) / self.weight_total
        return even + self.share * (self.by_value.values[row] / self.value_total) if self.share else even

    def draw(self, const double[::1] uniforms):
        """A row for each uniform in [0, 1), and its importance w / q."""
        rows, importances = np.empty(uniforms.shape[0], np.intp), np.empty(uniforms.shape[0])
        cdef Py_ssize_t[::1] row_view = rows
        cdef double[::1] importance_view = importances
        cdef Py_ssize_t i
        with nogil:
            for i in range(uniforms.shape[0]):
                row_view[i] = self.pick(uniforms[i])
                importance_view[i] = 1 / self.density(row_view[i])
        return rows, importances

    def run_chains(self, Py_ssize_t[::1] chosen, Py_ssize_t count, Py_ssize_t chain_length, uint64_t seed):
        """Extends chosen[:count] by one Metropolis-Hastings chain each, until one ends at distance 0.

        Returns the new count.
        """
        cdef Py_ssize_t i, size, left, state = 0, d = self.X.shape[1], k = chosen.shape[0]
        cdef Table table
        cdef Found found
        cdef size_t cursor = 0
        cdef Py_ssize_t candidates[TILE_ROWS]
        cdef const real* rows[TILE_ROWS]
        cdef double ratio, state_ratio, work = 0
        cdef real[:, ::1] centres = np.empty((k, d), np.float32 if sizeof(real) == 4 else np.float64)
        carve_table(&table, &cursor, k, d)
        carve_tile(&cursor, d)
        cdef unsigned char[::1] arena = np.empty(cursor + 64, np.uint8)
        cursor = <size_t>&arena[0]
        carve_table(&table, &cursor, k, d)
        cdef float* tile = carve_tile(&cursor, d)
        with nogil:
            fit_frame(&table.frame, &self.X[0, 0], self.X.shape[0])
            table.n_centres = 0
            while count < k:
                while table.n_centres < count:
                    append_centre(&table, &centres[0, 0], &self.X[chosen[table.n_centres], 0])
                left, state_ratio = chain_length, 0
                while left:
                    size = min(left, <Py_ssize_t>TILE_ROWS)
                    for i in range(size):
                        candidates[i] = self.pick(next_uniform(&seed))
                        rows[i] = &self.X[candidates[i], 0]
                        prefetch(rows[i])
                    if search_tile(&table, rows, size, tile, &found):
                        state_ratio = 0
                        break
                    for i in range(size):
                        ratio = squared_distance(rows[i], &centres[found.labels[i], 0], d)
                        ratio /= self.density(candidates[i]) * self.weight_total
                        if ratio > next_uniform(&seed) * state_ratio:
                            state, state_ratio = candidates[i], ratio
                    left -= size
                    allow_interrupt(&work, <double>size * (count + 100) * (d + 8))
                if state_ratio == 0:
                    break
                chosen[count] = state
                count += 1
        return count
