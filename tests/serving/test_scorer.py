"""The scorer: the same bits by every route, and safe to share."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from combine.examples import every_scored, make, profiles, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import ccce
from ccce.serving import _scorer

P, Y = profiles()
NAMED = dict(zip("abcd", P.transpose(1, 0, 2), strict=True))


@every_scored
@pytest.mark.parametrize(
    ("dtype", "shape"), [(np.float32, (3, 10)), (np.float64, (3, 10)), (np.float64, (33, 2))]
)
def test_a_row_has_the_same_bits_by_every_route(variant, name, dtype, shape, monkeypatch, tmp_path):
    X, y = profiles(70, *shape)
    X = X.astype(dtype)
    combiner = make(name, missing="fallback").fit(X, y)
    X[20, 1] = X[21] = np.nan
    X[22:40] = with_gaps(X[22:40], 0.6)
    expected = combiner.predict_proba(X)
    combiner.save(tmp_path / "model")
    monkeypatch.setattr(_scorer, "BLOCK_COST", 1)
    for scorer in combiner.scorer(), combiner.scorer(n_jobs=3), ccce.load(tmp_path / "model", n_jobs=2):
        assert_array_equal([scorer.predict_proba_one(row) for row in X], expected)
        assert_array_equal(scorer.predict_proba(X[::-1]), expected[::-1])
        assert_array_equal(scorer.predict_proba(X[3:].astype(float)), expected[3:])
        assert_array_equal(
            scorer.predict_proba(X, out=np.empty_like(expected, dtype)), expected.astype(dtype)
        )


def test_one_row_in_every_form():
    scorer = ccce.LogPool(missing="fallback").fit(NAMED, np.array(["x", "y", "z"])[Y]).scorer()
    frame = pd.DataFrame(P[0], list("abcd"), list("xyz")).iloc[::-1, ::-1]
    rows = dict(zip("dcba", P[0, ::-1], strict=True))
    for form in (
        P[0].tolist(),
        np.asfortranarray(P[0]),
        rows,
        {name: row.tolist() for name, row in rows.items()},
        {name: row[None] for name, row in rows.items()},
        frame,
        frame[::-1].reset_index(drop=True),
        dict(frame.iterrows()),
        frame.to_dict("index"),
    ):
        assert_array_equal(scorer.predict_proba_one(form), scorer.predict_proba(P)[0])
    absent = P[0].copy()
    absent[2] = np.nan
    for form in rows | {"c": None}, rows | {"c": absent[2]}, {name: rows[name] for name in "abd"}:
        assert_array_equal(scorer.predict_proba_one(form), scorer.predict_proba_one(absent))


def test_one_row_of_scores():
    X, y = profiles(n_classes=2)
    scores = pd.DataFrame(X[:, :, 1], columns=list("abcd"))
    scorer, row = ccce.LogPool().fit(scores, y).scorer(), scores.iloc[0]
    for form in row[::-1], row[::-1].to_dict(), row.to_numpy(), row.tolist():
        assert_array_equal(scorer.predict_proba_one(form), scorer.predict_proba(scores)[0])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (P[0].T.copy(), "shape"),
        (P[:1], "shape"),
        (P[0] * 100, "model 'a'.*outside"),
        (P[0] * np.nan, "absent"),
        (dict(zip("abce", P[0], strict=True)), "Unknown.*'e'"),
        (dict(zip("abcd", P[0, :, :2], strict=True)), "2 class columns"),
    ],
)
def test_one_row_is_still_checked(row, cause):
    with pytest.raises(ValueError, match=cause):
        ccce.FixedRule().fit(NAMED, Y).scorer().predict_proba_one(row)


@pytest.mark.parametrize("value", [np.nan, -0.01, 1.01, np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_bad_value_is_found_wherever_it_is(variant, value, dtype, monkeypatch):
    monkeypatch.setattr(_scorer, "BLOCK_COST", 1)
    scorer = ccce.FixedRule().fit(P, Y).scorer(n_jobs=2)
    for index in [*range(0, 40 * 12, 7), 40 * 12 - 1]:
        X = P[:40].astype(dtype)
        X.flat[index] = value
        with pytest.raises(ValueError, match=rf"model {index % 12 // 3} .*row {index // 12}\b"):
            scorer.predict_proba(X)


def test_out_is_checked():
    scorer, X = ccce.FixedRule().fit(P, Y).scorer(), P.copy()
    out = np.empty((120, 3))
    assert scorer.predict_proba(X, out) is out
    overlapping = X.reshape(-1)[:360].reshape(120, 3)
    for bad in out[1:], np.empty((120, 3), int), out[::-1], np.broadcast_to(out, out.shape), overlapping, []:
        with pytest.raises(ValueError, match="out must"):
            scorer.predict_proba(X, bad)


def test_a_scorer_is_immutable_and_outlives_a_refit():
    combiner = ccce.LogPool().fit(P, Y)
    scorer = combiner.scorer()
    expected = scorer.predict_proba(P)
    with pytest.raises(AttributeError):
        scorer.classes_ = None
    with pytest.raises(ValueError, match="read-only"):
        scorer.classes_[0] = 5
    scorer.metadata["new"] = 1
    combiner.weights_[:] = 0
    combiner.fit(P[::-1], Y)
    assert scorer.metadata == {}
    assert_array_equal(scorer.predict_proba(P), expected)


def test_threads_share_a_scorer():
    scorer = make("soft-ccce").fit(P, Y).scorer()
    batches = [np.tile(P[start:], (10, 1, 1)) for start in range(64)]
    with ThreadPoolExecutor(8) as pool:
        for batch, answer in zip(batches, pool.map(scorer.predict_proba, batches), strict=True):
            assert_array_equal(answer, scorer.predict_proba(batch))


def threaded_fit():
    X, y = profiles(6000)
    return ccce.SoftCCCE(random_state=0, n_jobs=2).fit(X, y).predict_proba(X)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fits_and_predicts():
    expected = threaded_fit()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(threaded_fit(), expected)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.skipif(os.name != "posix", reason="needs SIGINT")
def test_ctrl_c_and_progress_bars_leave_no_thread():
    program = """
