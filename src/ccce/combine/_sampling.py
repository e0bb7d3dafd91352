"""Stratified samples whose weights stand for all rows."""

import numpy as np
from numpy.typing import NDArray


def sampling_rates(class_rows: NDArray, class_weights: NDArray, size: int) -> NDArray[np.float32]:
    """Each class's chance for a unit of weight, such that about `size` rows are kept.

    Half of the sample is shared out by weight and half evenly, so rare classes keep their rows. What a class
    cannot fill goes to the others.
    """
    shares = class_weights / class_weights.sum() + 1 / np.count_nonzero(class_rows)
    quota = np.zeros(len(shares))
    for _ in range(8):
        if (unfilled := shares * (quota < class_rows)).any():
            quota = np.minimum(quota + max(0, size - quota.sum()) * unfilled / unfilled.sum(), class_rows)
    # With an expected 16 rows, a class is all but certain to keep one.
    quota = np.maximum(quota, 16)
    rates = np.divide(quota, class_weights, out=np.full(len(shares), 1e30), where=quota < class_rows)
    # Rounding keeps the draw the same when the weights' scale changes their last bit.
    return np.minimum(rates, 1e30).astype(np.float32)


def draw(
    labels: NDArray, weights: NDArray, rates: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """The rows kept, and their weights divided by their chances."""
    chances = np.minimum(1, weights * rates[labels])
    kept = np.flatnonzero(rng.random(len(chances)) < chances)
    return kept, weights[kept] / chances[kept]
