"""Caruana's greedy ensemble selection."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce._kernels.combine import bag_loss, statistics
from ccce._utils.buffers import aligned_zeros, in_lanes
from ccce._utils.checks import check_choice, check_integer
from ccce._utils.threads import Workers, row_blocks
from ccce.combine._base import Combiner
from ccce.combine._statistics import LabelledProfiles, correct_votes
from ccce.combine._training import TrainingSet
from ccce.serving._record import LOG_FLOOR, Rule, make_rule

SAMPLE_VALUES = 1 << 23


class GreedySelection(Combiner):
    """A weighted mean, whose bag of models grows by the model that lowers the loss most.

    Models may be picked again, and the shortest bag with the lowest loss is kept. Losses are compared to
    six decimals; ties go to a model already in the bag, then to the first. Large inputs are sampled.

    Parameters
    ----------
    n_rounds : int, default=25
    loss : {"log_loss", "error"}, default="log_loss"
    {shared parameters}

    Attributes
    ----------
    weights_ : ndarray of shape (n_models,)
        Each model's share of the bag.
    {shared attributes}

    References
    ----------
    R. Caruana, A. Niculescu-Mizil, G. Crew and A. Ksikes, "Ensemble Selection from Libraries of Models", ICML
    2004.

    Examples
    --------
    >>> import ccce
    >>> outputs = {"net": [0.9, 0.8, 0.3, 0.1], "boost": [0.6, 0.4, 0.7, 0.2]}
    >>> y = ["spam", "spam", "ham", "ham"]
    >>> ccce.GreedySelection().fit(outputs, y).weights_
    array([1., 0.])
    """

    def __init__(
        self,
        n_rounds: int = 25,
        *,
        loss: str = "log_loss",
        kind: Any = "proba",
        pos_label: Any = None,
        classes: ArrayLike | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
    ):
        super().__init__(kind=kind, pos_label=pos_label, classes=classes, missing=missing, n_jobs=n_jobs)
        self.n_rounds = n_rounds
        self.loss = loss

    def _fit(self, data: TrainingSet) -> Rule:
        n_rounds = check_integer("n_rounds", self.n_rounds)
        kind = _LogLoss if check_choice("loss", self.loss, ("log_loss", "error")) == "log_loss" else _Error
        loss = kind(data.sample(max(10_000, SAMPLE_VALUES // (data.n_models * data.n_classes))), data.workers)
        counts, best_counts, best_loss = np.zeros(data.n_models), np.ones(data.n_models), np.inf
        bag, decimals = np.zeros_like(loss.outputs[0]), 15
        for size in range(n_rounds):
            losses = loss.with_each_model(bag).round(decimals)
            if size == 0 and losses.min() > 1e-4:
                decimals, losses = 6, losses.round(6)
            pick = np.lexsort((counts == 0, losses))[0]
            counts[pick] += 1
            bag += loss.outputs[pick]
            if losses[pick] < best_loss:
                best_counts, best_loss = counts.copy(), losses[pick]
        self.weights_ = best_counts / best_counts.sum()
        return make_rule("sum", weights=self.weights_)


class _LogLoss:
    """Needs only each model's support for the true class, and the sum of its supports."""

    def __init__(self, rows: LabelledProfiles, workers: Workers) -> None:
        n_rows, n_models, _ = rows.profiles.shape
        size = bag_loss.tile_rows(rows.weights)
        self.weights = in_lanes(rows.weights, size)
        self.outputs = aligned_zeros((n_models, len(self.weights), 2, size), np.float64)
        self.outputs[:, -1] = 1  # rows past the end have no loss
        statistics.own_and_total(rows.profiles, rows.labels, self.outputs)
        if (rows.weights == 1).all():
            self.weights = self.weights[:, :0]
        self.total_weight, self.workers = rows.weights.sum(), workers
        self.blocks = row_blocks(n_models, (1 << 18) // n_rows)

    def with_each_model(self, bag: NDArray) -> NDArray:
        losses = np.empty(len(self.outputs))
        self.workers.map(
            lambda models: bag_loss.log_losses(
                self.outputs[models], bag, self.weights, LOG_FLOOR, losses[models]
            ),
            self.blocks,
        )
        return losses / self.total_weight


class _Error:
    def __init__(self, rows: LabelledProfiles, workers: Workers) -> None:
        self.outputs = np.ascontiguousarray(rows.profiles.transpose(1, 0, 2), np.float64)
        self.rows, self.workers = rows._replace(weights=rows.weights / rows.weights.sum()), workers

    def with_each_model(self, bag: NDArray) -> NDArray:
        def error(model: int) -> float:
            return 1 - correct_votes(self.rows._replace(profiles=(bag + self.outputs[model])[:, None]))[0]

        return np.array(self.workers.map(error, range(len(self.outputs))))
