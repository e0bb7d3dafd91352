"""A growing set of seeds, and the steps that extend it."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce._kernels.cluster import chains, kmeans_plus_plus, seed_distances
from ccce._utils.buffers import is_on_disk
from ccce._utils.random_state import new_seed
from ccce.cluster._points import Indices, Matrix, Points
from ccce.cluster._validation import reject


def draw_by_weight(rows: Points, size: int, rng: np.random.Generator) -> Indices:
    return chains.Proposal(rows.X, rows.weights).draw(rng.random(size))[0]


def _spare_bytes(X: Matrix) -> int:
    """Room for a compact image of the rows: well below a copy, and next to none if they live on disk."""
    return 2**22 if is_on_disk(X) else max(2**22, 44 * len(X), min(int(0.65 * X.nbytes), 2**32))


class Seeds:
    """Seeds chosen so far, with each row's squared distance to the nearest, computed when it is needed."""

    def __init__(self, rows: Points, n_clusters: int, start: ArrayLike, rng: np.random.Generator) -> None:
        start = np.asarray(start)[:n_clusters]
        self.rows = rows
        self.chosen = np.empty(n_clusters, np.intp)
        self.chosen[: len(start)] = start
        self.state = seed_distances.SeedDistances(
            rows.X, rows.weights, self.chosen, len(start), rows.block_rows(4), new_seed(rng)
        )
        self._blocks = range(self.state.n_blocks)

    @property
    def complete(self) -> bool:
        return self.state.count == len(self.chosen)

    def closest(self) -> NDArray[np.float64]:
        state = self.state
        if state.absorbed < state.count:
            state.begin_absorbing()
            self.rows.workers.map(state.absorb, self._blocks)
            state.finish()
            if not state.total < np.inf:
                reject(self.rows.X)
        return state.closest

    def can_grow(self) -> bool:
        """Whether a seed is lacking and a row of positive weight differs from all of them."""
        if self.complete:
            return False
        self.closest()
        return self.state.total > 0

    def append(self, row: int | np.integer) -> None:
        self.chosen[self.state.count] = row
        self.state.count += 1

    def grow_plainly(self) -> None:
        while self.can_grow():
            # Rejections may cost about as much as the pass that would end them.
            self.state.draw_ahead(len(self.rows.X), len(self.chosen))

    def grow_greedily(self, n_trials: int, rng: np.random.Generator) -> None:
        """Leaves the seeds short if float32 can tell no more rows apart."""
        rows = self.rows
        greedy = kmeans_plus_plus.GreedySeeding(
            rows.X,
            rows.weights,
            self.chosen,
            self.state.count,
            n_trials,
            rows.block_rows(n_trials, cost=2),
            _spare_bytes(rows.X),
            new_seed(rng),
        )
        rows.workers.lead(greedy, greedy.run)
        self.state.count = greedy.count

    def result(self) -> Indices:
        """The seeds, repeated if there were too few distinct rows."""
        return self.chosen if self.complete else np.resize(self.chosen[: self.state.count], len(self.chosen))
