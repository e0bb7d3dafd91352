"""Average and single linkage on weighted signatures, in memory linear in their number or with a matrix.

The mean co-association of two groups is the inner product of their label shares, weighted per partition.
Each label lists the groups that hold it, so a search for a group's nearest neighbour meets only groups that
share a label with it. A nearest-neighbour chain needs about three searches per signature.

Each merge depends on the last, so threads share the single searches. The groups are dealt into *shards*, each
label's list is in shard order, and a block of the thread team scores the groups of one shard.
"""

cimport cython
from libc.stdint cimport int32_t
from libc.string cimport memset

from ccce._kernels.cluster.similarity_matrix cimport STRIP, associate, best_similarity, blend_rows
from ccce._kernels.common.interrupts cimport allow_interrupt
from ccce._kernels.common.sizes cimport all_below, ceil_div, check_shapes, round_up
from ccce._kernels.common.thread_team cimport TeamKernel

import numpy as np

# Similarities closer than this are tied, so rounding never picks a merge.
cdef double TIE = 1e-12

cdef enum:
    BUCKET = 128  # signatures that share one running maximum
    RUNS_PER_SHARD = 4  # shards are runs of signatures, in turns, since merged groups keep the lowest number
    SHARED_VISITS = 4096  # a shorter search ends before another thread could join it
    VISIT_WORK = 50  # in multiply-adds: a visit reads and writes a score that is seldom in the nearest cache
    CLEARS_PER_VISIT = 16  # memset clears so many scores in the time that it takes to visit one
    RESULT_STRIDE = 8  # results are 16 bytes, and threads must not share a pair of cache lines
    BARRED = -4  # added to a similarity, it leaves it below any other

strip_size = STRIP


cdef struct Neighbour:
    double similarity
    Py_ssize_t group  # -1 for none


