"""Lloyd's iterations as whole passes over the rows, for those that the kernel with bounds does not serve."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccce._kernels.cluster import means
from ccce.cluster._assign import FarRows, label_sparse, nearest_labels, worst_rows
from ccce.cluster._points import Indices, Labels, Matrix, Points, SparsePoints
from ccce.cluster._sparse import TransposedCentres

# The fewest values that a task adds up or writes: about a tenth of a millisecond.
_TASK_VALUES, _MOST_TASKS = 1 << 18, 32
_SCRATCH_COST = 8  # a task maps scratch as long as a row, at so many additions a value


class Solution(NamedTuple):
    centres: Matrix
    labels: Labels  # none for rows in chunks
    n_iter: int
    n_empty: int


class Passes(ABC):
    """Centres, and the rows that they were last given."""

    centres: Matrix
    labels: Labels

    @abstractmethod
    def assign(self) -> None:
        """Gives each row its nearest centre."""

    @abstractmethod
    def update(self) -> tuple[NDArray, NDArray, bool]:
        """Moves the centres. Returns their squared steps, their masses, and whether one was refilled."""

    @property
    @abstractmethod
    def error(self) -> float:
        """Of the last `assign`, like the next two."""

    @property
    @abstractmethod
    def n_empty(self) -> int: ...

    @abstractmethod
    def far_rows(self, count: int) -> FarRows: ...

    def iterate(
        self, max_iter: int, tolerance: float, least_gain: float, on_iteration: Callable[[], Any] | None
    ) -> Solution:
        """Until the movement is at most `tolerance`, or a move would gain less than that share of the error.

        Such a move is not made, which saves the pass for its labels.
        """
        self.assign()
        n_iter, settled = 0, False
        while n_iter < max_iter and not settled:
            n_iter += 1
            if on_iteration is not None:
                on_iteration()
            kept = (self.centres.copy(), self.error) if least_gain and not self.n_empty else None
            steps, masses, refilled = self.update()
            if kept and (masses * steps).sum() <= least_gain * kept[1]:
                self.centres[:] = kept[0]
                break
            if steps.any() or refilled:
                self.assign()
            settled = steps.sum() <= tolerance and not refilled
        return Solution(self.centres, self.labels, n_iter, self.n_empty)


class Means:
    """Keeps centres, in place, at the means of their rows. Among directions, they have length 1."""

    def __init__(self, rows: Points, centres: Matrix) -> None:
        self.rows, self.centres = rows, centres
        self._labels: Labels | None = None
        self._facts = np.zeros((len(centres), 3))
        self.masses, self.divisors, self._steps = self._facts.T

    def follow(self, labels: Labels) -> NDArray[np.float64]:
        """Returns each centre's squared step. `order` then lists the rows by cluster."""
        changed = np.full(len(self.centres), self._labels is None)
        if self._labels is not None:
            moved = np.flatnonzero(labels != self._labels)
            changed[labels[moved]] = changed[self._labels[moved]] = True
        self._labels = labels.copy()
        if changed.any():
            self.order, self._starts = means.sort_by_label(labels, len(self.centres))
            self._add_up(np.flatnonzero(changed), self.rows.weights, self._facts, move=True)
        return self._steps * changed

    def gains_of_parting(self, leaves: NDArray[np.bool_]) -> NDArray[np.float64]:
        """By how much each cluster's error would fall if those of its rows had a centre of their own."""
        weights, facts = self.rows.weights, np.zeros_like(self._facts)
        self._add_up(np.arange(len(facts)), leaves * (1.0 if weights is None else weights), facts, move=False)
        (masses, parts, steps), wholes = facts.T, self.divisors
        rests = self.masses - masses
        if self.rows.scales is None:
            gains = steps * masses * (self.masses / np.maximum(rests, 1e-300))
        else:  # the error is twice the mass less the sums' lengths, and the cosine rule gives the rest's
            gains = 2 * (parts + np.sqrt((wholes - parts) ** 2 + wholes * parts * steps) - wholes)
        return np.where(rests > 1e-9 * self.masses, gains, 0)

    def _add_up(self, clusters: Indices, weights: NDArray | None, facts: NDArray, *, move: bool) -> None:
        rows = self.rows
        work = np.cumsum(np.diff(self._starts)[clusters] * (rows.X.size / len(rows)) + rows.X.shape[1])
        task_values = max(_TASK_VALUES, work[-1] / _MOST_TASKS, _SCRATCH_COST * rows.X.shape[1])
        add_up = partial(
            means.move_centres, self.centres, rows.X, rows.scales, weights, self.order, self._starts
        )
        starts = np.flatnonzero(np.diff(work // task_values)) + 1
        tasks, sizes = np.split(clusters, starts), np.diff(work[np.append(starts, 0) - 1], prepend=0)
        # The largest go first, since clusters of text can be very uneven.
        rows.workers.map(lambda task: add_up(tasks[task], facts, move), np.argsort(-sizes).tolist())


class PassesInMemory(Passes):
    def __init__(self, rows: Points, centres: Matrix) -> None:
        self.rows, self.centres, self._means = rows, centres, Means(rows, centres)
        self._transposed = TransposedCentres(centres, rows.workers)
        self._measured: tuple[float, NDArray[np.float64]] | None = None

    def assign(self) -> None:
        rows, self._measured = self.rows, None
        if isinstance(rows, SparsePoints):
            self.labels = label_sparse(rows, self._transposed, np.empty(len(rows), np.int32))
        else:
            self.labels = nearest_labels(rows.X, self.centres, rows.workers, rows.scales is not None)

    def update(self) -> tuple[NDArray, NDArray, bool]:
        empty, donors = self._empty(), np.arange(0)
        if len(empty):
            donors = worst_rows(self.rows, self._measure()[1], len(empty))
            self.labels[donors] = empty[: len(donors)]
        return self._means.follow(self.labels), self._means.divisors, len(donors) > 0

    def _empty(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.bincount(self.labels, self.rows.weights, len(self.centres)) == 0)

    def _measure(self) -> tuple[float, NDArray[np.float64]]:
        if self._measured is None:
            self._measured = self.rows.measure(self.centres, self.labels)
        return self._measured

    @property
    def error(self) -> float:
        return self._measure()[0]

    @property
    def n_empty(self) -> int:
        return len(self._empty())

    def far_rows(self, count: int) -> FarRows:
        return FarRows.of(self.rows, self._measure()[1], count)
