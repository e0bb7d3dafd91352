"""The Cython API, through a package that is compiled against the installed ccce."""

import ctypes
import json
import runpy
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ccce
from ccce import capi

DTYPES = [np.float32, np.float64]
generator = np.random.default_rng(0)
P = generator.dirichlet(np.ones(5), (300, 3))
y = P[:, :2].sum(axis=1).argmax(axis=1)


@pytest.fixture(scope="module")
def downstream(tmp_path_factory):
    builder = runpy.run_path(Path(__file__).parents[2] / "examples" / "build_downstream.py")
    return builder["build_and_import"](tmp_path_factory.mktemp("downstream"))


def signature(capsule):
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    return get_name(capsule).decode()


def test_signatures_and_status_codes_never_change():
    """Cython compares these strings when a compiled consumer is imported. Add new ones; never edit one."""
    pinned = json.loads(Path(__file__).with_name("capi_signatures.json").read_text())
    assert {name: signature(capsule) for name, capsule in capi.__pyx_capi__.items()} == pinned
    declarations = files("ccce").joinpath("capi.pxd").read_text(encoding="utf-8")
    for code, name in enumerate(["OK", "ABSENT_MODEL", "BAD_VALUE", "BAD_ARGUMENT"]):
        assert f" {name} = {code}" in declarations


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "combiner",
    [ccce.SoftCCCE(), ccce.CCCE(0.7), ccce.LogPool(), ccce.FixedRule("median"), ccce.NaiveBayes()],
    ids=repr,
)
def test_rows_get_pythons_bits(downstream, combiner, dtype, variant, tmp_path):
    combiner.fit(P, y).save(tmp_path / "model.ccce")
    answers = downstream.score_each(ccce.load(tmp_path / "model.ccce"), P.astype(dtype))
    assert_array_equal(answers, combiner.predict_proba(P.astype(dtype)).astype(dtype), strict=True)


def test_threads_share_a_handle_and_fallbacks_apply(downstream):
    scorer, holed = ccce.SoftCCCE(missing="fallback").fit(P, y).scorer(), np.tile(P, (10, 1, 1))
    holed[::3, 1] = holed[::4, 0] = holed[::5, 2] = np.nan
    with ThreadPoolExecutor(8) as threads:
        for answers in threads.map(downstream.score_each, [scorer] * 8, [holed] * 8):
            assert_array_equal(answers, scorer.predict_proba(holed))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "an absent model"), (1.5, "a bad value"), (-np.inf, "a bad value")]
)
def test_a_bad_row_gives_its_status(downstream, dtype, value, cause):
    profiles = P.astype(dtype)
    profiles[7, 2, 4] = value
    with pytest.raises(ValueError, match=f"Row 7 has {cause}"):
        downstream.score_each(ccce.LogPool().fit(P, y).scorer(), profiles)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n_classes", [2, 5])
def test_raw_outputs_get_pythons_bits(downstream, dtype, n_classes, variant):
    labels, logits = y % n_classes, np.log(P[:, :, :n_classes], dtype=dtype)
    outputs = {
        "net": logits[:, 0],
        "bureau": 600 + 40 * (logits[:, 1, 1] if n_classes == 2 else logits[:, 1]),
        "judge": np.where(np.arange(300) % 7, logits[:, 2].argmax(axis=1), np.nan).astype(dtype),
        "tree": P[:, 0, 0].astype(dtype) if n_classes == 2 else P[:, 0].astype(dtype),
    }
    kind = {"net": "logit", "bureau": "score", "judge": "label"}
    scorer = ccce.SoftCCCE(kind=kind, pos_label=0, missing="fallback").fit(outputs, labels).scorer()
    flat = np.column_stack(list(outputs.values()))
    assert_array_equal(downstream.score_raw(scorer, flat), scorer.predict_proba(outputs).astype(dtype))
    with pytest.raises(ValueError, match=r"\[2, 1, 1, 1\]" if n_classes == 2 else r"\[5, 5, 1, 5\]"):
        downstream.score_raw(scorer, flat[:, 1:].copy())
    for no_class in (-1, 0.5, n_classes, np.inf):
        flat[9, 3 if n_classes == 2 else 10] = no_class
        with pytest.raises(ValueError, match="a bad value"):
            downstream.score_raw(scorer, flat)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("raw", [False, True])
def test_decisions_are_pythons(downstream, dtype, raw, variant):
    X = (np.log(P) if raw else P).astype(dtype)
    options, flat = {"kind": "logit" if raw else "proba"}, X.reshape(len(X), -1)
    policy = ccce.DecisionPolicy(
        ccce.LogPool(**options), costs=1 - np.eye(5) + np.tri(5, k=-1), max_error=0.1
    )
    labels, defers = downstream.decide(policy.fit(X, y).scorer(), flat, raw)
    assert_array_equal(labels, policy.predict(X))
    assert_array_equal(defers, policy.defers(X))
    assert 0 < defers.mean() < 1

    pool = ccce.MultiLabelPool(**options).fit(X, P[:, 0] > 0.2)
    labels, defers = downstream.decide(pool.scorer(), flat, raw)
    assert_array_equal(labels, pool.predict(X))
    assert not defers.any()
    assert_array_equal(downstream.score_raw(pool.scorer(), flat), pool.predict_proba(X).astype(dtype))


def test_profiles_stay_probabilities_whatever_the_kind(downstream):
    scorer = ccce.LogPool(kind="logit").fit(np.log(P), y).scorer()
    assert_allclose(downstream.score_each(scorer, P), scorer.predict_proba(np.log(P)), rtol=1e-12)


def test_only_a_scorer_of_the_right_shape_is_taken(downstream):
    combiner = ccce.FixedRule().fit(P, y)
    with pytest.raises(TypeError, match="needs a Scorer"):
        downstream.score_each(combiner, P)
    with pytest.raises(ValueError, match=r"shape \(3, 5\)"):
        downstream.score_each(combiner.scorer(), P[:, :2].copy())
    assert downstream.score_each(combiner.scorer(), P[:0]).shape == (0, 5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", [1, 7, 4096])
@pytest.mark.parametrize(
    ("n_features", "n_centres", "offset"), [(1, 1, 0), (3, 9, 0), (57, 45, 0), (2, 20, 50_000)]
)
def test_nearest_centres_equal_direct_differences(
    downstream, rng, dtype, batch, n_features, n_centres, offset
):
    rows, centres = ((rng.normal(size=(n, n_features)) + offset).astype(dtype) for n in (333, n_centres))
    centres[-1] = centres[0]
    direct = ((rows[:, None].astype(np.float64) - centres) ** 2).sum(axis=2)
    labels, squared = downstream.nearest(rows, centres, batch)
    assert_array_equal(labels, direct.argmin(axis=1))
    assert_allclose(squared, direct.min(axis=1), rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
def test_nearest_centres_equal_kmeans_and_refuse_bad_values(downstream, dtype):
    X = P.reshape(300, -1).astype(dtype)
    fit = ccce.KMeans(9, random_state=0).fit(X)
    assert_array_equal(downstream.nearest(X, fit.cluster_centers_)[0], fit.predict(X))
    for value, n_centres in [(np.nan, 9), (np.inf, 9), (np.finfo(dtype).max, 1)]:
        bad = X.copy()
        bad[0, 3] = value
        for rows, centres in [(bad, X[1:10]), (X, bad[:n_centres])]:
            with pytest.raises(ValueError, match="a bad value"):
                downstream.nearest(rows, centres)
