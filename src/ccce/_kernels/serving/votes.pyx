"""SoftCCCE's two votes: that of nearby templates, with templates in lanes, and that of a forest."""

cimport cython
from libc.float cimport FLT_MAX
from libc.stdint cimport int32_t, uint16_t, uint32_t

from ccce._kernels.common.simd cimport LANES, load, real, reduce_min, splat, store, vec, vmax, vmin, vsqrt
from ccce._kernels.common.sizes cimport WIDEST_VECTOR, all_below, ceil_div, check_shapes, round_up
from ccce._kernels.common.vector_math cimport first_lanes, total, vectors, vexp
from ccce._kernels.serving.layout_arrays cimport address
from ccce._kernels.serving.voter cimport VoteHandle

import numpy as np

cdef enum:
    BLOCK = 4  # vectors of templates that share one pass over a point
    MAX_TREES = 256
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

block_size = BLOCK * LANES
first_leaf = FIRST_LEAF


cdef inline void embed(const Voters* voters, const double* profile, real* point) noexcept nogil:
    cdef Py_ssize_t k, v
    store(point + (vectors(voters.width) - 1) * LANES, splat(0))
    for k in range(voters.width):
        point[k] = <real>profile[k] + <real>0  # turns −0 into 0
    for v in range(vectors(voters.width)):
        store(point + v * LANES, vsqrt(load(point + v * LANES)) * load(voters.scale + v * LANES))


cdef inline void squared_distances(const Voters* voters, const real* point, real* out) noexcept nogil:
    cdef const vec* templates = <const vec*>voters.templates
    cdef Py_ssize_t block, k, v
    cdef vec sums[BLOCK]
    cdef vec gap
    for block in range(ceil_div(voters.n_templates, BLOCK * LANES)):
        for v in range(BLOCK):
            sums[v] = splat(0)
        for k in range(voters.width):
            for v in range(BLOCK):
                gap = templates[v] - splat(point[k])
                sums[v] = sums[v] + gap * gap
            templates += BLOCK
        for v in range(BLOCK):
            k = (block * BLOCK + v) * LANES
            store(out + k, first_lanes(sums[v], voters.n_templates - k, FLT_MAX))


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


cdef inline void find_leaves(const Voters* voters, const real* point, uint32_t* leaves) noexcept nogil:
    """Unfinished trees take one step each in turn, without branches, so that their cache misses overlap."""
    cdef Py_ssize_t tree, four, k, _step, n_left, n_walking = voters.n_trees
    cdef const Node* walking[MAX_TREES + 4]
    cdef const Node* node
    cdef const bits* values = <const bits*>point
    for tree in range(n_walking):
        walking[tree] = voters.nodes + voters.roots[tree]
    while n_walking:
        for k in range(3):
            walking[n_walking + k] = voters.nodes
        for _step in range(STEPS):
            for four in range(ceil_div(n_walking, 4)):
                for k in range(4):
                    node = walking[4 * four + k]
                    node += <size_t>node.jump + (node.threshold < values[node.feature])
                    walking[4 * four + k] = node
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


cdef void cast(
    const VoteHandle* handle, const double* profile, double* out, Py_ssize_t stride, void* work
) noexcept nogil:
    cdef const Voters* voters = <const Voters*>handle
    cdef real* point = <real*>work
    cdef real* distances = point + round_up(voters.width, WIDEST_VECTOR)
    cdef Py_ssize_t j
    for j in range(2 * stride):
        out[j] = 0
    embed(voters, profile, point)
    if voters.n_templates:
        squared_distances(voters, point, distances)
        template_vote(voters, distances, voters.sizes, out)
    if voters.n_trees:
        tree_vote(voters, point, distances, out + stride)


@cython.final
@cython.auto_pickle(False)
cdef class Voter:
    """Holds the arrays that serving/_layout.py lays out. A vote without voters is all zeros."""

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
        voters.handle.cast = cast
        n_values = round_up(max(voters.n_templates, voters.n_classes), BLOCK * LANES) + WIDEST_VECTOR
        voters.handle.work_size = (round_up(voters.width, WIDEST_VECTOR) + n_values) * sizeof(real)

    @property
    def handle(self):
        return <size_t>&self.voters.handle

    def vote(self, const double[:, ::1] profiles, double[:, :, ::1] votes, real[:, ::1] distances):
        """Fills each flat profile's two votes, and its squared distance to each template."""
        check_shapes(
            profiles.shape[0] == votes.shape[0] == distances.shape[0]
            and profiles.shape[1] == self.voters.width
            and (votes.shape[1], votes.shape[2]) == (2, self.voters.n_classes)
            and distances.shape[1] == self.voters.n_templates,
            "profiles, votes and distances",
        )
        cdef real[::1] work = np.zeros(self.voters.handle.work_size // sizeof(real), np.float32)
        cdef real* scratch = &work[round_up(self.voters.width, WIDEST_VECTOR)]
        cdef Py_ssize_t row, template
        with nogil:
            for row in range(profiles.shape[0]):
                cast(&self.voters.handle, &profiles[row, 0], &votes[row, 0, 0], votes.shape[2], &work[0])
                squared_distances(&self.voters, &work[0], scratch)
                for template in range(distances.shape[1]):
                    distances[row, template] = scratch[template]

    def vote_left_out(
        self,
        const real[:, ::1] points,
        const int32_t[::1] own_templates,
        const real[::1] own_weights,
        double[:, ::1] votes,
        real[::1] nearest,
    ):
        """The templates' vote and the smallest d² for training points, each taken out of its own template."""
        cdef Py_ssize_t n_rows = points.shape[0]
        check_shapes(
            0 < n_rows == own_templates.shape[0] == own_weights.shape[0] == votes.shape[0] == nearest.shape[0]
            and points.shape[1] >= self.voters.width
            and votes.shape[1] == self.voters.n_classes
            and all_below(&own_templates[0], n_rows, self.voters.n_templates),
            "points, their columns and the votes",
        )
        cdef real[::1] distances = np.zeros(self.voters.handle.work_size // sizeof(real), np.float32)
        cdef real[::1] sizes = self.layout["sizes"].copy()
        cdef Py_ssize_t row, own
        cdef real size, rest
        with nogil:
            for row in range(points.shape[0]):
                squared_distances(&self.voters, &points[row, 0], &distances[0])
                own = own_templates[row]
                size = sizes[own]
                rest = size - own_weights[row]
                # Without the row, the mean lies size / rest times as far from it.
                if rest > LEAST_REST * size:
                    distances[own] *= (size / rest) * (size / rest)
                    sizes[own] = rest
                else:
                    distances[own] = NO_TEMPLATE
                    sizes[own] = 0
                nearest[row] = smallest(&self.voters, &distances[0])
                template_vote(&self.voters, &distances[0], &sizes[0], &votes[row, 0])
                sizes[own] = size
