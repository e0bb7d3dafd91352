"""Fits MultiLabelPool's rule: a logistic regression for each label, tied together by shared weights."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from ccce._utils.blas import serial_blas
from ccce._utils.threads import Workers, row_blocks
from ccce.combine._softmax import minimise
from ccce.serving._pool_sources import label_terms
from ccce.serving._record import Rule, make_rule

# Ridges, in rows' worth of evidence, on a logit and on a support or a gap: for the weights that all labels
# share, and for a label's own part. They were chosen on the sets of benchmarks/combine/multilabel.py.
SHARED_RIDGES, OWN_RIDGES = (10.0, 3.0), (20.0, 5.0)
# The ridge on each axis of the context starts here, and is then learned from all labels' weights on it. The
# start counts as so many labels.
CONTEXT_RIDGE, START_LABELS, RIDGE_ROUNDS = 0.5, 0.1, 10
SHARED_BIAS_RIDGE, OWN_BIAS_RIDGE = 0.01, 0.3  # enough to keep a label without positive rows finite
# A label sees the others through at most so many principal axes, found on so many rows.
MOST_CONTEXT, AXIS_ROWS = 64, 4096
MOST_EXACT_LABELS = 512  # past this, a full eigendecomposition takes longer than the fit
TOLERANCES = 3e-5, 1e-6  # of the loss, for a step of the fits before and after the ridges are learned
BLOCK_VALUES = 1 << 19


class _Block(NamedTuple):
    terms: NDArray[np.float32]  # (n_labels, n_terms, n_rows)
    context: NDArray[np.float32]  # (n_context, n_rows)
    signs: NDArray[np.float32]  # (n_labels, n_rows): 1 for a label that the row lacks, and else -1
    weights: NDArray[np.float32]

    def logits(self, weights: NDArray, matrix: NDArray) -> NDArray:
        return (weights[:, None] @ self.terms)[:, 0] + matrix @ self.context

    def curvatures(self, weights: NDArray, matrix: NDArray) -> tuple[NDArray, NDArray]:
        variances = self.weights / (2 + 2 * np.cosh(np.clip(self.logits(weights, matrix), -20, 20)))
        return (self.terms**2 @ variances[:, :, None])[:, :, 0], variances @ self.context.T**2

    def loss_and_gradient(self, weights: NDArray, matrix: NDArray) -> tuple[float, NDArray, NDArray]:
        margins = self.logits(weights, matrix) * self.signs
        lesser = np.exp(-np.minimum(np.abs(margins), 40))  # the clamp avoids slow subnormal numbers
        softplus = np.log1p(lesser) + np.maximum(margins, 0)
        errors = np.exp(np.maximum(margins, -40) - softplus) * self.signs * self.weights
        loss = (softplus @ self.weights).sum(dtype=np.float64)
        return loss, (self.terms @ errors[:, :, None])[:, :, 0], errors @ self.context.T


def fit_label_rule(profiles: NDArray, matrix: NDArray, weights: NDArray, workers: Workers) -> Rule:
    """`profiles` are float32, with NaN for gaps."""
    gaps = np.isnan(profiles)
    usable = (weights > 0) & ~gaps.all(axis=(1, 2))
    if not usable.any():
        raise ValueError("No row can be fitted on: sample_weight is all zero, or no row has any model.")
    if not usable.all():
        profiles, matrix, weights, gaps = profiles[usable], matrix[usable], weights[usable], gaps[usable]
    (n_rows, n_models, n_labels), gapped = profiles.shape, np.flatnonzero(gaps.any(axis=(0, 2)))
    weights = (weights / weights.mean()).astype(np.float32)
    prior = ((np.einsum("n,nl->l", weights, matrix, dtype=np.float64) + 0.5) / (n_rows + 1)).astype(
        np.float32
    )
    sizes = [n_models + 1, n_models + len(gapped), 1]  # logits; supports and gaps; the bias

    def build(rows: slice) -> _Block:
        supports, logits = label_terms(profiles[rows], prior)
        parts = [logits, supports[:, :-1], gaps[rows][:, gapped], np.ones_like(logits[:, :1])]
        terms = np.ascontiguousarray(np.concatenate(parts, axis=1, dtype=np.float32).T)
        roots = np.sqrt(supports[:, -1]).T
        signs = np.ascontiguousarray(1 - 2 * matrix[rows].T, np.float32)
        return _Block(terms, axes.T @ roots, signs, weights[rows])

    with serial_blas():
        axes = _principal_axes(profiles, prior)
        blocks = workers.map(build, row_blocks(n_rows, max(64, BLOCK_VALUES // (sum(sizes) * n_labels))))
        label_weights, context_weights = _regress(blocks, sizes, prior, workers)
    logit_weights, support_weights, gap_weights, (bias,) = np.split(
        label_weights.T, np.cumsum([n_models + 1, n_models, len(gapped)])
    )
    optional: dict[str, Any] = {"axes": axes}
    if axes.shape[1] * 2 >= n_labels:  # one matrix is then smaller than its two factors
        optional, context_weights = {}, np.einsum("lk,jk->lj", context_weights, axes)
    if len(gapped):
        optional["absence"] = np.zeros((n_models, n_labels))
        optional["absence"][gapped] = gap_weights
    return make_rule(
        "multilabel",
        logit_weights=logit_weights,
        support_weights=support_weights,
        context_weights=context_weights.T,
        bias=bias,
        prior=prior,
        **optional,
    )


def _principal_axes(profiles: NDArray, prior: NDArray) -> NDArray[np.float32]:
    roots = np.sqrt(label_terms(profiles[:: 1 + len(profiles) // AXIS_ROWS], prior)[0][:, -1])
    roots -= roots.mean(axis=0)
    if roots.shape[1] > MOST_EXACT_LABELS:
        return randomized_svd(roots, MOST_CONTEXT, random_state=0)[2].T
    return np.linalg.eigh((roots.T @ roots).astype(np.float64))[1][:, -MOST_CONTEXT:].astype(np.float32)


def _regress(
    blocks: list[_Block], sizes: list[int], prior: NDArray, workers: Workers
) -> tuple[NDArray, NDArray]:
    """Each label's weights on its terms, which end in 1, and on the context. It centres the blocks."""
    mass = sum(block.weights.sum(dtype=np.float64) for block in blocks)

    def mean(values: Iterable[NDArray]) -> Any:
        return sum(own @ block.weights for own, block in zip(values, blocks, strict=True)) / mass

    means, context_means = mean([block.terms for block in blocks]), mean([block.context for block in blocks])
    (n_labels, n_terms), mean_logit = means.shape, sizes[0] - 1
    means[:, -1] = 0
    for block in blocks:
        block.terms[...] -= means[:, :, None].astype(np.float32)
        block.context[...] -= context_means[:, None].astype(np.float32)
    # Without evidence, the answer is the models' mean.
    start = np.zeros((n_labels, n_terms))
    start[:, mean_logit], start[:, -1] = 1, means[:, mean_logit]

    def unpack(parameters: NDArray) -> tuple[NDArray, NDArray]:
        shared, own, matrix = np.split(parameters, [n_terms, n_terms * (1 + n_labels)])
        return start + shared + own.reshape(n_labels, -1), matrix.reshape(n_labels, -1)

    def pack(by_label: NDArray, matrix: NDArray) -> NDArray:
        return np.concatenate([by_label.sum(axis=0), by_label.ravel(), matrix.ravel()])

    def total(statistic: Callable[..., Any], parameters: NDArray) -> list[Any]:
        weights, matrix = (part.astype(np.float32) for part in unpack(parameters))
        parts = workers.map(lambda block: statistic(block, weights, matrix), blocks)
        return [np.add.reduce(column, dtype=np.float64) for column in zip(*parts, strict=True)]

    def loss_and_gradient(parameters: NDArray) -> tuple[float, NDArray]:
        loss, *slopes = total(_Block.loss_and_gradient, parameters)
        return loss, pack(*slopes)

    def fit(
        parameters: NDArray, context_ridges: NDArray, curvatures: list[NDArray], tolerance: float
    ) -> NDArray:
        ridge = np.concatenate(
            [
                np.repeat([*SHARED_RIDGES, SHARED_BIAS_RIDGE], sizes),
                np.tile(np.repeat([*OWN_RIDGES, OWN_BIAS_RIDGE], sizes), n_labels),
                np.tile(context_ridges, n_labels),
            ]
        )
        return minimise(loss_and_gradient, 0 * ridge, ridge, pack(*curvatures), None, tolerance, parameters)

    parameters = np.zeros(n_terms + n_labels * (n_terms + len(context_means)))
    information = (mass * prior * (1 - prior) + 1)[:, None]
    curvatures = [
        information * mean(block.terms**2 for block in blocks),
        information * mean(block.context**2 for block in blocks),
    ]
    parameters = fit(parameters, np.full(len(context_means), CONTEXT_RIDGE), curvatures, TOLERANCES[0])
    curvatures = total(_Block.curvatures, parameters)
    ridges = _learn_ridges(unpack(parameters)[1], curvatures[1])
    weights, matrix = unpack(fit(parameters, ridges, curvatures, TOLERANCES[1]))
    weights[:, -1] -= (weights * means).sum(axis=1) + matrix @ context_means
    return weights, matrix


def _learn_ridges(matrix: NDArray, curvatures: NDArray) -> NDArray:
    """Each axis's ridge of greatest evidence, by D. MacKay's rule ("Bayesian Interpolation", 1992).

    `matrix` was fitted under the starting ridge. Near it the loss is a parabola, so no round needs the rows.
    """
    slopes, ridges = matrix * (curvatures + CONTEXT_RIDGE), np.full(matrix.shape[1], CONTEXT_RIDGE)
    for _ in range(RIDGE_ROUNDS):
        determined, squares = curvatures / (curvatures + ridges), (slopes / (curvatures + ridges)) ** 2
        ridges = (determined.sum(axis=0) + START_LABELS) / (
            squares.sum(axis=0) + START_LABELS / CONTEXT_RIDGE
        )
    return ridges
