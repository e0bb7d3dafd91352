"""Finds the rows that share their noise. They form a *unit*, which votes leave out as a whole.

A row's neighbour in its unit would vouch for its label, and a new row has no such neighbour.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce import _kernels
from ccce._kernels.common.distinct_rows import distinct_rows
from ccce._utils.threads import Workers, row_blocks
from ccce.combine._statistics import LabelledProfiles, number_groups, sums_by_group

# Rows are in time order if each resembles the next by this correlation, and by so many standard errors.
LEAST_CORRELATION, LEAST_DEVIATE = 0.1, 4.0
# A run is this many times as long as the resemblance lasts, so few rows are near its ends. There are at least
# so many runs.
RUN_LENGTH, FEWEST_RUNS = 8, 8
SAMPLED_ROWS = 1024
# Rows may be near copies if their squared distance is below this share of the usual one among rows nearby.
NEAR = 0.2
# Where the average errs on one of two near copies, they have the same label. Two independent rows have it in
# this share of such cases only if the average errs there four times in five.
LEAST_AGREEMENT, LEAST_EVIDENCE = 0.7, 4.0
# Copies may lie this many times as far apart, in squared distance, as the test still shows them.
MARGIN = 8
MOST_JOINED_SHARE = 0.05  # of all rows, in a unit that links have made
N_ORDERINGS, N_CUTS, BUCKETS_PER_TASK = 6, 24, 64


def _neighbours() -> Any:
    return _kernels.compiled("neighbours", "f32", _kernels.variant)


def find_units(
    points: NDArray, rows: LabelledProfiles, rng: np.random.Generator, workers: Workers
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Each row's group, run in time or set of copies; and those joined with near copies, numbered from 0."""
    n_rows = len(points)
    original, common = _copies(points, rows)
    if rows.groups is not None:
        units = number_groups(rows.groups)[1]
    elif run_length := _run_length(points, rows):
        units = np.arange(n_rows) // run_length
    else:
        units = original
    units, is_original = units.astype(np.int32), original == np.arange(n_rows)
    copies = np.column_stack([original, np.arange(n_rows)])[~is_original]
    near = _near_copies(points, np.flatnonzero(is_original & ~common), rows, rng, workers)
    links = np.concatenate([copies, near], dtype=np.int32)
    groups = units.copy()
    _neighbours().join(units, links, max(2, int(MOST_JOINED_SHARE * n_rows)))
    return groups, (np.cumsum(np.bincount(units) > 0, dtype=np.int32) - 1)[units]


def _copies(points: NDArray, rows: LabelledProfiles) -> tuple[NDArray, NDArray[np.bool_]]:
    """The first row of which each is a copy, and whether it is a common output.

    A common output is no copied row: new rows will have it too. It shows in having several labels, or in
    being frequent and made of outputs that other profiles share.
    """
    (n_rows, n_models, n_classes), labels = rows.profiles.shape, rows.labels
    first, group = distinct_rows(points.view(np.int32))
    common = np.bincount(group) >= max(8, n_rows / 200)
    for model in range(n_models):
        if common.any():
            outputs = np.ascontiguousarray(points[first, model * n_classes : (model + 1) * n_classes])
            output = distinct_rows(outputs.view(np.int32))[1]
            common &= np.bincount(output)[output] > 1
    common[group[labels != labels[first][group]]] = True
    return np.where(common[group], np.arange(n_rows), first[group]), common[group]


def _run_length(points: NDArray, rows: LabelledProfiles) -> int:
    """The length of runs that hardly resemble each other, or 0 if the rows' order means nothing."""
    n_rows, n_classes = len(points), rows.profiles.shape[2]
    longest = n_rows // FEWEST_RUNS
    if longest < 2:
        return 0
    # Without the class means, rows that are merely sorted by label do not resemble each other.
    sizes = np.bincount(rows.labels, minlength=n_classes)
    means = sums_by_group(points, rows.labels, np.ones(n_rows), n_classes) / np.maximum(sizes, 1)[:, None]
    means = means.astype(np.float32)

    def resembles(lag: int) -> bool:
        first = np.unique(np.linspace(0, n_rows - lag - 1, SAMPLED_ROWS).astype(np.intp))
        a, b = (points[at] - means[rows.labels[at]] for at in (first, first + lag))
        products = np.einsum("nk,nk->n", a, b).astype(np.float64)
        least = LEAST_CORRELATION * np.einsum("nk,nk->n", a, a).sum(dtype=np.float64)
        return products.sum() > max(least, LEAST_DEVIATE * np.sqrt(np.square(products).sum()))

    lag = 1
    while RUN_LENGTH * lag // 2 < longest and resembles(lag):
        lag *= 2
    return 0 if lag == 1 else min(RUN_LENGTH * lag, longest)


