"""Each row's squared distance D² to the nearest seed, and the k-means++ steps that draw from it."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint16_t, uint64_t

from ccce._kernels.clustering.draws cimport (
    CHUNK_ROWS, Urn, draw_row, next_uniform, open_urn, total_urn, weigh_chunk,
)
from ccce._kernels.clustering.lanes cimport (
    FLANES, fless_bits, fload, fmax, fsplat, fsum, fvec, fwhere_less, lowest_bit,
)
from ccce._kernels.clustering.rows cimport (
    allow_interrupt, carve, fit_frame, prefetch_row, round_up, squared_distance,
)
from ccce._kernels.clustering.tiles cimport (
    TILE_CENTRES, TILE_ROWS, TILE_VECTORS, Found, Table, append_centre, carve_table, carve_tile, pack_tile,
    search_tile, tile_norms, tile_scores,
)
from ccce._kernels.simd cimport real

import numpy as np


cdef class Potential:
    """Seeds are written to `chosen`. The first `count` are decided, and `closest` covers the first `absorbed`.

    Threads may call `absorb`, `weigh` and `commit` on different blocks at once.
    """

    cdef const real[:, ::1] X
    cdef Py_ssize_t[::1] chosen
    cdef double[::1] closest_view
    cdef unsigned char[::1] arena
    cdef object buffers
    cdef readonly object closest
    cdef public Py_ssize_t count
    cdef readonly Py_ssize_t absorbed, n_blocks
    cdef readonly double total  # Σ w·closest
    cdef Py_ssize_t n, d, block_rows, n_trials, winner, block_vectors
    cdef uint64_t random_state
    cdef Urn urn
    cdef Table table  # the trials, or the seeds being absorbed
    cdef real* candidates
    cdef Py_ssize_t* trials
    cdef int32_t* owners  # [row]: its nearest seed
    cdef double* limits  # [seed]: its rows this close are nearer to it than to any trial
    cdef int32_t* survivors  # [row]: per block, the rows that the limits did not rule out
    cdef Py_ssize_t* n_survivors  # [block]
    cdef uint16_t* improved  # [block, trial, vector of survivors]: a bit for each row that it may bring closer
    cdef double* gains  # [block, trial]

    def __init__(
        self, const real[:, ::1] X, const double[::1] weights, Py_ssize_t[::1] chosen, Py_ssize_t count,
        Py_ssize_t n_trials, Py_ssize_t block_rows, uint64_t seed,
    ):
        self.X, self.chosen, self.count, self.random_state = X, chosen, count, seed
        self.n, self.d, self.n_trials = X.shape[0], X.shape[1], n_trials
        if min(self.n, self.d, count, n_trials, block_rows) < 1 or (weights is not None and len(weights) != self.n):
            raise ValueError("The shapes of the rows, weights and seeds disagree.")
        self.block_rows = round_up(block_rows, CHUNK_ROWS)
        self.n_blocks = round_up(self.n, self.block_rows) // self.block_rows
        self.block_vectors = round_up(self.block_rows, TILE_ROWS) // FLANES
        self.closest_view = self.closest = np.empty(self.n)
        self.buffers = weights, open_urn(
            &self.urn, self.n, &self.closest_view[0], &weights[0] if weights is not None else NULL
        )
        self.arena = np.empty(self.lay_out(0) + 64, np.uint8)
        self.lay_out(<size_t>&self.arena[0])
        fit_frame(&self.table.frame, &X[0, 0], self.n)

    cdef size_t lay_out(self, size_t cursor) noexcept:
        cdef Py_ssize_t capacity = max(self.chosen.shape[0], self.n_trials)
        carve_table(&self.table, &cursor, capacity, self.d)
        self.candidates = <real*>carve(&cursor, capacity * self.d * sizeof(real))
        self.trials = <Py_ssize_t*>carve(&cursor, self.n_trials * sizeof(Py_ssize_t))
        self.owners = <int32_t*>carve(&cursor, self.n * sizeof(int32_t))
        self.limits = <double*>carve(&cursor, capacity * sizeof(double))
        self.survivors = <int32_t*>carve(&cursor, self.n * sizeof(int32_t))
        self.n_survivors = <Py_ssize_t*>carve(&cursor, self.n_blocks * sizeof(Py_ssize_t))
        self.gains = <double*>carve(&cursor, self.n_blocks * round_up(self.n_trials, 16) * sizeof(double))
        if self.n_trials > 1:
            self.improved = <uint16_t*>carve(&cursor, self.n_blocks * self.n_trials * self.block_vectors * 2)
        return cursor

    cdef void set_candidates(self, const Py_ssize_t* rows, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t j, t
        cdef double nearest
        self.table.n_centres, self.limits[0] = 0, 0
        for t in range(size):
            append_centre(&self.table, self.candidates, &self.X[rows[t], 0])
        for j in range(self.absorbed):
            # The triangle inequality pays only while a few candidates leave most seeds alone.
            nearest = INFINITY if size <= self.absorbed and size <= 32 else 0
            for t in range(size if nearest else 0):
                nearest = min(
                    nearest, squared_distance(&self.X[self.chosen[j], 0], self.candidates + t * self.d, self.d)
                )
            self.limits[j] = nearest * 0.2499999 if nearest < INFINITY else 0

    cdef Py_ssize_t sift(self, Py_ssize_t start, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t i, kept = 0
        cdef int32_t* survivors = self.survivors + start
        cdef const int32_t* owners = self.owners + start
        cdef const double* closest = &self.closest_view[start]
        cdef const double* limits = self.limits
        for i in range(size):
            survivors[kept] = <int32_t>i
            kept += closest[i] > limits[owners[i]]
        return kept

    cdef void reweigh(self, Py_ssize_t start, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t chunk
        for chunk in range(start // CHUNK_ROWS, round_up(start + size, CHUNK_ROWS) // CHUNK_ROWS):
            weigh_chunk(&self.urn, chunk)

    cdef inline void offer(self, Py_ssize_t row, Py_ssize_t candidate, Py_ssize_t seed) noexcept nogil:
        cdef double distance = squared_distance(&self.X[row, 0], self.candidates + candidate * self.d, self.d)
        cdef double old = self.closest_view[row]
        self.owners[row] += (<int32_t>seed - self.owners[row]) * (distance < old)
        self.closest_view[row] = min(old, distance)

    def begin_absorbing(self):
        """Call this, `absorb` on each block and `finish` to bring `closest` up to date."""
        self.set_candidates(&self.chosen[self.absorbed], self.count - self.absorbed)

    def absorb(self, Py_ssize_t block):
        cdef Py_ssize_t i, count, kept, first = 0, start = block * self.block_rows, d = self.d
        cdef Py_ssize_t size = min(self.block_rows, self.n - start)
        cdef unsigned char[::1] scratch = self.new_scratch()
        cdef size_t cursor = <size_t>&scratch[0]
        cdef float* tile = carve_tile(&cursor, d)
        cdef const real* rows[TILE_ROWS]
        cdef const int32_t* survivors = self.survivors + start
        cdef Found found
        cdef double work = 0
        with nogil:
            if self.absorbed == 0:
                for i in range(start, start + size):
                    self.closest_view[i], self.owners[i] = squared_distance(&self.X[i, 0], self.candidates, d), 0
            kept = self.sift(start, size) if self.count > 1 else 0
            while first < kept:
                count = min(<Py_ssize_t>TILE_ROWS, kept - first)
                for i in range(count):
                    rows[i], found.labels[i] = &self.X[start + survivors[first + i], 0], 0
                if self.table.n_centres == 1 or not search_tile(&self.table, rows, count, tile, &found):
                    for i in range(count):
                        self.offer(start + survivors[first + i], found.labels[i], self.absorbed + found.labels[i])
                allow_interrupt(&work, <double>count * (self.table.n_centres + 16) * (d + 8))
                first += count
            self.reweigh(start, size)

    def finish(self):
        self.absorbed, self.total = self.count, total_urn(&self.urn)

    def draw_ahead(self, double budget, Py_ssize_t most):
        """Up to `most` plain k-means++ steps by rejection from the stale `closest`, which is exact.

        Stops once `budget` distances have gone on rejected draws; the first draw is never rejected.
        """
        cdef Py_ssize_t j, row, k = min(self.chosen.shape[0], self.count + most)
        cdef double bar, work = 0
        with nogil:
            while self.count < k and budget > 0:
                row = draw_row(&self.urn, next_uniform(&self.random_state))
                bar = next_uniform(&self.random_state) * self.closest_view[row]
                j = self.absorbed
                while j < self.count and squared_distance(&self.X[row, 0], &self.X[self.chosen[j], 0], self.d) > bar:
                    j += 1
                if j == self.count:
                    self.chosen[self.count] = row
                    self.count += 1
                else:
                    budget -= j - self.absorbed + 20
                allow_interrupt(&work, 8.0 * (j - self.absorbed + 20) * (self.d + 8))

    cdef unsigned char[::1] new_scratch(self):
        cdef size_t cursor = 0
        carve_tile(&cursor, self.d)
        return np.empty(cursor + 64, np.uint8)

    def propose(self):
        """Call this, `weigh` on each block, `elect`, `commit` on each block and `finish` for a greedy step."""
        self.draw_trials()

    cdef void draw_trials(self) noexcept nogil:
        cdef Py_ssize_t t
        for t in range(self.n_trials):
            self.trials[t] = draw_row(&self.urn, next_uniform(&self.random_state))
        self.set_candidates(self.trials, self.n_trials)

    cdef void weigh_tile(self, Py_ssize_t block, Py_ssize_t first, Py_ssize_t count, float* tile) noexcept nogil:
        """Adds what each trial would save on a tile of survivors, and marks the rows it may bring closer."""
        cdef Py_ssize_t i, u, v, t, start = block * self.block_rows, trial = 0
        cdef const int32_t* survivors = self.survivors + start + first
        cdef double* gains = self.gains + block * round_up(self.n_trials, 16)
        cdef uint16_t* improved = self.improved + block * self.n_trials * self.block_vectors + first // FLANES
        cdef const real* rows[TILE_ROWS]
        cdef float closest[TILE_ROWS]
        cdef float weights[TILE_ROWS]
        cdef fvec scores[TILE_CENTRES * TILE_VECTORS]
        cdef fvec norms[TILE_VECTORS]
        cdef fvec bars[TILE_VECTORS]
        cdef fvec halves[TILE_VECTORS]
        cdef unsigned present[TILE_VECTORS]
        cdef unsigned rough[TILE_VECTORS]
        cdef unsigned bits
        cdef fvec old, error, saved, score
        cdef double scale = self.table.frame.scale

        for i in range(count):
            rows[i] = &self.X[start + survivors[i], 0]
            closest[i] = <float>(self.closest_view[start + survivors[i]] * scale * scale)
            weights[i] = <float>self.urn.weights[start + survivors[i]] if self.urn.weights != NULL else 1
        for i in range(count, TILE_ROWS):
            closest[i], weights[i] = 0, 0
        pack_tile(&self.table.frame, rows, count, tile)
        tile_norms(tile, self.d, norms)
        for v in range(TILE_VECTORS):
            old = fload(closest + v * FLANES)
            error = fsplat(6 * self.table.rounding) * (norms[v] + old) + fsplat(1e-30)
            present[v] = (1u << max(0, min(count - v * FLANES, <Py_ssize_t>FLANES))) - 1
            # Where float32 is too coarse to tell the saving, the lane is left to direct differences.
            rough[v] = present[v] & ~fless_bits(error, old * fsplat(0.05))
            halves[v] = fwhere_less(error, old * fsplat(0.05), (old - norms[v]) * fsplat(0.5), fsplat(-INFINITY))
            bars[v] = (old + error - norms[v]) * fsplat(0.5)
        while trial < self.n_trials:
            tile_scores(&self.table, tile, trial, scores)
            for u in range(TILE_CENTRES):
                t = trial + u
                if t < self.n_trials:
                    saved = fsplat(0)
                    for v in range(TILE_VECTORS):
                        score = scores[u * TILE_VECTORS + v]
                        saved += fload(weights + v * FLANES) * fmax(halves[v] - score, fsplat(0))
                        improved[t * self.block_vectors + v] = present[v] & ~fless_bits(bars[v], score)
                    gains[t] += 2 * fsum(saved)
            trial += TILE_CENTRES
        for v in range(TILE_VECTORS):
            for t in range(self.n_trials if rough[v] else 0):
                bits = rough[v] & improved[t * self.block_vectors + v]
                while bits:
                    i = v * FLANES + lowest_bit(bits)
                    bits &= bits - 1
                    gains[t] += weights[i] * scale * (scale * max(
                        0, self.closest_view[start + survivors[i]]
                        - squared_distance(rows[i], self.candidates + t * self.d, self.d)
                    ))

    cdef void weigh_block(self, Py_ssize_t block, size_t scratch) noexcept nogil:
        cdef Py_ssize_t i, first = 0, start = block * self.block_rows
        cdef Py_ssize_t kept = self.sift(start, min(self.block_rows, self.n - start))
        cdef float* tile = carve_tile(&scratch, self.d)
        self.n_survivors[block] = kept
        for i in range(self.n_trials):
            self.gains[block * round_up(self.n_trials, 16) + i] = 0
        while first < kept:
            if 4 < self.d <= 128:
                for i in range(first + TILE_ROWS, min(first + 2 * TILE_ROWS, kept)):
                    prefetch_row(&self.X[start + self.survivors[start + i], 0], self.d)
            self.weigh_tile(block, first, min(<Py_ssize_t>TILE_ROWS, kept - first), tile)
            first += TILE_ROWS

    def weigh(self, Py_ssize_t block):
        cdef unsigned char[::1] scratch = self.new_scratch()
        with nogil:
            self.weigh_block(block, <size_t>&scratch[0])

    cdef void pick_winner(self) noexcept nogil:
        cdef Py_ssize_t t, block
        cdef double gain, best = -1
        self.winner = 0
        for t in range(self.n_trials):
            gain = 0
            for block in range(self.n_blocks):
                gain += self.gains[block * round_up(self.n_trials, 16) + t]
            if gain > best:
                best, self.winner = gain, t
        self.chosen[self.count] = self.trials[self.winner]
        self.count += 1

    def elect(self):
        self.pick_winner()

    cdef void commit_block(self, Py_ssize_t block) noexcept nogil:
        cdef Py_ssize_t vector, i, count = 0, chunk = -1, start = block * self.block_rows
        cdef const uint16_t* improved = self.improved + (block * self.n_trials + self.winner) * self.block_vectors
        cdef int32_t* rows = self.survivors + start
        cdef unsigned bits
        for vector in range(round_up(self.n_survivors[block], FLANES) // FLANES):
            bits = improved[vector]
            while bits:
                rows[count] = rows[vector * FLANES + lowest_bit(bits)]
                count += 1
                bits &= bits - 1
        for i in range(count):
            if i + 8 < count:
                prefetch_row(&self.X[start + rows[i + 8], 0], self.d)
            self.offer(start + rows[i], self.winner, self.count - 1)
        for i in range(count):
            if (start + rows[i]) // CHUNK_ROWS != chunk:
                chunk = (start + rows[i]) // CHUNK_ROWS
                weigh_chunk(&self.urn, chunk)

    def commit(self, Py_ssize_t block):
        with nogil:
            self.commit_block(block)

    def run_greedy(self):
        """All remaining greedy steps on this thread, or as many as there are rows apart from the seeds."""
        cdef unsigned char[::1] scratch = self.new_scratch()
        cdef Py_ssize_t block
        cdef double work = 0
        with nogil:
            while self.count < self.chosen.shape[0] and self.total > 0:
                self.draw_trials()
                for block in range(self.n_blocks):
                    self.weigh_block(block, <size_t>&scratch[0])
                    allow_interrupt(&work, <double>self.block_rows * (self.n_trials + 16) * (self.d + 8))
                self.pick_winner()
                for block in range(self.n_blocks):
                    self.commit_block(block)
                self.absorbed, self.total = self.count, total_urn(&self.urn)
