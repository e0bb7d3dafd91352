"""Greedy k-means++: each seed is the best of several trials, drawn in proportion to weight × D².

D is a row's distance to its nearest seed. One pass over the rows does two things: it *absorbs* the newest
seed into D², and it finds each trial's *gain*, by how much that trial would lower Σ w·D².

So trials are drawn from a D² that lacks the newest seed, and that is only as precise as packed distances are.
Each is then accepted or rejected by its exact distance to the seeds, which makes the draws exact.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from ccce._kernels.cluster.distances cimport NARROW_FEATURES, prefetch_row, search_work, squared_distance
from ccce._kernels.cluster.packed_centres cimport (
    STEP_CENTRES, PackedCentres, append_centre, error_bounds, lay_out_centres,
)
from ccce._kernels.cluster.packing cimport fit_scaling
from ccce._kernels.cluster.tile_search cimport (
    STEP_SCORES, TILE_ROWS, TILE_VECTORS, TileSearch, lay_out_search, pack_tile, tile_floats, tile_scores,
)
from ccce._kernels.cluster.weighted_draws cimport Sampler, draw_row, next_uniform, open_sampler, weigh_all
from ccce._kernels.common.arena cimport CACHE_LINE, allocate
from ccce._kernels.common.interrupts cimport allow_interrupt
from ccce._kernels.common.lanes cimport (
    FLANES, fless_bits, fload, fmax, fmin, fsplat, fstore, fsum, fvec, fwhere_less, lowest_bit,
)
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport all_below, ceil_div, check_shapes, round_up
from ccce._kernels.common.thread_team cimport TeamKernel

import numpy as np


cdef enum:
    MOST_FLOAT_FEATURES = 5  # wider rows are quantised: a pass waits on memory, and that halves a tile
    MOST_PREFETCHED_WIDTH = 128  # a wider tile is a long enough run for the CPU to fetch by itself
    TILES_PER_TOTAL = 64  # float32 savings go into the float64 gains this often, which keeps five digits
    MOST_REJECTIONS = 50  # per trial, before a pass is spent on fresh distances
    # Checking every trial against all seeds takes trials · k² / 2 exact distances, and an exact D² about
    # n · ln k, where ln k is near 8. So below trials · k² rows over this, D² is kept exact instead.
    EXACT_ROWS_DIVISOR = 16
    GAIN_STRIDE = 16  # doubles: two cache lines, which CPUs fetch in pairs, so that threads never share one

# The share by which D² may be off. A twentieth costs as many rejections, and spares nearly all exact
# distances.
cdef float TOLERANCE = 0.05


# What weighing the trials needs to know of a tile's rows, in terms of scores.
cdef struct Thresholds:
    fvec weights[TILE_VECTORS]
    fvec break_even[TILE_VECTORS]  # a trial saves twice its score's shortfall from this; -∞ for coarse rows
    fvec no_gain[TILE_VECTORS]  # a trial that scores above this is certain to save nothing
    uint64_t coarse_rows  # bits: rows whose D² is too small for packed scores to measure a saving


@cython.final
cdef class GreedySeeding(TeamKernel):
    """Extends chosen[:count]. Packed tiles are kept if they fit in `spare_bytes`. Threads may `assist`."""

    cdef const real[:, ::1] X
    cdef const double[::1] weights
    cdef Py_ssize_t[::1] chosen
    cdef double[::1] tile_masses  # Σ w·closest
    cdef object buffers
    cdef readonly Py_ssize_t count
    cdef Py_ssize_t n, d, block_rows, n_trials, n_absorbed
    cdef bint keeps_tiles, weighted, exact
    cdef uint64_t random_state
    cdef Sampler tile_sampler
    # A pass's candidates: number 0 is the seed being absorbed, and the trials follow.
    cdef PackedCentres packed
    cdef real* candidates
    cdef Py_ssize_t* candidate_rows
    cdef double* gains  # [block, candidate]
    cdef float* tiles
    # [row], in the scaling's unit. Invariant: the true D² to chosen[:n_absorbed] is at most closest times
    # 1 + TOLERANCE, or if `exact`, it is closest. Rows past the end hold 0.
    cdef float* closest
    cdef float* packed_weights

    def __init__(
        self, const real[:, ::1] X not None, const double[::1] weights, Py_ssize_t[::1] chosen not None,
        Py_ssize_t count, Py_ssize_t n_trials, Py_ssize_t block_rows, size_t spare_bytes, uint64_t seed,
    ):
        cdef TileSearch search
        cdef size_t scratch_bytes = 0
        self.X, self.weights, self.chosen, self.count, self.random_state = X, weights, chosen, count, seed
        self.n, self.d, self.n_trials, self.weighted = X.shape[0], X.shape[1], n_trials, weights is not None
        check_shapes(
            min(self.n, self.d, count, n_trials, block_rows) > 0
            and (not self.weighted or weights.shape[0] == self.n)
            and count <= chosen.shape[0]
            and all_below(&chosen[0], count, self.n),
            "rows, weights and seeds",
        )
        self.exact = self.n < n_trials * chosen.shape[0] * chosen.shape[0] // EXACT_ROWS_DIVISOR
        self.block_rows = round_up(block_rows, TILE_ROWS)
        self.tile_masses = np.empty(ceil_div(self.n, TILE_ROWS))
        cdef unsigned char[::1] buffer = np.empty(self.lay_out(0, spare_bytes) + CACHE_LINE, np.uint8)
        self.lay_out(<size_t>&buffer[0], spare_bytes)
        self.buffers = buffer, open_sampler(
            &self.tile_sampler, self.tile_masses.shape[0], &self.tile_masses[0], NULL
        )
        lay_out_search(&search, &scratch_bytes, &self.packed)
        self.set_blocks(ceil_div(self.n, self.block_rows), scratch_bytes)
        fit_scaling(&self.packed.scaling, &X[0, 0], self.n)

    cdef size_t lay_out(self, size_t arena, size_t spare_bytes) noexcept:
        cdef Py_ssize_t n_tiles = self.tile_masses.shape[0], n_candidates = self.n_trials + 1
        cdef Py_ssize_t n_gains = ceil_div(self.n, self.block_rows) * round_up(n_candidates, GAIN_STRIDE)
        lay_out_centres(&self.packed, &arena, n_candidates, self.d, self.d > MOST_FLOAT_FEATURES)
        cdef size_t tile_bytes = n_tiles * tile_floats(&self.packed) * sizeof(float)
        cdef size_t column_bytes = n_tiles * TILE_ROWS * sizeof(float)
        self.keeps_tiles = tile_bytes <= spare_bytes
        self.tiles = <float*>allocate(&arena, tile_bytes if self.keeps_tiles else 0)
        self.candidates = <real*>allocate(&arena, n_candidates * self.d * sizeof(real))
        self.candidate_rows = <Py_ssize_t*>allocate(&arena, n_candidates * sizeof(Py_ssize_t))
        self.closest = <float*>allocate(&arena, column_bytes)
        self.packed_weights = <float*>allocate(&arena, column_bytes if self.weighted else 0)
        self.gains = <double*>allocate(&arena, n_gains * sizeof(double))
        return arena

    def run(self):
        """Stops short if float32 holds no distance that is finite and positive."""
        cdef double work = 0
        cdef Py_ssize_t newest
        cdef bint has_trials
        with nogil:
            while self.count < self.chosen.shape[0]:
                if self.n_absorbed > 0 and not 0 < weigh_all(&self.tile_sampler) < INFINITY:
                    break
                newest = self.chosen[min(self.n_absorbed, self.count - 1)]
                self.packed.n_centres = 0
                append_centre(&self.packed, self.candidates, &self.X[newest, 0])
                # Trials need a D² to be drawn from, and one that this pass brings up to date.
                has_trials = False
                if self.n_absorbed > 0 and self.n_absorbed + 1 >= self.count:
                    has_trials = self.draw_trials()
                if not has_trials and self.n_absorbed == self.count:
                    break
                self.run_round(&work)
                self.n_absorbed = min(self.n_absorbed + 1, self.count)
                if has_trials:
                    self.chosen[self.count] = self.best_trial()
                    self.count += 1

    # Drawing and choosing, on the leading thread.

    cdef bint draw_trials(self) noexcept nogil:
        """Adds them to the candidates: all of them, or none if too many draws were rejected."""
        cdef Py_ssize_t trial
        for trial in range(1, self.n_trials + 1):
            self.candidate_rows[trial] = self.draw_trial()
            if self.candidate_rows[trial] < 0:
                return False
        for trial in range(1, self.n_trials + 1):
            append_centre(&self.packed, self.candidates, &self.X[self.candidate_rows[trial], 0])
        return True

    cdef Py_ssize_t draw_trial(self) noexcept nogil:
        """An exact D² draw, or -1 if too many were rejected."""
        cdef Py_ssize_t _attempt, row
        for _attempt in range(MOST_REJECTIONS):
            row = self.propose_row()
            if self.closest[row] > 0 and (not self.weighted or self.packed_weights[row] > 0):
                if self.accepts(row):
                    return row
        return -1

    cdef inline Py_ssize_t propose_row(self) noexcept nogil:
        """A tile by its mass, and then a row of it by w·closest."""
        cdef Py_ssize_t tile = draw_row(&self.tile_sampler, next_uniform(&self.random_state))
        cdef Py_ssize_t i, start = tile * TILE_ROWS, row = start
        cdef double passed = 0, target = next_uniform(&self.random_state) * self.tile_masses[tile]
        for i in range(start, min(start + TILE_ROWS, self.n) - 1):
            passed += self.closest[i] * self.packed_weights[i] if self.weighted else self.closest[i]
            row += passed <= target
        return row

    cdef inline bint accepts(self, Py_ssize_t row) noexcept nogil:
        """True with probability D² over its upper bound: when all seeds are beyond a random share of it."""
        cdef Py_ssize_t seed
        cdef double bar = next_uniform(&self.random_state) * self.closest[row]
        if not self.exact:
            bar *= 1 + TOLERANCE
        for seed in range(self.n_absorbed if self.exact else 0, self.count):
            if not self.exact_distance(row, &self.X[self.chosen[seed], 0]) > bar:
                return False
        return True

    cdef Py_ssize_t best_trial(self) noexcept nogil:
        """The row of the first trial with the greatest gain."""
        cdef Py_ssize_t trial, block, winner = 1
        cdef double gain, best = -1
        for trial in range(1, self.n_trials + 1):
            gain = 0
            for block in range(self.n_blocks):
                gain += self.gains_of(block)[trial]
            if gain > best:
                best, winner = gain, trial
        return self.candidate_rows[winner]

    cdef inline double* gains_of(self, Py_ssize_t block) noexcept nogil:
        return self.gains + block * round_up(self.n_trials + 1, GAIN_STRIDE)

    cdef inline float exact_distance(self, Py_ssize_t row, const real* point) noexcept nogil:
        """Squared, in the scaling's unit."""
        cdef double scale = self.packed.scaling.scale
        return <float>(squared_distance(&self.X[row, 0], point, self.d) * scale * scale)

    # The pass, on any thread. `start` is a tile's first row.

    cdef int run_block(self, Py_ssize_t block, size_t scratch, double* work) except -1 nogil:
        cdef PackedCentres packed = self.packed  # the compiler cannot tell that vector stores leave it alone
        cdef Py_ssize_t u, start = block * self.block_rows, stop = min(start + self.block_rows, self.n)
        cdef double* gains = self.gains_of(block)
        cdef const float* tile
        cdef fvec scores[STEP_SCORES]
        cdef Thresholds thresholds
        cdef TileSearch search
        lay_out_search(&search, &scratch, &packed)
        cdef fvec* savings = <fvec*>search.scores  # [candidate]; no full search needs that room here
        for u in range(round_up(packed.n_centres, STEP_CENTRES)):
            gains[u], savings[u] = 0, fsplat(0)
        while start < stop:
            tile = self.get_tile(&search, start, stop)
            tile_scores(&packed, tile, 0, scores)
            self.absorb_seed(&packed, tile, start, scores)
            self.find_thresholds(&packed, tile, start, &thresholds)
            self.weigh_trials(&packed, tile, start, &thresholds, scores, savings, gains)
            start += TILE_ROWS
            if start >= stop or start // TILE_ROWS % TILES_PER_TOTAL == 0:
                for u in range(packed.n_centres):
                    gains[u] += 2 * fsum(savings[u])  # a score is half a squared distance
                    savings[u] = fsplat(0)
                allow_interrupt(work, search_work(TILES_PER_TOTAL * TILE_ROWS, packed.n_centres, self.d))
                if self.is_stopped():
                    break
        return 0

    cdef inline const float* get_tile(
        self, TileSearch* search, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        """The packed rows: as the first pass kept them, or else packed now."""
        cdef Py_ssize_t i, count = min(<Py_ssize_t>TILE_ROWS, self.n - start)
        cdef Py_ssize_t size = tile_floats(&self.packed)
        cdef float* tile = self.tiles + start // TILE_ROWS * size if self.keeps_tiles else search.tile
        if self.n_absorbed == 0:
            self.start_rows(start, count)
        elif self.keeps_tiles:
            if size <= MOST_PREFETCHED_WIDTH * TILE_ROWS and start + 2 * TILE_ROWS < stop:
                prefetch_row(<const real*>(tile + 2 * size), size * sizeof(float) // sizeof(real))
            return tile
        for i in range(count):
            search.rows[i] = &self.X[start + i, 0]
        search.looks_ahead = self.d > NARROW_FEATURES and start + 2 * TILE_ROWS <= self.n
        if search.looks_ahead:
            for i in range(TILE_ROWS):
                search.ahead[i] = &self.X[start + TILE_ROWS + i, 0]
        pack_tile(&self.packed, search, count, tile, TILE_VECTORS if search.looks_ahead else 0)
        return tile

    cdef inline void start_rows(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(TILE_ROWS):
            self.closest[start + i] = INFINITY if i < count else 0
        if self.weighted:
            for i in range(TILE_ROWS):
                self.packed_weights[start + i] = <float>self.weights[start + i] if i < count else 0

    cdef inline void absorb_seed(
        self, const PackedCentres* packed, const float* tile, Py_ssize_t start, const fvec* scores
    ) noexcept nogil:
        """Lowers `closest` by the packed distance where that is precise enough, or else by the exact one."""
        cdef Py_ssize_t v
        cdef float* closest = self.closest + start
        cdef fvec old, new, norms, error, tolerance = fsplat(0 if self.exact else TOLERANCE)
        cdef unsigned precise, farther
        cdef uint64_t doubtful = 0
        for v in range(TILE_VECTORS):
            old, norms = fload(closest + v * FLANES), fload(tile + v * FLANES)
            new = fmax(fsplat(0), norms + scores[v] + scores[v])
            error = error_bounds(packed, norms, new)
            precise, farther = fless_bits(error, new * tolerance), fless_bits(old, new - error)
            doubtful |= <uint64_t>(~(precise | farther) & ((1u << <int>FLANES) - 1)) << (v * FLANES)
            fstore(closest + v * FLANES, fwhere_less(error, new * tolerance, fmin(new, old), old))
        self.absorb_exactly(start, doubtful)

    cdef inline void absorb_exactly(self, Py_ssize_t start, uint64_t row_bits) noexcept nogil:
        cdef Py_ssize_t row
        cdef float distance
        while row_bits:
            row = start + lowest_bit(row_bits)
            row_bits &= row_bits - 1
            if row < self.n:
                distance = self.exact_distance(row, self.candidates)
                # Unlike min, this lets a NaN through to the total, which then ends the run.
                self.closest[row] = self.closest[row] if self.closest[row] < distance else distance

    cdef inline void find_thresholds(
        self, const PackedCentres* packed, const float* tile, Py_ssize_t start, Thresholds* thresholds
    ) noexcept nogil:
        """Also renews the tile's mass."""
        cdef Py_ssize_t v
        cdef fvec closest, norms, error, allowed, weights = fsplat(1), mass = fsplat(0)
        cdef uint64_t coarse
        thresholds.coarse_rows = 0
        for v in range(TILE_VECTORS):
            closest, norms = fload(self.closest + start + v * FLANES), fload(tile + v * FLANES)
            if self.weighted:
                weights = fload(self.packed_weights + start + v * FLANES)
            mass += weights * closest
            error, allowed = error_bounds(packed, norms, closest), closest * fsplat(TOLERANCE)
            coarse = fless_bits(fsplat(0), closest) & ~fless_bits(error, allowed)
            thresholds.coarse_rows |= coarse << (v * FLANES)
            thresholds.weights[v] = weights
            thresholds.break_even[v] = fwhere_less(
                error, allowed, (closest - norms) * fsplat(0.5), fsplat(-INFINITY)
            )
            thresholds.no_gain[v] = (closest + error - norms) * fsplat(0.5)
        self.tile_masses[start // TILE_ROWS] = fsum(mass)

    cdef inline void weigh_trials(
        self, const PackedCentres* packed, const float* tile, Py_ssize_t start, const Thresholds* thresholds,
        fvec* scores, fvec* savings, double* gains,
    ) noexcept nogil:
        """Adds packed savings to `savings`, and those of coarse rows to `gains`.

        `scores` has the first step's.
        """
        cdef Py_ssize_t u, v, first = 0
        cdef fvec saved, shortfall
        cdef uint64_t beyond
        while first < packed.n_centres:
            if first > 0:
                tile_scores(packed, tile, first, scores)
            for u in range(STEP_CENTRES):
                saved = savings[first + u]
                for v in range(TILE_VECTORS):
                    shortfall = thresholds.break_even[v] - scores[u * TILE_VECTORS + v]
                    saved += thresholds.weights[v] * fmax(shortfall, fsplat(0))
                savings[first + u] = saved
                if thresholds.coarse_rows and 0 < first + u < packed.n_centres:
                    beyond = 0
                    for v in range(TILE_VECTORS):
                        beyond |= <uint64_t>fless_bits(
                            thresholds.no_gain[v], scores[u * TILE_VECTORS + v]
                        ) << (v * FLANES)
                    gains[first + u] += self.exact_gain(start, thresholds.coarse_rows & ~beyond, first + u)
            first += STEP_CENTRES

    cdef double exact_gain(self, Py_ssize_t start, uint64_t row_bits, Py_ssize_t candidate) noexcept nogil:
        cdef Py_ssize_t row
        cdef double saved, gain = 0
        while row_bits:
            row = start + lowest_bit(row_bits)
            row_bits &= row_bits - 1
            if row < self.n:
                saved = self.closest[row] - self.exact_distance(row, self.candidates + candidate * self.d)
                gain += max(0, saved) * (self.weights[row] if self.weighted else 1)
        return gain
