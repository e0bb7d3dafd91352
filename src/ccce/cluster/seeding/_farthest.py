"""The two rows farthest apart."""

import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce._kernels.cluster import farthest
from ccce._kernels.common.distinct_rows import distinct_rows
from ccce._utils.buffers import for_kernels
from ccce._utils.threads import Workers, row_blocks
from ccce.cluster._points import Indices, Matrix, Points
from ccce.cluster._validation import check_matrix, check_not_tiny
from ccce.cluster.seeding._seed_set import draw_by_weight

# Both in multiply-adds. The budget is a few hundred passes over the rows, plus a blink.
_BUDGET, _BUDGET_PER_VALUE = 2e9, 500
_ANNOUNCED_WORK = 5e11
_WORK_PER_ROUND = 2e9
_TOO_SMALL_TO_PRUNE = 3e5
_MOST_HOPS = 8
_PAIR_WORK, _STRIP_VALUES = 64, 1 << 19  # NumPy's work on each distance, and the distances held at once
_ROWS_FOR_MIDDLE = 512


class _PairSearch:
    """Starts from a good pair, then compares only rows whose radii about a middle point could beat it."""

    def __init__(self, rows: Points) -> None:
        self.rows = Points(rows.X, None, rows.workers)
        self.best, self.pair = 0.0, (0, 0)
        check_not_tiny(rows.X)
        if rows.weights is None and len(rows.X) * rows.X.size < _TOO_SMALL_TO_PRUNE:
            kept, radii = np.arange(len(rows.X)), self.rows.squared_distances(rows.X[0])
            self._offer(float(radii.max()), 0, int(radii.argmax()))
        else:
            kept, radii = self._prune(rows)
        order = np.argsort(-radii)
        self.order, self.radii = kept[order], np.sqrt(radii[order])

    def _prune(self, rows: Points) -> tuple[Indices, NDArray[np.float64]]:
        """The rows that may still belong to a longer pair, and their squared radii."""
        X = rows.X
        sample = draw_by_weight(rows, _ROWS_FOR_MIDDLE, np.random.default_rng(0))
        radii = self.rows.squared_distances(rows.mean_of(sample))
        if rows.weights is not None:
            radii[rows.weights == 0] = -1
        self.pair = (outermost := int(radii.argmax()), outermost)
        # The rows farthest from the middle are a cheap place to look for a good pair.
        bar = np.sort(radii[sample])[-8] if len(X) > 4096 else 0
        self._hop(np.flatnonzero(radii >= bar))
        kept = np.flatnonzero(radii >= self._least_radius(radii))
        if len(kept) > 256:
            # Copies of a row tie, and no bound separates ties.
            kept = distinct_rows(X.view(np.int32), kept)[0]
        radii = radii[kept]
        if len(kept) > 256:
            self._hop(kept)
            # About the pair's midpoint, radii often rule out more.
            others = self._distances(kept, X[self.pair[0]] / 2 + X[self.pair[1]] / 2)
            survives = (others >= self._least_radius(others)) & (radii >= self._least_radius(radii))
            kept = kept[survives]
            radii = min(radii[survives], others[survives], key=lambda squared: np.sqrt(squared).sum())
        return kept, radii

    def _distances(self, kept: Indices, point: Matrix) -> NDArray[np.float64]:
        if len(kept) > len(self.rows.X) // 8:
            return self.rows.squared_distances(point)[kept]
        return Points(self.rows.X.take(kept, axis=0), None, self.rows.workers).squared_distances(point)

    def _least_radius(self, squared_radii: NDArray[np.float64]) -> float:
        return max(0.0, self._reach - float(squared_radii.max()) ** 0.5) ** 2

    @property
    def _reach(self) -> float:
        """Two radii that sum to less cannot match the best pair, even by rounding."""
        return self.best**0.5 * (1 - 1e-9)

    def _hop(self, kept: Indices) -> None:
        """Moves to the farthest row for as long as that lengthens the pair."""
        row = self.pair[0]
        for _ in range(_MOST_HOPS):
            distances = self._distances(kept, self.rows.X[row])
            position = distances.argmax()
            if distances[position] <= self.best:
                return
            self._offer(float(distances[position]), row, row := int(kept[position]))

    def _offer(self, distance: float, first: int, second: int) -> None:
        pair = (min(first, second), max(first, second))
        if distance > self.best or (distance == self.best and pair < self.pair):
            self.best, self.pair = distance, pair

    def _partners(self) -> Indices:
        """For each row in order, how many of those before it are far enough out to matter."""
        reach = np.searchsorted(-self.radii, self.radii - self._reach, side="right")
        return np.minimum(reach, np.arange(len(reach)))

    def work(self) -> float:
        return float(self._partners().sum()) * (self.rows.X.shape[1] + 4) if self.best else 0.0

    def finish(self) -> None:
        X = self.rows.X
        strip = max(16, 2**16 // X.shape[1])

        def compare(task: tuple[slice, slice]) -> tuple[float, int, int]:
            outer, inner = task
            return farthest.longest(
                X, self.order[outer], self.radii[outer], self.order[inner], self.radii[inner], self.best
            )

        for outer in row_blocks(len(self.order), strip):
            if not self.best or 2 * self.radii[outer.start] < self._reach:
                break
            inner_rows = max(48, int(_WORK_PER_ROUND / 16 / strip / (X.shape[1] + 4)))
            least = self._reach - self.radii[outer.start]
            stop = len(self.radii) - int(np.searchsorted(self.radii[::-1], least))
            starts = range(outer.start, stop, inner_rows)
            for found in self.rows.workers.map(compare, [(outer, slice(i, i + inner_rows)) for i in starts]):
                self._offer(*found)


def _far_pair_by_passes(rows: Points) -> Indices:
    """For sparse rows and directions, which lie too evenly about their middle for radii to rule any out."""
    counted = np.ones(len(rows), bool) if rows.weights is None else rows.weights > 0
    candidates = np.flatnonzero(counted)
    row = int(candidates[0])
    if len(candidates) * (rows.X.size + _PAIR_WORK * len(rows)) <= _BUDGET + _BUDGET_PER_VALUE * rows.X.size:

        def reach(ends: slice) -> NDArray[np.float64]:
            parts = (rows.distances_to_rows(candidates[ends], block)[counted[block]] for block in rows.blocks)
            return np.max([part.max(axis=0, initial=0) for part in parts], axis=0)

        strips = row_blocks(len(candidates), _STRIP_VALUES // rows.blocks[0].stop)
        row = int(candidates[np.concatenate(rows.workers.map(reach, strips)).argmax()])
    best, pair = 0.0, [row]
    for _ in range(_MOST_HOPS):
        distances = rows.squared_distances(rows.dense(slice(row, row + 1))[0]) * counted
        if distances.max() <= best:
            break
        best, pair = distances.max(), sorted([row, row := int(distances.argmax())])
    return np.array(pair, np.intp)


def far_pair(rows: Points) -> Indices:
    """The farthest pair of positive weight, or past the work budget a good one. One row if all are equal."""
    if not rows.is_plain:
        return _far_pair_by_passes(rows)
    search = _PairSearch(rows)
    if search.work() <= _BUDGET + _BUDGET_PER_VALUE * rows.X.size:
        search.finish()
    return np.array(search.pair if search.best else search.pair[:1], np.intp)


def farthest_pair(X: ArrayLike, *, n_jobs: int | None = None) -> tuple[int, int]:
    """The two rows at the greatest Euclidean distance, exactly.

    Two rows are compared only if their distances from a middle point add up to the longest distance found so
    far. On clustered data in a few dimensions that leaves little more than one pass. On a sphere or in many
    dimensions the time is quadratic in the rows; a warning says so first when it would be more than seconds.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        At least two dense, finite rows.
    n_jobs : int, default=None
        Threads. None means every core that the process may use.

    Returns
    -------
    tuple of two int
        Row numbers i < j. Of equally distant pairs, the one with the lowest i, then the lowest j.

    Examples
    --------
    >>> from ccce import farthest_pair
    >>> farthest_pair([[1.0, 1.0], [0.0, 0.0], [3.0, 4.0]])
    (1, 2)
    """
    with Workers(n_jobs) as workers:
        search = _PairSearch(Points(for_kernels(check_matrix(X, min_rows=2)), None, workers))
        may_be_long = len(search.order) * search.rows.X.size > _ANNOUNCED_WORK / 4
        if may_be_long and (work := search.work()) > _ANNOUNCED_WORK:
            warnings.warn(
                "Radius bounds rule out few of these rows, so the exact farthest pair takes up to "
                f"{work:.0e} multiply-adds, quadratic in the rows. "
                "Maximin('farthest_pair').indices(X, 2) finds a far pair in linear time.",
                RuntimeWarning,
                stacklevel=2,
            )
        search.finish()
    return search.pair if search.best else (0, 1)
