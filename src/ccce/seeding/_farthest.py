"""The two rows farthest apart."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from ccce._blocks import Workers, row_blocks
from ccce._kernels.clustering import farthest
from ccce.seeding._rows import Indices, Rows, as_matrix, check_matrix

# Both in multiply-adds. The budget is a few hundred passes over the rows, plus a blink.
_BUDGET, _BUDGET_PER_VALUE = 2e9, 500
_ANNOUNCED_WORK = 5e11
_WORK_PER_ROUND = 2e9
_MOST_HOPS = 8


class _Search:
    """Starts from a good pair, then compares only rows whose radii about a middle point could beat it."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.best, self.pair = 0.0, (0, 0)
        X = rows.X
        sample = X[:: max(1, len(X) // 1024)]
        with np.errstate(all="ignore"):
            middle = sample.mean(axis=0, dtype=np.float64).astype(X.dtype)
        radii = rows.squared_distances(middle)
        # The farthest rows from the middle are a cheap place to look for a good pair.
        bar = np.quantile(
            radii[:: max(1, len(X) // 4096)], 1 - min(1, max(0.02, 512 / len(X))), method="lower"
        )
        self._hop(np.flatnonzero(radii >= bar), int(radii.argmax()))
        kept = np.flatnonzero(radii >= self._least_radius(radii))
        kept, radii = kept, radii[kept]
        if len(kept) > 256:
            self._hop(kept, self.pair[0])
            # About the pair's midpoint, radii often rule out more.
            ends = X[list(self.pair)]
            others = self._subset(kept).squared_distances(ends[0] / 2 + ends[1] / 2)
            survives = (others >= self._least_radius(others)) & (radii >= self._least_radius(radii))
            kept, radii, others = kept[survives], radii[survives], others[survives]
            radii = min(radii, others, key=lambda squared: np.sqrt(squared).sum())
        order = np.argsort(-radii)
        self.order, self.radii = kept[order], np.sqrt(radii[order])

    def _subset(self, kept: Indices) -> Rows:
        whole = len(kept) == len(self.rows.X)
        return self.rows if whole else Rows(self.rows.X.take(kept, axis=0), None, self.rows.workers)

    def _least_radius(self, squared_radii: np.ndarray) -> float:
        return max(0.0, self.best**0.5 * (1 - 1e-9) - float(squared_radii.max()) ** 0.5) ** 2

    def _hop(self, kept: Indices, row: int) -> None:
        """Moves to the farthest row for as long as that lengthens the pair."""
        if len(kept) > len(self.rows.X) // 4:
            kept = np.arange(len(self.rows.X))
        subset = self._subset(kept)
        for _ in range(_MOST_HOPS):
            distances = subset.squared_distances(self.rows.X[row])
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
        reach = np.searchsorted(-self.radii, self.radii - self.best**0.5 * (1 - 1e-9), side="right")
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
            if not self.best or 2 * self.radii[outer.start] < self.best**0.5 * (1 - 1e-9):
                break
            inner_rows = max(48, int(_WORK_PER_ROUND / 16 / strip / (X.shape[1] + 4)))
            least = self.best**0.5 * (1 - 1e-9) - self.radii[outer.start]
            stop = len(self.radii) - int(np.searchsorted(self.radii[::-1], least))
            starts = range(outer.start, stop, inner_rows)
            for found in self.rows.workers.map(compare, [(outer, slice(i, i + inner_rows)) for i in starts]):
                self._offer(*found)


def far_pair(rows: Rows) -> Indices:
    """The farthest pair of positive weight, or past the work budget a good one. One row if all are equal."""
    kept = None
    if rows.weights is not None and not rows.weights.all():
        rows.check_finite()
        kept = np.flatnonzero(rows.weights)
    search = _Search(Rows(rows.X if kept is None else rows.X[kept], None, rows.workers))
    if search.work() <= _BUDGET + _BUDGET_PER_VALUE * rows.X.size:
        search.finish()
    pair = np.array(search.pair if search.best else [0], np.intp)
    return pair if kept is None else kept[pair]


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
        search = _Search(Rows(as_matrix(check_matrix(X, min_rows=2)), None, workers))
        if (work := search.work()) > _ANNOUNCED_WORK:
            warnings.warn(
                f"Radius bounds rule out few of these rows, so the exact farthest pair takes up to {work:.0e} "
                "multiply-adds, quadratic in the rows. Maximin('farthest_pair').indices(X, 2) finds a far pair "
                "in linear time.",
                RuntimeWarning,
                stacklevel=2,
            )
        search.finish()
    return search.pair if search.best else (0, 1)
