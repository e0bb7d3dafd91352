"""Fits SoftCCCE's pool of the models, their average and the votes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce.combine._pool import Biases, answers_per_row, rarity, ridge_strength, teaching_rows
from ccce.combine._softmax import SoftmaxRegression
from ccce.combine._statistics import LabelledProfiles
from ccce.combine._training import TrainingSet
from ccce.combine.soft._units import design_effect
from ccce.combine.soft._votes import Space
from ccce.serving._pool_sources import mean_of_present, soft_terms

# docs/benchmarks-fusion.md says on which sets these constants were chosen.
# Added to a source's probabilities before the log: the average, and the templates, trees and confusions.
POOLED_FLOORS = (0.001, 0.02, 0.002, 1e-6)
# A model's floor is a low quantile of its positive supports: how finely it can tell small chances apart.
FLOOR_QUANTILE, LEAST_FLOOR, MOST_FLOOR, FLOOR_VALUES = 0.1, 1e-6, 0.02, 1 << 11
# With plenty of rows the ridge pulls towards these weights on the logs of the average and the tree vote.
AVERAGE_PRIOR, TREE_PRIOR, HALF_TRUSTED_ROWS = 0.4, 0.75, 30
# The ridge on the whole, and within it on a model (for each answer in a row), the average and a vote.
RIDGE, MODEL_RIDGE, AVERAGE_RIDGE, VOTE_RIDGE = 2.0, 1 / 3, 1.0, 1.2
# A vote for a class gets half a say, beside the average, once so many other units have that class.
HALF_TRUSTED_UNITS = 1.0
# The matrix's ridge grows with the Brier score, since it has many parameters with which to fit noise.
LEAST_MATRIX_RIDGE, MATRIX_RIDGE = 3.0, 25.0
MAX_MATRIX_VALUES = 8192
# Of the loss, for a step of the fit. A tenth of it gains nothing on new rows.
TOLERANCE = 1e-5


def fit_pool(
    data: TrainingSet, rows: LabelledProfiles, space: Space, prior: NDArray, votes: list[NDArray | None]
) -> dict[str, Any]:
    """The rule's arrays. `votes` are left out, and None where there is no such vote."""
    n_models, n_classes, n_sources = data.n_models, data.n_classes, data.n_models + 1 + len(votes)
    arrays = {
        "prior": prior,
        "floors": np.append(_model_floors(rows), POOLED_FLOORS[: 1 + len(votes)]),
        "floor_scales": rarity(data).astype(np.float32),
        "trust": _trust_by_class(data, rows, space.units),
    }
    errors = _errors(rows, votes[1])
    rows_for_one = design_effect(errors, rows, space.groups)
    n_teaching = teaching_rows(data) / rows_for_one
    ridge = RIDGE * ridge_strength(n_teaching) * rows_for_one
    biases = Biases(data, rows, ridge)
    width = n_models * n_classes if n_models * n_classes**2 <= MAX_MATRIX_VALUES else 0
    used = np.array([True] * (n_models + 1) + [vote is not None for vote in votes])

    def inputs(block: slice) -> tuple[NDArray, NDArray]:
        # With the rows as the fastest axis, as in the tiles, NumPy's loops are long.
        profiles = np.asfortranarray(rows.profiles[block], np.float32)
        cast = np.empty((len(profiles), len(votes), n_classes), np.float32, "F")
        for place, vote in enumerate(votes):
            cast[:, place] = 0 if vote is None else vote[block]
        sources, logs = soft_terms(
            profiles, None if rows.absent is None else rows.absent[block], cast, arrays
        )
        terms = np.concatenate([logs, 2 * sources], axis=1)[:, :, biases.columns]
        terms[:, np.tile(~used, 2)] = 0
        centred = space.points[block, :width] - space.mean[:width]
        return terms.transpose(0, 2, 1), np.hstack([biases.features(block), centred])

    centre = np.zeros(2 * n_sources)
    # Dependent rows count against the votes twice: fewer teach the pool, and the voters fit their noise.
    reliance = (votes[1] is not None) * n_teaching / (n_teaching + HALF_TRUSTED_ROWS * rows_for_one)
    centre[[n_models, n_models + 2]] = 1 + reliance * (AVERAGE_PRIOR - 1), reliance * TREE_PRIOR
    by_source = [MODEL_RIDGE * answers_per_row(data)] * n_models + [AVERAGE_RIDGE]
    by_source += [VOTE_RIDGE * rows_for_one] * len(votes)
    brier = np.einsum("n,nc,nc", rows.weights, errors, errors) / rows.weights.sum()
    matrix_ridge = np.float32((LEAST_MATRIX_RIDGE + MATRIX_RIDGE * brier) * ridge / (5 * RIDGE))
    by_class = np.hstack([biases.ridge, np.full((len(biases.classes), width), matrix_ridge)])
    # Where a class has few units, votes without the row's own point away from it. New rows get no such votes,
    # so the pool must not learn to invert them.
    lowest = 2 * ([-np.inf] * (n_models + 1) + [0] * len(votes))
    parameters = SoftmaxRegression(inputs, biases.labels, rows.weights, data.workers).fit(
        np.append(centre, np.zeros(by_class.size)),
        np.append(ridge * np.array(2 * by_source), by_class),
        lowest=np.append(lowest, np.full(by_class.size, -np.inf)),
        tolerance=TOLERANCE,
    )
    weights, linear_weights, own = np.split(parameters, [n_sources, 2 * n_sources])
    offsets, matrix = np.split(own.reshape(by_class.shape), [biases.ridge.shape[1]], axis=1)
    arrays |= biases.arrays(offsets) | {"weights": weights, "linear_weights": 2 * linear_weights}
    if width:
        arrays["matrix"] = np.zeros((n_classes, n_models, n_classes))
        arrays["matrix"][biases.classes] = matrix.reshape(-1, n_models, n_classes)
        arrays["bias"][biases.classes] -= np.einsum("jk,k->j", matrix, space.mean)
    return arrays


def _model_floors(rows: LabelledProfiles) -> NDArray:
    n_rows, n_models, n_classes = rows.profiles.shape
    some = rows.profiles[:: 1 + n_rows * n_classes // FLOOR_VALUES]
    supports = np.sort(some.swapaxes(0, 1).reshape(n_models, -1), axis=1)
    n_positive = np.count_nonzero(supports, axis=1)
    places = np.minimum(supports.shape[1] - (1 - FLOOR_QUANTILE) * n_positive, supports.shape[1] - 1)
    floors = np.where(n_positive, supports[np.arange(n_models), places.astype(np.intp)], MOST_FLOOR)
    return np.clip(floors, LEAST_FLOOR, MOST_FLOOR).astype(np.float32)


def _trust_by_class(data: TrainingSet, rows: LabelledProfiles, units: NDArray) -> NDArray[np.float32]:
    """Votes know little of a class that few units have, and least where other classes crowd it out."""
    pairs = np.unique(units.astype(np.int64) * data.n_classes + rows.labels)
    n_others = np.maximum(np.bincount(pairs % data.n_classes, minlength=data.n_classes) - 1, 0)
    return (n_others / (n_others + HALF_TRUSTED_UNITS / rarity(data))).astype(np.float32)


def _errors(rows: LabelledProfiles, tree_vote: NDArray | None) -> NDArray[np.float32]:
    """Of a first answer that needs no pool."""
    answer = mean_of_present(rows.profiles, rows.absent) if tree_vote is None else tree_vote
    errors = (answer / np.maximum(answer.sum(axis=1, keepdims=True), 1e-30)).astype(np.float32)
    errors[np.arange(len(errors)), rows.labels] -= 1
    return errors
