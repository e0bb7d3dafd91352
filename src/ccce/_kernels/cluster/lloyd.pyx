"""Lloyd's iterations with exact labels, bounds that skip work, and sums that follow the rows that move."""

cimport cython
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t

from ccce._kernels.cluster.cluster_sums cimport (
    ClusterSums, clear_total, gather_changes, is_empty, lay_out_sums, mass_of, note_change, total_of,
)
from ccce._kernels.cluster.distances cimport NARROW_FEATURES, prefetch_row, search_work
from ccce._kernels.cluster.group_bounds cimport (
    GroupBounds, count_open, forget_bounds, lay_out_group_bounds, loosen_bounds, renew_from_tile, set_members,
)
from ccce._kernels.cluster.group_search cimport (
    BATCH_ROWS, Batch, Panels, decide, enqueue, fill_panels, lay_out_batch, lay_out_panels, scan_queues,
)
from ccce._kernels.cluster.packed_centres cimport (
    PackedCentres, lay_out_centres, pack_centres, quantising_pays, set_quantised,
)
from ccce._kernels.cluster.packing cimport fit_scaling
from ccce._kernels.cluster.single_bounds cimport (
    SingleBounds, forget_lead, lay_out_single_bounds, set_lead, shorten_leads, still_leads,
)
from ccce._kernels.cluster.tile_search cimport TILE_ROWS, TileSearch, lay_out_search, search_tile
from ccce._kernels.common.arena cimport CACHE_LINE, allocate
from ccce._kernels.common.atomics cimport atomic_add
from ccce._kernels.common.interrupts cimport allow_interrupt
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport all_below, ceil_div, check_shapes
from ccce._kernels.common.thread_team cimport TeamKernel

import numpy as np


cdef enum:
    SWEEP_ROWS = 2048  # rows whose bounds are tested before the survivors are searched
    CACHED_BYTES = 1 << 20  # an input this small stays in the second-level cache, and needs no prefetching
    ROWS_AHEAD = 4  # queueing so many rows takes about as long as a fetch from memory
    # Estimates, in cycles. A close call scans k scores and takes about two exact distances, at a cycle a
    # feature, plus this much in mispredicted branches and square roots.
    CLOSE_CALL_CYCLES = 150
    # Quantising halves the time of 32 multiply-adds a cycle. Less its own cost, so many save one cycle.
    PRODUCTS_PER_SAVED_CYCLE = 80
    RESCORING_FACTOR = 4  # a row that is scored alone waits for each sum


