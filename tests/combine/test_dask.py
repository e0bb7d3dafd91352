"""Combiners on Dask arrays and on files."""

import logging
import os
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from combine.examples import every_scored, make, profiles, with_gaps
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import ccce
from ccce.combine import _ccce, _training_input
from ccce.serving import _scorer

P, Y = profiles(300)
LABELS = np.array(["a", "b", "c"])[Y]
UNEVEN = da.from_array(P, chunks=((100, 0, 7, 193), 2, 3))


@every_scored
def test_equals_the_fit_in_memory(name):
    weights = np.arange(300) % 4 * (np.arange(300) // 7 != 15)
    expected = make(name).fit(P, LABELS, weights)
    combiner = make(name).fit(UNEVEN, da.from_array(LABELS, chunks=70), da.from_array(weights, chunks=111))
    probabilities, labels = combiner.predict_proba(UNEVEN), combiner.predict(UNEVEN)
    assert (probabilities.shape, labels.shape) == ((300, 3), (300,))
    assert_allclose(probabilities.compute(), expected.predict_proba(P), atol=1e-6)
    assert_array_equal(labels.compute(), expected.predict(P))


@every_scored
def test_gaps_and_groups_equal_those_in_memory(name):
    X, groups = with_gaps(P), np.array([f"customer {row % 70}" for row in range(300)], object)
    X[:100], X[200] = P[:100], np.nan  # a chunk without gaps, and a row without models
    expected = make(name, missing="fallback").fit(X, Y, groups=groups).predict_proba(X)
    lazy = da.from_array(X, chunks=UNEVEN.chunks)
    combiner = make(name, missing="fallback").fit(lazy, Y, groups=da.from_array(groups, chunks=45))
    assert_allclose(combiner.predict_proba(lazy).compute(), expected, atol=1e-6)


def test_unknown_chunks_names_scores_and_fallbacks():
    keep = da.from_array(np.arange(300) >= 105, chunks=(UNEVEN.chunks[0],))
    combiner = ccce.NaiveBayes().fit(UNEVEN[keep], da.from_array(Y, chunks=keep.chunks)[keep])
    expected = ccce.NaiveBayes().fit(P[105:], Y[105:]).predict_proba(P[105:])
    assert_allclose(combiner.predict_proba(UNEVEN[keep]).compute(), expected)

    named = {name: UNEVEN[:, model] for model, name in enumerate("abcd")}
    combiner = ccce.LogPool(missing="fallback").fit(named, Y)
    expected = ccce.LogPool().fit(P[:, 1:], Y).predict_proba(P[:, 1:])
    assert_allclose(combiner.predict_proba({name: named[name] for name in "dcb"}).compute(), expected)

    expected = ccce.LogPool().fit(P[:, :, 0], Y == 0).predict_proba(P[:, :, 0])
    assert_allclose(
        ccce.LogPool().fit(UNEVEN[:, :, 0], Y == 0).predict_proba(UNEVEN[:, :, 0]).compute(), expected
    )


def test_predictions_are_lazy_and_errors_name_the_row():
    bad = P.copy()
    bad[250, 2] = np.nan
    with pytest.raises(ValueError, match=r"model 2 .* row 250"):
        ccce.FixedRule().fit(da.from_array(bad, chunks=(100, 4, 3)), Y)
    lazy = ccce.FixedRule().fit(P, Y).predict(da.from_array(bad, chunks=(100, 4, 3)))
    with pytest.raises(ValueError, match=r"model 2 .* row 250"):
        lazy.compute()
    with pytest.raises(ValueError, match="rows"):
        ccce.FixedRule().fit(UNEVEN, Y[1:])
    with pytest.raises(TypeError, match="Dask"):
        make("stacking").fit(UNEVEN, Y)


def test_templates_from_a_sample_count_all_rows(monkeypatch):
    monkeypatch.setattr(_ccce, "CROSS_VALIDATION_ROWS", 1000)
    monkeypatch.setattr(_ccce, "LAZY_SAMPLE_VALUES", 1000)
    X, y = profiles(6000)
    combiner = ccce.CCCE(0.6, random_state=0).fit(da.from_array(X, chunks=(1000, 4, 3)), y)
    assert_allclose(combiner.template_sizes_ @ combiner.template_supports_, np.bincount(y))
    assert_allclose(np.average(combiner.templates_, axis=0, weights=combiner.template_sizes_), X.mean(axis=0))
    assert combiner.score(X, y) > ccce.CCCE(0.6, random_state=0).fit(X, y).score(X, y) - 0.02


@pytest.mark.parametrize("form", ["float32", "float16", "mapping", "scores"])
def test_a_memory_map_is_never_copied_whole(tmp_path, form, monkeypatch):
    monkeypatch.setattr(_ccce, "LAZY_SAMPLE_VALUES", 1000)
    monkeypatch.setattr(_ccce, "CROSS_VALIDATION_ROWS", 1000)
    monkeypatch.setattr(_training_input, "BLOCK_VALUES", 1 << 16)
    monkeypatch.setattr(_scorer, "BLOCK_COST", 1 << 19)
    X, y = profiles(1000, 60, 2)
    X = (X[:, :, 1] if form == "scores" else X).astype(np.float16 if form == "float16" else np.float32)
    mapped = np.memmap(tmp_path / "profiles", X.dtype, "w+", shape=(100_000, *X.shape[1:]))
    mapped.reshape(100, *X.shape)[:] = X
    given = {f"model {model}": mapped[:, model] for model in range(60)} if form == "mapping" else mapped
    tracemalloc.start()
    combiner = ccce.CCCE(0.2, n_jobs=2).fit(given, np.tile(y, 100))
    labels = combiner.predict(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 2
    assert_array_equal(labels, np.tile(ccce.DecisionTemplates().fit(X, y).predict(X), 100))


def test_a_fit_on_a_cluster_survives_a_killed_worker(tmp_path):
    def chunk(rows, block_id=None):
        if block_id[0] == 2 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os._exit(1)
        return rows

    chunked = da.from_array(P, chunks=(50, 4, 3))
    expected = make("soft-ccce").fit(chunked, Y).predict_proba(P)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        combiner = make("soft-ccce").fit(chunked.map_blocks(chunk, meta=P[:0]), Y)
        assert (tmp_path / "killed").exists()
        assert_array_equal(combiner.predict_proba(chunked).compute(), expected)
