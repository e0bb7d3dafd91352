"""Counts of what the models' outputs and the fused answer look like: in a fit, and in a later batch.

A summary has `usual`, each model's mean supports, and `counts`, with the fused answer after the models. Where
the fit had weights there are two sets of counts, with and without them. Weights may undo a sampling or may
only stress some rows, and so either set may be what new rows look like.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ccce import _kernels
from ccce._inputs.values import ROUNDING, check_values
from ccce.serving._record import CONFIDENCE_EDGES, FIRST_LEAN, Record, count_bins

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ccce._kernels.serving.deciding import Decider

# So many rows show an effect of 0.2, the least that counts, with room to spare. Wide profiles get fewer.
MOST_ROWS, FEWEST_ROWS, MOST_VALUES = 4096, 512, 1 << 22
# Each class's mean support counts so many more rows of it, so that no class is unheard of.
PRIOR_ROWS = 2

_tallies = _kernels.Kernel("tallies")
_EDGES = {np.dtype(dtype): CONFIDENCE_EDGES.astype(dtype) for dtype in (np.float32, np.float64)}


def summary_rows(n_models: int, n_classes: int) -> int:
    return max(FEWEST_ROWS, min(MOST_ROWS, MOST_VALUES // (n_models * n_classes)))


def summarise(
    record: Record, decider: Decider, profiles: NDArray, answers: NDArray, weights: NDArray | None
) -> dict[str, NDArray]:
    usual = np.concatenate([_usual(profiles), _usual(answers[:, None])])
    counts = [
        np.concatenate(
            [count_models(record, usual, profiles, own), count_answers(decider, usual, answers, own)]
        )
        for own in _weightings(weights)
    ]
    return {"usual": usual, "counts": np.array(counts, np.float32)}


def with_answers(
    summary: dict[str, NDArray], decider: Decider, answers: NDArray, weights: NDArray | None
) -> dict[str, NDArray]:
    """The summary with other fused answers, or other decisions on them."""
    counts, weightings = summary["counts"].copy(), _weightings(weights)
    for own, row_weights in zip(counts, (weightings[0], weightings[-1]), strict=False):
        own[-1:] = count_answers(decider, summary["usual"], answers, row_weights)
    return summary | {"counts": counts}


def _weightings(weights: NDArray | None) -> list[NDArray | None]:
    """Each sums to the number of unweighted rows that would be as informative, after Kish."""
    if weights is None or not weights.any():
        return [None]
    counted, weights = 1.0 * (weights > 0), weights / weights.max()
    if (weights == counted).all():
        return [counted]
    return [counted, weights * weights.sum() / np.square(weights).sum()]


def _usual(profiles: NDArray) -> NDArray[np.float32]:
    sums, counts = profiles.sum(axis=0, dtype=np.float64), len(profiles)
    if np.isnan(sums).any():
        sums, counts = np.nansum(profiles, axis=0, dtype=np.float64), (~np.isnan(profiles)).sum(axis=0)
    return np.clip((sums + PRIOR_ROWS) / (counts + PRIOR_ROWS * sums.shape[1]), 0, 1).astype(np.float32)


def _count(profiles: NDArray, usual: NDArray, weights: NDArray | None) -> tuple[NDArray, bool]:
    counts = np.zeros((len(usual), count_bins(usual.shape[1])))
    scales = np.divide(1, usual, dtype=profiles.dtype)
    return counts, _tallies.tally(profiles, scales, weights, _EDGES[profiles.dtype], ROUNDING, counts)


def count_models(
    record: Record, usual: NDArray, profiles: NDArray, weights: NDArray | None = None
) -> NDArray:
    given = profiles
    if record.reading.multilabel and np.isnan(profiles.sum()):  # a model that lacks some labels is present
        gaps = np.isnan(profiles)
        profiles = np.where(gaps & ~gaps.all(axis=2, keepdims=True), 0, profiles)
    counts, in_range = _count(profiles, usual[:-1], weights)
    if not in_range:
        check_values(given, record.model_names, record.n_models)
    return counts


def count_answers(
    decider: Decider, usual: NDArray, answers: NDArray, weights: NDArray | None = None
) -> NDArray:
    """Its last table holds decisions and deferrals, where a model's holds its agreement.

    It has no confidences, since a combiner is surer of its own training rows than of new ones.
    """
    counts, _ = _count(answers[:, None], usual[-1:], weights)
    n_groups = (counts.shape[1] - FIRST_LEAN) // 3
    codes, deferred = decider.decide(answers)
    groups = codes % n_groups if codes.ndim == 1 else np.minimum(codes.sum(axis=1), n_groups - 1)
    counts[0, :FIRST_LEAN] = 0
    counts[0, FIRST_LEAN + n_groups :] = np.bincount(2 * groups + deferred, weights, 2 * n_groups)
    return counts


def compare_counts(old: NDArray, new: NDArray) -> NDArray:
    """For each model and table, the squared effect and the p-value, against the fit's nearer counts."""
    tests = [_tallies.compare(own.astype(np.float64), new) for own in old]
    return tests[0] if len(tests) == 1 else min(tests, key=lambda test: test[:, :, 0].sum())
