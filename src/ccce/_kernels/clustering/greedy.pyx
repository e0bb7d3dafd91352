"""Greedy k-means++ steps: one pass over the rows weighs every trial for the next seed."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint16_t, uint64_t

from ccce._kernels.clustering.draws cimport (
    CHUNK_ROWS, Urn, draw_row, next_uniform, open_urn, total_urn, weigh_chunk,
)
from ccce._kernels.clustering.lanes cimport (
    FLANES, fless_bits, fload, fmax, fsplat, fsum, fvec, fwhere_less, list_bits, lowest_bit,
)
from ccce._kernels.clustering.rows cimport (
    allow_interrupt, carve, fit_frame, prefetch_row, round_up, squared_distance,
)
from ccce._kernels.clustering.table cimport STEP_CENTRES, Table, append_centre, carve_table, error_bounds
from ccce._kernels.clustering.team cimport Team, assist, carve_team, dismiss, lead_round
from ccce._kernels.clustering.tiles cimport (
    STEP_SCORES, TILE_ROWS, TILE_VECTORS, Search, carve_search, pack_tile, tile_floats, tile_scores,
)
from ccce._kernels.simd cimport real

import numpy as np


cdef enum:
    MOST_FLOAT_FEATURES = 10  # wider rows are kept as 16-bit pairs
    SWEEP_VECTORS = 64


@cython.final
cdef class Greedy:
    """Extends chosen[:count], and keeps `closest`, each row's exact squared distance to a seed, up to date.

    The packed tiles are kept if they fit in `spare_bytes`. Other threads may `assist` during `run`.
    """

    cdef const real[:, ::1] X
    cdef Py_ssize_t[::1] chosen
    cdef double[::1] closest
    cdef unsigned char[::1] arena
    cdef object buffers
    cdef readonly Py_ssize_t count, n_blocks
    cdef Py_ssize_t n, d, block_rows, n_trials, n_vectors, winner, scratch_bytes
    cdef bint keeps_tiles
    cdef uint64_t random_state
    cdef Urn urn
    cdef Team team
    cdef Table table
    cdef real* trial_rows
    cdef Py_ssize_t* trials
    cdef float* tiles
    cdef float* packed_closest
    cdef float* packed_weights
    cdef uint16_t* improved  # [trial, vector of rows]: a bit for each row that it may bring closer
    cdef double* gains  # [block, trial]

    def __init__(
        self, const real[:, ::1] X, const double[::1] weights, double[::1] closest, Py_ssize_t[::1] chosen,
        Py_ssize_t count, Py_ssize_t n_trials, Py_ssize_t block_rows, size_t spare_bytes, uint64_t seed,
    ):
        cdef Search search
        cdef size_t cursor = 0
        self.X, self.closest, self.chosen, self.count, self.random_state = X, closest, chosen, count, seed
        self.n, self.d, self.n_trials = X.shape[0], X.shape[1], n_trials
        if min(self.n, self.d, n_trials, block_rows) < 1 or closest.shape[0] != self.n or (
            weights is not None and weights.shape[0] != self.n
        ):
            raise ValueError("The shapes of the rows, weights and distances disagree.")
        self.block_rows = round_up(block_rows, TILE_VECTORS * CHUNK_ROWS)
        self.n_blocks = round_up(self.n, self.block_rows) // self.block_rows
        self.n_vectors = round_up(self.n, TILE_ROWS) // FLANES
        self.buffers = weights, open_urn(&self.urn, self.n, &closest[0], &weights[0] if weights is not None else NULL)
        self.arena = np.empty(self.lay_out(0, spare_bytes) + 64, np.uint8)
        self.lay_out(<size_t>&self.arena[0], spare_bytes)
        carve_search(&search, &cursor, &self.table)
        self.scratch_bytes = cursor + 64
        fit_frame(&self.table.frame, &X[0, 0], self.n)

    cdef size_t lay_out(self, size_t cursor, size_t spare_bytes) noexcept:
        carve_table(&self.table, &cursor, self.n_trials, self.d, self.d > MOST_FLOAT_FEATURES)
        cdef size_t tile_bytes = self.n_vectors // TILE_VECTORS * tile_floats(&self.table) * sizeof(float)
        self.keeps_tiles = tile_bytes <= spare_bytes
        carve_team(&self.team, &cursor, <void*>self, self.n_blocks)
        self.tiles = <float*>carve(&cursor, tile_bytes * self.keeps_tiles)
        self.trial_rows = <real*>carve(&cursor, self.n_trials * self.d * sizeof(real))
        self.trials = <Py_ssize_t*>carve(&cursor, self.n_trials * sizeof(Py_ssize_t))
        self.packed_closest = <float*>carve(&cursor, self.n_vectors * FLANES * sizeof(float))
        if self.urn.weights != NULL:
            self.packed_weights = <float*>carve(&cursor, self.n_vectors * FLANES * sizeof(float))
        self.improved = <uint16_t*>carve(&cursor, self.n_trials * self.n_vectors * sizeof(uint16_t))
        self.gains = <double*>carve(&cursor, self.n_blocks * round_up(self.n_trials, 16) * sizeof(double))
        return cursor

    cdef float* pack(self, Search* search, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t i, count = min(<Py_ssize_t>TILE_ROWS, self.n - start)
        cdef float* tile = self.tiles + start // TILE_ROWS * tile_floats(&self.table) if self.keeps_tiles else search.tile
        for i in range(count):
            search.rows[i] = &self.X[start + i, 0]
        pack_tile(&self.table, search, count, tile)
        return tile

    cdef void prepare_block(self, Py_ssize_t block, size_t cursor) noexcept nogil:
        cdef Py_ssize_t i, start = block * self.block_rows, stop = min(start + self.block_rows, self.n)
        cdef const double* closest = &self.closest[0]
        cdef double scale = self.table.frame.scale
        cdef Search search
        carve_search(&search, &cursor, &self.table)
        for i in range(start, stop):
            self.packed_closest[i] = <float>(closest[i] * scale * scale)
        for i in range(stop, round_up(stop, TILE_ROWS)):
            self.packed_closest[i] = 0
        if self.packed_weights != NULL:
            for i in range(start, round_up(stop, TILE_ROWS)):
                self.packed_weights[i] = <float>self.urn.weights[i] if i < stop else 0
        for i in range(start // CHUNK_ROWS, round_up(stop, CHUNK_ROWS) // CHUNK_ROWS):
            weigh_chunk(&self.urn, i)
        while self.keeps_tiles and start < stop:
            if self.d > 4:
                prefetch_row(&self.X[min(start + TILE_ROWS, self.n - 1), 0], min(self.d, 128) * TILE_ROWS)
            self.pack(&search, start)
            start += TILE_ROWS

    cdef bint draw_trials(self) noexcept nogil:
        cdef Py_ssize_t t
        if self.count == self.chosen.shape[0] or not total_urn(&self.urn) > 0:
            return False
        self.table.n_centres = 0
        for t in range(self.n_trials):
            self.trials[t] = draw_row(&self.urn, next_uniform(&self.random_state))
            append_centre(&self.table, self.trial_rows, &self.X[self.trials[t], 0])
        return True

    cdef void weigh_exactly(self, Py_ssize_t vector, unsigned rough, double* gains) noexcept nogil:
        cdef Py_ssize_t t, row
        cdef unsigned bits
        cdef double saved, scale = self.table.frame.scale
        for t in range(self.n_trials):
            bits = rough & self.improved[t * self.n_vectors + vector]
            while bits:
                row = vector * FLANES + lowest_bit(bits)
                bits &= bits - 1
                if row < self.n:
                    saved = self.closest[row] - squared_distance(&self.X[row, 0], self.trial_rows + t * self.d, self.d)
                    gains[t] += max(0, saved) * scale * scale * (self.urn.weights[row] if self.urn.weights else 1)

    cdef void weigh_block(self, Py_ssize_t block, size_t scratch) noexcept nogil:
        """Totals what each trial would save, and marks the rows that it may bring closer."""
        cdef Py_ssize_t u, v, first, vector, n_trials = self.n_trials, n_vectors = self.n_vectors
        cdef Py_ssize_t start = block * self.block_rows, stop = min(start + self.block_rows, self.n)
        cdef Table table = self.table
        cdef Py_ssize_t size = tile_floats(&table)
        cdef double* gains = self.gains + block * round_up(n_trials, 16)
        cdef uint16_t* improved = self.improved
        cdef const float* tile
        cdef Search search
        cdef fvec scores[STEP_SCORES]
        cdef fvec weights[TILE_VECTORS]
        cdef fvec even[TILE_VECTORS]  # the score at which a trial saves nothing
        cdef fvec bars[TILE_VECTORS]  # and the score above which that is certain
        cdef unsigned rough[TILE_VECTORS]
        cdef fvec old, norms, error, saved, score
        carve_search(&search, &scratch, &table)
        cdef fvec* savings = <fvec*>search.scores
        for u in range(n_trials):
            gains[u], savings[u] = 0, fsplat(0)
        while start < stop:
            vector = start // FLANES
            tile = self.tiles + start // TILE_ROWS * size if self.keeps_tiles else self.pack(&search, start)
            for v in range(TILE_VECTORS):
                old, norms = fload(self.packed_closest + start + v * FLANES), fload(tile + v * FLANES)
                weights[v] = fload(self.packed_weights + start + v * FLANES) if self.packed_weights else fsplat(1)
                error = error_bounds(&table, norms, old)
                # Where the packing is too coarse to tell the saving, the lane is left to direct differences.
                rough[v] = ~fless_bits(error, old * fsplat(0.05)) & ((1u << <int>FLANES) - 1)
                even[v] = fwhere_less(error, old * fsplat(0.05), (old - norms) * fsplat(0.5), fsplat(-INFINITY))
                bars[v] = (old + error - norms) * fsplat(0.5)
            first = 0
            while first < n_trials:
                tile_scores(&table, tile, first, scores)
                for u in range(STEP_CENTRES):
                    if first + u < n_trials:
                        saved = savings[first + u]
                        for v in range(TILE_VECTORS):
                            score = scores[u * TILE_VECTORS + v]
                            saved += weights[v] * fmax(even[v] - score, fsplat(0))
                            improved[(first + u) * n_vectors + vector + v] = ~fless_bits(bars[v], score)
                        savings[first + u] = saved
                first += STEP_CENTRES
            for v in range(TILE_VECTORS):
                if rough[v]:
                    self.weigh_exactly(vector + v, rough[v], gains)
            start += TILE_ROWS
            if start >= stop or vector // TILE_VECTORS % SWEEP_VECTORS == 0:
                for u in range(n_trials):
                    gains[u] += 2 * fsum(savings[u])
                    savings[u] = fsplat(0)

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

    cdef void commit_block(self, Py_ssize_t block) noexcept nogil:
        cdef Py_ssize_t i, vector, count, row, chunk, d = self.d
        cdef Py_ssize_t start = block * self.block_rows, stop = min(start + self.block_rows, self.n)
        cdef const uint16_t* improved = self.improved + self.winner * self.n_vectors
        cdef const real* seed = self.trial_rows + self.winner * d
        cdef const real* X = &self.X[0, 0]
        cdef double* closest = &self.closest[0]
        cdef double scale = self.table.frame.scale
        cdef int32_t rows[(SWEEP_VECTORS + 1) * FLANES]
        while start < stop:
            count = 0
            for vector in range(start // FLANES, min(start // FLANES + SWEEP_VECTORS, round_up(stop, FLANES) // FLANES)):
                count += list_bits(rows + count, improved[vector], <int32_t>(vector * FLANES - start))
            while count and start + rows[count - 1] >= stop:
                count -= 1
            for i in range(count):
                if d > 4 and i + 8 < count:
                    prefetch_row(X + (start + rows[i + 8]) * d, d)
                row = start + rows[i]
                closest[row] = min(closest[row], squared_distance(X + row * d, seed, d))
                self.packed_closest[row] = <float>(closest[row] * scale * scale)
            if count * CHUNK_ROWS > SWEEP_VECTORS * FLANES:
                for chunk in range((start + rows[0]) // CHUNK_ROWS, (start + rows[count - 1]) // CHUNK_ROWS + 1):
                    weigh_chunk(&self.urn, chunk)
            else:
                for i in range(count):
                    weigh_chunk(&self.urn, (start + rows[i]) // CHUNK_ROWS)
            start += SWEEP_VECTORS * FLANES

    @property
    def shift(self):
        return self.team.shift

    def assist(self, long long shift, double seat):
        cdef unsigned char[::1] scratch = np.empty(self.scratch_bytes, np.uint8)
        with nogil:
            assist(&self.team, shift, seat, <size_t>&scratch[0])

    def dismiss(self):
        dismiss(&self.team)

    def run(self):
        """Stops when the seeds are complete, or no row of positive weight differs from them."""
        cdef unsigned char[::1] buffer = np.empty(self.scratch_bytes, np.uint8)
        cdef size_t scratch = <size_t>&buffer[0]
        cdef double work = 0
        with nogil:
            lead_round(&self.team, prepare_task, scratch, &work)
            while self.draw_trials():
                lead_round(&self.team, weigh_task, scratch, &work)
                self.pick_winner()
                if self.count < self.chosen.shape[0]:
                    lead_round(&self.team, commit_task, scratch, &work)


cdef int prepare_task(void* owner, Py_ssize_t block, size_t scratch, double* work) except -1 nogil:
    (<Greedy>owner).prepare_block(block, scratch)
    return allow_interrupt(work, 64.0 * (<Greedy>owner).block_rows * (<Greedy>owner).d)


cdef int weigh_task(void* owner, Py_ssize_t block, size_t scratch, double* work) except -1 nogil:
    (<Greedy>owner).weigh_block(block, scratch)
    return allow_interrupt(work, 32.0 * (<Greedy>owner).block_rows * ((<Greedy>owner).d + 8))


cdef int commit_task(void* owner, Py_ssize_t block, size_t _scratch, double* _work) except -1 nogil:
    (<Greedy>owner).commit_block(block)
    return 0
