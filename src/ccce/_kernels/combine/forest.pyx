"""Grows extremely randomised trees, with features in lanes: a node tries a split on all of them at once."""

from libc.stdint cimport int32_t, uint64_t

from ccce._kernels.common.simd cimport LANES, load, real, splat, store, vec, vmax, vmin, where_less
from ccce._kernels.common.sizes cimport WIDEST_VECTOR, all_below, check_shapes

import numpy as np

cdef enum:
    STRIPS = 4  # of WIDEST_VECTOR neighbouring features each: a node tries so many, if one can split

# Keeps an empty side from a division by 0. Weights have a mean of 1.
cdef double LEAST_SIZE = 1e-6
cdef double NO_SPLIT = -2  # below the merit of any split

# A row moves `jump` nodes on, and one more if its feature exceeds the threshold. A leaf's jump is 0.
cdef struct Node:
    int32_t feature
    float threshold
    int32_t jump

cdef struct Growth:
    const real* points
    Py_ssize_t width  # a multiple of WIDEST_VECTOR, so that every CPU variant sees the same features
    const int32_t* labels
    const real* weights
    Py_ssize_t n_classes
    double share_tried
    uint64_t random
    int32_t* strips  # the first feature of each, in the order of the last draw

# A node's rows: those that the tree grows on, and the held-out ones that it votes for.
cdef struct Span:
    int32_t first[2]
    int32_t count[2]
    int32_t depth


cdef inline double uniform(Growth* growth) noexcept nogil:
    """The top 24 bits of Knuth's MMIX generator."""
    growth.random = growth.random * 6364136223846793005ULL + 1442695040888963407ULL
    return <int32_t>(growth.random >> 40) / 16777216.0


