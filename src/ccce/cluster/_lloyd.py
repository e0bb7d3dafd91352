"""Drives Lloyd's iterations: picks the search from the shape, runs the blocks, refills empty clusters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._kernels.cluster import lloyd
from ccce._utils.buffers import ceil_div, round_up
from ccce._utils.threads import Workers
from ccce.cluster._assign import worst_rows
from ccce.cluster._passes import Solution
from ccce.cluster._points import Matrix, Points
from ccce.cluster._validation import reject

_GROUP_SIZE = 16
# Group bounds cost a row about as much as searching a few groups of narrow centres, so they need this many
# features, groups, and features × centres.
_GROUPED_FEATURES, _FEWEST_GROUPS, _GROUPED_VALUES = 48, 5, 16_000
# Estimates, in cycles a row. A tile takes (d + 8) / 4 for each group. A search by group takes a fixed time to
# pack and decide, and for each open group a time for each feature and a fixed one to find the least lane.
_DECIDING_CYCLES, _FEATURE_CYCLES, _GROUP_CYCLES = 150, 0.33, 20
# A block's sums stay small beside its rows if it has this many for each centre.
_ROWS_PER_SUM = 32
# Lower bounds that fit, beside the label and the upper bound, in the 64 bytes that any row may take.
_CHEAP_GROUPS = 14


def uses_groups(n_features: int, n_clusters: int) -> bool:
    """Whether a bound per group of centres saves more distances than its upkeep costs."""
    return (
        n_features >= _GROUPED_FEATURES
        and ceil_div(n_clusters, _GROUP_SIZE) >= _FEWEST_GROUPS
        and n_features * n_clusters >= _GROUPED_VALUES
    )


def _sparse_share(n_clusters: int, n_features: int) -> float:
    """The share of the groups at which searching them alone costs as many cycles as a tile does."""
    n_panels = n_clusters / _GROUP_SIZE
    spare_cycles = n_panels * (n_features + 8) / 4 - _DECIDING_CYCLES
    return max(0.0, spare_cycles / (n_panels * (_FEATURE_CYCLES * n_features + _GROUP_CYCLES)))


def _neighbours_together(centres: Matrix) -> NDArray[np.int32]:
    """An order of the centres whose runs are compact, by halving along a long axis."""
    points = centres.astype(np.float64) - centres[0]
    points /= np.abs(points).max() or 1

    def arrange(members: NDArray[np.int32]) -> list[NDArray[np.int32]]:
        if len(members) <= _GROUP_SIZE:
            return [members]
        offsets = points[members]
        offsets -= offsets.mean(axis=0)
        axis = offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()]
        for _ in range(2):
            axis = np.einsum("i,ij->j", np.einsum("ij,j->i", offsets, axis), offsets)
        members = members[np.argsort(np.einsum("ij,j->i", offsets, axis))]
        half = round_up(len(members), 2 * _GROUP_SIZE) // 2
        return arrange(members[:half]) + arrange(members[half:])

    return np.concatenate(arrange(np.arange(len(centres), dtype=np.int32)))


def _new_state(rows: Points, centres: Matrix) -> Any:
    X = rows.X
    block_rows = rows.block_rows(
        len(centres), most_blocks=min(256, len(X) // (_ROWS_PER_SUM * len(centres))), cost=4
    )
    if not uses_groups(X.shape[1], len(centres)):
        return lloyd.Lloyd(X, rows.weights, centres, block_rows)
    most_groups = max(_CHEAP_GROUPS, X.shape[1] * X.itemsize // 8)  # or half the row's own size
    return lloyd.Lloyd(
        X,
        rows.weights,
        centres,
        block_rows,
        _neighbours_together(centres),
        most_groups,
        _sparse_share(*centres.shape),
    )


def run_lloyd(
    rows: Points,
    start: Matrix,
    max_iter: int,
    tolerance: float,
    on_iteration: Callable[[], Any] | None = None,
) -> Solution:
    """Iterates until the centres' summed squared movement is at most ``tolerance``.

    The labels belong to the returned centres. An empty cluster takes the row farthest from its centre.
    """
    centres = np.array(start, rows.X.dtype, order="C")
    state = _new_state(rows, centres)

    def iterate() -> Solution:
        n_iter, settled, refilled = 0, False, False
        while n_iter < max_iter and not settled:
            n_iter += state.iterate(min(max_iter - n_iter, 1 if on_iteration else 2**30), tolerance)
            if state.failed:
                reject(rows.X)
            if on_iteration is not None:
                on_iteration()
            refilled = False
            if state.n_empty:
                # The other threads are waiting inside the kernel.
                alone = Points(rows.X, rows.weights, Workers(1))
                donors = worst_rows(alone, alone.measure(centres, state.labels)[1], state.n_empty)
                state.refill(donors)
                refilled = len(donors) > 0
            settled = state.movement <= tolerance and not refilled
        n_empty = state.assign() if state.movement or refilled else state.n_empty
        if state.failed:
            reject(rows.X)
        return Solution(centres, state.labels, n_iter, n_empty)

    return rows.workers.lead(state, iterate)
