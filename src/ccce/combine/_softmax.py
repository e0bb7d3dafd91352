"""Fits the ridge-regularised softmax regressions behind pools and temperatures."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize

from ccce._kernels.combine import softmax_loss
from ccce._utils.blas import serial_blas
from ccce._utils.buffers import aligned_zeros, in_lanes
from ccce._utils.threads import Workers, row_blocks

BLOCK_VALUES = 1 << 20


def minimise(
    loss_and_gradient: Callable[[NDArray], tuple[float, NDArray]],
    centre: NDArray,
    ridge: NDArray,
    curvature: NDArray,
    lowest: NDArray | None,
    tolerance: float,
    start: NDArray | None = None,
) -> NDArray[np.float64]:
    """The θ ≥ lowest of least loss plus ½ ridge (θ − centre)². `curvature` is the loss's, roughly."""
    scale = 1 / np.sqrt(ridge + curvature)

    def objective(steps: NDArray) -> tuple[float, NDArray]:
        change = steps * scale
        loss, gradient = loss_and_gradient(centre + change)
        return loss + (ridge * change**2).sum() / 2, (gradient + ridge * change) * scale

    first = np.zeros(len(centre)) if start is None else (start - centre) / scale
    bounds = None if lowest is None else Bounds((lowest - centre) / scale, np.inf)
    options = {"maxiter": 200, "ftol": tolerance, "gtol": 1e-7}
    with serial_blas():  # L-BFGS-B's tiny solves wake OpenBLAS's threads, which then spin
        steps = minimize(objective, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return np.maximum(centre + steps * scale, -np.inf if lowest is None else lowest)


class Tiles(NamedTuple):
    terms: NDArray
    features: NDArray
    labels: NDArray
    weights: NDArray


class SoftmaxRegression:
    """logit_j = Σ_k shared_k · terms_jk + Σ_f matrix_jf · features_f, on rows that are held in tiles.

    `inputs` gives a block of rows' terms, as (n_rows, n_classes, n_terms), and their features.
    """

    def __init__(
        self,
        inputs: Callable[[slice], tuple[NDArray, NDArray]],
        labels: NDArray,
        weights: NDArray,
        workers: Workers,
    ) -> None:
        terms, features = inputs(slice(0, 1))
        self.dtype, self._workers = terms.dtype, workers
        self.n_classes = terms.shape[1]
        self._tile_rows = softmax_loss.tile_rows(np.zeros(1, self.dtype))

        def tile(rows: slice) -> Tiles:
            columns = (*inputs(rows), labels[rows], weights[rows])
            return Tiles(*(in_lanes(column, self._tile_rows, self.dtype) for column in columns))

        block_rows = 64 * max(1, BLOCK_VALUES // (64 * (terms.size + features.size)))
        self._blocks = workers.map(tile, row_blocks(len(labels), block_rows))

    def loss_and_gradient(self, parameters: NDArray) -> tuple[float, NDArray]:
        typed = parameters.astype(self.dtype)

        def evaluate(tiles: Tiles) -> tuple[float, NDArray]:
            work = aligned_zeros(((len(typed) + self.n_classes) * self._tile_rows,), self.dtype)
            gradient = np.empty(len(typed))
            return softmax_loss.loss_and_gradient(*tiles, typed, work, gradient), gradient

        losses, gradients = zip(*self._workers.map(evaluate, self._blocks), strict=True)
        return sum(losses), np.sum(gradients, axis=0)

    def fit(
        self, centre: NDArray, ridge: NDArray, *, lowest: NDArray, tolerance: float = 1e-12
    ) -> NDArray[np.float64]:
        """Minimises the summed log loss plus ½ ridge (θ − centre)², for θ = [shared, matrix] ≥ lowest."""
        return minimise(self.loss_and_gradient, centre, ridge, self._curvature(), lowest, tolerance)

    def _curvature(self) -> NDArray[np.float64]:
        """The loss's rough curvature in each parameter, which evens out L-BFGS's first steps."""
        terms, features, _, weights = (column[:16] for column in self._blocks[0])
        rows_for_each = sum(tiles.weights.sum() for tiles in self._blocks) / weights.sum()
        shared = np.einsum("tr,tkr->k", weights, terms.var(axis=1))
        matrix = np.einsum("tr,tfr->f", weights, features**2) / self.n_classes
        return (
            0.2 * rows_for_each * np.concatenate([shared, np.tile(matrix, self.n_classes)]).astype(np.float64)
        )
