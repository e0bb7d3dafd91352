"""One start of a k-means fit: the first centres, their refinement, and Lloyd's iterations on all rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ccce._utils.progress import progress_or_none
from ccce.cluster._assign import FarRows, nearest_labels
from ccce.cluster._chunked import ChunkedPoints, PassesOverChunks
from ccce.cluster._lloyd import run_lloyd
from ccce.cluster._local import count_first_clusters, settle
from ccce.cluster._moves import FAR
from ccce.cluster._passes import Passes, PassesInMemory, Solution
from ccce.cluster._points import Matrix, Points, SparsePoints
from ccce.cluster._refine import LEAST_GAIN, breathe, cost_of_a_centre, seeds_among, swap_in
from ccce.cluster._start import as_directions, starting_centres
from ccce.cluster.seeding._coreset import draw_coreset

_ROWS_PER_CLUSTER, _FEWEST_ROWS = 200, 4096
# Input that is this many times a sample is sampled. A local search needs no copy, so a sample must save more.
_SAMPLED, _SAMPLED_IF_LOCAL = 1.5, 2.5
# From this many centres × (features + 8) on, hundreds of iterations over all centres take too long.
_LOCAL_WORK = 8192
# After a quick search, an iteration must promise this share of the error for each unit of `tol`.
_GAIN_PER_TOL = 30
# A fit is checked against its so many farthest rows, and repeated at most so often for those that it missed.
_N_FAR_ROWS, _MOST_RETRIES = 256, 5


@dataclass
class Fit:
    error: float
    solution: Solution
    far_rows: Callable[[int], FarRows] | None  # None where it is known that no row is far


@dataclass
class Solver:
    rows: Points | ChunkedPoints
    at_hand: Points  # all rows in memory, or else a sample of them
    n_clusters: int
    init: Any
    refine: str  # "no", "quick" or "thorough"
    max_iter: int
    tol: float
    verbose: Any
    rng: np.random.Generator

    @property
    def _is_local(self) -> bool:
        work = self.n_clusters * (self.at_hand.X.shape[1] + 8)
        return self.refine != "no" and (work >= _LOCAL_WORK or not self.at_hand.is_plain)

    def solve(self) -> Fit:
        grows = self._is_local and isinstance(self.init, str) and self.init == "auto"
        n_first = count_first_clusters(self.n_clusters) if grows else self.n_clusters
        centres = starting_centres(self.init, self.at_hand, n_first, self.rng)
        if self.refine == "no" or self.n_clusters == 1:
            return self._iterate(centres)
        sample = self._sample()
        centres = self._refine(sample, centres)
        if self.at_hand is not self.rows and not self._is_local:  # iterations at hand cost no pass
            centres = run_lloyd(self.at_hand, centres, self.max_iter, self._tolerance / 10).centres
        best = self._iterate(centres)
        if self._is_local and sample is self.rows:  # it has split off any far rows itself
            return best
        for _ in range(_MOST_RETRIES):
            missed = self._missed(best, sample)
            if missed is None:
                break
            sample, centres = missed
            trial = self._iterate(self._refine(sample, centres))
            if not trial.error < best.error:
                break
            best = trial
        return best

    def _sample(self) -> Points:
        size, rows = max(_FEWEST_ROWS, _ROWS_PER_CLUSTER * self.n_clusters), self.at_hand
        is_large = len(rows) > (_SAMPLED_IF_LOCAL if self._is_local else _SAMPLED) * size
        return (
            draw_coreset(rows, size, self.rng)[1] if is_large and not isinstance(rows, SparsePoints) else rows
        )

    def _refine(self, sample: Points, centres: Matrix) -> Matrix:
        with progress_or_none(self.verbose, "Refining") as advance:
            if self._is_local:
                return settle(sample, centres, self.n_clusters, self.refine == "thorough", self.rng, advance)
            return breathe(sample, centres, self.rng, advance)

    @property
    def _tolerance(self) -> float:
        return self.tol * self.rows.variance if self.tol else 0.0

    def _iterate(self, start: Matrix) -> Fit:
        rows, is_quick = self.rows, self._is_local and self.refine == "quick"
        with progress_or_none(self.verbose, "Lloyd") as advance:
            if isinstance(rows, Points) and rows.is_plain and not is_quick:
                return self._measure(rows, run_lloyd(rows, start, self.max_iter, self._tolerance, advance))
            passes: Passes = (
                PassesInMemory(rows, start)
                if isinstance(rows, Points)
                else PassesOverChunks(rows, start, _N_FAR_ROWS)
            )
            least_gain, tolerance = (_GAIN_PER_TOL * self.tol, 0.0) if is_quick else (0.0, self._tolerance)
            solution = passes.iterate(self.max_iter, tolerance, least_gain, advance)
            return Fit(passes.error, solution, passes.far_rows)

    def _measure(self, rows: Points, solution: Solution) -> Fit:
        if self.refine == "no":
            return Fit(rows.errors(solution.centres, solution.labels), solution, None)
        error, distances = rows.measure(solution.centres, solution.labels)
        has_far_rows = distances.max() > FAR * error / rows.mass
        return Fit(error, solution, partial(FarRows.of, rows, distances) if has_far_rows else None)

    def _missed(self, fit: Fit, sample: Points) -> tuple[Points, Matrix] | None:
        """A sample with the rows that are far from every centre, and centres that serve them, or None."""
        if fit.far_rows is None:
            return None
        plain = partial(replace, scales=None)  # a sample's directions have length 1 already
        far = fit.far_rows(_N_FAR_ROWS)
        # One outlier's error would hide all the others.
        usual_error = max(fit.error - (far.weights * far.distances).sum(), 0)
        far = far.take(far.distances > FAR * usual_error / self.rows.mass)
        if not len(far.values):
            return None
        least_gain = cost_of_a_centre(plain(sample), fit.solution.centres) * (self.rows.mass / sample.mass)
        seeds = seeds_among(far, max(least_gain, LEAST_GAIN * usual_error), self.n_clusters // 2)
        if not len(seeds):
            return None
        if sample is not self.rows:
            sample = self._extended(sample, far, fit.solution.centres)
        centres = swap_in(plain(sample), fit.solution.centres, seeds)
        return sample, centres if sample.scales is None else as_directions(centres)

    def _extended(self, sample: Points, far: FarRows, centres: Matrix) -> Points:
        """With the far rows, and with a row on each centre that serves only rows outside the sample."""
        unseen = np.bincount(nearest_labels(sample.X, centres, sample.workers), minlength=len(centres)) == 0
        added = np.append(far.weights, np.ones(unseen.sum())) * (sample.mass / self.rows.mass)
        weights = np.append(np.ones(len(sample)) if sample.weights is None else sample.weights, added)
        X = np.concatenate([sample.X, far.values, centres[unseen]])
        return Points(
            X, weights / weights.max(), sample.workers, None if sample.scales is None else np.ones(len(X))
        )
