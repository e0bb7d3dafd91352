"""Catches lone probabilities that speak of the other class than the one assumed."""

import numpy as np
from numpy.typing import NDArray

from ccce.combine._statistics import LabelledProfiles

# The normal deviate beyond which lies a chance of 0.001: useless models are refused that seldom.
SIGNIFICANT = 3.0902
# The most rows show an AUC of 0.49, and the fewest one of 0.46. Between them, the sample's size is bounded.
MOST_ROWS, FEWEST_ROWS, SAMPLE_VALUES = 50_000, 2000, 1 << 18


def direction_rows(n_models: int) -> int:
    return max(FEWEST_ROWS, min(MOST_ROWS, SAMPLE_VALUES // n_models))


def check_direction(rows: LabelledProfiles, classes: NDArray, models: tuple[int, ...]) -> None:
    """Refuses if the mean of those models' supports for the second class ranks its rows significantly low."""
    supports = rows.with_nan[:, list(models), 1]
    scores, counted = np.einsum("nm->n", supports), rows.weights > 0
    if np.isnan(scores).any():
        n_answers = np.count_nonzero(~np.isnan(supports), axis=1)
        scores, counted = np.nansum(supports, axis=1) / np.maximum(n_answers, 1), counted & (n_answers > 0)
    auc, deviate = _rank_test(*(scores[counted & (rows.labels == label)] for label in (0, 1)))
    if deviate < -SIGNIFICANT:
        first, second = classes.tolist()
        raise ValueError(
            f"Outputs with one value a row were read as support for {second!r}, the larger label, but their "
            f"mean has an AUC of {auc:.2f} for it. If they are about {first!r}, pass pos_label={first!r} or "
            f"name each column after that class. If the reading was right, pass pos_label={second!r}."
        )


def _rank_test(negatives: NDArray, positives: NDArray) -> tuple[float, float]:
    """The AUC, and the normal deviate of Mann and Whitney's U with ties corrected for."""
    negatives, positives = np.sort(negatives), np.sort(positives)
    n_pairs, n_rows = len(negatives) * len(positives), len(negatives) + len(positives)
    if not n_pairs:
        return 0.5, 0.0
    wins = sum(int(np.searchsorted(negatives, positives, side).sum()) for side in ("left", "right")) / 2
    if wins >= n_pairs / 2:
        return wins / n_pairs, 0.0
    ties = np.unique(np.concatenate([negatives, positives]), return_counts=True)[1].astype(np.float64)
    variance = n_pairs / 12 * (n_rows + 1 - (ties**3 - ties).sum() / (n_rows * (n_rows - 1)))
    return wins / n_pairs, (wins + 0.5 - n_pairs / 2) / np.sqrt(variance)
