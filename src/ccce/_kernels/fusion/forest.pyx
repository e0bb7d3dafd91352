"""Grows extremely randomised trees, with features in lanes: a node tries a split on all of them at once."""

from libc.float cimport FLT_MAX
from libc.stdint cimport int32_t, uint64_t

from ccce._kernels.fusion.trees cimport Node, descend
from ccce._kernels.simd cimport LANES, load, real, splat, store, vec, vmax, vmin, where_less

cdef enum:
    WINDOW = 64  # the most features that one node looks at

cdef struct Growth:
    const real* points
    Py_ssize_t width  # a multiple of 16, so that every CPU variant sees the same features
    const int32_t* labels
    const real* weights
    Py_ssize_t n_classes
    double share_tried
    uint64_t random


cdef inline double uniform(Growth* growth) noexcept nogil:
    growth.random = growth.random * 6364136223846793005ULL + 1442695040888963407ULL
    return <int32_t>(growth.random >> 40) / 16777216.0


cdef inline void score_splits(
    const Growth* growth, const real* points, Py_ssize_t n_vectors, const int32_t* rows, Py_ssize_t n_rows,
    const real* thresholds, real* purity,
) noexcept nogil:
    """Σ count² / size over both sides, the part of the Gini gain that varies. Rows are sorted by class."""
    cdef Py_ssize_t v, i
    cdef int32_t label
    cdef vec limit, above, size_above, squares_above, squares_below
    cdef real count, size
    for v in range(n_vectors):
        limit = load(thresholds + v * LANES)
        size_above = squares_above = squares_below = splat(0)
        size = 0
        i = 0
        while i < n_rows:
            label = growth.labels[rows[i]]
            above = splat(0)
            count = 0
            while i < n_rows and growth.labels[rows[i]] == label:
                above = above + where_less(
                    limit, load(points + rows[i] * growth.width + v * LANES), splat(growth.weights[rows[i]]), splat(0)
                )
                count += growth.weights[rows[i]]
                i += 1
            squares_above = squares_above + above * above
            squares_below = squares_below + (splat(count) - above) * (splat(count) - above)
            size_above = size_above + above
            size += count
        store(
            purity + v * LANES,
            squares_above / vmax(size_above, splat(1e-6)) + squares_below / vmax(splat(size) - size_above, splat(1e-6)),
        )


cdef inline bint choose_split(Growth* growth, const int32_t* rows, Py_ssize_t n_rows, Node* node) noexcept nogil:
    cdef Py_ssize_t v, i, k, count = min(growth.width, WINDOW)
    cdef Py_ssize_t first = <Py_ssize_t>(uniform(growth) * (growth.width // 16 - count // 16 + 1)) * 16
    cdef const real* points = growth.points + first
    cdef real lowest[WINDOW]
    cdef real highest[WINDOW]
    cdef real thresholds[WINDOW]
    cdef real purity[WINDOW]
    cdef vec low, high, values
    cdef double draw, merit, best = -2
    for v in range(count // LANES):
        low = high = load(points + rows[0] * growth.width + v * LANES)
        for i in range(1, n_rows):
            values = load(points + rows[i] * growth.width + v * LANES)
            low = vmin(low, values)
            high = vmax(high, values)
        store(lowest + v * LANES, low)
        store(highest + v * LANES, high)
    for k in range(count):
        thresholds[k] = <real>(lowest[k] + uniform(growth) * (highest[k] - lowest[k]))
    score_splits(growth, points, count // LANES, rows, n_rows, thresholds, purity)
    for k in range(count):
        # The best of a random share of the features; if none of those can split, any that can.
        draw = uniform(growth)
        merit = purity[k] if draw < growth.share_tried else -draw
        if thresholds[k] < highest[k] and merit > best:
            best = merit
            node.feature = first + k
            node.threshold = thresholds[k]
    return best > -2


cdef inline Py_ssize_t partition(
    const Growth* growth, const Node* node, int32_t* rows, Py_ssize_t n_rows, int32_t* spare
) noexcept nogil:
    """Moves the rows that go left to the front, keeping their order, and returns their number."""
    cdef Py_ssize_t i, n_left = 0
    cdef int32_t row
    for i in range(n_rows):
        row = rows[i]
        spare[i - n_left] = row
        rows[n_left] = row
        n_left += growth.points[row * growth.width + node.feature] <= node.threshold
    for i in range(n_rows - n_left):
        rows[n_left + i] = spare[i]
    return n_left


def grow(
    const real[:, ::1] points,
    const int32_t[::1] labels,
    const real[::1] weights,
    int32_t[:, ::1] rows,
    int max_depth,
    Py_ssize_t min_rows,
    double share_tried,
    uint64_t seed,
    int32_t[:, ::1] nodes,
    int32_t[:, ::1] spans,
):
    """Grows one tree level by level until `nodes` is full, and returns the number of nodes.

    `rows[0]` lists the tree's rows sorted by class and is reordered; `rows[1]` and `spans`, which has the
    shape of `nodes`, are scratch. Nodes with fewer than `min_rows` rows or with one class are not split.
    """
    cdef Growth growth = Growth(&points[0, 0], points.shape[1], &labels[0], &weights[0], 0, share_tried, seed)
    cdef Node* tree = <Node*>&nodes[0, 0]
    cdef Py_ssize_t index = 0, n_nodes = 1, n_rows, n_left, side
    cdef int32_t* own
    with nogil:
        spans[0, 0], spans[0, 1], spans[0, 2] = 0, rows.shape[1], 0  # first row, rows, depth
        while index < n_nodes:
            own = &rows[0, spans[index, 0]]
            n_rows = spans[index, 1]
            tree[index] = Node(0, FLT_MAX, index)
            if (
                n_nodes + 2 <= nodes.shape[0]
                and n_rows >= min_rows
                and spans[index, 2] < max_depth
                and labels[own[0]] != labels[own[n_rows - 1]]
                and choose_split(&growth, own, n_rows, tree + index)
            ):
                n_left = partition(&growth, tree + index, own, n_rows, &rows[1, 0])
                tree[index].child = n_nodes
                for side in range(2):
                    spans[n_nodes, 0] = spans[index, 0] + side * n_left
                    spans[n_nodes, 1] = n_rows - n_left if side else n_left
                    spans[n_nodes, 2] = spans[index, 2] + 1
                    n_nodes += 1
            index += 1
    return n_nodes


def find_leaves(
    const float[:, ::1] points, const int32_t[:, ::1] nodes, const int32_t[::1] roots, int depth, int32_t[:, ::1] leaves
):
    """The node at which each point ends in each tree."""
    cdef Py_ssize_t row
    with nogil:
        for row in range(points.shape[0]):
            descend(<const Node*>&nodes[0, 0], &roots[0], roots.shape[0], depth, &points[row, 0], &leaves[row, 0])
