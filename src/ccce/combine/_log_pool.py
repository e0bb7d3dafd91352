"""The logarithmic opinion pool."""

import numpy as np
from numpy.typing import NDArray

from ccce.combine._base import ExplainedCombiner
from ccce.combine._softmax import SoftmaxRegression, pool_sample, ridge_strength
from ccce.combine._training import TrainingSet
from ccce.serving._pool_sources import floored_logs
from ccce.serving._record import Rule, make_rule


class LogPool(ExplainedCombiner):
    """softmax(bias + Σ_i w_i log p_i), with one weight w_i ≥ 0 for each model and a bias for each class.

    It is monotone: more support for a class from any model never lowers that class's probability. The fit
    minimises the log loss, with a ridge towards the geometric mean. Inputs are floored at 1e-7, large
    inputs are sampled, and supports equal probabilities.

    Parameters
    ----------
    {shared parameters}

    Attributes
    ----------
    weights_ : ndarray of shape (n_models,)
    bias_ : ndarray of shape (n_classes,)
    """

    def _fit(self, data: TrainingSet) -> Rule:
        n_models, seen = data.n_models, np.flatnonzero(data.class_rows)
        rows = pool_sample(data, 2 * n_models * data.n_classes, seed=0)

        def inputs(block: slice) -> tuple[NDArray, NDArray]:
            logs = floored_logs(rows.profiles[block][:, :, seen])
            return logs.transpose(0, 2, 1), np.ones((len(logs), 1))

        # Classes without a row stay out of the fit, which would only learn to rule them out.
        regression = SoftmaxRegression(inputs, np.searchsorted(seen, rows.labels), rows.weights, data.workers)
        sizes = [n_models, len(seen)]
        parameters = regression.fit(
            centre=np.repeat([1 / n_models, 0], sizes),
            ridge=ridge_strength(data) * np.repeat([n_models, 1.0], sizes),
            lowest=np.repeat([0, -np.inf], sizes),
        )
        self.weights_, self.bias_ = parameters[:n_models], np.zeros(data.n_classes)
        self.bias_[seen] = parameters[n_models:]
        return make_rule("log", weights=self.weights_, bias=self.bias_)