import os, signal, threading, numpy as np, ccce
from sklearn.naive_bayes import GaussianNB
P, y = np.random.default_rng(0).random((60_000, 30, 4)), np.arange(60_000) % 4
for verbose in False, True:
    ccce.CCCE(verbose=verbose).fit(P[:50], y[:50])
    ccce.compare(P[:50, :2], y[:50], verbose=verbose)
    ccce.EnsembleClassifier([("bayes", GaussianNB())], verbose=verbose).fit(P[:50, 0], y[:50])
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
timer.start()
try:
    ccce.SoftCCCE(missing="fallback", n_jobs=2).fit(P, y)
except KeyboardInterrupt:
    timer.join()
    print(threading.active_count())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "1"


def test_serving_imports_nothing_heavier_than_numpy(tmp_path):
    make("soft-ccce").fit(P, Y).save(tmp_path / "model")
    program = (
        "import sys, ccce, numpy; scorer = ccce.load(sys.argv[1]); X = numpy.ones((50_000, 4, 3)); "
        "scorer.predict(X); scorer.explain(X[:2]); "
        "assert not {'sklearn', 'scipy', 'joblib', 'pandas', 'tqdm', 'dask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "model"], check=True)


@pytest.mark.parametrize("name", ["log-pool", "soft-ccce"])
@pytest.mark.parametrize("seen", [Y >= 0, Y != 1], ids=["all classes", "a class without rows"])
def test_contributions_add_up_to_the_answer(name, seen):
    combiner = make(name, missing="fallback", classes=[0, 1, 2])
    combiner.fit({model: output[seen] for model, output in NAMED.items()}, Y[seen])
    X = P.copy()
    X[5, 2] = X[6] = np.nan
    X[7:] = with_gaps(X[7:], 0.6)
    why = combiner.explain(X)
    assert_allclose(
        softmax(why.base + why.contributions.sum(axis=1), axis=1), combiner.predict_proba(X), atol=1e-200
    )
    others = ("average", "template vote", "tree vote", "confusion vote") if name == "soft-ccce" else ()
    assert why.sources == ("a", "b", "c", "d", *others)
    assert_array_equal(why.contributions[5, 2], 0)
    assert "log-odds" in repr(why)


@pytest.mark.parametrize("name", ["templates-euclidean", "dempster-shafer", "ccce"])
def test_explanations_show_the_nearest_templates(variant, name):
    combiner = make(name).fit(P, Y)
    why = combiner.explain(P, n_templates=2)
    distances = np.sqrt(((P[:, None] - combiner.templates_) ** 2).sum(axis=(2, 3)))
    assert_array_equal(why.templates, distances.argsort(axis=1)[:, :2])
    assert_allclose(why.distances, np.sort(distances, axis=1)[:, :2], atol=1e-12)
    assert_allclose(why.template_supports, combiner.template_supports_[why.templates])
    assert name == "ccce" or "%" not in repr(why)  # a class's own template is not that class's odds
    assert combiner.explain(P[:0]).distances.shape == (0, 3)


def test_fixed_rules_have_nothing_to_explain():
    with pytest.raises(TypeError, match="explained"):
        ccce.FixedRule().fit(P, Y).scorer().explain(P)
