"""Chooses the few sets of models without which a combiner is fitted again.

A rule can work around any gap, but where it leans on a model, a fit without that model does better.
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.row_samples import spread_rows
from ccce.combine._statistics import LabelledProfiles, label_cells
from ccce.combine._training import TrainingSet

# The models that get a fallback, and the strongest ones, of which each pair gets one too. So there are at
# most 14 more fits, whatever the number of models.
MOST_MODELS, N_STRONGEST = 8, 4
# Where there are more models, one that seldom answers is not leant on, and its absence is well learned.
LEAST_ANSWERED_SHARE = 0.5
SAMPLE_VALUES, FEWEST_ROWS = 1 << 20, 256


def choose_fallbacks(data: TrainingSet) -> list[tuple[int, ...]]:
    """In the order in which a row should try them."""
    eligible = _eligible(data.answered / data.n_rows)
    if not eligible.any():
        return []
    return _choose(data.sample(max(FEWEST_ROWS, SAMPLE_VALUES // (data.n_models * data.n_classes))), eligible)


def choose_label_fallbacks(profiles: NDArray, matrix: NDArray, weights: NDArray) -> list[tuple[int, ...]]:
    """Likewise for several labels, where each row's each label is a case of two classes."""
    rows = np.flatnonzero(weights)
    rows = rows[spread_rows(len(rows), max(FEWEST_ROWS, SAMPLE_VALUES // profiles[0].size))]
    cells = label_cells(profiles[rows], matrix[rows], weights[rows])
    absent = np.isnan(cells.profiles[:, :, 1])
    cells = cells._replace(profiles=np.nan_to_num(cells.profiles), absent=absent)
    return _choose(cells, _eligible(1 - np.average(absent, axis=0, weights=cells.weights)))


def _eligible(answered_shares: NDArray) -> NDArray[np.bool_]:
    return answered_shares >= (LEAST_ANSWERED_SHARE if len(answered_shares) > MOST_MODELS else 0)


def _choose(rows: LabelledProfiles, eligible: NDArray[np.bool_]) -> list[tuple[int, ...]]:
    ranked = _rank_models(rows, eligible)
    pairs = [tuple(sorted(pair)) for pair in combinations(ranked[:N_STRONGEST], 2)]
    present = np.ones((1, len(eligible)), bool) if rows.absent is None else ~rows.absent
    return [
        models
        for models in pairs + [(model,) for model in ranked]
        if np.delete(present, models, axis=1).any()
    ]


def _rank_models(rows: LabelledProfiles, eligible: NDArray[np.bool_]) -> list[int]:
    """The strongest by their correlation with the labels, and then those that add most to the ones before."""
    n_rows, n_models, n_classes = rows.profiles.shape
    shares = rows.weights / rows.weights.sum()
    present = np.ones((n_rows, n_models)) if rows.absent is None else ~rows.absent
    means = np.einsum("n,nmc->mc", shares, rows.profiles)
    means /= np.maximum(np.einsum("n,nm->m", shares, present), 1e-300)[:, None]
    roots = np.sqrt(shares)[:, None]
    outputs = (rows.profiles - means) * (present * roots)[:, :, None]
    outputs = outputs.swapaxes(0, 1).reshape(n_models, -1)
    truth = ((rows.labels[:, None] == np.arange(n_classes)) * roots).ravel()

    def explained() -> NDArray:
        return np.einsum("mk,k->m", outputs, truth) ** 2 / (np.einsum("mk,mk->m", outputs, outputs) + 1e-9)

    ranked: list[int] = []
    waiting, merits = eligible.copy(), explained()
    while waiting.any() and len(ranked) < MOST_MODELS:
        merits = merits if len(ranked) < N_STRONGEST else explained()
        # Rounding keeps the choice the same when the weights' scale changes their last bit.
        model = int(np.where(waiting, merits.astype(np.float32), -1).argmax())
        ranked.append(model)
        waiting[model] = False
        direction = outputs[model] / np.sqrt(np.square(outputs[model]).sum() + 1e-9)
        outputs -= np.einsum("mk,k->m", outputs, direction)[:, None] * direction
    return ranked
