"""Fits SoftCCCE's voters, and takes their votes on the training rows with each row's unit left out."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ccce._kernels.combine import confusions, forest
from ccce._utils.buffers import WIDEST_VECTOR, aligned_zeros, round_up
from ccce._utils.threads import Workers, row_blocks
from ccce.cluster import consensus, partition_ensemble
from ccce.cluster.seeding import GreedyCoreset
from ccce.combine._sampling import draw, sampling_rates
from ccce.combine._statistics import (
    LabelledProfiles,
    class_counts,
    sums_by_group,
    uneven,
)
from ccce.combine._statistics import votes as cast_votes
from ccce.combine.soft._units import find_units
from ccce.serving._layout import build_voter

N_PARTITIONS = 3
TEMPLATE_ROWS = 8192
MAX_LEAVES = 1024
MAX_DEPTH = 16
# A node tries this many times the square root of the features.
TRIED = 1.5
PAIRS_PER_TASK = 3
BLOCK_VALUES = 1 << 18
# Confusions are smoothed with this many rows for each of their cells, and an accuracy with so many.
CELL_ROWS, ACCURACY_ROWS = 0.3, 2.0
# Models are not independent, so their summed evidence is divided by their number to this power.
TEMPERING = 0.75


@dataclass
class Space:
    """Training rows as points: square roots of the profiles, with quiet columns scaled up."""

    rows: LabelledProfiles  # with the gaps filled
    scale: NDArray[np.float32]
    points: NDArray[np.float32]  # padded with zeros to whole vectors
    mean: NDArray[np.float32]
    groups: NDArray[np.int32]  # rows that surely share their noise
    units: NDArray[np.int32]  # rows of one unit are left out together

    @classmethod
    def of(cls, rows: LabelledProfiles, rng: np.random.Generator, workers: Workers) -> "Space":
        n_rows, width = rows.flat.shape
        points = aligned_zeros((n_rows, round_up(width, WIDEST_VECTOR)), np.float32)
        np.sqrt(rows.flat, out=points[:, :width], dtype=np.float32)
        everyone = np.zeros(n_rows, np.int32)
        shares = rows.weights / rows.weights.sum()
        means = sums_by_group(points, everyone, shares, 1)[0, :width]
        variances = np.maximum(sums_by_group(rows.flat, everyone, shares, 1)[0] - means**2, 0)
        scale = np.zeros(points.shape[1], np.float32)
        scale[:width] = (variances / max(variances.mean(), 1e-12) + 0.1) ** -0.5
        points *= scale
        points += 0  # turns −0 into 0, as their bits are compared
        mean, units = (means * scale[:width]).astype(np.float32), find_units(points, rows, rng, workers)
        return cls(rows, scale[:width].reshape(rows.profiles.shape[1:]), points, mean, *units)

    def by_unit(self, rows: NDArray | None = None) -> NDArray[np.int32]:
        """All rows or some, in the order of their units."""
        order = np.argsort(self.units if rows is None else self.units[rows], kind="stable")
        return (order if rows is None else rows[order]).astype(np.int32)


def fit_templates(
    space: Space, prior: NDArray, n_templates: int, rng: np.random.Generator, workers: Workers
) -> tuple[dict[str, Any], NDArray, NDArray]:
    """The rule's arrays, each template's mean profile, and the left-out votes."""
    rows, (n_rows, n_models, n_classes) = space.rows, space.rows.profiles.shape
    rates = sampling_rates(np.bincount(rows.labels), np.bincount(rows.labels, rows.weights), TEMPLATE_ROWS)
    kept, weights = (
        draw(rows.labels, rows.weights, rates, rng)
        if n_rows > TEMPLATE_ROWS
        else (np.arange(n_rows), rows.weights)
    )
    points, labels = np.ascontiguousarray(space.points[kept, : space.scale.size]), rows.labels[kept]
    groups = _consensus_within_classes(points, labels, weights, n_classes, n_templates, rng, workers)

    sizes = np.bincount(groups, weights)
    classes = np.empty(len(sizes), np.int32)
    classes[groups] = labels

    def means(values: NDArray) -> NDArray:
        return (sums_by_group(values, groups, weights, len(sizes)) / sizes[:, None]).reshape(
            -1, n_models, n_classes
        )

    arrays = {
        "scale": space.scale,
        "templates": means(points).astype(np.float32),
        "template_classes": classes,
        "template_sizes": sizes.astype(np.float32),
        "bandwidth": 1.0,
    }
    own_templates, own_weights = np.zeros(n_rows, np.int32), np.zeros(n_rows, np.float32)
    own_templates[kept], own_weights[kept] = groups, weights
    vote = partial(_vote_left_out, space, own_templates, own_weights, workers)

    # The bandwidth follows the usual distance to the nearest template, which does not depend on it.
    least = vote(arrays | {"prior": prior}, space.by_unit(kept))[2][kept]
    arrays["bandwidth"] = 0.2 * (min(np.median(least), 1e6) + 1e-4)
    votes, nearest, _ = vote(arrays | {"prior": prior}, space.by_unit())
    counts = class_counts(rows, nearest, len(sizes)) + prior
    arrays["template_shares"] = counts / counts.sum(axis=1, keepdims=True)
    return arrays, means(rows.flat[kept]), votes


def _consensus_within_classes(
    points: NDArray,
    labels: NDArray,
    weights: NDArray,
    n_classes: int,
    n_templates: int,
    rng: np.random.Generator,
    workers: Workers,
) -> NDArray:
    """Groups of one class each, numbered in class order."""
    sample_weight = uneven(weights)
    partitions = partition_ensemble(
        points,
        rng.integers(n_classes, 3 * n_classes + 1, N_PARTITIONS).tolist(),
        seeder=GreedyCoreset(),
        random_state=np.random.RandomState(rng.integers(2**31)),
        sample_weight=sample_weight,
        max_iter=30,
        n_jobs=workers.n_threads,
    )
    # Labels that outweigh twice the partitions keep classes apart until each is whole.
    groups = consensus(
        np.column_stack([partitions, labels]),
        [1] * N_PARTITIONS + [2 * N_PARTITIONS + 1],
        min(max(n_templates, n_classes), len(labels)),
        sample_weight=sample_weight,
        n_jobs=workers.n_threads,
    )
    return np.unique(labels.astype(np.int64) << 32 | groups, return_inverse=True)[1]


def _vote_left_out(
    space: Space,
    own_templates: NDArray,
    own_weights: NDArray,
    workers: Workers,
    arrays: dict[str, Any],
    by_unit: NDArray,
) -> tuple[NDArray, NDArray, NDArray]:
    """For those rows: the vote, the nearest template and its squared distance."""
    voter, (n_rows, width) = build_voter(arrays), space.points.shape
    absent = np.empty((n_rows, 0), bool) if space.rows.absent is None else space.rows.absent
    columns = space.points, absent.view(np.uint8), space.units, own_templates, own_weights
    found = np.empty((n_rows, len(arrays["prior"]))), np.empty(n_rows, np.int32), np.empty(n_rows, np.float32)
    units = space.units[by_unit]
    starts = np.unique(np.searchsorted(units, units[:: max(1, BLOCK_VALUES // width)]))
    blocks = [by_unit[start:stop] for start, stop in pairwise([*starts, len(units)])]
    workers.map(lambda rows: voter.vote_left_out(*columns, rows, *found), blocks)
    return found


def fit_confusions(space: Space, n_answers: float) -> tuple[dict[str, Any], NDArray]:
    """The rule's array and the left-out votes, of naive Bayes on each model's most supported class."""
    rows, n_classes = space.rows, space.rows.profiles.shape[2]
    chosen = cast_votes(rows)
    if rows.absent is not None:
        chosen[rows.absent] = -1
    counts = confusions.Confusions(
        chosen, rows.labels, rows.weights, n_classes, CELL_ROWS * n_classes, ACCURACY_ROWS
    )
    tempering = n_answers**-TEMPERING
    table = np.multiply(counts.log_chances(), tempering, dtype=np.float32)
    logs = np.multiply(counts.left_out(space.units, space.by_unit()), tempering, dtype=np.float32)
    return {"confusions": table}, softmax(logs, axis=1)


def fit_forest(
    space: Space, n_trees: int, rng: np.random.Generator, workers: Workers
) -> tuple[dict[str, Any], NDArray]:
    """The rule's arrays and the left-out votes. Trees grow in pairs, on opposite halves of the units."""
    rows, (n_rows, n_models, n_classes) = space.rows, space.rows.profiles.shape
    # Rows in class order make a tree's passes over them sequential.
    order = np.argsort(rows.labels, kind="stable")
    points, labels, units = space.points[order], rows.labels[order], space.units[order]
    weights = np.maximum(rows.weights[order], 1e-30).astype(np.float32)
    by_unit, n_units = np.argsort(units, kind="stable"), int(units.max()) + 1
    width = n_models * n_classes
    share_tried = TRIED * np.sqrt(width) / min(width, 64)
    max_leaves = min(MAX_LEAVES, n_rows)
    min_rows = max(2, n_rows // (4 * MAX_LEAVES))

    def grow_pairs(seeds: NDArray) -> tuple[list[tuple[NDArray, NDArray]], NDArray]:
        trees, votes = [], np.zeros((n_rows, n_classes), np.float32)
        for seed in seeds.tolist():
            sides = np.random.default_rng(seed).integers(0, 2, (n_units,), np.uint8)
            sides[seed % n_units] ^= sides.min() == sides.max()  # few units could all fall on one side
            side = sides[units] > 0
            for flip, grows in enumerate((side, ~side)):
                nodes, shares = (
                    np.empty((2 * max_leaves - 1, 3), np.int32),
                    np.empty((max_leaves, n_classes), np.float32),
                )
                members = np.concatenate([np.flatnonzero(grows), by_unit[~grows[by_unit]]], dtype=np.int32)
                n_nodes = forest.grow(
                    points, labels, weights, units, members, int(grows.sum()),
                    MAX_DEPTH, min_rows, share_tried, seed >> flip, nodes, shares, votes,
                )  # fmt: skip
                trees.append((nodes[:n_nodes], shares[: n_nodes // 2 + 1]))
        return trees, votes

    seeds = rng.integers(2**63, size=n_trees // 2)
    tasks = [seeds[pairs] for pairs in row_blocks(len(seeds), PAIRS_PER_TASK)]
    groves, grove_votes = zip(*workers.map(grow_pairs, tasks), strict=True)
    votes = np.empty((n_rows, n_classes), np.float32)
    votes[order] = sum(grove_votes) / len(seeds)
    nodes, shares = zip(*(tree for grove in groves for tree in grove), strict=True)
    features, thresholds, jumps = np.concatenate(nodes).T
    return {
        "roots": np.cumsum([0, *map(len, nodes[:-1])]),
        "features": features,
        "thresholds": thresholds.view(np.float32),
        "jumps": jumps,
        "leaf_shares": np.concatenate(shares),
    }, votes
