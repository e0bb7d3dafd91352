"""Kernels run without bounds checks, so each `def` must refuse arrays that do not fit each other."""

import numpy as np
import pytest
from combine.examples import make, profiles
from scipy import sparse

from ccce import _kernels
from ccce._inputs.reading import Reading, build_converter
from ccce._kernels.cluster import (
    chains,
    farthest,
    kmeans_plus_plus,
    linkage,
    lloyd,
    local_search,
    means,
    measures,
    nearest,
    seed_distances,
    sparse_search,
)
from ccce._kernels.combine import bag_loss, confusions, forest, softmax_loss, statistics
from ccce._kernels.common.distinct_rows import distinct_rows
from ccce.cluster._moves import TRANSFER
from ccce.serving._layout import build_decider
from ccce.serving._record import METHODS, count_bins

N, D, K = 8, 3, 2


def calls():
    """Valid calls, as (function, arguments, the arguments' axes that are free)."""
    X, w, centres = np.arange(N * D, dtype=float).reshape(N, D), np.ones(N), np.eye(K, D)
    labels, rows, pair = np.arange(N, dtype=np.int32) % K, np.arange(N), np.array([N - 1, N - 2])
    f32, i32 = (lambda *shape: np.ones(shape, np.float32)), (lambda *shape: np.zeros(shape, np.int32))
    tile, bag = softmax_loss.tile_rows(w), bag_loss.tile_rows(w)
    scorer = make("soft-ccce").fit(*profiles()).scorer()
    voter = scorer._engine.layouts[0]["voter"]
    neighbours = _kernels.compiled("neighbours", "f32", _kernels.variant)
    tallies, counts = _kernels.Kernel("tallies"), np.ones((K, count_bins(D)))
    held, found, to_all = sparse.csr_array(X), np.empty(N, TRANSFER), np.array([[0, 1]] * K, np.int32)
    return {
        "local search": (
            local_search.search,
            [centres, X, w, w, rows, labels, f32(K), to_all, 1, found],
            [(4, 0), (7, 1)],
        ),
        "nearest_in_runs": (local_search.nearest_in_runs, [X, centres, 1], [(0, 0), (1, 0)]),
        "sort_by_label": (means.sort_by_label, [labels, K], [(0, 0)]),
        "move_centres": (
            means.move_centres,
            [centres, X, w, w, rows, np.array([0, 4, N]), rows[:K], np.ones((K, 3)), True],
            [(6, 0)],
        ),
        "lengths": (means.lengths, [X, 0, w], [(0, 1), (2, 0)]),
        "scale_rows": (means.scale_rows, [X, w, X], []),
        "transpose": (sparse_search.transpose, [centres, 0, f32(D, 16)], [(0, 0), (2, 0)]),
        "sparse distances": (sparse_search.distances, [centres, w[:K], held, w, rows, labels, w], []),
        "sparse label": (sparse_search.label, [centres, w[:K], f32(D, 16), held, w, 0, i32(N)], [(6, 0)]),
        "sparse search": (
            sparse_search.search,
            [centres, w[:K], f32(D, 16), held, w, w, 0, labels, f32(K), found],
            [],
        ),
        "moments": (measures.moments, [X, w, X[0]], []),
        "errors": (measures.errors, [X, w, centres, labels, w], []),
        "cluster_sums": (measures.cluster_sums, [X, w, labels, K], [(0, 1)]),
        "distances": (measures.distances, [X, centres, np.ones((N, K))], []),
        "label": (nearest.label, [X, centres, labels], [(1, 0)]),
        "utilities": (nearest.errors_and_utilities, [X, w, centres], [(2, 0)]),
        "Lloyd": (lloyd.Lloyd, [X, w, centres, 4, labels[:K]], []),
        "GreedySeeding": (kmeans_plus_plus.GreedySeeding, [X, w, pair, 2, 2, 4, 0, 0], [(0, 1)]),
        "SeedDistances": (seed_distances.SeedDistances, [X, w, pair, 2, 4, 0], [(0, 1)]),
        "Proposal": (chains.Proposal, [X, w, w], [(0, 1)]),
        "ceiling": (chains.Proposal(X, w).ceiling, [w], []),
        "run_chains": (chains.Proposal(X, w).run_chains, [pair, 2, 3, 1, 9, 0], []),
        "longest": (farthest.longest, [X, pair, w[:2], rows, w, 0], [(0, 1)]),
        "Linkage": (linkage.Linkage, [labels[:, None], w[:K], w], []),
        "components": (linkage.components, [labels[None, :2], 2], [(0, 0)]),
        "distinct_rows": (distinct_rows, [labels[:, None], rows], [(1, 0)]),
        "add_by_group": (statistics.add_by_group, [X, labels, w, centres], []),
        "cast_votes": (statistics.cast_votes, [X, labels], [(0, 1)]),
        "count_votes": (statistics.count_votes, [i32(N, D), labels, w, np.ones((D, K, K))], []),
        "convert": (build_converter(Reading.of_probabilities(D), K).convert, [np.ones((N, D, K))], [(0, 0)]),
        "own_and_total": (statistics.own_and_total, [np.ones((N, D, K)), labels, np.ones((D, 1, 2, N))], []),
        "log_losses": (
            bag_loss.log_losses,
            [np.ones((D, 1, 2, bag)), np.ones((1, 2, bag)), np.ones((1, bag)), 1e-7, w[:D]],
            [],
        ),
        "loss_and_gradient": (
            softmax_loss.loss_and_gradient,
            [*map(np.ones, [(1, K, D, tile), (1, 1, tile), (1, tile), (1, tile), 5, 7 * tile, 5])],
            [],
        ),
        "grow": (
            forest.grow,
            [f32(N, 16), labels, f32(N), i32(N), labels, 4, 3, 2, 1, 0, i32(3, 3), f32(2, K), f32(N, K)],
            [],
        ),
        "Confusions": (confusions.Confusions, [i32(N, D), labels, w, K, 1, 1], [(0, 1)]),
        "left_out": (confusions.Confusions(i32(N, D), labels, w, K, 1, 1).left_out, [i32(N), labels], []),
        "span": (neighbours.span, [f32(2, 16), labels, i32(N), f32(N)], []),
        "join": (neighbours.join, [labels[:2], labels.reshape(-1, 2), 2], [(1, 0)]),
        "vote_left_out": (
            voter.vote_left_out,
            [f32(N, 12), np.zeros((N, 4), np.uint8), i32(N), labels, f32(N), labels, X, i32(N), f32(N)],
            [(5, 0)],
        ),
        "decide": (scorer._engine.decider.decide, [X], [(0, 0)]),
        "tally": (tallies.tally, [np.ones((N, K, D)), centres, w, np.ones(16), 0, counts], []),
        "compare": (tallies.compare, [counts, counts], []),
        "evidence": (scorer._engine.evidence, [0, np.ones((1, 4, 3))], [(1, 0)]),
    }


