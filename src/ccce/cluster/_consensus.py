"""Evidence accumulation on signatures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet

from ccce import _kernels
from ccce._inputs.containers import unwrap
from ccce._kernels.cluster import linkage as kernel
from ccce._kernels.common.distinct_rows import distinct_rows
from ccce._utils.buffers import in_lanes
from ccce._utils.checks import check_choice, check_integer, check_weights
from ccce._utils.threads import Workers, row_blocks

# In list entries visited, of which a core manages about a billion a second.
MOST_WORK = 1e12
_TIE = 1e-9
_STRAGGLER = 0.2
# A shard's part of a typical search, in list entries, is enough to outweigh handing it to a thread.
_SHARD_VISITS, _MOST_SHARDS = 4096, 4
_HASHED_VALUES = 1 << 19  # a block: about a millisecond
# A matrix of similarities takes at most 256 MiB.
_FEWEST_MATRIX_ROWS, _MOST_MATRIX_ROWS, _COMPARED_VALUES = 16, 5760, 1 << 24
_FEWEST_MATRIX_PARTITIONS = 24  # with fewer, the lists of real clusterings are up to four times as quick
# In nanoseconds, fitted to random partitions.
_VISIT_TIME, _MERGED_TIME, _CELL_TIME, _COMPARISON_TIME = 2, 0.13, 3, 0.03
LINKAGES = ("average", "single", "auto")


def _as_codes(partitions: Any) -> NDArray[np.int32]:
    """Labels of any kind as int32, in the order of their values."""
    if sparse.issparse(partitions) or np.ma.is_masked(partitions):
        raise ValueError("partitions must be dense, with a label for every row.")
    table = np.asarray(unwrap(partitions))
    if table.ndim != 2 or not table.shape[1]:
        raise ValueError(f"partitions must have shape (n_samples, n_partitions), got {table.shape}.")
    if np.can_cast(table.dtype, np.int32) or (
        table.dtype.kind in "iu" and table.size and table.min() >= -(2**31) and table.max() < 2**31
    ):
        return np.require(table, np.int32, ["C", "A"])
    codes = np.empty(table.shape, np.int32)
    for position, column in enumerate(table.T):
        try:
            values, codes[:, position] = np.unique(column, return_inverse=True)
            missing = (values != values).any()
        except TypeError:
            missing = True
        if missing:
            raise ValueError(
                f"Partition {position} has missing labels (NaN or None) or labels of mixed types."
            )
    return codes


def _check_list_of_rows(partitions: Sequence[Any]) -> None:
    """A list with an item for each partition would pass for a few rows with very many partitions."""
    n_items, length = len(partitions), len(partitions[0])
    holds_arrays = not isinstance(partitions[0], list | tuple)
    if length >= (n_items if holds_arrays else max(4, 2 * n_items)):
        raise ValueError(
            f"partitions is a list of {n_items} items with {length} labels each, so its axes are ambiguous. "
            "Pass np.column_stack(partitions) if each item is a partition, or np.asarray(partitions) if "
            "each is a row."
        )


def _find_signatures(codes: NDArray[np.int32], workers: Workers) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The first row with each signature, and each row's signature.

    Blocks find their own, which are then merged.
    """
    blocks = row_blocks(len(codes), _HASHED_VALUES // codes.shape[1])
    if len(blocks) == 1:
        return distinct_rows(codes)
    signature_of_row = np.empty(len(codes), np.intp)

    def find(block: slice) -> NDArray[np.intp]:
        firsts, signature_of_row[block] = distinct_rows(codes[block])
        return firsts + block.start

    by_block = workers.map(find, blocks)
    candidates = np.concatenate(by_block)
    firsts, merged = distinct_rows(codes[candidates])
    offsets = np.cumsum([0, *map(len, by_block)])

    def renumber(index: int) -> None:
        signature_of_row[blocks[index]] = merged[offsets[index] :][signature_of_row[blocks[index]]]

    workers.map(renumber, range(len(blocks)))
    return candidates[firsts], signature_of_row


def _number_labels(signatures: NDArray[np.int32]) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """One numbering of all partitions' labels, and the partition that each number belongs to."""
    keys = signatures.astype(np.int64) - signatures.min()
    span = int(keys.max()) + 1
    keys += span * np.arange(signatures.shape[1])
    if span <= max(256, len(signatures)):
        held = np.bincount(keys.ravel()) > 0
        return (held.cumsum(dtype=np.int32) - 1)[keys], np.flatnonzero(held) // span
    used, numbers = np.unique(keys.ravel(), return_inverse=True)
    return numbers.astype(np.int32).reshape(keys.shape), used // span


def _matrix_pays(labels: NDArray[np.int32], work: float) -> bool:
    """Whether most signatures share a label, so that merged groups would soon hold nearly all labels."""
    n_signatures, n_partitions = labels.shape
    list_time = _VISIT_TIME * work + _MERGED_TIME * n_partitions * n_signatures**2
    matrix_time = (_CELL_TIME + _COMPARISON_TIME * n_partitions) * n_signatures**2
    fits = _FEWEST_MATRIX_ROWS <= n_signatures <= _MOST_MATRIX_ROWS
    if not fits or n_partitions < _FEWEST_MATRIX_PARTITIONS or list_time < matrix_time:
        return False
    sample = labels[:: n_signatures // 4, None]
    return bool((sample == labels[:: 1 + n_signatures // 64]).any(axis=2).mean() > 0.5)


def _similarities(
    labels: NDArray[np.int32], says: NDArray[np.float64], workers: Workers
) -> NDArray[np.float64]:
    values = labels.astype(np.float64)
    strips = in_lanes(values, _kernels.compiled("linkage", "f64", _kernels.variant).strip_size)
    matrix = np.empty((len(labels), len(strips) * strips.shape[2]))
    workers.map(
        lambda rows: kernel.fill_similarities(values[rows], strips, says, matrix[rows]),
        row_blocks(len(labels), max(64, _COMPARED_VALUES // labels.size)),
    )
    return matrix


def _dendrogram(
    labels: NDArray[np.int32],
    label_weights: NDArray[np.float64],
    masses: NDArray[np.float64],
    linkage: str,
    workers: Workers,
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Merged pairs and their heights, lowest first. Tied merges get one height and keep their order."""
    work = float(np.square(np.bincount(labels.ravel()), dtype=np.float64).sum())
    if work > MOST_WORK or labels.size >= 2**31:
        raise ValueError(
            f"The partitions have {len(labels):,} distinct signatures, too many for a consensus: the sum "
            f"over labels of (signatures with that label)² is {work:.1e}, and the limit is {MOST_WORK:.0e}. "
            "Use fewer rows or fewer partitions."
        )
    n_shards = 1
    while n_shards < _MOST_SHARDS and work / len(labels) >= 2 * n_shards * _SHARD_VISITS:
        n_shards *= 2
    groups = kernel.Linkage(labels, label_weights, masses, n_shards)
    if linkage == "single":
        pairs, heights = workers.lead(groups, groups.single_merges)
    elif _matrix_pays(labels, work):
        pairs, heights = groups.average_merges(_similarities(labels, label_weights[labels[0]], workers))
    else:
        pairs, heights = workers.lead(groups, groups.average_merges)
    ascending = np.sort(heights)
    levels = ascending[np.diff(ascending, prepend=-1.0) > _TIE]
    ranks = np.searchsorted(levels, heights, side="right") - 1
    order = np.argsort(ranks, kind="stable")
    return pairs[order], levels[ranks[order]]


def _merges_before_longest_life(heights: NDArray[np.float64]) -> int:
    if not len(heights):
        return 0
    lifetimes = np.diff(heights, prepend=0.0)
    return int(np.argmax(lifetimes >= lifetimes.max() - _TIE))


def _longest_life_of_large_clusters(
    pairs: NDArray[np.int32], heights: NDArray[np.float64], masses: NDArray[np.float64], least_mass: float
) -> int | None:
    """Merges before the longest level ends. Only a merge of two clusters of `least_mass` ends a level."""
    groups, group_masses, large = DisjointSet(range(len(masses))), masses.tolist(), []
    for place, pair in enumerate(pairs.tolist()):
        sides = [group_masses[groups[each]] for each in pair]
        groups.merge(*pair)
        group_masses[groups[pair[0]]] = sum(sides)
        if min(sides) >= least_mass:
            large.append(place)
    if not large:
        return None
    # The first level begins with the last merge that builds its clusters.
    births = [heights[large[0] - 1] if large[0] else 0, *heights[large[:-1]]]
    return large[int((heights[large] - births).argmax())]


def _cut(
    labels: NDArray[np.int32],
    label_weights: NDArray[np.float64],
    masses: NDArray[np.float64],
    n_clusters: int | None,
    linkage: str,
    workers: Workers,
) -> NDArray[np.int32]:
    pairs, heights = _dendrogram(
        labels, label_weights, masses, "single" if linkage == "auto" else linkage, workers
    )
    n_merges = (
        _merges_before_longest_life(heights) if n_clusters is None else max(0, len(labels) - n_clusters)
    )
    found = kernel.components(pairs[:n_merges], len(labels))
    if linkage == "auto":
        # Single linkage fails in one way: it chains clusters together and cuts off stragglers instead.
        least_mass = _STRAGGLER * masses.sum() / (found.max() + 1)
        if np.bincount(found, masses).min() >= least_mass:
            return found
        end = None if n_clusters else _longest_life_of_large_clusters(pairs, heights, masses, least_mass)
        if end is None:
            return _cut(labels, label_weights, masses, n_clusters, "average", workers)
        found = kernel.components(pairs[:end], len(labels))
        large = (np.bincount(found, masses) >= least_mass)[found]
        if not large.all():
            found = np.unique(found[large], return_inverse=True)[1].astype(np.int32)
            return _join_weightless(labels, label_weights, masses * large, found, workers)
    return found


def _join_weightless(
    labels: NDArray[np.int32],
    label_weights: NDArray[np.float64],
    masses: NDArray[np.float64],
    found: NDArray[Any],
    workers: Workers,
) -> NDArray[np.int32]:
    """Gives each signature without weight the cluster that it is most associated with."""

    def holdings(rows: NDArray[np.int32]) -> Any:
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        return sparse.csr_array((np.ones(rows.size), rows.ravel(), starts), (len(rows), len(label_weights)))

    counted = masses > 0
    shares = masses[counted] / np.bincount(found, masses[counted])[found]
    members = sparse.csr_array((shares, (np.arange(len(found)), found)))
    profiles = sparse.diags_array(label_weights) @ holdings(labels[counted]).T @ members
    clusters = np.empty(len(labels), np.int32)
    clusters[counted] = found
    others = np.flatnonzero(~counted)

    def join(block: slice) -> None:
        clusters[others[block]] = (
            (holdings(labels[others[block]]) @ profiles).toarray().round(12).argmax(axis=1)
        )

    workers.map(join, row_blocks(len(others), 2**22 // profiles.shape[1]))
    return clusters


def _agree(
    codes: NDArray[np.int32],
    says: NDArray[np.float64],
    sample_weight: Any,
    n_clusters: int | None,
    linkage: str,
    workers: Workers,
) -> NDArray[np.int32]:
    firsts, signature_of_row = _find_signatures(codes, workers)
    order = np.lexsort(codes[firsts].T[::-1])
    masses = np.bincount(signature_of_row, sample_weight)[order].astype(np.float64)
    labels, partition_of_label = _number_labels(codes[firsts[order]])
    label_weights = says[partition_of_label]

    counted = masses > 0
    found = _cut(labels[counted], label_weights, masses[counted], n_clusters, linkage, workers)
    clusters = np.empty(len(order), np.int32)
    clusters[order] = (
        found if counted.all() else _join_weightless(labels, label_weights, masses, found, workers)
    )
    return clusters[signature_of_row]


def consensus(
    partitions: ArrayLike,
    weights: ArrayLike | None = None,
    n_clusters: int | None = None,
    *,
    linkage: str = "average",
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> NDArray[np.int32]:
    """The partition that many partitions agree on, by evidence accumulation.

    The co-association of two rows is the weighted share of partitions that put them together. Average linkage
    on one minus that share gives a dendrogram, which is cut where a level lives longest. Rows with the same
    *signature*, their labels in all partitions, are merged first, so memory is linear in the signatures, and
    time at most quadratic. Only where partitions agree little is a matrix built, of at most 256 MiB.

    Tied merges are ordered by the signatures' label values, so the order of the rows never matters. Of levels
    that live equally long, the one with more clusters wins. The level with one cluster per signature lives
    from height 0; the single cluster at the top is no candidate.

    Parameters
    ----------
    partitions : array-like of shape (n_samples, n_partitions)
        One column of labels per partition. Every value, -1 included, names a cluster. A list that looks as if
        it had an item for each partition is refused: pass ``np.column_stack`` of it.
    weights : array-like of shape (n_partitions,), default=None
        Each partition's say. Its scale does not matter.
    n_clusters : int, default=None
        Cut at this many clusters, or at one per signature if there are fewer. None cuts by lifetime.
    linkage : {"average", "single", "auto"}, default="average"
        Single linkage follows long thin shapes, but chains overlapping clusters together. "auto" takes it
        unless one of its clusters is a straggler, below a fifth of their mean size, and average linkage
        otherwise. Without `n_clusters` it first tries a cut where stragglers end no level's life, and join
        their closest cluster.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts. Rows of weight 0 shape nothing, and join their closest cluster.
    n_jobs : int, default=None
        Threads. None means every core that the process may use. It never changes the result.

    Returns
    -------
    ndarray of shape (n_samples,)
        int32 labels from 0, in the order of each cluster's lowest signature.

    References
    ----------
    A. Fred and A. Jain, "Combining multiple clusterings using evidence accumulation", IEEE TPAMI 27(6), 2005.

    Examples
    --------
    >>> from ccce import consensus
    >>> consensus([[0, 0, 0], [0, 0, 1], [1, 1, 2], [1, 1, 2]]).tolist()
    [0, 0, 1, 1]
    """
    workers = Workers(n_jobs)
    check_choice("linkage", linkage, LINKAGES)
    codes = _as_codes(partitions)
    if n_clusters is not None:
        n_clusters = check_integer("n_clusters", n_clusters)
    says = np.ones(codes.shape[1]) if weights is None else check_weights(weights, codes.shape[1], "weights")
    if not len(codes):
        return np.empty(0, np.int32)
    if isinstance(partitions, list | tuple) and weights is None:  # weights settle which axis is which
        _check_list_of_rows(partitions)
    if not says.all():
        codes, says = np.ascontiguousarray(codes[:, says > 0]), says[says > 0]
    if sample_weight is not None:
        sample_weight = check_weights(sample_weight, len(codes))
        sample_weight = sample_weight / sample_weight.max()

    says = says / says.max()
    with workers:
        return _agree(codes, says / says.sum(), sample_weight, n_clusters, linkage, workers)
