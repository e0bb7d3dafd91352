"""What SoftCCCE computes from a row's point: the votes of nearby templates and of a forest, and a matrix."""

cimport cython
from libc.float cimport FLT_MAX
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t

from ccce._kernels.common.simd cimport (
    LANES, load, real, reduce_add, reduce_min, splat, store, vec, vmax, vmin, vsqrt, where_less,
)
from ccce._kernels.common.sizes cimport WIDEST_VECTOR, all_below, ceil_div, check_shapes, round_up
from ccce._kernels.common.vector_math cimport first_lanes, total, vectors, vexp
from ccce._kernels.serving.layout_arrays cimport address
from ccce._kernels.serving.voter cimport Present, VoteHandle, nth

import numpy as np

cdef enum:
    BLOCK = 4  # vectors of templates that share one pass over a point
    MAX_TREES = 256
    WALKERS = 12  # trees that step together, which is as many as registers hold
    STEPS = 4  # between two looks at which trees have finished
    FIRST_LEAF = 0x7F800000  # the bits of float32's infinity
    LEAST_EXPONENT = -40  # where `vexp` stops; clamping before the division keeps that finite

# A template that keeps less of its size than this without a row was that row alone, but for float32 rounding.
cdef double LEAST_REST = 1e-4
cdef double NO_TEMPLATE = 1e30  # a squared distance beyond all others, that float32 still holds

cdef extern from "common/simd.h":
    ctypedef uint32_t bits "ccce_float_bits"

# A point moves `jump` nodes on, and one more if its feature exceeds the threshold. Floats that are not
# negative compare as their bits do. A leaf stays put: its threshold is FIRST_LEAF (infinity) plus its number.
cdef struct Node:
    uint32_t threshold
    uint16_t feature
    uint16_t jump

cdef struct Voters:
    VoteHandle handle
    Py_ssize_t width, n_classes, n_templates, n_trees
    const real* scale
    const real* templates  # (block, width, BLOCK · LANES), sorted by class
    const real* sizes
    const int32_t* class_starts
    const real* prior
    real bandwidth
    double reach_share, prior_weight
    const Node* nodes
    const int32_t* roots
    const real* leaf_shares
    const real* matrix  # (class, the width in whole vectors), or NULL

block_size = BLOCK * LANES
first_leaf = FIRST_LEAF


cdef inline void to_roots(const double* supports, Py_ssize_t count, real* out) noexcept nogil:
    cdef Py_ssize_t k, v
    store(out + (vectors(count) - 1) * LANES, splat(0))
    for k in range(count):
        out[k] = <real>supports[k] + <real>0  # turns −0 into 0
    for v in range(vectors(count)):
        store(out + v * LANES, vsqrt(load(out + v * LANES)))