@pytest.mark.parametrize("name", calls())
def test_an_array_that_is_one_short_or_points_outside_is_refused(variant, name):
    function, arguments, free_axes = calls()[name]

    def call(position=None, replacement=None):
        given = [replacement if index == position else value for index, value in enumerate(arguments)]
        return function(*(value.copy() if isinstance(value, np.ndarray) else value for value in given))

    call()
    for position, array in enumerate(arguments):
        if sparse.issparse(array):
            continue
        for axis in range(np.ndim(array)):
            if (position, axis) not in free_axes:
                with pytest.raises(ValueError, match="disagree"):
                    call(position, np.delete(array, -1, axis))
        holds_indices = np.ndim(array) and array.dtype.kind == "i" and array.any()
        if holds_indices and (name, position) not in {("label", 2), ("cast_votes", 1), ("distinct_rows", 0)}:
            for outside in (-1, 1000):
                with pytest.raises(ValueError, match="disagree"):
                    call(position, np.full_like(array, outside))


def test_every_method_has_a_routine_and_every_routine_a_method(variant):
    routines = _kernels.compiled("scoring", "f64", variant).ROUTINES
    assert (
        routines.keys() - {"packed_sum", "packed_log", "sorted_rank", "unweighted_product"} == METHODS.keys()
    )


@pytest.mark.parametrize("name", ["mean", "median", "knowledge-space", "naive-bayes", "ccce", "soft-ccce"])
def test_an_incomplete_layout_is_refused(variant, name):
    scoring = _kernels.compiled("scoring", "f64", variant)
    (layout,) = make(name).fit(*profiles()).scorer()._engine.layouts
    others = (
        build_converter(Reading.of_probabilities(4), 3),
        build_decider({}, 3, False),
        None,
        [0, 1, 2],
        "raw",
        1,
        0,
    )
    with pytest.raises(KeyError, match="forgotten"):
        scoring.Engine([layout | {"routine": "forgotten"}], *others)
    for array in (name.removesuffix("?") for name in scoring.ROUTINES[layout["routine"]][-1]):
        with pytest.raises(KeyError, match=array):
            scoring.Engine([{key: value for key, value in layout.items() if key != array}], *others)
        if array != "voter" and layout[array] is not None:
            with pytest.raises(ValueError, match=array):
                scoring.Engine([layout | {array: layout[array].astype(np.float16)}], *others)
