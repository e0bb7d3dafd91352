"""Average and single linkage on weighted signatures, in memory linear in their number.

The mean co-association of two groups is the inner product of their label shares, weighted per partition.
Each label lists the groups that hold it, so a search for a group's nearest neighbour meets only groups that
share a label with it. A nearest-neighbour chain needs about three searches per signature.
"""

cimport cython
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcmp, memset

from ccce._kernels.cluster.distances cimport allow_interrupt

import numpy as np

# Similarities closer than this are tied, so rounding never picks a merge.
cdef double TIE = 1e-12

cdef enum:
    BUCKET = 128  # signatures that share one running maximum


def find_signatures(const int32_t[:, ::1] table, const Py_ssize_t[::1] rows=None):
    """Among `rows`, or all: the first row with each distinct content, and each row's index among those."""
    cdef bint all_rows = rows is None
    cdef Py_ssize_t i, m, row, width = table.shape[1], count = 0
    cdef Py_ssize_t n = table.shape[0] if all_rows else rows.shape[0]
    cdef uint64_t code, mask = (<uint64_t>1 << (3 * int(n) // 2).bit_length()) - 1
    firsts, inverse = np.empty(n, np.intp), np.empty(n, np.intp)
    cdef Py_ssize_t[::1] first_view = firsts, inverse_view = inverse, slots = np.zeros(mask + 1, np.intp)
    with nogil:
        for i in range(n):
            row, code = i if all_rows else rows[i], 0
            for m in range(width):
                code = (code + <uint32_t>table[row, m]) * 0x9E3779B97F4A7C15ULL
                code ^= code >> 32
            code &= mask
            while slots[code] and memcmp(
                &table[row, 0], &table[first_view[slots[code] - 1], 0], width * sizeof(int32_t)
            ):
                code = (code + 1) & mask
            if not slots[code]:
                first_view[count] = row
                count += 1
                slots[code] = count
            inverse_view[i] = slots[code] - 1
    return firsts[:count], inverse


@cython.final
cdef class Linkage:
    """`labels[s, m]` numbers labels across partitions, rising with m. `label_weights` sum to 1 along a row.

    A node is one label of one group. A group's nodes form a list in label order, and each has a position
    in its label's run of `owners` and `shares`.
    """

    cdef const int32_t[::1] labels  # [node]
    cdef const double[::1] label_weights
    cdef double[::1] masses, scores, shares
    cdef int32_t[::1] heads, following, positions, owners, nodes, starts, ends
    cdef Py_ssize_t count
    cdef double work

    def __init__(self, labels, label_weights, masses):
        cdef Py_ssize_t node, width = labels.shape[1]
        self.count = labels.shape[0]
        self.labels, self.label_weights, self.masses = labels.ravel(), label_weights, masses.copy()
        sizes = np.bincount(labels.ravel(), minlength=len(label_weights))
        starts = (sizes.cumsum() - sizes).astype(np.int32)
        self.starts, self.ends = starts, starts.copy()
        self.following, self.positions, self.owners, self.nodes = np.empty((4, labels.size), np.int32)
        self.heads = np.arange(0, labels.size, width, dtype=np.int32)
        self.shares, self.scores = np.ones(labels.size), np.zeros(self.count)
        for node in range(self.labels.shape[0]):
            self.following[node] = <int32_t>(node + 1 if (node + 1) % width else -1)
            self.positions[node] = self.ends[self.labels[node]]
            self.ends[self.labels[node]] += 1
            self.owners[self.positions[node]] = <int32_t>(node // width)
            self.nodes[self.positions[node]] = <int32_t>node

    cdef int32_t nearest(self, int32_t group, double* similarity) except -2 nogil:
        """The lowest-numbered of the most similar groups, or -1 if none beats `similarity`."""
        cdef double* scores = &self.scores[0]
        cdef const int32_t* owners = &self.owners[0]
        cdef const double* shares = &self.shares[0]
        cdef int32_t label, other, best = -1, node = self.heads[group]
        cdef Py_ssize_t position, visited = 0
        cdef double factor, score, top = similarity[0], floor = top + TIE
        scores[group] = -2
        while node >= 0:
            label = self.labels[node]
            factor = self.label_weights[label] * shares[self.positions[node]]
            visited += self.ends[label] - self.starts[label]
            for position in range(self.starts[label], self.ends[label]):
                other = owners[position]
                score = scores[other] + factor * shares[position]
                scores[other] = score
                if score > floor:
                    if score > top + TIE:
                        top, floor, best = score, score - TIE, other
                    elif other < best:
                        best = other
            node = self.following[node]
        self.clear_scores(group, visited)
        similarity[0] = top
        allow_interrupt(&self.work, 50.0 * visited)
        return best

    cdef void clear_scores(self, int32_t group, Py_ssize_t visited) noexcept nogil:
        cdef Py_ssize_t position
        cdef int32_t node = self.heads[group]
        if visited * 16 > self.count:
            memset(&self.scores[0], 0, self.count * sizeof(double))
            return
        while node >= 0:
            for position in range(self.starts[self.labels[node]], self.ends[self.labels[node]]):
                self.scores[self.owners[position]] = 0
            node = self.following[node]

    cdef void drop(self, int32_t node) noexcept nogil:
        cdef int32_t position = self.positions[node], last = self.ends[self.labels[node]] - 1
        self.ends[self.labels[node]] = last
        self.owners[position], self.shares[position] = self.owners[last], self.shares[last]
        self.nodes[position] = self.nodes[last]
        self.positions[self.nodes[last]] = position

    cdef void merge(self, int32_t kept, int32_t absorbed) noexcept nogil:
        cdef double share, mass = self.masses[kept] + self.masses[absorbed]
        cdef double kept_part = self.masses[kept] / mass, absorbed_part = self.masses[absorbed] / mass
        cdef int32_t node, a = self.heads[kept], b = self.heads[absorbed]
        cdef int32_t* link = &self.heads[kept]
        while a >= 0 or b >= 0:
            if a < 0 or (b >= 0 and self.labels[b] < self.labels[a]):
                node, share, b = b, absorbed_part * self.shares[self.positions[b]], self.following[b]
            else:
                node, share, a = a, kept_part * self.shares[self.positions[a]], self.following[a]
                if b >= 0 and self.labels[b] == self.labels[node]:
                    share += absorbed_part * self.shares[self.positions[b]]
                    self.drop(b)
                    b = self.following[b]
            self.shares[self.positions[node]], self.owners[self.positions[node]] = share, kept
            link[0] = node
            link = &self.following[node]
        link[0] = -1
        self.masses[kept], self.heads[absorbed] = mass, -1

    def average_merges(self):
        """Pairs of groups, each named by its lowest signature, and their heights. Children come first."""
        pairs, heights = np.empty((self.count - 1, 2), np.int32), np.empty(self.count - 1)
        cdef int32_t[:, ::1] pair_view = pairs
        cdef double[::1] height_view = heights, links = np.empty(self.count), tops = np.zeros(self.count)
        cdef int32_t[::1] chain = np.empty(self.count, np.int32)
        cdef Py_ssize_t length, done = 0
        cdef int32_t start, neighbour, a, b
        cdef double similarity
        with nogil:
            for start in range(self.count):
                length = 0
                while self.heads[start] >= 0:
                    if length == 0:
                        chain[0], links[0], length = start, 0, 1
                    similarity = links[length - 1]
                    neighbour = self.nearest(chain[length - 1], &similarity)
                    if neighbour >= 0:
                        chain[length], links[length] = neighbour, similarity
                        length += 1
                    elif length == 1:
                        break
                    else:
                        length -= 2
                        a, b = min(chain[length], chain[length + 1]), max(chain[length], chain[length + 1])
                        self.merge(a, b)
                        tops[a] = max(1 - similarity, tops[a], tops[b])
                        pair_view[done, 0], pair_view[done, 1], height_view[done] = a, b, tops[a]
                        done += 1
            # What is left shares no label.
            for start in range(1, self.count):
                if self.heads[start] >= 0:
                    pair_view[done, 0], pair_view[done, 1], height_view[done] = 0, start, 1
                    done += 1
        return pairs, heights

    def single_merges(self):
        """The edges of a minimum spanning tree, by Prim's method, and their heights."""
        pairs, heights = np.empty((self.count - 1, 2), np.int32), np.empty(self.count - 1)
        cdef int32_t[:, ::1] pair_view = pairs
        cdef double[::1] height_view = heights, scores = self.scores
        # Each signature's greatest similarity to the tree (-1 once inside), and the greatest on each bucket.
        cdef double[::1] links = np.zeros(self.count), buckets = np.zeros((self.count + BUCKET - 1) // BUCKET)
        cdef int32_t[::1] anchors = np.zeros(self.count, np.int32)
        cdef Py_ssize_t done, i, position, bucket, visited
        cdef int32_t node, label, other, newest = 0
        with nogil:
            for done in range(self.count - 1):
                links[newest], bucket, visited = -1, newest // BUCKET, buckets.shape[0]
                buckets[bucket] = -1
                for i in range(bucket * BUCKET, min((bucket + 1) * BUCKET, self.count)):
                    buckets[bucket] = max(buckets[bucket], links[i])
                node = self.heads[newest]
                while node >= 0:
                    self.drop(node)
                    label, node = self.labels[node], self.following[node]
                    visited += self.ends[label] - self.starts[label]
                    for position in range(self.starts[label], self.ends[label]):
                        other = self.owners[position]
                        scores[other] += self.label_weights[label]
                        if scores[other] > links[other] + TIE:
                            links[other], anchors[other] = scores[other], newest
                            buckets[other // BUCKET] = max(buckets[other // BUCKET], scores[other])
                self.clear_scores(newest, visited)
                for i in range(buckets.shape[0]):
                    if buckets[i] > buckets[bucket] + TIE:
                        bucket = i
                newest = <int32_t>(bucket * BUCKET)
                while links[newest] < buckets[bucket] - TIE:
                    newest += 1
                pair_view[done, 0], pair_view[done, 1] = anchors[newest], newest
                height_view[done] = 1 - links[newest]
                allow_interrupt(&self.work, 50.0 * visited)
        return pairs, heights


cdef inline int32_t find_root(int32_t* parents, int32_t member) noexcept nogil:
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


def components(const int32_t[:, ::1] pairs, Py_ssize_t count):
    """Labels from 0 after merging `pairs`, in the order of each group's lowest signature."""
    labels = np.arange(count, dtype=np.int32)
    cdef int32_t[::1] parents = labels
    cdef Py_ssize_t i
    cdef int32_t a, b, used = 0
    for i in range(pairs.shape[0]):
        a, b = find_root(&parents[0], pairs[i, 0]), find_root(&parents[0], pairs[i, 1])
        parents[max(a, b)] = min(a, b)
    for i in range(count):
        if parents[i] == i:
            parents[i] = used
            used += 1
        else:
            parents[i] = parents[parents[i]]
    return labels