@cython.final
cdef class Lloyd(TeamKernel):
    """The state of one run. Other threads may `assist` during `iterate` and `assign`.

    `centres` is updated in place. Without `members`, each row keeps a single bound. With `members`, an order
    of the centres that puts neighbours together, it keeps one for each of up to `most_groups` groups. It is
    then searched by group while at most `sparse_share` of them are open, and otherwise in a tile.
    """

    cdef const real[:, ::1] X
    cdef const double[::1] weights
    cdef real[:, ::1] centres
    cdef int32_t[::1] label_view
    cdef readonly object labels  # -1 before the first pass
    cdef readonly double movement  # the summed squared movement of the centres in the last update
    cdef object buffers
    cdef bint grouped, weighted
    cdef Py_ssize_t n, d, k, block_rows, most_open
    cdef long long quantising_loss  # in cycles, over this pass
    cdef double* steps  # [centre]: the length of its last move, in the scaling's unit
    cdef PackedCentres packed
    cdef ClusterSums sums
    cdef SingleBounds single_bounds  # unless grouped
    cdef GroupBounds group_bounds  # if grouped, like the panels
    cdef Panels panels

    def __init__(
        self, const real[:, ::1] X not None, const double[::1] weights, real[:, ::1] centres not None,
        Py_ssize_t block_rows, const int32_t[::1] members=None, Py_ssize_t most_groups=1,
        double sparse_share=0,
    ):
        self.X, self.weights, self.centres, self.block_rows = X, weights, centres, block_rows
        self.n, self.d, self.k = X.shape[0], X.shape[1], centres.shape[0]
        self.weighted, self.grouped = weights is not None, members is not None
        check_shapes(
            min(self.n, self.d, self.k, block_rows, most_groups) > 0
            and centres.shape[1] == self.d
            and (not self.weighted or weights.shape[0] == self.n)
            and (not self.grouped or (members.shape[0] == self.k and all_below(&members[0], self.k, self.k))),
            "rows, weights, centres and members",
        )
        self.label_view = self.labels = np.full(self.n, -1, np.int32)
        cdef unsigned char[::1] buffer = np.zeros(self.lay_out(0, most_groups) + CACHE_LINE, np.uint8)
        self.lay_out(<size_t>&buffer[0], most_groups)
        self.buffers = buffer, members
        if self.grouped:
            set_members(&self.group_bounds, &members[0])
            self.most_open = <Py_ssize_t>(sparse_share * self.group_bounds.n_groups)
        self.set_blocks(self.sums.n_blocks, self.measure_scratch())
        fit_scaling(&self.packed.scaling, &centres[0, 0], self.k)
        self.repack()

    cdef size_t lay_out(self, size_t arena, Py_ssize_t most_groups) noexcept:
        lay_out_centres(&self.packed, &arena, self.k, self.d, False)
        set_quantised(&self.packed, quantising_pays(self.k, self.d))
        lay_out_sums(&self.sums, &arena, ceil_div(self.n, self.block_rows), self.k, self.d)
        self.steps = <double*>allocate(&arena, self.k * sizeof(double))
        if self.grouped:
            lay_out_panels(&self.panels, &arena, &self.packed)
            lay_out_group_bounds(&self.group_bounds, &arena, self.n, self.k, most_groups)
        else:
            lay_out_single_bounds(&self.single_bounds, &arena, self.n, self.k)
        return arena

    cdef size_t measure_scratch(self) noexcept:
        """The two searches take turns in one buffer."""
        cdef size_t for_tiles = 0, for_groups = 0
        cdef TileSearch search
        cdef Batch batch
        lay_out_search(&search, &for_tiles, &self.packed)
        if self.grouped:
            lay_out_batch(&batch, &for_groups, &self.packed, &self.group_bounds, &self.panels)
        return max(for_tiles, for_groups)

    @property
    def n_empty(self):
        """The clusters that had no row of positive weight after the last pass."""
        return self.sums.n_empty

    @property
    def failed(self):
        """Whether a row had no finite distance, or a centre overflowed."""
        return self.is_stopped()

    def iterate(self, Py_ssize_t most, double tolerance):
        """Iterates until the centres settle, or a cluster is empty: then call `refill`. Returns how often."""
        cdef Py_ssize_t done = 0
        cdef double work = 0
        with nogil:
            while done < most:
                done += 1
                self.run_round(&work)
                if self.is_stopped():
                    break
                if not gather_changes(&self.sums):
                    self.rebuild_sums()
                if self.sums.n_empty:
                    break
                self.move_centres()
                if self.movement <= tolerance:
                    break
        return done

    def assign(self):
        """Gives each row its nearest centre, and returns `n_empty`."""
        cdef double work = 0
        with nogil:
            self.run_round(&work)
            gather_changes(&self.sums)
        return self.sums.n_empty

    def refill(self, const Py_ssize_t[::1] rows not None):
        """Gives one of `rows` to each empty cluster, as far as they go, and finishes the update."""
        cdef Py_ssize_t centre, used = 0
        check_shapes(rows.shape[0] == 0 or all_below(&rows[0], rows.shape[0], self.n), "rows and donors")
        with nogil:
            for centre in range(self.k):
                if is_empty(&self.sums, centre) and used < rows.shape[0]:
                    self.label_view[rows[used]] = <int32_t>centre
                    if self.grouped:
                        forget_bounds(&self.group_bounds, rows[used])
                    else:
                        forget_lead(&self.single_bounds, rows[used])
                    used += 1
            if used:
                self.rebuild_sums()
            self.move_centres()

    # The update, on the leading thread.

    cdef void rebuild_sums(self) noexcept nogil:
        cdef Py_ssize_t centre, row
        for centre in range(self.k):
            clear_total(&self.sums, centre)
        for row in range(self.n):
            self.note_move(0, row, -1, self.label_view[row])
        gather_changes(&self.sums)

    cdef void move_centres(self) noexcept nogil:
        cdef Py_ssize_t centre
        cdef double squared_step
        self.movement = 0
        for centre in range(self.k):
            squared_step = self.move_to_mean(centre) if self.sums.has_new_mean[centre] else 0
            self.movement += squared_step
            self.steps[centre] = sqrt(squared_step) * self.packed.scaling.scale
        if not self.movement < INFINITY:
            self.stop()
        if self.grouped:
            loosen_bounds(&self.group_bounds, self.steps)
        else:
            shorten_leads(&self.single_bounds, self.steps, self.k)
        self.repack()

    cdef inline double move_to_mean(self, Py_ssize_t centre) noexcept nogil:
        """Returns the squared length of the step."""
        cdef const double* total = total_of(&self.sums, centre)
        cdef double gap, squared_step = 0, mass = mass_of(&self.sums, centre)
        cdef Py_ssize_t f
        cdef real mean
        for f in range(self.d):
            mean = <real>(total[f] / mass)
            gap = <double>mean - <double>self.centres[centre, f]
            squared_step += gap * gap
            self.centres[centre, f] = mean
        return squared_step

    cdef void repack(self) noexcept nogil:
        # Where one wide feature dwarfs the others, 16 bits leave too many close calls.
        if self.quantising_loss > 0:
            set_quantised(&self.packed, False)
        self.quantising_loss = 0
        pack_centres(&self.packed, &self.centres[0, 0])
        if self.grouped:
            fill_panels(&self.panels, &self.packed, self.group_bounds.members)

    # The assignment, on any thread.

    cdef int run_block(self, Py_ssize_t block, size_t scratch, double* work) except -1 nogil:
        cdef Py_ssize_t stop, start = block * self.block_rows, end = min(start + self.block_rows, self.n)
        while start < end and not self.is_stopped():
            stop = min(start + SWEEP_ROWS, end)
            if self.grouped:
                self.sweep_group_bounds(block, start, stop, scratch)
            else:
                self.sweep_single_bounds(block, start, stop, scratch)
            allow_interrupt(work, search_work(stop - start, self.k, self.d))
            start = stop
        return 0

    cdef void sweep_single_bounds(
        self, Py_ssize_t block, Py_ssize_t start, Py_ssize_t stop, size_t scratch
    ) noexcept nogil:
        cdef const int32_t* labels = &self.label_view[0]
        cdef SingleBounds bounds = self.single_bounds
        cdef Py_ssize_t doubtful[SWEEP_ROWS]
        cdef Py_ssize_t row, n_doubtful = 0
        # Lists grow without a branch: each row is written, and then counted or not.
        for row in range(start, stop):
            doubtful[n_doubtful] = row
            n_doubtful += not still_leads(&bounds, row, labels[row])
        self.search_all_centres(block, doubtful, n_doubtful, scratch)

    cdef void sweep_group_bounds(
        self, Py_ssize_t block, Py_ssize_t start, Py_ssize_t stop, size_t scratch
    ) noexcept nogil:
        cdef Py_ssize_t dense[SWEEP_ROWS]
        cdef Py_ssize_t sparse[SWEEP_ROWS]
        cdef Py_ssize_t row, n_open, n_dense = 0, n_sparse = 0
        for row in range(start, stop):
            n_open = count_open(&self.group_bounds, row, self.label_view[row])
            dense[n_dense] = sparse[n_sparse] = row
            n_dense += n_open > self.most_open
            n_sparse += (n_open > 0) & (n_open <= self.most_open)
        self.search_all_centres(block, dense, n_dense, scratch)
        self.search_open_groups(block, sparse, n_sparse, scratch)

    cdef void search_all_centres(
        self, Py_ssize_t block, const Py_ssize_t* rows, Py_ssize_t n_rows, size_t scratch
    ) noexcept nogil:
        cdef const real* X = &self.X[0, 0]
        cdef Py_ssize_t i, count, first = 0, d = self.d
        cdef TileSearch search
        lay_out_search(&search, &scratch, &self.packed)
        search.looks_ahead = d > NARROW_FEATURES and self.n * d * sizeof(real) > CACHED_BYTES
        while first < n_rows:
            count = min(<Py_ssize_t>TILE_ROWS, n_rows - first)
            for i in range(count):
                search.rows[i] = X + rows[first + i] * d
            if search.looks_ahead:
                for i in range(TILE_ROWS):
                    search.ahead[i] = X + rows[min(first + count + i, n_rows - 1)] * d
            if search_tile(&self.packed, &search, count):
                self.stop()
                return
            self.keep_tile(block, &search, rows + first, count)
            first += count
        if self.packed.quantised:
            atomic_add(
                &self.quantising_loss,
                search.n_close_calls * (self.k + d + CLOSE_CALL_CYCLES)
                - n_rows * self.k * d // PRODUCTS_PER_SAVED_CYCLE,
            )

    cdef inline void keep_tile(
        self, Py_ssize_t block, TileSearch* search, const Py_ssize_t* rows, Py_ssize_t count
    ) noexcept nogil:
        """Takes over the bounds and the labels of a searched tile."""
        cdef const int32_t* labels = &self.label_view[0]
        cdef SingleBounds bounds = self.single_bounds
        cdef Py_ssize_t changed[TILE_ROWS]
        cdef Py_ssize_t i, n_changed = 0
        if self.grouped:
            renew_from_tile(&self.group_bounds, &self.packed, search, rows, count)
        else:
            for i in range(count):
                set_lead(&bounds, rows[i], search.labels[i], search.upper[i], search.lower[i])
        for i in range(count):
            changed[n_changed] = i
            n_changed += search.labels[i] != labels[rows[i]]
        for i in range(n_changed):
            self.relabel(block, rows[changed[i]], search.labels[changed[i]])

    cdef void search_open_groups(
        self, Py_ssize_t block, const Py_ssize_t* rows, Py_ssize_t n_rows, size_t scratch
    ) noexcept nogil:
        cdef Py_ssize_t i, saved_scores
        cdef Batch batch
        lay_out_batch(&batch, &scratch, &self.packed, &self.group_bounds, &self.panels)
        for i in range(n_rows):
            if i + ROWS_AHEAD < n_rows:
                prefetch_row(&self.X[rows[i + ROWS_AHEAD], 0], self.d)
            enqueue(&batch, &self.X[rows[i], 0], rows[i], self.label_view[rows[i]])
            if batch.count == BATCH_ROWS or i == n_rows - 1:
                self.finish_batch(block, &batch)
        if self.packed.quantised:
            saved_scores = batch.n_scanned - RESCORING_FACTOR * batch.n_rescored
            atomic_add(
                &self.quantising_loss,
                batch.n_exact * (self.d + CLOSE_CALL_CYCLES) // 2
                - saved_scores * self.d // PRODUCTS_PER_SAVED_CYCLE,
            )

    cdef void finish_batch(self, Py_ssize_t block, Batch* batch) noexcept nogil:
        cdef Py_ssize_t slot, row
        cdef int32_t label
        scan_queues(batch)
        for slot in range(batch.count):
            row = batch.rows[slot]
            label = decide(batch, slot, &self.X[row, 0])
            if label < 0:
                self.stop()
                break
            if label != self.label_view[row]:
                self.relabel(block, row, label)
        batch.count = 0

    cdef inline void relabel(self, Py_ssize_t block, Py_ssize_t row, int32_t label) noexcept nogil:
        self.note_move(block, row, self.label_view[row], label)
        self.label_view[row] = label

    cdef inline void note_move(
        self, Py_ssize_t block, Py_ssize_t row, int32_t old, int32_t new
    ) noexcept nogil:
        """Rows without weight are in no sum, and `old` is -1 for a row that is in none yet."""
        cdef double weight = self.weights[row] if self.weighted else 1
        if weight > 0:
            if old >= 0:
                note_change(&self.sums, block, old, &self.X[row, 0], weight, -1)
            note_change(&self.sums, block, new, &self.X[row, 0], weight, 1)
