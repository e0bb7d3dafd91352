"""Learns the monotone map that turns a model's scores, on any scale, into probabilities.

The map is piecewise linear from scores to logits, with knots at quantiles. It is a sum, with weights of at
least 0, of three kinds of shape: the scores themselves, which is Platt's scaling and right for margins; the
normal scores of their ranks, which no skew or outlier disturbs; and a ramp between each two knots, which many
rows can use to bend it as they need.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from ccce._inputs.reading import MAX_KNOTS, Reading, ScoreMap
from ccce._inputs.row_samples import spread_rows
from ccce._utils.threads import Workers
from ccce.combine._sampling import draw, sampling_rates
from ccce.combine._softmax import SoftmaxRegression
from ccce.combine._statistics import LabelledProfiles, label_cells
from ccce.serving._record import LEAST_GAP, MAX_SCORE

# The map has some 16 parameters, and stops improving well before this many rows.
MOST_ROWS, FEWEST_ROWS, SAMPLE_VALUES = 20_000, 256, 1 << 21
# Quantiles are evenly spaced in normal scores up to this, so that the tails, where rare classes are, get
# knots. The least and greatest score are knots too, and two more lie beyond them.
OUTER_DEVIATE, N_QUANTILES = 2.75, MAX_KNOTS - 4
# In rows' worth of evidence. The smooth shapes are held just enough to keep separable classes from certainty.
SMOOTH_RIDGE, RAMP_RIDGE, BIAS_RIDGE = 0.3, 3.0, 0.1
LEAST_SLOPE = 1e-3  # in logits for a normal deviate: different scores never become equal
RULED_OUT = 30.0  # logits taken from a class that the model has no score for


def score_map_rows(n_models: int, n_classes: int) -> int:
    return max(
        FEWEST_ROWS, min(MOST_ROWS, SAMPLE_VALUES // n_classes, 8 * SAMPLE_VALUES // (n_models * n_classes))
    )


def mark_unknown(reading: Reading, raw: NDArray, knows: NDArray[np.bool_] | None) -> NDArray[np.float64]:
    """With NaN throughout for an absent model, and for each class that a model does not know."""
    unknown = np.isnan(raw) if reading.multilabel else np.isnan(raw).any(axis=2, keepdims=True)
    return np.where(unknown if knows is None else unknown | ~knows, np.nan, raw).astype(np.float64)


def fit_score_maps(reading: Reading, rows: LabelledProfiles, workers: Workers) -> Reading:
    """The reading with a map for each model of kind "score". The profiles are from `mark_unknown`."""
    if reading.multilabel:
        return _fit_label_maps(reading, rows, workers)
    rows, size = rows.take(rows.weights > 0), score_map_rows(*rows.profiles.shape[1:])
    if len(rows.labels) > 1.5 * size:
        rates = sampling_rates(np.bincount(rows.labels), np.bincount(rows.labels, rows.weights), size)
        kept, weights = draw(rows.labels, rows.weights, rates, np.random.default_rng(0))
        rows = rows.take(kept)._replace(weights=weights)
    models = list(reading.models)
    scored = [index for index, model in enumerate(models) if model.kind == "score"]

    def fit(index: int) -> ScoreMap:
        return _fit_map(rows.profiles[:, index], models[index].lone, rows.labels, rows.weights)

    for index, score_map in zip(scored, workers.map(fit, scored), strict=True):
        models[index] = models[index]._replace(score_map=score_map)
    return reading._replace(models=tuple(models))


def _fit_label_maps(reading: Reading, rows: LabelledProfiles, workers: Workers) -> Reading:
    """One map for all of a model's labels: each value is a lone score."""
    _, n_models, n_labels = rows.profiles.shape
    rows = rows.take(rows.weights > 0)
    rows = rows.take(spread_rows(len(rows.labels), score_map_rows(n_models, 2 * n_labels)))
    lone = Reading(tuple(model._replace(lone=True) for model in reading.models))
    fitted = fit_score_maps(lone, label_cells(rows.profiles, rows.labels, rows.weights), workers)
    maps = [model.score_map for model in fitted.models]
    models = (
        model._replace(score_map=own and own._replace(bias=np.full(n_labels, own.bias[1] - own.bias[0])))
        for model, own in zip(reading.models, maps, strict=True)
    )
    return reading._replace(models=tuple(models))