def _near_copies(
    points: NDArray, candidates: NDArray, rows: LabelledProfiles, rng: np.random.Generator, workers: Workers
) -> NDArray:
    """Pairs of rows, nearest first. The first ordering shows if there are any; the others find more."""
    none = np.empty((0, 2), np.int32)
    if len(candidates) < 2:
        return none
    pairs, lengths = _near_pairs(points, candidates, rng, workers)
    # Near rows that the average gets right would share their label anyway, so only the others tell.
    errs = np.einsum("nmc->nc", rows.profiles).argmax(axis=1) != rows.labels
    telling = np.flatnonzero(errs[pairs[:, 0]] | errs[pairs[:, 1]])
    telling = telling[np.argsort(lengths[telling], kind="stable")]
    evidence = np.cumsum(np.equal(*rows.labels[pairs[telling].T]) - LEAST_AGREEMENT)
    if evidence.max(initial=0) < LEAST_EVIDENCE:
        return none
    reach = MARGIN * lengths[telling[evidence.argmax()]]
    more = [_near_pairs(points, candidates, rng, workers) for _ in range(N_ORDERINGS - 1)]
    pairs, lengths = map(np.concatenate, zip((pairs, lengths), *more, strict=True))
    kept = np.flatnonzero((lengths <= reach) & np.equal(*rows.labels[pairs.T]))
    return pairs[kept[np.argsort(lengths[kept], kind="stable")]]


def _near_pairs(
    points: NDArray, candidates: NDArray, rng: np.random.Generator, workers: Workers
) -> tuple[NDArray, NDArray]:
    """Near pairs and their lengths, in an ordering by random cuts, which keeps most pairs close."""
    some = points[candidates[:: 1 + len(candidates) // SAMPLED_ROWS]]
    spreads = some.var(axis=0).astype(np.float64) + 1e-30
    features = rng.choice(len(spreads), N_CUTS, p=spreads / spreads.sum())
    # Halfway between two rows' values, a cut seldom parts the copies of either.
    cuts = some[rng.integers(len(some), size=(2, N_CUTS)), features].mean(axis=0)
    codes = np.packbits(points.take(features, axis=1) > cuts).reshape(len(points), -1)[candidates]
    ordered = candidates[np.lexsort(codes.T[::-1])].astype(np.int32)
    partners, lengths = np.empty_like(ordered), np.empty(len(ordered), np.float32)
    kernel = _neighbours()
    workers.map(
        lambda block: kernel.span(points, ordered[block], partners[block], lengths[block]),
        row_blocks(len(ordered), BUCKETS_PER_TASK * kernel.bucket_rows),
    )
    near = lengths < NEAR
    return np.column_stack([ordered[near], partners[near]]), lengths[near]


def design_effect(errors: NDArray, rows: LabelledProfiles, units: NDArray) -> float:
    """How many rows say as much as one independent row, from how alike the errors within units are."""
    n_units, n_classes = units.max() + 1, errors.shape[1]
    if n_units == len(units):
        return 1.0
    # Errors of one label are alike even in independent rows.
    sizes = np.maximum(np.bincount(rows.labels, rows.weights, n_classes), 1e-300)[:, None]
    errors = errors - (sums_by_group(errors, rows.labels, rows.weights, n_classes) / sizes)[rows.labels]
    alone = np.einsum("n,nc,nc->n", rows.weights**2, errors, errors) + 1e-30
    together = np.square(sums_by_group(errors, units, rows.weights, n_units)).sum()
    # Tiny errors add up in a large group of easy rows, which takes nothing from what the hard rows teach.
    usual_size = np.quantile(np.bincount(units)[units], 0.5, weights=alone, method="inverted_cdf")
    return float(np.clip(together / alone.sum(), 1, usual_size))
