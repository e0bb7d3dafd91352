"""Fuzzy integrals over a Sugeno λ-measure."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq

from ccce._utils.checks import check_choice, check_number
from ccce.combine._base import Combiner, per_model
from ccce.combine._statistics import correct_votes
from ccce.combine._training import TrainingSet
from ccce.serving._record import Rule, make_rule


class FuzzyIntegral(Combiner):
    """Integrates each class's sorted supports over a measure of how much each set of models is worth.

    With supports h sorted downwards and G_t the λ-measure of the first t models, the Sugeno integral is
    max_t min(h_t, G_t) and the Choquet integral is Σ_t h_t (G_t − G_{t−1}). Probabilities are the
    integrals over their sum.

    Parameters
    ----------
    integral : {"sugeno", "choquet"}, default="sugeno"
    densities : array-like or mapping from model name, optional
        Each model's worth alone, in [0, 1], used as given. By default, from the models' accuracies.
    density_sum : float or None, default=0.5
        The accuracies are scaled down to this sum. None keeps them raw, which drives λ to −1 and both
        integrals towards the max rule as models are added.
    {shared parameters}

    Attributes
    ----------
    densities_ : ndarray of shape (n_models,)
    lambda_ : float
        The root of 1 + λ = Π (1 + λ g_i) other than 0, or 0 where the densities sum to 1.
    {shared attributes}

    References
    ----------
    S.-B. Cho and J. Kim, "Combining Multiple Neural Networks by Fuzzy Integral for Robust Classification",
    IEEE Transactions on Systems, Man, and Cybernetics 25(2), 1995.

    Examples
    --------
    >>> import ccce
    >>> outputs = {"net": [0.9, 0.8, 0.3, 0.1], "boost": [0.6, 0.4, 0.7, 0.2]}
    >>> y = ["spam", "spam", "ham", "ham"]
    >>> ccce.FuzzyIntegral("choquet").fit(outputs, y).densities_.round(2)
    array([0.33, 0.17])
    """

    def __init__(
        self,
        integral: str = "sugeno",
        *,
        densities: Any = None,
        density_sum: float | None = 0.5,
        kind: Any = "proba",
        pos_label: Any = None,
        classes: ArrayLike | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
    ):
        super().__init__(kind=kind, pos_label=pos_label, classes=classes, missing=missing, n_jobs=n_jobs)
        self.integral = integral
        self.densities = densities
        self.density_sum = density_sum

    def _fit(self, data: TrainingSet) -> Rule:
        integral = check_choice("integral", self.integral, ("sugeno", "choquet"))
        if self.densities is not None:
            densities = per_model(self.densities, data, "densities")
            if densities.max() > 1:
                raise ValueError(f"densities must lie in [0, 1], got {densities.max()}.")
        else:
            densities = np.clip(data.total(correct_votes) / np.maximum(data.answered, 1e-6), 1e-6, 1)
            if self.density_sum is not None:
                densities *= min(1, check_number("density_sum", self.density_sum, 1e-3) / densities.sum())
        if np.count_nonzero(densities) == 1:  # no λ lifts one density to a measure of 1
            densities = np.sign(densities)
        self.densities_, self.lambda_ = densities, interaction(densities)
        return make_rule(integral, weights=densities, interaction=self.lambda_)


def interaction(densities: NDArray[np.float64]) -> float:
    def excess(value: float) -> float:
        """log Π(1 + λg) − log(1 + λ), divided by λ to remove the root at 0."""
        return (np.log1p(value * densities).sum() - np.log1p(value)) / value if value else densities.sum() - 1

    if abs(excess(0)) < 1e-12:
        return 0.0
    # The bracket's ends stand in for a root that float64 cannot tell from −1, or that is absurdly large.
    far = -1 + 1e-15 if excess(0) > 0 else 1e15
    return far if excess(far) * excess(0) >= 0 else float(brentq(excess, 0, far, xtol=1e-15, maxiter=500))
