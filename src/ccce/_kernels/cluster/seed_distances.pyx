"""Each row's squared distance D² to the nearest seed, and the plain k-means++ steps that draw from it."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t

from ccce._kernels.cluster.distances cimport (
    allow_interrupt, fit_scaling, prefetch_row, round_up, squared_distance,
)
from ccce._kernels.cluster.packed_centres cimport PackedCentres, pack_centres
from ccce._kernels.cluster.tile_search cimport TILE_ROWS, TileSearch, open_tiles, search_tile
from ccce._kernels.cluster.weighted_draws cimport (
    CHUNK_ROWS, Sampler, accumulate, draw_row, next_uniform, open_sampler, weigh_chunk,
)
from ccce._kernels.common.simd cimport real

import numpy as np


cdef enum:
    SWEEP_ROWS = 2048
    MOST_DIRECT_SEEDS = 2  # more are worth packing the rows for


@cython.final
cdef class SeedDistances:
    """The first `count` of `chosen` are seeds, and `closest` covers the first `absorbed` of those.

    Threads may call `absorb` on different blocks at once.
    """

    cdef const real[:, ::1] X
    cdef const real[:, ::1] pending
    cdef Py_ssize_t[::1] chosen
    cdef double[::1] closest_view
    cdef int32_t[::1] owners  # each row's nearest seed
    cdef double[::1] limits  # a seed's rows this close are nearer to it than to any pending seed
    cdef object buffers
    cdef readonly object closest
    cdef public Py_ssize_t count
    cdef readonly Py_ssize_t absorbed, n_blocks
    cdef readonly double total  # Σ w·closest
    cdef Py_ssize_t n, d, block_rows
    cdef bint cancelled
    cdef uint64_t random_state
    cdef Sampler sampler

    def __init__(
        self, const real[:, ::1] X, const double[::1] weights, Py_ssize_t[::1] chosen, Py_ssize_t count,
        Py_ssize_t block_rows, uint64_t seed,
    ):
        self.X, self.chosen, self.count, self.random_state = X, chosen, count, seed
        self.n, self.d = X.shape[0], X.shape[1]
        if min(self.n, self.d, count, block_rows) < 1 or (weights is not None and weights.shape[0] != self.n):
            raise ValueError("The shapes of the rows, weights and seeds disagree.")
        self.block_rows = round_up(block_rows, CHUNK_ROWS)
        self.n_blocks = round_up(self.n, self.block_rows) // self.block_rows
        self.closest_view = self.closest = np.empty(self.n)
        self.owners, self.limits = np.empty(self.n, np.int32), np.zeros(chosen.shape[0])
        self.buffers = weights, open_sampler(
            &self.sampler, self.n, &self.closest_view[0], &weights[0] if weights is not None else NULL
        )

    def begin_absorbing(self):
        """Call this, `absorb` on each block and `finish` to bring `closest` up to date."""
        cdef Py_ssize_t j, t
        cdef double nearest
        self.pending = np.asarray(self.X).take(self.chosen[self.absorbed:self.count], axis=0)
        for j in range(self.absorbed):
            # The triangle inequality pays only while a few new seeds leave most old ones alone.
            nearest = INFINITY if self.pending.shape[0] <= 8 else 0
            for t in range(self.pending.shape[0] if nearest else 0):
                nearest = min(
                    nearest, squared_distance(&self.X[self.chosen[j], 0], &self.pending[t, 0], self.d)
                )
            self.limits[j] = nearest * 0.2499999 if nearest < INFINITY else 0

    cdef inline void offer(self, Py_ssize_t row, Py_ssize_t seed) noexcept nogil:
        cdef double distance = squared_distance(&self.X[row, 0], &self.pending[seed, 0], self.d)
        cdef double old = self.closest_view[row]
        self.owners[row] += <int32_t>(self.absorbed + seed - self.owners[row]) * (distance < old)
        self.closest_view[row] = min(old, distance)

    cdef void sweep(
        self, const PackedCentres* table, TileSearch* search, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t rows[SWEEP_ROWS]
        cdef Py_ssize_t i, seed, count, first = 0, kept = 0, d = self.d
        cdef double* closest = &self.closest_view[0]
        cdef const real* X = &self.X[0, 0]
        if self.absorbed == 0:
            for i in range(start, stop):
                closest[i], self.owners[i] = squared_distance(X + i * d, &self.pending[0, 0], d), 0
        for i in range(start, stop if self.count > 1 else start):
            rows[kept] = i
            kept += closest[i] > self.limits[self.owners[i]]
        while first < kept:
            count = min(<Py_ssize_t>TILE_ROWS, kept - first)
            if 4 < d <= 128 and kept < (stop - start) // 2:
                for i in range(first + count, min(first + count + TILE_ROWS, kept)):
                    prefetch_row(X + rows[i] * d, d)
            if table.n_centres <= MOST_DIRECT_SEEDS:
                for seed in range(table.n_centres):
                    for i in range(count):
                        self.offer(rows[first + i], seed)
            else:
                for i in range(count):
                    search.rows[i] = X + rows[first + i] * d
                if search_tile(table, search, count):
                    closest[rows[first]] = INFINITY  # the total reports the overflow
                else:
                    for i in range(count):
                        self.offer(rows[first + i], search.labels[i])
            first += count
        for i in range(start // CHUNK_ROWS, round_up(stop, CHUNK_ROWS) // CHUNK_ROWS):
            weigh_chunk(&self.sampler, i)

    def absorb(self, Py_ssize_t block):
        cdef Py_ssize_t start = block * self.block_rows, stop = min(start + self.block_rows, self.n)
        cdef PackedCentres table
        cdef TileSearch search
        cdef double work = 0
        _buffer = open_tiles(&table, &search, self.pending.shape[0], self.d)
        try:
            with nogil:
                fit_scaling(&table.scaling, &self.pending[0, 0], table.n_centres)
                pack_centres(&table, &self.pending[0, 0])
                while start < stop and not self.cancelled:
                    self.sweep(&table, &search, start, min(start + SWEEP_ROWS, stop))
                    allow_interrupt(&work, <double>SWEEP_ROWS * (table.n_centres + 16) * (self.d + 8))
                    start += SWEEP_ROWS
        except BaseException:
            self.cancelled = True
            raise

    def finish(self):
        self.absorbed, self.total = self.count, accumulate(&self.sampler)

    def draw_ahead(self, double budget, Py_ssize_t most):
        """Up to `most` plain k-means++ steps by rejection from the stale `closest`, which is exact.

        Stops once `budget` distances have gone on rejected draws; the first draw is never rejected.
        """
        cdef Py_ssize_t j, row, k = min(self.chosen.shape[0], self.count + most)
        cdef const real* X = &self.X[0, 0]
        cdef double bar, work = 0
        with nogil:
            while self.count < k and budget > 0:
                row = draw_row(&self.sampler, next_uniform(&self.random_state))
                bar = next_uniform(&self.random_state) * self.closest_view[row]
                j = self.absorbed
                while j < self.count and squared_distance(
                    X + row * self.d, X + self.chosen[j] * self.d, self.d
                ) > bar:
                    j += 1
                if j == self.count:
                    self.chosen[self.count] = row
                    self.count += 1
                else:
                    budget -= j - self.absorbed + 20
                allow_interrupt(&work, 8.0 * (j - self.absorbed + 20) * (self.d + 8))