cdef inline void embed(
    const Voters* voters, const double* profile, Present present, const double* stand_in, real* point,
    real* roots,
) noexcept nogil:
    """The point ends in zeros up to a whole vector. `roots` is room for one model's."""
    cdef Py_ssize_t v, j, place, start, n_classes = voters.n_classes
    if present.models == NULL:
        to_roots(profile, voters.width, point)
        for v in range(vectors(voters.width)):
            store(point + v * LANES, load(point + v * LANES) * load(voters.scale + v * LANES))
        return
    to_roots(stand_in, n_classes, roots)
    # Each model overwrites what the last one spilled.
    for place in range(voters.width // n_classes):
        for v in range(vectors(n_classes)):
            start = place * n_classes + v * LANES
            store(point + start, load(roots + v * LANES) * load(voters.scale + start))
    store(point + voters.width, splat(0))
    for place in range(present.count):
        start = present.models[place] * n_classes
        to_roots(profile + start, n_classes, roots)
        for j in range(n_classes):
            point[start + j] = roots[j] * voters.scale[start + j]


cdef inline void squared_distances(
    const Voters* voters, const real* templates, const real* point, Present present, real* out
) noexcept nogil:
    """Over the present models, and scaled up as if there were all."""
    cdef Py_ssize_t block, run, first, k, v, width = voters.width
    cdef Py_ssize_t n_runs = 1 if present.models == NULL else present.count
    cdef Py_ssize_t run_length = width if present.models == NULL else voters.n_classes
    cdef vec scale = splat(<real>width / <real>(n_runs * run_length))
    cdef const vec* columns
    cdef vec sums[BLOCK]
    cdef vec gap
    for block in range(ceil_div(voters.n_templates, BLOCK * LANES)):
        for v in range(BLOCK):
            sums[v] = splat(0)
        for run in range(n_runs):
            first = nth(present, run) * run_length
            columns = <const vec*>templates + (block * width + first) * BLOCK
            for k in range(first, first + run_length):
                for v in range(BLOCK):
                    gap = columns[v] - splat(point[k])
                    sums[v] = sums[v] + gap * gap
                columns += BLOCK
        for v in range(BLOCK):
            k = (block * BLOCK + v) * LANES
            store(out + k, first_lanes(sums[v] * scale, voters.n_templates - k, FLT_MAX))


cdef inline real smallest(const Voters* voters, const real* distances) noexcept nogil:
    cdef Py_ssize_t v
    cdef vec least = load(distances)
    for v in range(1, vectors(voters.n_templates)):
        least = vmin(least, load(distances + v * LANES))
    return reduce_min(least)


cdef inline void template_vote(
    const Voters* voters, real* distances, const real* sizes, double* out
) noexcept nogil:
    """Class shares under the kernel exp(−(d² − m) / (reach_share (m + bandwidth))), for the least d², m."""
    cdef Py_ssize_t v, j, count
    cdef real least = smallest(voters, distances)
    cdef vec reach = splat(voters.reach_share * (least + voters.bandwidth))
    cdef vec closeness
    cdef double nearby, vote, all_votes = 0
    for v in range(vectors(voters.n_templates)):
        closeness = vmax(splat(least) - load(distances + v * LANES), reach * splat(LEAST_EXPONENT)) / reach
        store(distances + v * LANES, vexp(closeness) * load(sizes + v * LANES))
    for j in range(voters.n_classes):
        count = voters.class_starts[j + 1] - voters.class_starts[j]
        nearby = total(distances + voters.class_starts[j], count) if count else 0
        vote = voters.prior_weight * voters.prior[j] + nearby
        out[j] = vote
        all_votes += vote
    for j in range(voters.n_classes):
        out[j] *= 1 / all_votes


cdef inline void walk(const Node** walking, const bits* values) noexcept nogil:
    """A few steps of a few trees, which stay in registers meanwhile."""
    cdef Py_ssize_t k, _step
    cdef const Node* nodes[WALKERS]
    for k in range(WALKERS):
        nodes[k] = walking[k]
    for _step in range(STEPS):
        for k in range(WALKERS):
            nodes[k] += <size_t>nodes[k].jump + (nodes[k].threshold < values[nodes[k].feature])
    for k in range(WALKERS):
        walking[k] = nodes[k]


cdef inline void find_leaves(const Voters* voters, const real* point, uint32_t* leaves) noexcept nogil:
    """Unfinished trees take their steps in turn, without branches, so that their cache misses overlap."""
    cdef Py_ssize_t tree, k, n_left, n_walking = voters.n_trees
    cdef const Node* walking[MAX_TREES + WALKERS]
    cdef const Node* node
    for tree in range(n_walking):
        walking[tree] = voters.nodes + voters.roots[tree]
    while n_walking:
        for k in range(WALKERS - 1):
            walking[n_walking + k] = voters.nodes
        for k in range(ceil_div(n_walking, WALKERS)):
            walk(walking + k * WALKERS, <const bits*>point)
        n_left = 0
        for tree in range(n_walking):
            node = walking[tree]
            leaves[tree - n_left] = node.threshold - FIRST_LEAF
            walking[n_left] = node
            n_left += node.jump != 0
        leaves += n_walking - n_left
        n_walking = n_left


cdef inline void tree_vote(
    const Voters* voters, const real* point, real* shares, double* out
) noexcept nogil:
    cdef uint32_t leaves[MAX_TREES]
    cdef Py_ssize_t tree, v, j, n_classes = voters.n_classes
    cdef vec sums
    find_leaves(voters, point, leaves)
    for v in range(vectors(n_classes)):
        sums = splat(0)
        for tree in range(voters.n_trees):
            sums = sums + load(voters.leaf_shares + leaves[tree] * n_classes + v * LANES)
        store(shares + v * LANES, sums * splat(1.0 / voters.n_trees))
    for j in range(n_classes):
        out[j] = shares[j]


cdef inline void multiply(const Voters* voters, const real* point, double* out) noexcept nogil:
    cdef Py_ssize_t j, v, stride = round_up(voters.width, WIDEST_VECTOR)
    cdef vec sums
    for j in range(voters.n_classes):
        sums = splat(0)
        for v in range(vectors(voters.width)):
            sums = sums + load(voters.matrix + j * stride + v * LANES) * load(point + v * LANES)
        out[j] = reduce_add(sums)


cdef void cast(
    const VoteHandle* handle, const double* profile, Present present, const double* stand_in, double* out,
    Py_ssize_t stride, void* work,
) noexcept nogil:
    cdef const Voters* voters = <const Voters*>handle
    cdef real* point = <real*>work
    cdef real* spare = point + round_up(voters.width, WIDEST_VECTOR) + WIDEST_VECTOR
    embed(voters, profile, present, stand_in, point, spare)
    if voters.matrix != NULL:
        multiply(voters, point, out + 2 * stride)
    if voters.n_templates:
        squared_distances(voters, voters.templates, point, present, spare)
        template_vote(voters, spare, voters.sizes, out)
    if voters.n_trees:
        tree_vote(voters, point, spare, out + stride)


cdef inline real* column_of(const Voters* voters, const real* templates, Py_ssize_t template) noexcept nogil:
    """A template's first value. The others follow at steps of BLOCK · LANES."""
    cdef Py_ssize_t lane = template % (BLOCK * LANES)
    return <real*>templates + (template - lane) * voters.width + lane


cdef inline void take_out(
    const Voters* voters, const real* point, Py_ssize_t template, real weight, real* templates, real* sizes
) noexcept nogil:
    cdef Py_ssize_t k
    cdef real* mean = column_of(voters, templates, template)
    cdef real rest = sizes[template] - weight
    sizes[template] = rest if rest > LEAST_REST * voters.sizes[template] else 0
    if sizes[template]:
        for k in range(voters.width):
            mean[k * BLOCK * LANES] += (mean[k * BLOCK * LANES] - point[k]) * (weight / rest)


cdef inline void put_back(
    const Voters* voters, Py_ssize_t template, real* templates, real* sizes
) noexcept nogil:
    cdef Py_ssize_t k
    cdef real* mean = column_of(voters, templates, template)
    cdef const real* original = column_of(voters, voters.templates, template)
    sizes[template] = voters.sizes[template]
    for k in range(voters.width):
        mean[k * BLOCK * LANES] = original[k * BLOCK * LANES]


cdef inline Present list_present(const uint8_t* absent, Py_ssize_t n_models, int32_t* models) noexcept nogil:
    cdef Py_ssize_t model, count = 0
    for model in range(n_models):
        models[count] = <int32_t>model
        count += not absent[model]
    if count == 0 or count == n_models:
        models = NULL
    return Present(models, count)


@cython.final
@cython.auto_pickle(False)
cdef class Voter:
    """Holds the arrays that serving/_layout.py lays out."""

    cdef Voters voters
    cdef dict layout

    def __cinit__(self, dict layout):
        cdef Voters* voters = &self.voters
        self.layout = layout
        voters.width = layout["width"]
        voters.n_classes = len(layout["prior"])
        voters.n_templates = layout["class_starts"][voters.n_classes]
        voters.n_trees = len(layout.get("roots", ()))
        if voters.n_trees > MAX_TREES:
            raise ValueError(f"A forest has at most {<int>MAX_TREES} trees.")
        cdef Py_ssize_t n_values = round_up(voters.n_templates, BLOCK * LANES) * voters.width
        voters.scale = <real*>address(layout, "scale", "float32", voters.width + LANES)
        voters.templates = <real*>address(layout, "templates", "float32", n_values)
        voters.sizes = <real*>address(layout, "sizes", "float32", voters.n_templates + LANES)
        voters.class_starts = <int32_t*>address(layout, "class_starts", "int32", voters.n_classes + 1)
        voters.prior = <real*>address(layout, "prior", "float32", voters.n_classes)
        voters.bandwidth = layout["bandwidth"]
        voters.reach_share, voters.prior_weight = layout["reach_share"], layout["prior_weight"]
        if voters.n_trees:
            n_values = layout["n_leaves"] * voters.n_classes
            voters.nodes = <Node*>address(layout, "nodes", "uint64", layout["n_leaves"])
            voters.roots = <int32_t*>address(layout, "roots", "int32", voters.n_trees)
            voters.leaf_shares = <real*>address(layout, "leaf_shares", "float32", n_values + LANES)
        if "matrix" in layout:
            n_values = voters.n_classes * round_up(voters.width, WIDEST_VECTOR)
            voters.matrix = <real*>address(layout, "matrix", "float32", n_values)
        voters.handle.cast = cast
        n_values = round_up(max(voters.n_templates, voters.n_classes), BLOCK * LANES) + 2 * WIDEST_VECTOR
        voters.handle.work_size = (round_up(voters.width, WIDEST_VECTOR) + n_values) * sizeof(real)

    @property
    def handle(self):
        return <size_t>&self.voters.handle

    def vote_left_out(
        self,
        const real[:, ::1] points,
        const uint8_t[:, ::1] absent,
        const int32_t[::1] units,
        const int32_t[::1] own_templates,
        const real[::1] own_weights,
        const int32_t[::1] rows,
        double[:, ::1] votes,
        int32_t[::1] nearest,
        real[::1] least,
    ):
        """The templates' vote, the nearest one and its d², for training points without their unit.

        `rows` lists whole units, one after another. A row counts in its own template with its own weight.
        `absent` has a column for each model, or none.
        """
        cdef const Voters* voters = &self.voters
        cdef Py_ssize_t n_rows = points.shape[0], n_models = absent.shape[1]
        check_shapes(
            0 < n_rows == absent.shape[0] == units.shape[0] == own_templates.shape[0] == own_weights.shape[0]
            and n_rows == votes.shape[0] == nearest.shape[0] == least.shape[0]
            and points.shape[1] >= voters.width
            and n_models * voters.n_classes in (0, voters.width)
            and votes.shape[1] == voters.n_classes
            and rows.shape[0] > 0
            and all_below(&rows[0], rows.shape[0], n_rows)
            and all_below(&own_templates[0], n_rows, voters.n_templates),
            "points, their columns and the votes",
        )
        cdef real[::1] distances = np.zeros(voters.handle.work_size // sizeof(real), np.float32)
        cdef real[::1] templates = self.layout["templates"].flatten(), sizes = self.layout["sizes"].copy()
        cdef int32_t[::1] models = np.empty(n_models + 1, np.int32)
        cdef Py_ssize_t i, v, row, start = 0, stop = 0
        cdef Present present
        cdef vec squared
        with nogil:
            while start < rows.shape[0]:
                while stop < rows.shape[0] and units[rows[stop]] == units[rows[start]]:
                    row = rows[stop]
                    if own_weights[row]:
                        take_out(
                            voters, &points[row, 0], own_templates[row], own_weights[row],
                            &templates[0], &sizes[0],
                        )
                    stop += 1
                for i in range(start, stop):
                    row = rows[i]
                    present = list_present(&absent[row, 0] if n_models else NULL, n_models, &models[0])
                    squared_distances(voters, &templates[0], &points[row, 0], present, &distances[0])
                    for v in range(vectors(voters.n_templates)):
                        squared = load(&distances[v * LANES])
                        squared = where_less(splat(0), load(&sizes[v * LANES]), squared, splat(NO_TEMPLATE))
                        store(&distances[v * LANES], squared)
                    least[row] = smallest(voters, &distances[0])
                    nearest[row] = 0
                    while distances[nearest[row]] > least[row]:
                        nearest[row] += 1
                    template_vote(voters, &distances[0], &sizes[0], &votes[row, 0])
                for i in range(start, stop):
                    if own_weights[rows[i]]:
                        put_back(voters, own_templates[rows[i]], &templates[0], &sizes[0])
                start = stop
