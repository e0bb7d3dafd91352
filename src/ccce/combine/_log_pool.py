"""The logarithmic opinion pool."""

import numpy as np
from numpy.typing import NDArray

from ccce.combine._base import ExplainedCombiner
from ccce.combine._pool import (
    Biases,
    answers_per_row,
    lower_unseen_classes,
    pool_sample,
    ridge_strength,
    teaching_rows,
)
from ccce.combine._softmax import SoftmaxRegression
from ccce.combine._training import TrainingSet
from ccce.serving._pool_sources import floored_logs
from ccce.serving._record import Rule, make_rule


class LogPool(ExplainedCombiner):
    """softmax(bias + Σ_i w_i log p_i), with one weight w_i ≥ 0 for each model and a bias for each class.

    It is monotone: more support for a class from any model never lowers that class's probability. The fit
    minimises the log loss, with a ridge towards the geometric mean. Inputs are floored at 1e-7, large
    inputs are sampled, and supports equal probabilities. An absent model says only the class shares, and what
    its absence showed of the label.

    Parameters
    ----------
    {shared parameters}

    Attributes
    ----------
    weights_ : ndarray of shape (n_models,)
    bias_ : ndarray of shape (n_classes,)
    {shared attributes}

    References
    ----------
    C. Genest and J. Zidek, "Combining Probability Distributions: A Critique and an Annotated Bibliography",
    Statistical Science 1(1), 1986.

    Examples
    --------
    >>> import ccce
    >>> outputs = {"net": [0.9, 0.8, 0.3, 0.1], "boost": [0.6, 0.4, 0.7, 0.2]}
    >>> y = ["spam", "spam", "ham", "ham"]
    >>> ccce.LogPool().fit(outputs, y).predict({"net": [0.7], "boost": [0.5]}).tolist()
    ['spam']
    """

    _learns_every_class = True

    def _fit(self, data: TrainingSet) -> Rule:
        n_models, n_answers = data.n_models, answers_per_row(data)
        rows = pool_sample(data, 2 * n_models * data.n_classes, seed=0)
        ridge = ridge_strength(teaching_rows(data))
        biases = Biases(data, rows, ridge)
        # Scaled so that a crowd's many absent models do not add the class shares over and over.
        usual = np.log((data.class_weights + 1) / (data.n_rows + data.n_classes)) * n_answers / n_models

        def inputs(block: slice) -> tuple[NDArray, NDArray]:
            logs = floored_logs(rows.profiles[block])
            if rows.absent is not None:
                logs = np.where(rows.absent[block, :, None], usual, logs)
            return logs[:, :, biases.columns].transpose(0, 2, 1), biases.features(block)

        sizes = [n_models, biases.ridge.size]
        parameters = SoftmaxRegression(inputs, biases.labels, rows.weights, data.workers).fit(
            centre=np.repeat([1 / n_answers, 0], sizes),
            ridge=np.append(np.full(n_models, ridge * n_answers), biases.ridge),
            lowest=np.repeat([0, -np.inf], sizes),
        )
        arrays = biases.arrays(parameters[n_models:].reshape(biases.ridge.shape))
        self.weights_ = parameters[:n_models]
        if data.allows_gaps:
            arrays["absence"] = arrays.get("absence", 0) + self.weights_[:, None] * usual
        rule = lower_unseen_classes(make_rule("log", weights=self.weights_, **arrays), data, rows)
        self.bias_ = rule.arrays["bias"].copy()
        return rule