def _fit_map(scores: NDArray, lone: bool, labels: NDArray, weights: NDArray) -> ScoreMap:
    bias = np.zeros(scores.shape[1])
    has_label = ~np.isnan(scores[np.arange(len(labels)), labels])
    usable = has_label & (np.count_nonzero(~np.isnan(scores), axis=1) > 1)
    scores, labels, weights = scores[usable], labels[usable], weights[usable]
    knots, shapes = _place_knots(scores[:, 1] if lone else scores.ravel())
    seen, labels = np.unique(labels, return_inverse=True)
    if len(seen) < 2:  # nothing to learn from but the scores' order
        knots, rises = _extended(knots, shapes[1])
        if lone and len(seen):  # the other class begins where the seen one's scores end
            bias[1] = -(rises[:1] if seen[0] else rises[:-1]).sum()
        return ScoreMap(knots, rises, bias)

    # Classes without a row stay out of the fit, which would only learn to rule them out.
    known = ~np.isnan(scores[:, seen])
    ramps = (np.clip(np.nan_to_num(scores[:, seen, None]), knots[:-1], knots[1:]) - knots[:-1]) / np.diff(
        knots
    )
    counted = known & (seen == 1) if lone else known
    middle = np.average(
        ramps[counted], axis=0, weights=np.broadcast_to(weights[:, None], known.shape)[counted]
    )
    terms = np.einsum("nck,sk->ncs", (ramps - middle) * counted[:, :, None], shapes)

    truth = labels[:, None] == np.arange(len(seen))
    surprise = truth - np.average(truth, axis=0, weights=weights)
    direction = -1 if np.einsum("n,nc,nc", weights, surprise, terms[:, :, 1]) < 0 else 1
    terms = np.concatenate([direction * terms, -1.0 * ~known[:, :, None]], axis=2)

    sizes = [1, 1, len(shapes) - 2, 1, len(seen)]
    regression = SoftmaxRegression(
        lambda block: (terms[block], np.ones((len(terms[block]), 1))),
        labels,
        weights / weights.mean(),
        Workers(1),
    )
    parameters = regression.fit(
        centre=np.repeat([0, LEAST_SLOPE, 0, RULED_OUT, 0], sizes),
        ridge=np.repeat([SMOOTH_RIDGE, SMOOTH_RIDGE, RAMP_RIDGE, 1, BIAS_RIDGE], sizes),
        lowest=np.repeat([0, LEAST_SLOPE, 0, RULED_OUT, -np.inf], sizes),
    )
    rises = direction * np.einsum("s,sk->k", parameters[: len(shapes)], shapes)
    bias[seen] = parameters[-len(seen) :]
    knots, extended = _extended(knots, rises)
    if lone:  # where every class has the map, its level is no matter
        bias[1] -= (middle * rises).sum() + extended[:1].sum()
    return ScoreMap(knots, extended, bias)


def _place_knots(scores: NDArray) -> tuple[NDArray, NDArray]:
    """The knots, and how much each shape rises from each to the next. Mirrored scores get mirrored knots."""
    ordered = np.sort(np.clip(scores[np.isfinite(scores)], -MAX_SCORE / 4, MAX_SCORE / 4))
    if not len(ordered):
        return np.zeros(1), np.zeros((2, 0))
    levels = ndtr(np.linspace(-OUTER_DEVIATE, 0, N_QUANTILES // 2 + 1)[:-1])
    low = np.append(0, np.round(levels * (len(ordered) - 1))).astype(np.intp)
    median = ordered[(len(ordered) - 1) // 2] / 2 + ordered[len(ordered) // 2] / 2
    quantiles = np.concatenate([ordered[low], [median], ordered[~low[::-1]]])
    knots = np.unique(quantiles)
    knots = knots[np.diff(knots, prepend=-np.inf) >= 4 * LEAST_GAP]
    if len(knots) < 2:
        return knots, np.zeros((2, 0))
    ranks = (np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")) / 2
    normal_rises = np.diff(ndtri(ranks / len(ordered)))
    # Without the outermost scores, and then scaled to rise as far as the normal scores do.
    line_rises = np.diff(np.clip(knots, quantiles[1], quantiles[-2]))
    line_rises = line_rises / (line_rises.sum() or 1) * normal_rises.sum()
    return knots, np.vstack([line_rises, normal_rises, np.eye(len(knots) - 1)])


def _extended(knots: NDArray, rises: NDArray) -> tuple[NDArray, NDArray]:
    """Goes on at the mean slope for half the range on either side, so new extremes still count for more."""
    if not len(rises):
        return knots, rises
    reach, rise = knots[-1] - knots[0], rises.sum() / 2
    outer = np.nextafter([knots[0] - reach / 2, knots[-1] + reach / 2], [-np.inf, np.inf])
    return np.concatenate([outer[:1], knots, outer[1:]]), np.concatenate([[rise], rises, [rise]])