cdef inline void score_splits(
    const Growth* growth, const real* points, const int32_t* rows, Py_ssize_t n_rows, const real* thresholds,
    real* purity,
) noexcept nogil:
    """Σ count² / size over both sides, the part of the Gini gain that varies. Rows are sorted by class."""
    cdef Py_ssize_t v, i
    cdef int32_t label
    cdef vec limit, values, above, size_above, squares_above, squares_below
    cdef real count, size
    for v in range(WIDEST_VECTOR // LANES):
        limit = load(thresholds + v * LANES)
        size_above = squares_above = squares_below = splat(0)
        size = 0
        i = 0
        while i < n_rows:
            label = growth.labels[rows[i]]
            above = splat(0)
            count = 0
            while i < n_rows and growth.labels[rows[i]] == label:
                values = load(points + rows[i] * growth.width + v * LANES)
                above = above + where_less(limit, values, splat(growth.weights[rows[i]]), splat(0))
                count += growth.weights[rows[i]]
                i += 1
            squares_above = squares_above + above * above
            squares_below = squares_below + (splat(count) - above) * (splat(count) - above)
            size_above = size_above + above
            size += count
        squares_above = squares_above / vmax(size_above, splat(LEAST_SIZE))
        squares_below = squares_below / vmax(splat(size) - size_above, splat(LEAST_SIZE))
        store(purity + v * LANES, squares_above + squares_below)


cdef inline double try_strip(
    Growth* growth, Py_ssize_t first, const int32_t* rows, Py_ssize_t n_rows, double best, Node* node
) noexcept nogil:
    """Gives the node any split of more merit than `best`, and returns the merit of the node's split."""
    cdef Py_ssize_t v, i, k
    cdef const real* points = growth.points + first
    cdef real lowest[WIDEST_VECTOR]
    cdef real highest[WIDEST_VECTOR]
    cdef real thresholds[WIDEST_VECTOR]
    cdef real purity[WIDEST_VECTOR]
    cdef vec low, high, values
    cdef double draw, merit
    for v in range(WIDEST_VECTOR // LANES):
        low = high = load(points + rows[0] * growth.width + v * LANES)
        for i in range(1, n_rows):
            values = load(points + rows[i] * growth.width + v * LANES)
            low = vmin(low, values)
            high = vmax(high, values)
        store(lowest + v * LANES, low)
        store(highest + v * LANES, high)
    for k in range(WIDEST_VECTOR):
        thresholds[k] = <real>(lowest[k] + uniform(growth) * (highest[k] - lowest[k]))
    score_splits(growth, points, rows, n_rows, thresholds, purity)
    for k in range(WIDEST_VECTOR):
        # The best of a random share of the features; if none of those can split, any that can.
        draw = uniform(growth)
        merit = purity[k] if draw < growth.share_tried else -draw
        if thresholds[k] < highest[k] and merit > best:
            best = merit
            node.feature = first + k
            node.threshold = thresholds[k]
    return best


cdef inline bint choose_split(
    Growth* growth, const int32_t* rows, Py_ssize_t n_rows, Node* node
) noexcept nogil:
    """Draws strips without replacement, so that every feature has the same chance."""
    cdef Py_ssize_t tried, drawn, n_strips = growth.width // WIDEST_VECTOR
    cdef int32_t* strips = growth.strips
    cdef double best = NO_SPLIT
    for tried in range(n_strips):
        if tried >= STRIPS and best > NO_SPLIT:
            break
        drawn = tried + <Py_ssize_t>(uniform(growth) * (n_strips - tried))
        strips[tried], strips[drawn] = strips[drawn], strips[tried]
        best = try_strip(growth, strips[tried], rows, n_rows, best, node)
    return best > NO_SPLIT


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


cdef inline void close_leaf(
    const Growth* growth, const int32_t* rows, const Span* span, const int32_t* units, double* counts,
    real* shares, real* votes,
) noexcept nogil:
    """Takes the class shares of all its rows, and votes for each held-out unit with that unit taken out."""
    cdef Py_ssize_t half, i, j, n_classes = growth.n_classes
    cdef Py_ssize_t start = span.first[1], stop = start, end = start + span.count[1]
    cdef double* others = counts + n_classes
    cdef double size = 0, rest, scale
    for j in range(n_classes):
        counts[j] = 0
    for half in range(2):
        for i in range(span.first[half], span.first[half] + span.count[half]):
            counts[growth.labels[rows[i]]] += growth.weights[rows[i]]
            size += growth.weights[rows[i]]
    for j in range(n_classes):
        shares[j] = <real>(counts[j] / max(size, LEAST_SIZE))
        others[j] = counts[j]
    while start < end:
        rest = size
        while stop < end and units[rows[stop]] == units[rows[start]]:
            others[growth.labels[rows[stop]]] -= growth.weights[rows[stop]]
            rest -= growth.weights[rows[stop]]
            stop += 1
        scale = 1 / max(rest, LEAST_SIZE)
        for i in range(start, stop):
            for j in range(n_classes):
                votes[rows[i] * n_classes + j] += <real>(scale * max(others[j], 0.0))
        for i in range(start, stop):
            others[growth.labels[rows[i]]] = counts[growth.labels[rows[i]]]
        start = stop


def grow(
    const real[:, ::1] points,
    const int32_t[::1] labels,
    const real[::1] weights,
    const int32_t[::1] units,
    int32_t[::1] rows,
    Py_ssize_t n_growing,
    int max_depth,
    Py_ssize_t min_rows,
    double share_tried,
    uint64_t seed,
    int32_t[:, ::1] nodes,
    real[:, ::1] leaf_shares,
    real[:, ::1] votes,
):
    """Grows one tree, level by level, adds its vote to the held-out rows, and returns its number of nodes.

    Parameters
    ----------
    points : (n_rows, a multiple of 16)
    units : (n_rows,)
        Held-out rows of one unit leave their leaf together.
    rows : (n_rows,)
        `n_growing` rows to grow on, sorted by class, and then the held-out rows, sorted by unit.
        It is reordered.
    min_rows
        Smaller nodes, and those of one class, are not split.
    nodes : (2 · max_leaves − 1, 3)
        Receives `Node` structs; the first is the root.
    leaf_shares : (max_leaves, n_classes)
    votes : (n_rows, n_classes)
    """
    cdef Py_ssize_t n_rows = points.shape[0]
    check_shapes(
        0 < n_rows == labels.shape[0] == weights.shape[0] == units.shape[0] == votes.shape[0]
        and points.shape[1] > 0
        and points.shape[1] % WIDEST_VECTOR == 0
        and 0 <= n_growing <= rows.shape[0] == n_rows
        and min_rows > 0
        and nodes.shape[0] == 2 * leaf_shares.shape[0] - 1
        and nodes.shape[1] * sizeof(int32_t) == sizeof(Node)
        and leaf_shares.shape[1] == votes.shape[1]
        and all_below(&rows[0], n_rows, n_rows)
        and all_below(&labels[0], n_rows, votes.shape[1]),
        "points, their columns and the tree",
    )
    cdef int32_t[::1] strips = np.arange(0, points.shape[1], WIDEST_VECTOR, np.int32)
    cdef Growth growth = Growth(
        &points[0, 0], points.shape[1], &labels[0], &weights[0], votes.shape[1], share_tried, seed, &strips[0]
    )
    cdef int32_t[:, ::1] queue = np.empty((nodes.shape[0], sizeof(Span) // 4), np.int32)
    cdef int32_t[::1] spare = np.empty(rows.shape[0], np.int32)
    cdef double[::1] counts = np.empty(2 * votes.shape[1])
    cdef Span* span = <Span*>&queue[0, 0]
    cdef Span* end = span + 1
    cdef Span* room = span + nodes.shape[0]
    cdef Node* node = <Node*>&nodes[0, 0]
    cdef Py_ssize_t n_leaves = 0, half, n_left
    cdef int32_t* own
    span.first[0], span.count[0] = 0, n_growing
    span.first[1], span.count[1] = n_growing, rows.shape[0] - n_growing
    span.depth = 0
    with nogil:
        while span < end:
            own = &rows[0] + span.first[0]
            if (
                room - end >= 2
                and span.count[0] >= min_rows
                and span.depth < max_depth
                and labels[own[0]] != labels[own[span.count[0] - 1]]
                and choose_split(&growth, own, span.count[0], node)
            ):
                for half in range(2):
                    own = &rows[0] + span.first[half]
                    n_left = partition(&growth, node, own, span.count[half], &spare[0])
                    end[0].first[half], end[0].count[half] = span.first[half], n_left
                    end[1].first[half] = span.first[half] + n_left
                    end[1].count[half] = span.count[half] - n_left
                end[0].depth = end[1].depth = span.depth + 1
                node.jump = end - span
                end += 2
            else:
                close_leaf(
                    &growth, &rows[0], span, &units[0], &counts[0],
                    &leaf_shares[n_leaves, 0], &votes[0, 0],
                )
                node[0] = Node(0, 0, 0)
                n_leaves += 1
            node += 1
            span += 1
    return 2 * n_leaves - 1
