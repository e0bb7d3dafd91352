"""Fits SoftCCCE's two voters, and takes their votes on the training rows with each row left out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._kernels.combine import forest
from ccce._kernels.common.distinct_rows import distinct_rows
from ccce._utils.buffers import WIDEST_VECTOR, aligned_zeros, round_up
from ccce._utils.threads import Workers, row_blocks
from ccce.cluster import consensus, partition_ensemble
from ccce.cluster.seeding import GreedyCoreset
from ccce.combine._sampling import draw, sampling_rates
from ccce.combine._statistics import LabelledProfiles, sums_by_group, uneven
from ccce.serving._layout import build_voter

N_PARTITIONS = 6
TEMPLATE_ROWS = 8192
MAX_LEAVES = 1024
MAX_DEPTH = 16
# A node tries this many times the square root of the features.
TRIED = 1.5
PAIRS_PER_TASK = 3
BLOCK_VALUES = 1 << 18


@dataclass
class Space:
    """Training rows as points: square roots of the profiles, with quiet columns scaled up."""

    rows: LabelledProfiles
    scale: NDArray[np.float32]
    points: NDArray[np.float32]  # padded with zeros to whole vectors
    units: NDArray[np.int32]  # rows of one unit are left out together

    @classmethod
    def of(cls, rows: LabelledProfiles) -> "Space":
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
        return cls(rows, scale[:width].reshape(rows.profiles.shape[1:]), points, _units(points, rows))


def _units(points: NDArray, rows: LabelledProfiles) -> NDArray[np.int32]:
    """Copies of a row form one unit, lest they vote for each other.

    A common output is no copied row, and each of its rows is a unit: new rows will have it too. It shows in
    having several labels, or in being frequent and made of outputs that other profiles share.
    """
    (n_rows, n_models, n_classes), labels = rows.profiles.shape, rows.labels
    first, group = distinct_rows(points.view(np.int32))
    common = np.bincount(group) >= max(8, n_rows / 200)
    for model in range(n_models):
        if common.any():
            outputs = np.ascontiguousarray(points[first, model * n_classes : (model + 1) * n_classes])
            output = distinct_rows(outputs.view(np.int32))[1]
            common &= np.bincount(output)[output] > 1
    common[group[labels != labels[first][group]]] = True
    return np.where(common[group], np.arange(n_rows), first[group]).astype(np.int32)


def fit_templates(
    space: Space, prior: NDArray, n_templates: int, rng: np.random.Generator, workers: Workers
) -> tuple[dict[str, Any], NDArray, NDArray]:
    """The rule's arrays, each template's mean profile, and the left-out votes."""
    rows, (n_rows, n_models, n_classes) = space.rows, space.rows.profiles.shape
    rates = sampling_rates(np.bincount(rows.labels), np.bincount(rows.labels, rows.weights), TEMPLATE_ROWS)
    kept, weights = (
        draw(rows.labels, rows.weights, rates, rng) if n_rows > TEMPLATE_ROWS else (slice(None), rows.weights)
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
    template_of_unit = np.zeros(n_rows, np.int32)
    template_of_unit[space.units[kept]] = groups
    own_weights = np.bincount(space.units[kept], weights, n_rows).astype(np.float32)
    columns = space.points, template_of_unit[space.units], own_weights[space.units]

    # The bandwidth follows the usual distance to the nearest template, which does not depend on it.
    nearest = _vote_left_out(arrays | {"prior": prior}, [column[kept] for column in columns], workers)[1]
    arrays["bandwidth"] = 0.2 * (min(np.median(nearest), 1e6) + 1e-4)
    return arrays, means(rows.flat[kept]), _vote_left_out(arrays | {"prior": prior}, columns, workers)[0]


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


def _vote_left_out(arrays: dict[str, Any], columns: Any, workers: Workers) -> tuple[NDArray, NDArray]:
    voter, (n_rows, width) = build_voter(arrays), columns[0].shape
    votes, nearest = np.empty((n_rows, len(arrays["prior"]))), np.empty(n_rows, np.float32)
    workers.map(
        lambda rows: voter.vote_left_out(*(column[rows] for column in (*columns, votes, nearest))),
        row_blocks(n_rows, BLOCK_VALUES // width),
    )
    return votes, nearest


def fit_forest(
    space: Space, n_trees: int, rng: np.random.Generator, workers: Workers
) -> tuple[dict[str, Any], NDArray]:
    """The rule's arrays and the left-out votes. Trees grow in pairs, on opposite halves of the units."""
    rows, (n_rows, n_models, n_classes) = space.rows, space.rows.profiles.shape
    # Rows in class order make a tree's passes over them sequential.
    order = np.argsort(rows.labels, kind="stable")
    points, labels, units = space.points[order], rows.labels[order], space.units[order]
    weights = np.maximum(rows.weights[order], 1e-30).astype(np.float32)
    own_weights = np.bincount(units, weights)[units].astype(np.float32)
    width = n_models * n_classes
    share_tried = TRIED * np.sqrt(width) / min(width, 64)
    max_leaves = min(MAX_LEAVES, n_rows)
    min_rows = max(2, n_rows // (4 * MAX_LEAVES))

    def grow_pairs(seeds: NDArray) -> tuple[list[tuple[NDArray, NDArray]], NDArray]:
        trees, votes = [], np.zeros((n_rows, n_classes), np.float32)
        for seed in seeds.tolist():
            side = np.random.default_rng(seed).integers(0, 2, (n_rows,), np.uint8)[units] > 0
            halves = np.flatnonzero(side), np.flatnonzero(~side)
            for flip in (0, 1):
                nodes, shares = (
                    np.empty((2 * max_leaves - 1, 3), np.int32),
                    np.empty((max_leaves, n_classes), np.float32),
                )
                members = np.concatenate([halves[flip], halves[1 - flip]], dtype=np.int32)
                n_nodes = forest.grow(
                    points, labels, weights, own_weights, members, len(halves[flip]),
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