@cython.final
cdef class Linkage(TeamKernel):
    """`labels[s, m]` numbers labels across partitions, rising with m. `label_weights` sum to 1 along a row.

    A node is one label of one group. A group's nodes form a list in label order, and each has a position
    in its label's run of `owners` and `shares`. An object gives one dendrogram. Threads may `assist`.
    """

    cdef const int32_t[::1] labels  # [node]
    cdef const double[::1] label_weights
    cdef int32_t[::1] following, positions  # [node]
    cdef int32_t[::1] owners, nodes  # [position]
    cdef double[::1] shares  # [position]: the part of its owner's mass that has the label
    cdef int32_t[:, ::1] edges  # [label, shard]: a shard's positions end where the next one's begin
    cdef int32_t[::1] heads  # [group]: its first node, or -1 once it is merged into another
    cdef double[::1] masses, scores  # [group]; scores are 0 between searches
    cdef Py_ssize_t count, run_bits
    cdef double work
    # The search in progress.
    cdef bint single
    cdef int32_t searcher
    cdef Py_ssize_t n_visits
    cdef double similarity_to_beat
    cdef Neighbour[::1] results  # [shard · RESULT_STRIDE]
    # Single linkage: each signature's greatest similarity to the tree (-1 once inside), the member that has
    # it, and the greatest in each bucket.
    cdef double[::1] links, bucket_links
    cdef int32_t[::1] anchors
    # Average linkage may keep every similarity instead of searching the lists.
    cdef bint has_matrix
    cdef double[:, ::1] matrix
    cdef double[::1] bars

    def __init__(
        self, const int32_t[:, ::1] labels not None, const double[::1] label_weights not None,
        const double[::1] masses not None, Py_ssize_t n_shards=1,
    ):
        cdef Py_ssize_t node, group, width = labels.shape[1], n_nodes = labels.shape[0] * width
        self.count = labels.shape[0]
        check_shapes(
            min(n_nodes, n_shards) > 0
            and n_shards & (n_shards - 1) == 0
            and masses.shape[0] == self.count
            and all_below(&labels[0, 0], n_nodes, label_weights.shape[0]),
            "labels, weights, masses and shards",
        )
        self.set_blocks(n_shards, 0)
        run = self.count if n_shards == 1 else self.count // (n_shards * RUNS_PER_SHARD * 2)
        self.run_bits = max(int(run), BUCKET - 1).bit_length()
        self.labels, self.label_weights = np.asarray(labels).ravel(), label_weights
        self.following, self.positions, self.owners, self.nodes = np.empty((4, n_nodes), np.int32)
        self.heads = np.arange(0, n_nodes, width, dtype=np.int32)
        self.masses, self.shares, self.scores = np.array(masses), np.ones(n_nodes), np.zeros(self.count)
        self.results = np.empty(n_shards * RESULT_STRIDE, [("similarity", np.float64), ("group", np.intp)])
        sizes = np.bincount(self.labels, minlength=label_weights.shape[0])
        self.edges = (sizes.cumsum() - sizes).astype(np.int32)[:, None].repeat(n_shards + 1, axis=1)
        for group in range(self.count):
            for node in range(group * width, (group + 1) * width):
                self.following[node] = <int32_t>(node + 1)
                self.insert(<int32_t>node, <int32_t>group, 1)
            self.following[(group + 1) * width - 1] = -1

    # The labels' lists.

    cdef inline Py_ssize_t shard_of(self, Py_ssize_t group) noexcept nogil:
        return (group >> self.run_bits) & (self.n_blocks - 1)

    cdef inline void move(self, int32_t source, int32_t target) noexcept nogil:
        if source != target:
            self.owners[target], self.shares[target] = self.owners[source], self.shares[source]
            self.nodes[target] = self.nodes[source]
            self.positions[self.nodes[source]] = target

    cdef inline void insert(self, int32_t node, int32_t owner, double share) noexcept nogil:
        """Later shards make room by moving their first entry to their end."""
        cdef int32_t* edges = &self.edges[self.labels[node], 0]
        cdef Py_ssize_t shard, own = self.shard_of(owner)
        cdef int32_t hole = edges[self.n_blocks]
        for shard in range(self.n_blocks, own, -1):
            self.move(edges[shard], hole)
            hole = edges[shard]
            edges[shard] += 1
        self.positions[node] = hole
        self.nodes[hole], self.owners[hole], self.shares[hole] = node, owner, share

    cdef inline void remove(self, int32_t node) noexcept nogil:
        """Its shard and each later one close the gap with their last entry."""
        cdef int32_t* edges = &self.edges[self.labels[node], 0]
        cdef int32_t hole = self.positions[node]
        cdef Py_ssize_t shard
        for shard in range(self.shard_of(self.owners[hole]) + 1, self.n_blocks + 1):
            edges[shard] -= 1
            self.move(edges[shard], hole)
            hole = edges[shard]

    cdef void merge(self, int32_t kept, int32_t absorbed) noexcept nogil:
        cdef double share, mass = self.masses[kept] + self.masses[absorbed]
        cdef double kept_part = self.masses[kept] / mass, absorbed_part = self.masses[absorbed] / mass
        cdef int32_t node, a = self.heads[kept], b = self.heads[absorbed]
        cdef int32_t* link = &self.heads[kept]
        if self.has_matrix:
            self.bars[absorbed], a, b = BARRED, -1, -1
            blend_rows(&self.matrix[0, 0], self.matrix.shape[1], &self.bars[0], kept, absorbed, absorbed_part)
        while a >= 0 or b >= 0:
            if a < 0 or (b >= 0 and self.labels[b] < self.labels[a]):
                node, share, b = b, absorbed_part * self.shares[self.positions[b]], self.following[b]
                if self.shard_of(kept) != self.shard_of(absorbed):
                    self.remove(node)
                    self.insert(node, kept, share)
            else:
                node, share, a = a, kept_part * self.shares[self.positions[a]], self.following[a]
                if b >= 0 and self.labels[b] == self.labels[node]:
                    share += absorbed_part * self.shares[self.positions[b]]
                    self.remove(b)
                    b = self.following[b]
            self.shares[self.positions[node]], self.owners[self.positions[node]] = share, kept
            link[0] = node
            link = &self.following[node]
        if not self.has_matrix:
            link[0] = -1
        self.masses[kept], self.heads[absorbed] = mass, -1

    # One search.

    cdef int search(self, int32_t group) except -1 nogil:
        cdef Py_ssize_t shard
        cdef int32_t node = self.heads[group]
        self.searcher, self.n_visits = group, 0
        while node >= 0:
            self.n_visits += self.edges[self.labels[node], self.n_blocks] - self.edges[self.labels[node], 0]
            node = self.following[node]
        if self.n_blocks > 1 and self.n_visits >= SHARED_VISITS:
            self.run_round(&self.work)
        else:
            for shard in range(self.n_blocks):
                self.run_block(shard, 0, &self.work)
        return allow_interrupt(&self.work, <double>VISIT_WORK * (self.n_visits + self.count // BUCKET))

    cdef int run_block(self, Py_ssize_t block, size_t scratch, double* work) except -1 nogil:
        if self.single:
            self.raise_links(block)
        else:
            self.results[block * RESULT_STRIDE] = self.most_similar(block)
        self.clear_scores(block)
        return 0

    cdef inline Neighbour most_similar(self, Py_ssize_t shard) noexcept nogil:
        """The shard's lowest-numbered of the most similar groups, if it beats `similarity_to_beat`."""
        cdef double* scores = &self.scores[0]
        cdef const int32_t* owners = &self.owners[0]
        cdef const double* shares = &self.shares[0]
        cdef int32_t label, other, best = -1, node = self.heads[self.searcher]
        cdef Py_ssize_t position
        cdef double factor, score, top = self.similarity_to_beat, floor = top + TIE
        if self.shard_of(self.searcher) == shard:
            scores[self.searcher] = -2  # similarities are at most 1, so a group never finds itself
        while node >= 0:
            label = self.labels[node]
            factor = self.label_weights[label] * shares[self.positions[node]]
            for position in range(self.edges[label, shard], self.edges[label, shard + 1]):
                other = owners[position]
                score = scores[other] + factor * shares[position]
                scores[other] = score
                if score > floor:
                    if score > top + TIE:
                        top, floor, best = score, score - TIE, other
                    elif other < best:
                        best = other
            node = self.following[node]
        return Neighbour(top, best)

    cdef inline void raise_links(self, Py_ssize_t shard) noexcept nogil:
        """Offers the searcher, which has just joined the tree, to the shard's signatures outside it."""
        cdef double* scores = &self.scores[0]
        cdef double* links = &self.links[0]
        cdef const int32_t* owners = &self.owners[0]
        cdef int32_t label, other, node = self.heads[self.searcher]
        cdef Py_ssize_t position
        cdef double weight
        while node >= 0:
            label = self.labels[node]
            weight = self.label_weights[label]
            for position in range(self.edges[label, shard], self.edges[label, shard + 1]):
                other = owners[position]
                scores[other] += weight
                if scores[other] > links[other] + TIE:
                    links[other], self.anchors[other] = scores[other], self.searcher
                    self.bucket_links[other // BUCKET] = max(self.bucket_links[other // BUCKET], links[other])
            node = self.following[node]

    cdef inline void clear_scores(self, Py_ssize_t shard) noexcept nogil:
        cdef Py_ssize_t position, start = shard << self.run_bits, run = <Py_ssize_t>1 << self.run_bits
        cdef int32_t label, node = self.heads[self.searcher]
        if self.n_visits * CLEARS_PER_VISIT > self.count:
            while start < self.count:
                memset(&self.scores[start], 0, min(run, self.count - start) * sizeof(double))
                start += run * self.n_blocks
            return
        while node >= 0:
            label = self.labels[node]
            for position in range(self.edges[label, shard], self.edges[label, shard + 1]):
                self.scores[self.owners[position]] = 0
            node = self.following[node]

    cdef int find_nearest(self, int32_t group, Neighbour* nearest) except -1 nogil:
        """The lowest-numbered of the most similar groups, or -1 if none beats `nearest.similarity`."""
        cdef Py_ssize_t shard
        cdef Neighbour found
        self.similarity_to_beat, nearest.group = nearest.similarity, -1
        if self.has_matrix:
            return self.look_up_nearest(group, nearest)
        self.search(group)
        for shard in range(self.n_blocks):
            found = self.results[shard * RESULT_STRIDE]
            if found.similarity > nearest.similarity + TIE:
                nearest[0] = found
            elif 0 <= found.group < nearest.group and found.similarity > nearest.similarity - TIE:
                nearest.group = found.group
        return 0

    cdef int look_up_nearest(self, int32_t group, Neighbour* nearest) except -1 nogil:
        cdef const double* row = &self.matrix[group, 0]
        cdef double* bars = &self.bars[0]
        bars[group] = BARRED
        cdef double best = best_similarity(row, bars, self.matrix.shape[1])
        if best > nearest.similarity + TIE:
            nearest.similarity, nearest.group = best, 0
            while row[nearest.group] + bars[nearest.group] < best - TIE:
                nearest.group += 1
        bars[group] = 0
        return allow_interrupt(&self.work, <double>VISIT_WORK * self.count)

    # The dendrograms.

    def average_merges(self, double[:, ::1] matrix=None):
        """Pairs of groups, each named by its lowest signature, and their heights. Children come first.

        A `matrix` from `fill_similarities` is used up in place of the lists.
        """
        if matrix is not None:
            check_shapes(
                matrix.shape[0] == self.count and matrix.shape[1] == round_up(self.count, STRIP),
                "signatures and their matrix",
            )
            self.matrix, self.has_matrix = matrix, True
            self.bars = np.where(np.arange(matrix.shape[1]) < self.count, 0.0, <int>BARRED)
        pairs, heights = np.empty((self.count - 1, 2), np.int32), np.empty(self.count - 1)
        cdef int32_t[:, ::1] pair_view = pairs
        cdef double[::1] height_view = heights, tops = np.zeros(self.count)
        # Each group of the chain is the nearest to the one before it, at this similarity.
        cdef int32_t[::1] chain = np.empty(self.count, np.int32)
        cdef double[::1] similarities = np.empty(self.count)
        cdef Py_ssize_t length, done = 0
        cdef int32_t start, a, b
        cdef Neighbour nearest
        with nogil:
            for start in range(self.count):
                length = 0
                while self.heads[start] >= 0:
                    if length == 0:
                        chain[0], similarities[0], length = start, 0, 1
                    nearest.similarity = similarities[length - 1]
                    self.find_nearest(chain[length - 1], &nearest)
                    if nearest.group >= 0:
                        chain[length], similarities[length] = <int32_t>nearest.group, nearest.similarity
                        length += 1
                    elif length == 1:
                        break
                    else:
                        length -= 2
                        a, b = min(chain[length], chain[length + 1]), max(chain[length], chain[length + 1])
                        self.merge(a, b)
                        tops[a] = max(1 - nearest.similarity, tops[a], tops[b])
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
        cdef double[::1] height_view = heights
        cdef Py_ssize_t done
        cdef int32_t newest = 0
        self.links, self.bucket_links = np.zeros(self.count), np.zeros(ceil_div(self.count, BUCKET))
        self.anchors, self.single = np.zeros(self.count, np.int32), True
        with nogil:
            for done in range(self.count - 1):
                self.join_tree(newest)
                self.search(newest)
                newest = self.closest_to_tree(newest // BUCKET)
                pair_view[done, 0], pair_view[done, 1] = self.anchors[newest], newest
                height_view[done] = 1 - self.links[newest]
        return pairs, heights

    cdef inline void join_tree(self, int32_t signature) noexcept nogil:
        cdef Py_ssize_t other, bucket = signature // BUCKET
        cdef int32_t node = self.heads[signature]
        cdef double greatest = -1
        self.links[signature] = -1
        for other in range(bucket * BUCKET, min((bucket + 1) * BUCKET, self.count)):
            greatest = max(greatest, self.links[other])
        self.bucket_links[bucket] = greatest
        while node >= 0:
            self.remove(node)
            node = self.following[node]

    cdef inline int32_t closest_to_tree(self, Py_ssize_t bucket) noexcept nogil:
        """Among ties, the first in `bucket`, or else the first of all."""
        cdef Py_ssize_t other, signature
        for other in range(self.bucket_links.shape[0]):
            if self.bucket_links[other] > self.bucket_links[bucket] + TIE:
                bucket = other
        signature = bucket * BUCKET
        while self.links[signature] < self.bucket_links[bucket] - TIE:
            signature += 1
        return <int32_t>signature


def fill_similarities(
    const double[:, ::1] labels not None, const double[:, :, ::1] strips not None,
    const double[::1] weights not None, double[:, ::1] out not None,
):
    """The co-association of some signatures with all, which are given as (strip, partition, lane)."""
    cdef Py_ssize_t strip, row, width = labels.shape[1]
    check_shapes(
        0 < width == strips.shape[1] == weights.shape[0]
        and strips.shape[2] == STRIP
        and (out.shape[0], out.shape[1]) == (labels.shape[0], strips.shape[0] * STRIP),
        "labels, strips and matrix",
    )
    with nogil:
        for strip in range(strips.shape[0]):
            for row in range(labels.shape[0]):
                associate(&labels[row, 0], &strips[strip, 0, 0], &weights[0], width, &out[row, strip * STRIP])


cdef inline int32_t find_root(int32_t* parents, int32_t member) noexcept nogil:
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


def components(const int32_t[:, ::1] pairs, Py_ssize_t count):
    """Labels from 0 after merging `pairs`, in the order of each group's lowest signature."""
    check_shapes(
        pairs.shape[1] == 2 and (pairs.shape[0] == 0 or all_below(&pairs[0, 0], 2 * pairs.shape[0], count)),
        "pairs and signatures",
    )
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
