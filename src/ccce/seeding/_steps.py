"""A growing set of seeds, and the steps that extend it."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce._kernels.clustering import potential, sampling
from ccce.seeding._rows import Indices, Rows, new_seed, reject


def draw_by_weight(rows: Rows, size: int, rng: np.random.Generator) -> Indices:
    return sampling.Proposal(rows.X, rows.weights).draw(rng.random(size))[0]


class Seeds:
    """Seeds chosen so far, with each row's squared distance to the nearest, computed when it is needed."""

    def __init__(
        self, rows: Rows, n_clusters: int, start: ArrayLike, rng: np.random.Generator, n_trials: int = 1
    ) -> None:
        start = np.asarray(start)[:n_clusters]
        self.rows = rows
        self.chosen = np.empty(n_clusters, np.intp)
        self.chosen[: len(start)] = start
        self.state = potential.Potential(
            rows.X, rows.weights, self.chosen, len(start), n_trials, rows.block_rows(n_trials), new_seed(rng)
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

    def grow_greedily(self) -> None:
        state, workers = self.state, self.rows.workers
        while self.can_grow():
            if state.n_blocks == 1 or workers.n_threads == 1:
                state.run_greedy()
            else:
                state.propose()
                workers.map(state.weigh, self._blocks)
                state.elect()
                workers.map(state.commit, self._blocks)
                state.finish()

    def result(self) -> Indices:
        """The seeds, repeated if there were too few distinct rows."""
        return self.chosen if self.complete else np.resize(self.chosen[: self.state.count], len(self.chosen))
