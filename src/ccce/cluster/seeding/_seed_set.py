"""A growing set of seeds, and the steps that extend it."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce._kernels.cluster import kmeans_plus_plus, seed_distances
from ccce._utils.buffers import is_on_disk
from ccce._utils.random_state import new_seed
from ccce.cluster._points import Indices, Matrix, Points
from ccce.cluster._validation import reject


def draw_by_weight(rows: Points, size: int, rng: np.random.Generator) -> Indices:
    return rows.proposal().draw(rng.random(size))[0]


def _spare_bytes(X: Matrix) -> int:
    """Room for a compact image of the rows: well below a copy, and next to none if they live on disk."""
    return 2**22 if is_on_disk(X) else max(2**22, 44 * len(X), min(int(0.65 * X.nbytes), 2**32))


def start_seeds(rows: Points, n_clusters: int, start: ArrayLike, rng: np.random.Generator) -> "Seeds":
    return (PackedSeeds if rows.is_plain else Seeds)(rows, n_clusters, np.asarray(start)[:n_clusters], rng)


class Seeds:
    """Seeds chosen so far, with each row's squared distance to the nearest, computed when it is needed.

    It asks the rows only for distances, so they may be sparse or directions. Each seed costs a pass.
    """

    def __init__(self, rows: Points, n_clusters: int, start: Indices, rng: np.random.Generator) -> None:
        self.rows, self.rng, self.count = rows, rng, len(start)
        self.chosen = np.empty(n_clusters, np.intp)
        self.chosen[: len(start)] = start
        self._closest: Any = np.inf
        self._absorbed, self._total = 0, np.inf

    @property
    def complete(self) -> bool:
        return self.count == len(self.chosen)

    def closest(self) -> NDArray[np.float64]:
        for place in range(self._absorbed, self.count):
            distances = self.rows.squared_distances(self.rows.dense(self.chosen[place : place + 1])[0])
            self._closest = np.minimum(distances, self._closest, out=distances)
            self._total = np.average(distances, weights=self.rows.weights)
        self._absorbed = self.count
        return self._closest

    def can_grow(self) -> bool:
        """Whether a seed is lacking and a row of positive weight differs from all of them."""
        if self.complete:
            return False
        self.closest()
        return self._total > 0

    def append(self, row: int | np.integer) -> None:
        self.chosen[self.count] = row
        self.count += 1

    def draw(self, size: int) -> Indices:
        """Rows in proportion to w·D²."""
        return self.rows.proposal(self.closest(), 1).draw(self.rng.random(size))[0]

    def grow_plainly(self) -> None:
        while self.can_grow():
            self.append(self.draw(1)[0])

    def grow_greedily(self, n_trials: int) -> None:
        rows = self.rows

        def costs(trials: Indices, block: slice) -> NDArray[np.float64]:
            left = np.minimum(rows.distances_to_rows(trials, block), self._closest[block, None])
            return (
                left.sum(axis=0) if rows.weights is None else np.einsum("n,nt->t", rows.weights[block], left)
            )

        while self.can_grow():
            trials = self.draw(n_trials)
            self.append(trials[np.argmin(sum(rows.workers.map(partial(costs, trials), rows.blocks)))])

    def grow_by_chains(self, proposal: Any, chain_length: int, ceiling: float) -> None:
        """`ceiling` bounds w·D²/q."""
        while self.can_grow():
            candidates, importances = proposal.draw(self.rng.random(chain_length))
            state, state_ratio = -1, 0.0
            ratios = self._closest[candidates] * importances
            for candidate, ratio, uniform in zip(
                candidates, ratios, self.rng.random(chain_length), strict=True
            ):
                if ratio > uniform * state_ratio:
                    state, state_ratio = candidate, ratio
            self.append(state if state_ratio else self.draw(1)[0])

    def result(self) -> Indices:
        """The seeds, repeated if there were too few distinct rows."""
        return self.chosen if self.complete else np.resize(self.chosen[: self.count], len(self.chosen))


class PackedSeeds(Seeds):
    """The same distributions for plain rows, by kernels that skip most distances and most passes."""

    def __init__(self, rows: Points, n_clusters: int, start: Indices, rng: np.random.Generator) -> None:
        super().__init__(rows, n_clusters, start, rng)
        self._state = seed_distances.SeedDistances(
            rows.X, rows.weights, self.chosen, self.count, rows.block_rows(4), new_seed(rng)
        )

    def closest(self) -> NDArray[np.float64]:
        state = self._state
        state.count = self.count
        if state.absorbed < state.count:
            state.begin_absorbing()
            self.rows.workers.map(state.absorb, range(state.n_blocks))
            state.finish()
            if not state.total < np.inf:
                reject(self.rows.X)
            self._total = state.total
        return state.closest

    def _draw_ahead(self, budget: int, most: int) -> None:
        self._state.draw_ahead(budget, most)
        self.count = self._state.count

    def grow_plainly(self) -> None:
        while self.can_grow():
            # Rejections may cost about as much as the pass that would end them.
            self._draw_ahead(len(self.rows), len(self.chosen))

    def grow_greedily(self, n_trials: int) -> None:
        """Leaves the seeds short if float32 can tell no more rows apart."""
        rows = self.rows
        greedy = kmeans_plus_plus.GreedySeeding(
            rows.X,
            rows.weights,
            self.chosen,
            self.count,
            n_trials,
            rows.block_rows(n_trials, cost=2),
            _spare_bytes(rows.X),
            new_seed(self.rng),
        )
        rows.workers.lead(greedy, greedy.run)
        self.count = greedy.count

    def grow_by_chains(self, proposal: Any, chain_length: int, ceiling: float) -> None:
        while True:
            # After about a pass's worth of candidates, a pass buys a lower ceiling and so shorter chains.
            self.count, stuck = proposal.run_chains(
                self.chosen, self.count, chain_length, ceiling, 500 + len(self.rows) // 6, new_seed(self.rng)
            )
            if not self.can_grow():
                return
            ceiling = proposal.ceiling(self.closest())
            if stuck:
                self._draw_ahead(1, most=1)
