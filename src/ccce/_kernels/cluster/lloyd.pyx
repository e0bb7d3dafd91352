"""Lloyd's iterations with exact labels, bounds that skip work, and sums that follow the rows that move."""

cimport cython
from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from ccce._kernels.cluster.distances cimport (
    add_row, allocate, allow_interrupt, fit_scaling, prefetch_row, round_up,
)
from ccce._kernels.cluster.group_bounds cimport (
    BATCH_ROWS, Batch, Groups, bounds_from_tile, count_open, enqueue, fill_panels, lay_out_batch,
    lay_out_groups, resolve, scan_queues,
)
from ccce._kernels.cluster.packed_centres cimport (
    PackedCentres, lay_out_centres, pack_centres, quantising_pays, set_quantised,
)
from ccce._kernels.cluster.tile_search cimport TILE_ROWS, TileSearch, lay_out_search, search_tile
from ccce._kernels.common.lanes cimport DLANES, FLANES
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.thread_team cimport Team, add, assist, lay_out_team, dismiss, lead_round, read

import numpy as np


cdef enum:
    SWEEP_ROWS = 2048  # rows whose bounds are tested before the survivors are searched
    CACHED_BYTES = 1 << 20  # inputs this small need no prefetching


@cython.final
cdef class Lloyd:
    """The state of one run. Other threads may `assist` during `iterate` and `assign`.

    `centres` is updated in place. With `members`, an order of the centres that puts neighbours together,
    each row keeps up to `most_groups` lower bounds, and is searched by group while at most `sparse_share` of
    them fail. Without, it keeps one (Hamerly, SDM 2010).
    """

    cdef const real[:, ::1] X
    cdef const double[::1] weights
    cdef real[:, ::1] centres
    cdef const int32_t[::1] members
    cdef int32_t[::1] label_view
    cdef unsigned char[::1] arena
    cdef readonly object labels
    cdef readonly Py_ssize_t n_blocks
    cdef readonly double movement  # the summed squared movement of the centres in the last update
    cdef readonly Py_ssize_t n_empty
    cdef readonly bint failed  # a row had no finite distance
    cdef bint grouped, weighted
    cdef Py_ssize_t n, d, k, block_rows, width, scratch_bytes
    cdef Py_ssize_t most_open  # rows with more open groups are searched in a tile
    cdef long long quantising_loss  # in this iteration
    cdef Team team
    cdef PackedCentres table
    cdef Groups groups
    # A sum is `width` doubles: the weighted rows, padding, their mass, and their count.
    cdef double* changes  # [block, centre, width] since the last update
    cdef unsigned char* touched  # [block, centre]
    cdef double* sums  # [centre, width]
    cdef double* peaks  # [centre, 2]: the largest coordinate and mass that its sum has held
    cdef double* steps  # [centre]: the last move, in the scaling's unit
    cdef float* drift  # [centre]: what its rows' bounds have lost, summed over iterations
    cdef float* bounds  # [row]: lower - upper + drift, or with groups upper - drift
    cdef float* lower  # [row, group]

    def __init__(
        self, const real[:, ::1] X, const double[::1] weights, real[:, ::1] centres, Py_ssize_t block_rows,
        const int32_t[::1] members=None, Py_ssize_t most_groups=1, double sparse_share=0,
    ):
        cdef Py_ssize_t slot
        cdef size_t arena = 0
        cdef Batch batch
        cdef TileSearch search
        self.X, self.weights, self.centres, self.members = X, weights, centres, members
        self.n, self.d, self.k = X.shape[0], X.shape[1], centres.shape[0]
        self.weighted, self.grouped = weights is not None, members is not None
        if (
            min(self.n, self.d, self.k, block_rows, most_groups) < 1 or centres.shape[1] != self.d
            or (self.weighted and weights.shape[0] != self.n) or (self.grouped and members.shape[0] != self.k)
        ):
            raise ValueError("The shapes of the rows, weights and centres disagree.")
        self.block_rows = block_rows
        self.n_blocks = round_up(self.n, block_rows) // block_rows
        self.width = round_up(self.d, DLANES) + max(2, <int>DLANES)
        self.label_view = self.labels = np.full(self.n, -1, np.int32)
        self.arena = np.zeros(self.lay_out(0, most_groups) + 64, np.uint8)
        self.lay_out(<size_t>&self.arena[0], most_groups)
        if self.grouped:
            lay_out_batch(&batch, &arena, &self.table, &self.groups)
            self.groups.members = &members[0]
            for slot in range(self.k):
                self.groups.group_of[members[slot]] = <int32_t>(slot // (self.groups.panels_each * FLANES))
            self.most_open = <Py_ssize_t>(sparse_share * self.groups.count)
        lay_out_search(&search, &arena, &self.table)
        self.scratch_bytes = arena + 64
        fit_scaling(&self.table.scaling, &centres[0, 0], self.k)
        self.pack_centres()

    cdef size_t lay_out(self, size_t arena, Py_ssize_t most_groups) noexcept:
        lay_out_centres(&self.table, &arena, self.k, self.d, quantising_pays(self.k, self.d))
        lay_out_team(&self.team, &arena, <void*>self, self.n_blocks)
        self.changes = <double*>allocate(&arena, self.n_blocks * self.k * self.width * sizeof(double))
        self.touched = <unsigned char*>allocate(&arena, self.n_blocks * round_up(self.k, 64))
        self.sums = <double*>allocate(&arena, self.k * self.width * sizeof(double))
        self.peaks = <double*>allocate(&arena, 2 * self.k * sizeof(double))
        self.steps = <double*>allocate(&arena, self.k * sizeof(double))
        # Index -1, the label of a row not yet assigned, holds 0 like the row's bound: the test fails.
        self.drift = <float*>allocate(&arena, (self.k + 1) * sizeof(float)) + 1
        self.bounds = <float*>allocate(&arena, self.n * sizeof(float))
        if self.grouped:
            lay_out_groups(&self.groups, &arena, &self.table, most_groups)
            self.lower = <float*>allocate(&arena, self.n * self.groups.count * sizeof(float))
        return arena

    cdef void pack_centres(self) noexcept nogil:
        # Where one wide feature dwarfs the others, 16 bits leave too many close calls.
        if self.quantising_loss > 0:
            set_quantised(&self.table, False)
        self.quantising_loss = 0
        pack_centres(&self.table, &self.centres[0, 0])
        if self.grouped:
            fill_panels(&self.groups, &self.table)

    cdef inline void tally(
        self, Py_ssize_t block, Py_ssize_t row, Py_ssize_t label, double sign
    ) noexcept nogil:
        cdef double weight = sign * self.weights[row] if self.weighted else sign
        cdef double* total = self.changes + (block * self.k + label) * self.width
        add_row(total, &self.X[row, 0], weight, self.d)
        total[self.width - 2] += weight
        total[self.width - 1] += sign
        self.touched[block * round_up(self.k, 64) + label] = True

    cdef inline void move(self, Py_ssize_t block, Py_ssize_t row, int32_t label) noexcept nogil:
        cdef int32_t old = self.label_view[row]
        self.label_view[row] = label
        if self.weighted and self.weights[row] == 0:
            return
        if old >= 0:
            self.tally(block, row, old, -1)
        self.tally(block, row, label, 1)

    cdef void search_rows(
        self, Py_ssize_t block, Py_ssize_t start, const int32_t* doubtful, Py_ssize_t n_doubtful,
        size_t scratch,
    ) noexcept nogil:
        """Searches all centres for the rows start + doubtful."""
        cdef const real* X = &self.X[start, 0]
        cdef int32_t* labels = &self.label_view[start]
        cdef float* bounds = self.bounds + start
        cdef const float* drift = self.drift
        cdef int32_t changed[TILE_ROWS]
        cdef float* lowers[TILE_ROWS]
        cdef TileSearch search
        cdef Py_ssize_t i, count, n_changed, first = 0, d = self.d
        cdef float lower

        lay_out_search(&search, &scratch, &self.table)
        search.looks_ahead = d > 4 and self.n * d * sizeof(real) > CACHED_BYTES
        while first < n_doubtful:
            count = min(<Py_ssize_t>TILE_ROWS, n_doubtful - first)
            for i in range(count):
                search.rows[i] = X + doubtful[first + i] * d
            for i in range(TILE_ROWS if search.looks_ahead else 0):
                search.ahead[i] = X + doubtful[min(first + count + i, n_doubtful - 1)] * d
            if search_tile(&self.table, &search, count):
                self.failed = True
                break
            if self.grouped:
                for i in range(count):
                    self.keep_upper(start + doubtful[first + i], search.labels[i], search.upper[i])
                    lowers[i] = self.lower + (start + doubtful[first + i]) * self.groups.count
                bounds_from_tile(&self.table, &self.groups, &search, count, lowers)
            else:
                for i in range(count):
                    lower = (search.lower[i] + drift[search.labels[i]]) * <float>(1 - 1e-6)
                    bounds[doubtful[first + i]] = lower - search.upper[i]
            n_changed = 0
            for i in range(count):
                changed[n_changed] = <int32_t>i
                n_changed += search.labels[i] != labels[doubtful[first + i]]
            for i in range(n_changed):
                self.move(block, start + doubtful[first + changed[i]], search.labels[changed[i]])
            first += count
        if self.table.quantised:
            # In cycles: what the close calls cost, less what the pairs saved.
            add(&self.quantising_loss, search.n_close_calls * (self.k + d + 150) - n_doubtful * self.k * d // 80)

    cdef void sweep_rows(
        self, Py_ssize_t block, Py_ssize_t start, Py_ssize_t stop, size_t scratch
    ) noexcept nogil:
        cdef const int32_t* labels = &self.label_view[start]
        cdef const float* bounds = self.bounds + start
        cdef const float* drift = self.drift
        cdef int32_t doubtful[SWEEP_ROWS]
        cdef Py_ssize_t i, n_doubtful = 0
        for i in range(stop - start):
            doubtful[n_doubtful] = <int32_t>i
            n_doubtful += not bounds[i] > drift[labels[i]]
        self.search_rows(block, start, doubtful, n_doubtful, scratch)

    cdef void sweep_groups(
        self, Py_ssize_t block, Py_ssize_t start, Py_ssize_t stop, size_t scratch
    ) noexcept nogil:
        cdef Batch batch
        cdef int32_t dense[SWEEP_ROWS]
        cdef int32_t sparse[SWEEP_ROWS]
        cdef Py_ssize_t i, row, n_open, n_dense = 0, n_sparse = 0, n_groups = self.groups.count
        for row in range(start, stop):
            n_open = count_open(&self.groups, self.lower + row * n_groups, self.upper(row))
            dense[n_dense] = sparse[n_sparse] = <int32_t>(row - start)
            n_dense += n_open > self.most_open
            n_sparse += (n_open > 0) & (n_open <= self.most_open)
        self.search_rows(block, start, dense, n_dense, scratch)
        lay_out_batch(&batch, &scratch, &self.table, &self.groups)
        for i in range(n_sparse):
            if i + 4 < n_sparse:
                prefetch_row(&self.X[start + sparse[i + 4], 0], self.d)
            row = start + sparse[i]
            enqueue(
                &batch, &self.table, &self.groups, &self.X[row, 0], row, self.label_view[row],
                self.lower + row * n_groups, self.upper(row),
            )
            if batch.count == BATCH_ROWS or i == n_sparse - 1:
                self.finish_batch(block, &batch)

    cdef inline float upper(self, Py_ssize_t row) noexcept nogil:
        return self.bounds[row] + self.drift[self.label_view[row]]

    cdef inline void keep_upper(self, Py_ssize_t row, int32_t label, float upper) noexcept nogil:
        self.bounds[row] = upper * <float>(1 + 1e-6) - self.drift[label] * <float>(1 - 1e-6)

    cdef void finish_batch(self, Py_ssize_t block, Batch* batch) noexcept nogil:
        cdef Py_ssize_t slot, row
        cdef int32_t label
        cdef float upper
        scan_queues(batch, &self.table, &self.groups)
        for slot in range(batch.count):
            row = batch.rows[slot]
            label = resolve(
                batch, &self.table, &self.groups, slot, &self.X[row, 0], self.lower + row * self.groups.count,
                &upper,
            )
            if label < 0:
                self.failed = True
                break
            self.keep_upper(row, label, upper)
            if label != self.label_view[row]:
                self.move(block, row, label)
        batch.count = 0

    cdef int assign_block(self, Py_ssize_t block, size_t scratch, double* work) except -1 nogil:
        cdef Py_ssize_t stop, start = block * self.block_rows, end = min(start + self.block_rows, self.n)
        while start < end and not (self.failed or read(&self.team.cancelled)):
            stop = min(start + SWEEP_ROWS, end)
            if self.grouped:
                self.sweep_groups(block, start, stop, scratch)
            else:
                self.sweep_rows(block, start, stop, scratch)
            allow_interrupt(work, <double>(stop - start) * (self.k + 16) * (self.d + 8))
            start = stop
        return 0

    @property
    def shift(self):
        return self.team.shift

    def assist(self, long long shift, double seat):
        cdef unsigned char[::1] scratch = np.empty(self.scratch_bytes, np.uint8)
        with nogil:
            assist(&self.team, shift, seat, <size_t>&scratch[0])

    def dismiss(self):
        dismiss(&self.team)

    def assign(self):
        """Gives each row its nearest centre. Returns how many clusters have no row of positive weight."""
        cdef unsigned char[::1] scratch = np.empty(self.scratch_bytes, np.uint8)
        cdef double work = 0
        with nogil:
            lead_round(&self.team, assign_task, <size_t>&scratch[0], &work)
            self.gather_changes()
        return self.n_empty

    cdef bint gather_changes(self) noexcept nogil:
        """Adds the blocks' changes to the sums. Returns False if cancellation has spoilt one."""
        cdef Py_ssize_t block, j, f
        cdef double* change
        cdef double* total
        cdef double size
        cdef bint sound = True
        self.n_empty = 0
        for j in range(self.k):
            total = self.sums + j * self.width
            self.steps[j] = 0
            for block in range(self.n_blocks):
                if self.touched[block * round_up(self.k, 64) + j]:
                    self.touched[block * round_up(self.k, 64) + j] = False
                    self.steps[j] = 1
                    change = self.changes + (block * self.k + j) * self.width
                    for f in range(self.width):
                        total[f] += change[f]
                        change[f] = 0
            if total[self.width - 1] == 0:
                self.n_empty += 1
                self.steps[j], self.peaks[2 * j], self.peaks[2 * j + 1] = 0, 0, 0
                memset(total, 0, self.width * sizeof(double))
            elif self.steps[j]:
                size = 0
                for f in range(self.d):
                    size = max(size, fabs(total[f]))
                self.peaks[2 * j] = max(self.peaks[2 * j], size)
                self.peaks[2 * j + 1] = max(self.peaks[2 * j + 1], total[self.width - 2])
                sound &= self.peaks[2 * j] <= 1e5 * size
                sound &= self.peaks[2 * j + 1] <= 1e5 * total[self.width - 2]
        return sound

    cdef void rebuild_sums(self) noexcept nogil:
        cdef Py_ssize_t row
        memset(self.sums, 0, self.k * self.width * sizeof(double))
        memset(self.peaks, 0, 2 * self.k * sizeof(double))
        for row in range(self.n):
            if not self.weighted or self.weights[row] > 0:
                self.tally(0, row, self.label_view[row], 1)
        self.gather_changes()

    cdef void move_centres(self) noexcept nogil:
        cdef Py_ssize_t j, f, fastest = 0
        cdef double* total
        cdef double gap, squared, mass, runner_up = 0
        cdef real mean
        self.movement = 0
        for j in range(self.k):
            if self.steps[j]:
                total = self.sums + j * self.width
                squared, mass = 0, total[self.width - 2]
                for f in range(self.d):
                    mean = <real>(total[f] / mass)
                    gap = <double>mean - <double>self.centres[j, f]
                    squared += gap * gap
                    self.centres[j, f] = mean
                self.movement += squared
                self.steps[j] = sqrt(squared) * self.table.scaling.scale
        self.failed |= not self.movement < INFINITY
        if self.grouped:
            self.drift_groups()
        else:
            for j in range(1, self.k):
                if self.steps[j] > self.steps[fastest]:
                    runner_up, fastest = self.steps[fastest], j
                else:
                    runner_up = max(runner_up, self.steps[j])
            for j in range(self.k):
                add_drift(
                    self.drift + j, self.steps[j] + (runner_up if j == fastest else self.steps[fastest])
                )
        self.pack_centres()

    cdef void drift_groups(self) noexcept nogil:
        cdef Py_ssize_t group, slot, j, size = self.groups.panels_each * FLANES
        cdef double longest
        for group in range(self.groups.count):
            longest = 0
            for slot in range(group * size, min((group + 1) * size, self.k)):
                j = self.members[slot]
                add_drift(self.drift + j, self.steps[j])
                longest = max(longest, self.steps[j])
            add_drift(self.groups.drift + group, longest)

    def refill(self, const Py_ssize_t[::1] rows):
        """Gives one of `rows` to each empty cluster, as far as they go, and finishes the update."""
        cdef Py_ssize_t j, used = 0
        with nogil:
            for j in range(self.k):
                if self.sums[(j + 1) * self.width - 1] == 0 and used < rows.shape[0]:
                    self.label_view[rows[used]] = <int32_t>j
                    self.bounds[rows[used]] = INFINITY if self.grouped else -INFINITY
                    if self.grouped:
                        memset(
                            self.lower + rows[used] * self.groups.count, 0, self.groups.count * sizeof(float)
                        )
                    used += 1
            if used:
                self.rebuild_sums()
            self.move_centres()

    def iterate(self, Py_ssize_t most, double tolerance):
        """Iterates until the centres decide_exactly, or a cluster is empty: then call `refill`. Returns how often."""
        cdef unsigned char[::1] scratch = np.empty(self.scratch_bytes, np.uint8)
        cdef Py_ssize_t done = 0
        cdef double work = 0
        with nogil:
            while done < most:
                done += 1
                lead_round(&self.team, assign_task, <size_t>&scratch[0], &work)
                if self.failed:
                    break
                if not self.gather_changes():
                    self.rebuild_sums()
                if self.n_empty:
                    break
                self.move_centres()
                if self.movement <= tolerance:
                    break
        return done


cdef int assign_task(void* owner, Py_ssize_t block, size_t scratch, double* work) except -1 nogil:
    return (<Lloyd>owner).assign_block(block, scratch, work)


cdef inline void add_drift(float* drift, double step) noexcept nogil:
    if step:
        drift[0] = <float>((drift[0] + step) * (1 + 4 * FLT_EPSILON) + 1e-30)
