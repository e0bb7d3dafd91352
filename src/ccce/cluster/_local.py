"""Settles many centres for a few passes' cost, by offering each row only to the clusters around its own.

Clusters grow from a few by splitting. A round offers the rows by Hartigan's rule, has `_moves.py` split some
clusters and drop others, and moves the centres to the means.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._kernels.cluster import local_search, sparse_search
from ccce._utils.buffers import ceil_div
from ccce._utils.threads import row_blocks
from ccce.cluster._assign import nearest_labels
from ccce.cluster._moves import TRANSFER, Moves
from ccce.cluster._passes import Means
from ccce.cluster._points import Labels, Matrix, Points, SparsePoints
from ccce.cluster._sparse import TransposedCentres, search_blocks

# These were chosen on the embeddings and patches of benchmarks/cluster/vectors.py, and on normal mixtures.
FIRST_SHARE, FEWEST_FIRST, MOST_FIRST = 1 / 8, 32, 128
N_NEIGHBOURS = 64
# Neighbours are the best of the nearest centres in so many random runs.
N_RUNS = 128
# A stage is so many rounds that move centres, and then a search among all centres, which frees the rows that
# early splits left on the wrong side. The last rounds move none.
STAGE_ROUNDS, THOROUGH_STAGES, CALM_ROUNDS = 4, 4, 2
# A quick search has one stage, and a second where the centres are few or narrow.
FEW_CLUSTERS, FEW_FEATURES = 512, 32
LEAST_MASS = 0.5  # of the median, for a direction
_TASK_WORK, _RUN_ROWS = 1 << 25, 480


def count_first_clusters(n_clusters: int) -> int:
    """Seeding costs as the square of its clusters, and growing them as the log."""
    return min(n_clusters, int(np.clip(FIRST_SHARE * n_clusters, FEWEST_FIRST, MOST_FIRST)))


def settle(
    rows: Points,
    first: Matrix,
    n_clusters: int,
    thorough: bool,
    rng: np.random.Generator,
    on_round: Callable[[], Any] | None,
) -> Matrix:
    """A start that leaves Lloyd's iterations little to do. `first` may be fewer, and is overwritten."""
    search = LocalSearch(rows, first, n_clusters, rng)

    def run_rounds(count: int, may_drop: bool) -> None:
        for _ in range(count):
            search.run_round(may_drop)
            if on_round is not None:
                on_round()

    n_used = 0
    while n_used < search.n_used < n_clusters:  # growth stalls where there are too few distinct rows
        n_used = search.n_used
        run_rounds(1, may_drop=False)
    is_small = n_clusters <= FEW_CLUSTERS or rows.X.shape[1] <= FEW_FEATURES
    n_stages = THOROUGH_STAGES if thorough else 1 + is_small
    for _ in range(n_stages):
        run_rounds(STAGE_ROUNDS, may_drop=True)
        if n_clusters > N_NEIGHBOURS and not isinstance(rows, SparsePoints):
            search.relabel()
    run_rounds(CALM_ROUNDS + (n_stages > 1 or not rows.is_plain), may_drop=False)
    return search.centres


class LocalSearch:
    """Labels from `n_used` on have had no row yet, and their centres repeat others."""

    labels: Labels

    def __init__(self, rows: Points, first: Matrix, n_clusters: int, rng: np.random.Generator) -> None:
        self.rows, self.rng, self.n_used = rows, rng, len(first)
        self.centres = first if len(first) == n_clusters else first[np.arange(n_clusters) % len(first)]
        self.means, self.found = Means(rows, self.centres), np.empty(len(rows), TRANSFER)
        self._transposed = TransposedCentres(self.centres, rows.workers)
        self._known_neighbours: NDArray[np.int32] | None = None
        self._unit = 1.0
        if rows.is_plain:  # lengths near 1 suit float32, whatever the data's unit
            reach = np.median(np.abs(first[:FEWEST_FIRST] - first[0].astype(np.float64)).max(axis=1))
            self._unit = 2.0 ** -np.clip(np.frexp(reach)[1], -100, 100)
        self.relabel()

    def relabel(self) -> None:
        rows = self.rows
        self.labels = nearest_labels(
            rows.X, self.centres[: self.n_used], rows.workers, rows.scales is not None
        )
        self.means.follow(self.labels)

    def run_round(self, may_drop: bool) -> None:
        self._offer_rows()
        moves = Moves(self.found, self.rows.weights, len(self.centres), self.rng)
        trial_gains = None
        if may_drop:
            self.means.follow(moves.labels)
            trial_gains = self.means.gains_of_parting(moves.sides) * self._unit * self._unit
        if len(born := moves.make(trial_gains)):
            self.n_used, self._known_neighbours = max(self.n_used, born.max() + 1), None
        self.labels = moves.labels
        self.means.follow(self.labels)

    def _offer_rows(self) -> None:
        rows, means, centres = self.rows, self.means, self.centres[: self.n_used]
        masses: NDArray = means.masses
        if rows.scales is not None:
            # A direction turns as a mean of this mass would move, for a row of the cluster's usual cosine.
            masses = 2 * means.divisors * masses / np.maximum(means.divisors + masses, 1e-300)
            # Rows choose all at once, and would all flock to a small cluster that each could turn its way.
            masses = np.maximum(masses, LEAST_MASS * np.median(masses[masses > 0])) * (masses > 0)
        masses, columns = masses[: self.n_used].astype(np.float32), (rows.X, rows.scales, rows.weights)
        if isinstance(rows, SparsePoints):  # all centres cost little more than a few
            if len(self._transposed.centres) != len(centres):
                self._transposed = TransposedCentres(centres, rows.workers)
            search = partial(sparse_search.search, *self._transposed.refresh(), *columns)
            rows.workers.map(
                lambda block: search(block.start, self.labels[block], masses, self.found[block]),
                search_blocks(rows.X, len(centres)),
            )
        else:
            # With few centres, new runs each round cost little, and make up for each other's misses.
            if self._known_neighbours is None or len(centres) ** 2 < N_NEIGHBOURS * len(rows):
                self._known_neighbours = self._neighbours(centres)
            facts: Any = self.labels, masses, self._known_neighbours, self._unit, self.found
            rows.workers.map(
                lambda block: local_search.search(centres, *columns, means.order[block], *facts),
                row_blocks(len(rows), _TASK_WORK // (N_NEIGHBOURS * (centres.shape[1] + 16))),
            )

    def _neighbours(self, centres: Matrix) -> NDArray[np.int32]:
        """Each centre may be among its own."""
        n_centres = len(centres)
        if n_centres <= N_NEIGHBOURS:
            return np.tile(np.arange(n_centres, dtype=np.int32), (n_centres, 1))
        order = self.rng.permutation(n_centres).astype(np.int32)
        shuffled, run = centres.take(order, axis=0), ceil_div(n_centres, N_RUNS)

        neighbours = np.empty((n_centres, N_NEIGHBOURS), np.int32)

        def find(block: slice) -> None:
            scores, places = local_search.nearest_in_runs(centres[block], shuffled, run)
            best = np.ascontiguousarray(scores.T).argpartition(N_NEIGHBOURS - 1)[:, :N_NEIGHBOURS]
            neighbours[block] = order[np.take_along_axis(places.T, best, axis=1)]

        self.rows.workers.map(find, row_blocks(n_centres, _RUN_ROWS))
        return neighbours
