"""Greedy k-means++: one pass over the rows takes in the last seed and weighs every trial for the next.

Each row's squared distance to a seed is kept in float32, and may be off by a known share. Trials are drawn
from those values and then accepted by their exact distance, which makes the draws exact.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from ccce._kernels.cluster.distances cimport (
    allocate, allow_interrupt, fit_scaling, prefetch_row, round_up, squared_distance,
)
from ccce._kernels.cluster.packed_centres cimport (
    STEP_CENTRES, PackedCentres, append_centre, error_bounds, lay_out_centres,
)
from ccce._kernels.cluster.tile_search cimport (
    STEP_SCORES, TILE_ROWS, TILE_VECTORS, TileSearch, lay_out_search, pack_tile, tile_floats, tile_scores,
)
from ccce._kernels.cluster.weighted_draws cimport Sampler, draw_row, next_uniform, open_sampler, weigh_all
from ccce._kernels.common.lanes cimport (
    FLANES, fless_bits, fload, fmax, fmin, fsplat, fstore, fsum, fvec, fwhere_less, lowest_bit,
)
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.thread_team cimport Team, assist, lay_out_team, dismiss, lead_round, read

import numpy as np


cdef enum:
    MOST_FLOAT_FEATURES = 5  # wider rows are kept as 16-bit pairs
    TILES_PER_TOTAL = 64  # float32 savings go into the float64 gains this often
    MOST_REJECTIONS = 50  # per trial, before a pass is spent on fresh distances

cdef float SLACK = 0.05


@cython.final
cdef class GreedySeeding:
    """Extends chosen[:count]. Packed tiles are kept if they fit in `spare_bytes`. Threads may `assist`."""

    cdef const real[:, ::1] X
    cdef const double[::1] weights
    cdef Py_ssize_t[::1] chosen
    cdef double[::1] tile_masses
    cdef object buffers
    cdef readonly Py_ssize_t count, n_blocks
    cdef Py_ssize_t n, d, block_rows, n_trials, absorbed, scratch_bytes
    cdef bint keeps_tiles, weighted, exact
    cdef uint64_t random_state
    cdef Sampler sampler  # of tiles
    cdef Team team
    cdef PackedCentres table  # the seed being taken in, then the trials
    cdef real* candidates
    cdef Py_ssize_t* trials
    cdef float* tiles
    cdef float* closest  # [row], in the scaling's unit
    cdef float* packed_weights
    cdef double* gains  # [block, candidate]

    def __init__(
        self, const real[:, ::1] X, const double[::1] weights, Py_ssize_t[::1] chosen, Py_ssize_t count,
        Py_ssize_t n_trials, Py_ssize_t block_rows, size_t spare_bytes, uint64_t seed,
    ):
        cdef TileSearch search
        cdef size_t arena = 0
        self.X, self.weights, self.chosen, self.count, self.random_state = X, weights, chosen, count, seed
        self.n, self.d, self.n_trials, self.weighted = X.shape[0], X.shape[1], n_trials, weights is not None
        if min(self.n, self.d, count, n_trials, block_rows) < 1 or (self.weighted and len(weights) != self.n):
            raise ValueError("The shapes of the rows, weights and seeds disagree.")
        # With few rows per seed, exact distances cost less than checking the trials against all seeds.
        self.exact = self.n < n_trials * chosen.shape[0] * chosen.shape[0] // 16
        self.block_rows = round_up(block_rows, TILE_ROWS)
        self.n_blocks = round_up(self.n, self.block_rows) // self.block_rows
        self.tile_masses = np.empty(round_up(self.n, TILE_ROWS) // TILE_ROWS)
        cdef unsigned char[::1] arena = np.empty(self.lay_out(0, spare_bytes) + 64, np.uint8)
        self.lay_out(<size_t>&arena[0], spare_bytes)
        self.buffers = arena, open_sampler(&self.sampler, self.tile_masses.shape[0], &self.tile_masses[0], NULL)
        lay_out_search(&search, &arena, &self.table)
        self.scratch_bytes = arena + 64
        fit_scaling(&self.table.scaling, &X[0, 0], self.n)

    cdef size_t lay_out(self, size_t arena, size_t spare_bytes) noexcept:
        cdef Py_ssize_t n_tiles = self.tile_masses.shape[0], n_candidates = self.n_trials + 1
        lay_out_team(&self.team, &arena, <void*>self, self.n_blocks)
        lay_out_centres(&self.table, &arena, n_candidates, self.d, self.d > MOST_FLOAT_FEATURES)
        cdef size_t tile_bytes = n_tiles * tile_floats(&self.table) * sizeof(float)
        self.keeps_tiles = tile_bytes <= spare_bytes
        self.tiles = <float*>allocate(&arena, tile_bytes * self.keeps_tiles)
        self.candidates = <real*>allocate(&arena, n_candidates * self.d * sizeof(real))
        self.trials = <Py_ssize_t*>allocate(&arena, n_candidates * sizeof(Py_ssize_t))
        self.closest = <float*>allocate(&arena, n_tiles * TILE_ROWS * sizeof(float))
        self.packed_weights = <float*>allocate(&arena, self.weighted * n_tiles * TILE_ROWS * sizeof(float))
        self.gains = <double*>allocate(&arena, self.n_blocks * round_up(n_candidates, 16) * sizeof(double))
        return arena

    cdef inline float* tile_at(self, TileSearch* search, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t i, count = min(<Py_ssize_t>TILE_ROWS, self.n - start)
        cdef float* tile = search.tile
        if self.keeps_tiles:
            tile = self.tiles + start // TILE_ROWS * tile_floats(&self.table)
            if self.absorbed:
                return tile
        if not self.absorbed:
            for i in range(TILE_ROWS):
                self.closest[start + i] = INFINITY if i < count else 0
            for i in range(TILE_ROWS if self.weighted else 0):
                self.packed_weights[start + i] = <float>self.weights[start + i] if i < count else 0
        for i in range(count):
            search.rows[i] = &self.X[start + i, 0]
        search.looks_ahead = self.d > 4 and start + 2 * TILE_ROWS <= self.n
        for i in range(TILE_ROWS if search.looks_ahead else 0):
            search.ahead[i] = &self.X[start + TILE_ROWS + i, 0]
        pack_tile(&self.table, search, count, tile, TILE_VECTORS * search.looks_ahead)
        return tile

    cdef inline float distance(self, Py_ssize_t row, const real* point) noexcept nogil:
        cdef double scale = self.table.scaling.scale
        return <float>(squared_distance(&self.X[row, 0], point, self.d) * scale * scale)

    cdef inline void absorb_exactly(self, Py_ssize_t first, uint64_t bits) noexcept nogil:
        cdef Py_ssize_t row
        cdef float distance
        while bits:
            row = first + lowest_bit(bits)
            bits &= bits - 1
            if row < self.n:
                distance = self.distance(row, self.candidates)
                self.closest[row] = self.closest[row] if self.closest[row] < distance else distance

    cdef double gain_exactly(self, Py_ssize_t first, uint64_t bits, Py_ssize_t candidate) noexcept nogil:
        cdef Py_ssize_t row
        cdef double saved, gain = 0
        while bits:
            row = first + lowest_bit(bits)
            bits &= bits - 1
            if row < self.n:
                saved = self.closest[row] - self.distance(row, self.candidates + candidate * self.d)
                gain += max(0, saved) * (self.weights[row] if self.weighted else 1)
        return gain

    cdef int weigh_block(self, Py_ssize_t block, size_t scratch, double* work) except -1 nogil:
        cdef PackedCentres table = self.table
        cdef Py_ssize_t u, v, first, size = tile_floats(&table)
        cdef Py_ssize_t start = block * self.block_rows, stop = min(start + self.block_rows, self.n)
        cdef double* gains = self.gains + block * round_up(self.n_trials + 1, 16)
        cdef float* closest = self.closest
        cdef const float* tile
        cdef bint fetches = self.keeps_tiles and self.absorbed and size <= 128 * TILE_ROWS
        cdef TileSearch search
        cdef fvec scores[STEP_SCORES]
        cdef fvec weights[TILE_VECTORS]
        cdef fvec even[TILE_VECTORS]  # the score at which a trial saves nothing
        cdef fvec bars[TILE_VECTORS]  # and the score above which that is certain
        cdef fvec old, new, norms, error, mass, saved
        cdef fvec slack = fsplat(SLACK), trusted = fsplat(0 if self.exact else SLACK)
        cdef uint64_t bits, rough  # lanes that the packing is too coarse for
        lay_out_search(&search, &scratch, &table)
        cdef fvec* savings = <fvec*>search.scores
        for u in range(round_up(table.n_centres, STEP_CENTRES)):
            gains[u], savings[u] = 0, fsplat(0)
        while start < stop and not read(&self.team.cancelled):
            tile = self.tile_at(&search, start)
            if fetches and start + 2 * TILE_ROWS < stop:
                prefetch_row(<const real*>(tile + 2 * size), size * sizeof(float) // sizeof(real))
            tile_scores(&table, tile, 0, scores)
            bits = 0
            for v in range(TILE_VECTORS):
                old, norms = fload(closest + start + v * FLANES), fload(tile + v * FLANES)
                new = fmax(fsplat(0), norms + scores[v] + scores[v])
                error = error_bounds(&table, norms, new)
                rough = ~(fless_bits(error, new * trusted) | fless_bits(old, new - error))
                bits |= (rough & ((1u << <int>FLANES) - 1)) << (v * FLANES)
                fstore(closest + start + v * FLANES, fwhere_less(error, new * trusted, fmin(new, old), old))
            if bits:
                self.absorb_exactly(start, bits)

            mass, rough = fsplat(0), 0
            for v in range(TILE_VECTORS):
                old, norms = fload(closest + start + v * FLANES), fload(tile + v * FLANES)
                weights[v] = fload(self.packed_weights + start + v * FLANES) if self.weighted else fsplat(1)
                mass += weights[v] * old
                error = error_bounds(&table, norms, old)
                bits = fless_bits(fsplat(0), old) & ~fless_bits(error, old * slack)
                rough |= bits << (v * FLANES)
                even[v] = fwhere_less(error, old * slack, (old - norms) * fsplat(0.5), fsplat(-INFINITY))
                bars[v] = (old + error - norms) * fsplat(0.5)
            self.tile_masses[start // TILE_ROWS] = fsum(mass)

            first = 0
            while first < table.n_centres:
                if first:
                    tile_scores(&table, tile, first, scores)
                for u in range(STEP_CENTRES):
                    saved = savings[first + u]
                    for v in range(TILE_VECTORS):
                        saved += weights[v] * fmax(even[v] - scores[u * TILE_VECTORS + v], fsplat(0))
                    savings[first + u] = saved
                    if rough and 0 < first + u < table.n_centres:
                        bits = 0
                        for v in range(TILE_VECTORS):
                            bits |= <uint64_t>fless_bits(
                                bars[v], scores[u * TILE_VECTORS + v]
                            ) << (v * FLANES)
                        gains[first + u] += self.gain_exactly(start, rough & ~bits, first + u)
                first += STEP_CENTRES
            start += TILE_ROWS
            if start >= stop or start // TILE_ROWS % TILES_PER_TOTAL == 0:
                for u in range(table.n_centres):
                    gains[u] += 2 * fsum(savings[u])
                    savings[u] = fsplat(0)
                allow_interrupt(work, 32.0 * TILES_PER_TOTAL * size)
        return 0

    cdef Py_ssize_t draw_trial(self) noexcept nogil:
        """An exact D² draw, or -1 if too many were rejected."""
        cdef Py_ssize_t _, i, j, row, start
        cdef double bar, passed, target
        for _ in range(MOST_REJECTIONS):
            start = row = draw_row(&self.sampler, next_uniform(&self.random_state)) * TILE_ROWS
            passed, target = 0, next_uniform(&self.random_state) * self.tile_masses[start // TILE_ROWS]
            for i in range(start, min(start + TILE_ROWS, self.n) - 1):
                passed += self.closest[i] * self.packed_weights[i] if self.weighted else self.closest[i]
                row += passed <= target
            if self.closest[row] > 0 and (not self.weighted or self.packed_weights[row] > 0):
                bar = next_uniform(&self.random_state) * self.closest[row] * (1 if self.exact else 1 + SLACK)
                j = self.absorbed if self.exact else 0
                while j < self.count and self.distance(row, &self.X[self.chosen[j], 0]) > bar:
                    j += 1
                if j == self.count:
                    return row
        return -1

    cdef bint draw_trials(self) noexcept nogil:
        cdef Py_ssize_t t
        for t in range(1, self.n_trials + 1):
            self.trials[t] = self.draw_trial()
            if self.trials[t] < 0:
                return False
        for t in range(1, self.n_trials + 1):
            append_centre(&self.table, self.candidates, &self.X[self.trials[t], 0])
        return True

    cdef Py_ssize_t best_trial(self) noexcept nogil:
        cdef Py_ssize_t t, block, winner = 1
        cdef double gain, best = -1
        for t in range(1, self.n_trials + 1):
            gain = 0
            for block in range(self.n_blocks):
                gain += self.gains[block * round_up(self.n_trials + 1, 16) + t]
            if gain > best:
                best, winner = gain, t
        return self.trials[winner]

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
        """Stops short if float32 holds no distance that is finite and positive."""
        cdef unsigned char[::1] scratch = np.empty(self.scratch_bytes, np.uint8)
        cdef double work = 0
        cdef Py_ssize_t newest
        cdef bint drawn
        with nogil:
            while self.count < self.chosen.shape[0]:
                if self.absorbed and not 0 < weigh_all(&self.sampler) < INFINITY:
                    break
                self.table.n_centres = 0
                newest = self.chosen[min(self.absorbed, self.count - 1)]
                append_centre(&self.table, self.candidates, &self.X[newest, 0])
                drawn = 0 < self.absorbed >= self.count - 1 and self.draw_trials()
                if not drawn and self.absorbed == self.count:
                    break
                lead_round(&self.team, weigh_task, <size_t>&scratch[0], &work)
                self.absorbed = min(self.absorbed + 1, self.count)
                if drawn:
                    self.chosen[self.count] = self.best_trial()
                    self.count += 1


cdef int weigh_task(void* owner, Py_ssize_t block, size_t scratch, double* work) except -1 nogil:
    return (<GreedySeeding>owner).weigh_block(block, scratch, work)
