"""Importance sampling of rows, and the Markov chains that run on it."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from ccce._kernels.cluster.distances cimport prefetch_row, search_work, squared_distance
from ccce._kernels.cluster.packed_centres cimport PackedCentres, append_centre
from ccce._kernels.cluster.packing cimport fit_scaling
from ccce._kernels.cluster.tile_search cimport TILE_ROWS, TileSearch, open_tiles, search_tile
from ccce._kernels.cluster.weighted_draws cimport Sampler, draw_rows, next_uniform, open_sampler, weigh_all
from ccce._kernels.common.interrupts cimport allow_interrupt
from ccce._kernels.common.lanes cimport FLANES
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport all_below, check_shapes

import numpy as np


cdef enum:
    CANDIDATE_COST = 100  # in centres searched: drawing a candidate, fetching it and one exact distance

cdef double LEAST_TOTAL = 1e-300  # its reciprocal must be finite
cdef double CEILING_MARGIN = 1e-9  # far above float64's rounding of a ratio


@cython.final
cdef class Proposal:
    """Draws row i with probability q = w·(share·value / Σ w·value + (1 - share) / Σ w)."""

    cdef const real[:, ::1] X
    cdef Sampler by_weight, by_value
    cdef object buffers
    cdef double share, weight_total, even, slope
    cdef readonly double value_total

    def __init__(
        self, const real[:, ::1] X, const double[::1] weights, const double[::1] values=None, double share=0
    ):
        cdef Py_ssize_t n = X.shape[0]
        check_shapes(
            n > 0 and (weights is None or weights.shape[0] == n) and (values is None or values.shape[0] == n),
            "rows, weights and values",
        )
        cdef const double* weight_data = &weights[0] if weights is not None else NULL
        cdef const double* value_data = &values[0] if values is not None else NULL
        self.X, self.weight_total = X, n
        self.buffers = (
            weights, values,
            open_sampler(&self.by_weight, n, NULL, weight_data),
            open_sampler(&self.by_value, n, value_data, weight_data),
        )
        with nogil:
            if weight_data != NULL:
                self.weight_total = weigh_all(&self.by_weight)
            if value_data != NULL:
                self.value_total = weigh_all(&self.by_value)
        self.share = share if LEAST_TOTAL < self.value_total < INFINITY else 0
        self.even, self.slope = (1 - self.share) / self.weight_total, self.share / self.value_total

    cdef void pick(self, const double* uniforms, Py_ssize_t count, Py_ssize_t* rows) noexcept nogil:
        """Up to TILE_ROWS draws. Those below `share` follow the values; they fill `scaled` from the front."""
        cdef double scaled[TILE_ROWS]
        cdef Py_ssize_t drawn[TILE_ROWS]
        cdef Py_ssize_t i, side, front = 0, back = count - 1
        cdef double[2] starts = [self.share, 0]
        cdef double[2] widths = [1 - self.share, self.share]
        for i in range(count):
            side = uniforms[i] < self.share
            rows[i] = back + side * (front - back)
            scaled[rows[i]] = (uniforms[i] - starts[side]) / widths[side]
            front, back = front + side, back - 1 + side
        if front:
            draw_rows(&self.by_value, scaled, front, drawn)
        draw_rows(&self.by_weight, &scaled[front], count - front, &drawn[front])
        for i in range(count):
            rows[i] = drawn[rows[i]]

    cdef inline double density(self, Py_ssize_t row) noexcept nogil:
        """q / w."""
        return self.even + self.slope * self.by_value.values[row] if self.share else self.even

    def draw(self, const double[::1] uniforms):
        """A row for each uniform in [0, 1), and its importance w / q."""
        rows, importances = np.empty(uniforms.shape[0], np.intp), np.empty(uniforms.shape[0])
        cdef Py_ssize_t[::1] row_view = rows
        cdef double[::1] importance_view = importances
        cdef Py_ssize_t i
        with nogil:
            for i in range(uniforms.shape[0]):
                if i % TILE_ROWS == 0:
                    self.pick(&uniforms[i], min(<Py_ssize_t>TILE_ROWS, uniforms.shape[0] - i), &row_view[i])
                importance_view[i] = 1 / self.density(row_view[i])
        return rows, importances

    def ceiling(self, const double[::1] closest):
        """The greatest ratio w·D²/q of any row, given its D² or more."""
        cdef Py_ssize_t row
        cdef double greatest = 0
        check_shapes(closest.shape[0] == self.X.shape[0], "rows and distances")
        with nogil:
            for row in range(closest.shape[0]):
                if closest[row] > greatest * self.density(row):
                    greatest = closest[row] / self.density(row)
        return greatest * (1 + CEILING_MARGIN)

    def run_chains(
        self, Py_ssize_t[::1] chosen, Py_ssize_t count, Py_ssize_t chain_length, double ceiling,
        Py_ssize_t budget, uint64_t seed,
    ):
        """Extends chosen[:count] by one Metropolis-Hastings chain each.

        A candidate that beats its uniform times `ceiling`, a bound on all ratios, is accepted from any state,
        so nothing before it matters. Chains are therefore drawn backwards, up to the first such candidate.

        Stops early once `budget` candidates are used, or a chain ends at distance 0. Returns the new count,
        and whether a chain ended so.
        """
        cdef Py_ssize_t i, size, drawn, state = 0, d = self.X.shape[1], k = chosen.shape[0]
        check_shapes(
            min(count, chain_length, d) > 0 and count <= k and all_below(&chosen[0], count, self.X.shape[0]),
            "rows and seeds",
        )
        cdef Py_ssize_t[::1] candidates = np.empty(chain_length, np.intp)
        cdef double[:, ::1] links = np.empty((chain_length, 2))  # each candidate's ratio and uniform
        cdef real[:, ::1] centres = np.empty((k, d), np.float32 if sizeof(real) == 4 else np.float64)
        cdef double state_ratio = 1, work = 0
        cdef double uniforms[TILE_ROWS]
        cdef bint certain
        cdef PackedCentres packed
        cdef TileSearch search
        _buffer = open_tiles(&packed, &search, k, d)
        with nogil:
            fit_scaling(&packed.scaling, &self.X[0, 0], self.X.shape[0])
            packed.n_centres = 0
            while count < k and budget > 0:
                while packed.n_centres < count:
                    append_centre(&packed, &centres[0, 0], &self.X[chosen[packed.n_centres], 0])
                drawn, certain = 0, False
                while drawn < chain_length and not certain:
                    size = min(chain_length - drawn, <Py_ssize_t>TILE_ROWS if drawn else FLANES)
                    for i in range(size):
                        uniforms[i] = next_uniform(&seed)
                    self.pick(uniforms, size, &candidates[drawn])
                    for i in range(size):
                        search.rows[i] = &self.X[candidates[drawn + i], 0]
                        prefetch_row(search.rows[i], d)
                    if search_tile(&packed, &search, size):
                        drawn = 0
                        break
                    for i in range(size):
                        links[drawn, 0] = squared_distance(search.rows[i], &centres[search.labels[i], 0], d)
                        links[drawn, 0] /= self.density(candidates[drawn])
                        links[drawn, 1] = next_uniform(&seed)
                        certain |= links[drawn, 0] > links[drawn, 1] * ceiling
                        drawn += 1
                    allow_interrupt(&work, search_work(size, count + CANDIDATE_COST, d))
                budget -= drawn
                state_ratio = 0
                for i in range(drawn - 1, -1, -1):
                    if links[i, 0] > links[i, 1] * state_ratio:
                        state, state_ratio = candidates[i], links[i, 0]
                if state_ratio == 0:
                    break
                chosen[count] = state
                count += 1
        return count, state_ratio == 0
