"""Each row's squared distance D² to the nearest seed, and the plain k-means++ steps that draw from it."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t

from ccce._kernels.cluster.distances cimport (
    NARROW_FEATURES, exact_work, prefetch_row, search_work, squared_distance,
)
from ccce._kernels.cluster.packed_centres cimport PackedCentres, pack_centres
from ccce._kernels.cluster.packing cimport fit_scaling
from ccce._kernels.cluster.tile_search cimport TILE_ROWS, TileSearch, open_tiles, search_tile
from ccce._kernels.cluster.weighted_draws cimport (
    CHUNK_ROWS, Sampler, accumulate, draw_row, next_uniform, open_sampler, weigh_chunk,
)
from ccce._kernels.common.atomics cimport atomic_add, atomic_read
from ccce._kernels.common.interrupts cimport allow_interrupt
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport all_below, ceil_div, check_shapes, round_up

import numpy as np


cdef enum:
    SWEEP_ROWS = 2048  # rows whose limits are tested before the survivors are measured
    MOST_DIRECT_SEEDS = 2  # more are worth packing the rows for
    MOST_PRUNING_SEEDS = 8  # the triangle inequality pays only while new seeds leave most old ones alone
    MOST_PREFETCHED_FEATURES = 128  # a wider row is a long enough run for the CPU to fetch by itself
    DRAW_COST = 20  # in exact distances: a draw is a search and a cache miss

# A row within half the distance between two seeds is nearer to its own. Squared, and less a margin for
# rounding.
cdef double OWN_SHARE = 0.2499999


@cython.final
cdef class SeedDistances:
    """The first `count` of `chosen` are seeds, and `closest` covers the first `absorbed` of those.

    Threads may call `absorb` on different blocks at once.
    """

    cdef const real[:, ::1] X
    cdef const real[:, ::1] pending  # the seeds being absorbed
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
    cdef long long n_interruptions
    cdef uint64_t random_state
    cdef Sampler sampler

    def __init__(
        self, const real[:, ::1] X not None, const double[::1] weights, Py_ssize_t[::1] chosen not None,
        Py_ssize_t count, Py_ssize_t block_rows, uint64_t seed,
    ):
        self.X, self.chosen, self.count, self.random_state = X, chosen, count, seed
        self.n, self.d, self.pending = X.shape[0], X.shape[1], None
        check_shapes(
            min(self.n, self.d, block_rows) > 0 and (weights is None or weights.shape[0] == self.n),
            "rows and weights",
        )
        self.check_seeds()
        self.block_rows = round_up(block_rows, CHUNK_ROWS)
        self.n_blocks = ceil_div(self.n, self.block_rows)
        self.closest_view = self.closest = np.empty(self.n)
        self.owners, self.limits = np.empty(self.n, np.int32), np.zeros(chosen.shape[0])
        self.buffers = weights, open_sampler(
            &self.sampler, self.n, &self.closest_view[0], &weights[0] if weights is not None else NULL
        )

    cdef int check_seeds(self) except -1:
        """The caller may add seeds between calls."""
        cdef bint counted = max(self.absorbed, 1) <= self.count <= self.chosen.shape[0]
        return check_shapes(counted and all_below(&self.chosen[0], self.count, self.n), "rows and seeds")

    def begin_absorbing(self):
        """Call this, `absorb` on each block and `finish` to bring `closest` up to date."""
        cdef Py_ssize_t j, t
        cdef double nearest
        self.check_seeds()
        self.pending = np.asarray(self.X).take(self.chosen[self.absorbed:self.count], axis=0)
        for j in range(self.absorbed):
            nearest = INFINITY
            if self.pending.shape[0] <= MOST_PRUNING_SEEDS:
                for t in range(self.pending.shape[0]):
                    nearest = min(
                        nearest, squared_distance(&self.X[self.chosen[j], 0], &self.pending[t, 0], self.d)
                    )
            self.limits[j] = nearest * OWN_SHARE if nearest < INFINITY else 0

    cdef inline void offer(self, Py_ssize_t row, Py_ssize_t seed) noexcept nogil:
        cdef double distance = squared_distance(&self.X[row, 0], &self.pending[seed, 0], self.d)
        cdef double old = self.closest_view[row]
        self.owners[row] += <int32_t>(self.absorbed + seed - self.owners[row]) * (distance < old)
        self.closest_view[row] = min(old, distance)

    cdef void sweep(
        self, const PackedCentres* packed, TileSearch* search, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t rows[SWEEP_ROWS]
        cdef Py_ssize_t i, seed, count, first = 0, kept = 0, d = self.d
        cdef double* closest = &self.closest_view[0]
        cdef const real* X = &self.X[0, 0]
        if self.absorbed == 0:
            for i in range(start, stop):
                closest[i], self.owners[i] = squared_distance(X + i * d, &self.pending[0, 0], d), 0
        if self.count > 1:
            for i in range(start, stop):
                rows[kept] = i
                kept += closest[i] > self.limits[self.owners[i]]
        while first < kept:
            count = min(<Py_ssize_t>TILE_ROWS, kept - first)
            if NARROW_FEATURES < d <= MOST_PREFETCHED_FEATURES and kept < (stop - start) // 2:
                for i in range(first + count, min(first + count + TILE_ROWS, kept)):
                    prefetch_row(X + rows[i] * d, d)
            if packed.n_centres <= MOST_DIRECT_SEEDS:
                for seed in range(packed.n_centres):
                    for i in range(count):
                        self.offer(rows[first + i], seed)
            else:
                for i in range(count):
                    search.rows[i] = X + rows[first + i] * d
                if search_tile(packed, search, count):
                    closest[rows[first]] = INFINITY  # the total reports the overflow
                else:
                    for i in range(count):
                        self.offer(rows[first + i], search.labels[i])
            first += count
        for i in range(start // CHUNK_ROWS, ceil_div(stop, CHUNK_ROWS)):
            weigh_chunk(&self.sampler, i)

    def absorb(self, Py_ssize_t block):
        cdef Py_ssize_t start = block * self.block_rows, stop = min(start + self.block_rows, self.n)
        cdef PackedCentres packed
        cdef TileSearch search
        cdef double work = 0
        check_shapes(
            0 <= block < self.n_blocks and self.pending is not None and self.pending.shape[0] > 0,
            "block and pending seeds",
        )
        _buffer = open_tiles(&packed, &search, self.pending.shape[0], self.d)
        try:
            with nogil:
                fit_scaling(&packed.scaling, &self.pending[0, 0], packed.n_centres)
                pack_centres(&packed, &self.pending[0, 0])
                while start < stop and not atomic_read(&self.n_interruptions):
                    self.sweep(&packed, &search, start, min(start + SWEEP_ROWS, stop))
                    allow_interrupt(&work, search_work(SWEEP_ROWS, packed.n_centres, self.d))
                    start += SWEEP_ROWS
        except BaseException:
            atomic_add(&self.n_interruptions, 1)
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
        self.check_seeds()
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
                    budget -= j - self.absorbed + DRAW_COST
                allow_interrupt(&work, exact_work(j - self.absorbed + DRAW_COST, self.d))
