"""Splits the clusters of largest error, and drops the least useful, by changing labels alone."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ccce.cluster._points import Indices, Weights

# What a search finds for a row: the struct of _kernels/cluster/transfers.pxd.
TRANSFER = np.dtype(
    [("label", np.int32), ("runner_up", np.int32), ("error", np.float32), ("margin", np.float32)]
)
# In one round, the clusters grow by at most the first share, and at most the second is dropped.
GROWTH, DROPPED_SHARE = 0.6, 0.15
# A split gains about so many times what a random trial does, within these shares of the error.
TRIAL_FACTOR, LEAST_GAIN, MOST_GAIN = 2.5, 0.005, 0.7
# A row is far at so many times the mean squared distance, which a normal cluster's rows never reach.
FAR = 16
_LARGEST = np.finfo(np.float32).max


class Moves:
    def __init__(
        self, found: NDArray[np.void], weights: Weights, n_clusters: int, rng: np.random.Generator
    ) -> None:
        self.labels, self._runners_up, self._rng = found["label"].copy(), found["runner_up"], rng
        self._margins, self._weights = found["margin"], weights
        self._distances = np.fmin(found["error"], _LARGEST)  # an outlier's may have overflowed
        self._sizes = np.bincount(self.labels, None if weights is None else weights > 0, n_clusters)
        self._errors = self._totals(self._distances)
        masses = self._sizes if weights is None else np.bincount(self.labels, weights, n_clusters)
        self._bars = FAR * self._errors / np.maximum(masses, 1e-300)
        # Only the few rows that are far among all rows are worth a centre.
        far = np.flatnonzero(self._distances > FAR * self._errors.sum() / masses.sum())
        far = far[self._distances[far] > self._bars[self.labels[far]]]
        self._far_errors = self._totals(self._distances[far], far)

    def _totals(self, values: NDArray, rows: Indices | slice = slice(None)) -> NDArray:
        weighted = values if self._weights is None else values * self._weights[rows]
        return np.bincount(self.labels[rows], weighted, len(self._sizes))

    @cached_property
    def sides(self) -> NDArray[np.bool_]:
        """A random split of each cluster. Rows with one runner-up lie on one side, and stay together."""
        return self._rng.integers(2, size=len(self._sizes), dtype=bool)[self._runners_up]

    def make(self, trial_gains: NDArray | None) -> Indices:
        """Returns the new clusters' labels. It drops clusters only if given the gains of the `sides`."""
        gains = MOST_GAIN * self._errors
        if trial_gains is not None:  # a split at random gains one row's error, which new rows would not
            beyond_chance = np.fmax(trial_gains - self._errors / np.maximum(self._sizes, 1), 0)
            gains = np.minimum(gains, TRIAL_FACTOR * beyond_chance + LEAST_GAIN * self._errors)
        parts_with_far_rows = self._far_errors > gains
        gains = np.maximum(gains, self._far_errors)
        parents = np.argsort(-gains, kind="stable")
        parents = parents[(self._sizes[parents] > 1) & (gains[parents] > 0)]
        free = np.flatnonzero(self._sizes == 0)[: int(np.ceil(GROWTH * np.count_nonzero(self._sizes)))]
        if trial_gains is not None:
            parents = parents[: len(free) + int(np.ceil(DROPPED_SHARE * len(gains)))]
            free = np.append(free, self._drop(gains[parents[len(free) :]], parents))
        free = free[: len(parents)]
        self._split(parents[: len(free)], free, parts_with_far_rows)
        return free

    def _drop(self, gains: NDArray, parents: Indices) -> Indices:
        """Empties clusters whose loss costs less than the next split gains, and returns their labels."""
        labels, runners_up, n_dropped = self.labels, self._runners_up, 0
        utilities = self._totals(np.fmin(self._margins, _LARGEST))
        heirs = np.arange(len(utilities))
        heirs[labels] = runners_up
        dropped, spared = np.zeros(len(utilities), bool), self._sizes == 0
        spared[parents] = True
        for label in np.argsort(utilities, kind="stable").tolist():
            if n_dropped == len(gains) or not utilities[label] < gains[n_dropped]:
                break
            heir = heirs[label]
            if not (spared[label] or dropped[heir] or heir == label):  # two that share a job must not both go
                dropped[label] = spared[heir] = True
                n_dropped += 1
        orphans = np.flatnonzero(dropped[labels])
        labels[orphans] = np.where(dropped[runners_up[orphans]], heirs[labels[orphans]], runners_up[orphans])
        return np.flatnonzero(dropped)

    def _split(self, parents: Indices, free: Indices, parts_with_far_rows: NDArray[np.bool_]) -> None:
        """Gives a free label to each parent's far rows, or else to one of its sides."""
        if not len(free):
            return
        twins = np.full(len(self._sizes), -1)
        twins[parents] = free
        members = np.flatnonzero(twins[self.labels] >= 0)
        members = members if self._weights is None else members[self._weights[members] > 0]
        own, leaves = self.labels[members], self.sides[members]
        leaves = np.where(parts_with_far_rows[own], self._distances[members] > self._bars[own], leaves)
        # Where all would leave or none, every second row does.
        n_leaving = np.bincount(own, leaves, len(twins))
        undivided = np.flatnonzero(
            (n_leaving % np.maximum(np.bincount(own, minlength=len(twins)), 1) == 0)[own]
        )
        leaves[undivided[np.argsort(own[undivided], kind="stable")]] = np.arange(len(undivided)) % 2
        self.labels[members[leaves]] = twins[own[leaves]]
