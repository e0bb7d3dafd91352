# Walks a forest. A row goes to node `child` or, if its feature exceeds the threshold, to the one after it.
# A leaf is its own child, under a threshold that nothing exceeds.

from libc.stdint cimport int32_t

cdef struct Node:
    int32_t feature
    float threshold
    int32_t child


cdef inline void descend(
    const Node* nodes, const int32_t* roots, Py_ssize_t n_trees, int depth, const float* row, int32_t* leaves
) noexcept nogil:
    """All trees step together and without branches, so that their cache misses overlap."""
    cdef Py_ssize_t tree, _level
    cdef const Node* node
    for tree in range(n_trees):
        leaves[tree] = roots[tree]
    for _level in range(depth):
        for tree in range(n_trees):
            node = nodes + leaves[tree]
            leaves[tree] = node.child + (row[node.feature] > node.threshold)
