"""Logits, scores and labels as the models give them, from the fit to the loaded file."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from combine import oracles
from combine.examples import every_combiner, make, profiles
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, roc_auc_score

import ccce
from ccce import stack_outputs

P, Y = profiles()
LOGITS = np.log(P) + np.arange(4)[:, None]
KIND = {"net": "logit", "bureau": "score", "judge": "label"}


def risk(n_rows=600, seed=0):
    """Outputs that speak of "late", the smaller label. The rating falls with the risk."""
    rng = np.random.default_rng(seed)
    late = rng.random(n_rows) < 0.3
    net, bureau, judge, tree = rng.normal(size=(4, n_rows)) + 1.5 * late - 0.75
    answers = np.where(judge > 0, "late", "paid").astype(object)
    answers[::9] = None
    outputs = {
        "net": net,
        "bureau": np.round(650 - 50 * bureau).astype(int),
        "judge": answers,
        "tree": expit(tree),
    }
    return outputs, np.where(late, "late", "paid")


def alone(scores, y, new=None, **options):
    """One model's probabilities through its score map."""
    return (
        ccce.FixedRule(kind="score", **options)
        .fit({"a": scores}, y)
        .predict_proba({"a": scores if new is None else new})
    )


@given(
    n_models=st.sampled_from([1, 3, 9]), n_classes=st.sampled_from([2, 3, 4, 7, 8, 9, 17]), lone=st.booleans()
)
def test_conversions_equal_their_oracles(variant, n_models, n_classes, lone):
    X, y = profiles(90, n_models, n_classes)
    lone, kinds = lone and n_classes == 2, np.resize(["score", "logit", "proba"], n_models)
    values = np.where((kinds == "proba")[:, None], X, 3 * np.log(X))
    values = values[:, :, 1] if lone else values
    for model, kind in enumerate(kinds):
        combiner = ccce.FixedRule(
            weights=np.eye(n_models)[model], kind=kinds, pos_label=1, classes=range(n_classes)
        ).fit(values[:60], y[:60])
        own = values[:, model]
        if kind == "score":
            expected = oracles.mapped_scores(own, *combiner.scorer()._record.reading.models[model].score_map)
        elif kind == "logit":
            expected = softmax(np.stack([0 * own, own], axis=1) if lone else own, axis=1)
        else:
            expected = X[:, model]
        assert_allclose(combiner.supports(values), expected, rtol=1e-11)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_extreme_and_absent_logits(variant, n_classes):
    rows = np.array(
        [[np.inf, 0, 0], [-np.inf, 1e308, -1e308], [-np.inf] * 3, [0, np.nan, 0], [np.nan, np.inf, 0]]
    )
    expected = [[1, 0, 0], [0, 1, 0], [1 / n_classes] * 3, [np.nan] * 3, [np.nan] * 3]
    assert_array_equal(stack_outputs([rows[:, :n_classes]], "logit")[:, 0], np.array(expected)[:, :n_classes])


@every_combiner
def test_every_combiner_takes_every_kind(name):
    labels = P[:, 2].argmax(axis=1)
    outputs = {"net": LOGITS[:, 0], "tree": P[:, 1], "judge": labels}
    stacked = stack_outputs(outputs, kind={"net": "logit", "judge": "label"})
    combiner = make(name, kind={"net": "logit", "judge": "label"}).fit(outputs, Y)
    assert_array_equal(combiner.predict_proba(outputs), make(name).fit(stacked, Y).predict_proba(stacked))
    assert (
        make(name, kind="score").fit(-50 * LOGITS, Y).score(-50 * LOGITS, Y)
        > make(name).fit(P, Y).score(P, Y) - 0.07
    )


def test_a_loaded_file_takes_what_the_models_give_by_every_route(variant, tmp_path):
    (outputs, y), (new, new_y) = risk(), risk(300, seed=1)
    combiner = ccce.SoftCCCE(kind=KIND, pos_label="late", missing="fallback", random_state=0).fit(outputs, y)
    combiner.save(tmp_path / "model")
    scorer, expected = ccce.load(tmp_path / "model"), combiner.predict_proba(new)
    assert roc_auc_score(new_y == "late", expected[:, 0]) > 0.95
    table = pd.DataFrame(new)
    lazy = {name: da.from_array(output, chunks=70) for name, output in new.items()}
    for batch in (
        new,
        table,
        table.iloc[:, ::-1],
        table.to_numpy(),
        pl.DataFrame(table.to_dict("list") | {"judge": list(new["judge"])}),
        lazy,
    ):
        assert_array_equal(scorer.predict_proba(batch), expected)
    assert_array_equal(scorer.explain(new).probabilities, expected)
    for row in range(20):
        as_numpy = {name: output[row] for name, output in new.items()}
        as_python = table.iloc[row : row + 1].to_dict("records")[0]
        for form in as_numpy, as_python, list(as_python.values()), table.to_numpy()[row]:
            assert_array_equal(scorer._engine.score_one(form), expected[row])  # without the general reader
        for form in as_numpy, table.iloc[row], list(as_python.values()):
            assert_array_equal(scorer.predict_proba_one(form), expected[row])


@pytest.mark.parametrize("kind", ["logit", "score"])
@pytest.mark.parametrize("lone", [False, True])
def test_arrays_of_numbers_by_every_route(variant, kind, lone, tmp_path):
    X, y = profiles(300, 5, 2 if lone else 6)
    values = (np.log(X[:, :, 1] / X[:, :, 0]) if lone else np.log(X)).astype(np.float32)
    mapped = np.memmap(tmp_path / "values", np.float32, "w+", shape=values.shape)
    values[7, 2] = np.nan
    mapped[:] = values
    scorer = ccce.LogPool(kind=kind, missing="fallback").fit(values, y).scorer()
    expected = scorer.predict_proba(values)
    assert_array_equal([scorer.predict_proba_one(row) for row in values], expected)
    for form in mapped, da.from_array(values, chunks=(70, *values.shape[1:])):
        assert_array_equal(scorer.predict_proba(form), expected)
        assert_allclose(
            ccce.LogPool(kind=kind, missing="fallback").fit(form, y).predict_proba(values),
            expected,
            atol=1e-6,
        )


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("factor", [-1, 1e-200, -1e200, 850])
def test_neither_sign_nor_scale_matters(n_classes, factor):
    X, y = profiles(500, 1, n_classes)
    scores = np.log(X[:, 0, 1] / X[:, 0, 0] if n_classes == 2 else X[:, 0])
    assert_allclose(alone(factor * (scores + 7), y), alone(scores, y), atol=1e-4)


@pytest.mark.parametrize(
    "distort",
    [
        lambda z: z,
        lambda z: np.exp(3 * z),
        expit,
        lambda z: z**3,
        lambda z: np.where(z > 8, np.inf, z),
        np.round,
    ],
)
@pytest.mark.parametrize(
    ("n_rows", "share", "most"), [(100, 0.5, 1.25), (5000, 0.5, 1.03), (60_000, 0.005, 1.05)]
)
def test_scores_on_any_scale_come_out_calibrated_and_in_order(distort, n_rows, share, most, rng):
    y, new_y = (rng.random(size) < share for size in (n_rows, 50_000))
    margins, new = (2 * rng.normal(size=len(labels)) + 4 * labels - 2 for labels in (y, new_y))
    found = alone(distort(margins), y, distort(new))[:, 1]
    assert log_loss(new_y, found) < most * log_loss(new_y, expit(new + np.log(share / (1 - share))))
    assert (np.diff(found[np.argsort(new)]) >= -1e-15).all()
    assert roc_auc_score(new_y, found) > roc_auc_score(new_y, np.nan_to_num(distort(new))) - 0.001


@pytest.mark.parametrize(
    "scores", [[5.0] * 6, [0, 0, 0, 1, 1, 1], [-1e308, 0, 0, 5e-324, 1, 1e308], [-np.inf] * 3 + [np.inf] * 3]
)
@pytest.mark.parametrize("y", [[0, 0, 0, 1, 1, 1], [1] * 6])
def test_degenerate_scores_give_probabilities_short_of_certainty(scores, y):
    found = alone(np.array(scores), y, classes=[0, 1])
    assert found.min() > 1e-3
    assert_allclose(found.sum(axis=1), 1)


def test_scores_must_come_as_they_did():
    X, y = profiles(100, 2, 2)
    lone, both = (ccce.LogPool(kind="score").fit(values, y).scorer() for values in (X[:, :, 1], X))
    for call in (
        lambda: lone.predict(X),
        lambda: lone.predict_proba_one(X[0]),
        lambda: both.predict(X[:, :, 1]),
        lambda: both.predict_proba_one(X[0, :, 1]),
    ):
        with pytest.raises(ValueError, match="the fit had"):
            call()


@pytest.mark.parametrize("kind", ["logit", "score"])
def test_a_model_that_lacks_a_class_abstains_in_any_kind(kind):
    outputs = {"wide": P[:, 0], "narrow": pd.DataFrame(LOGITS[:, 1] - 900)[[2, 0]]}
    narrow = ccce.FixedRule(weights=[0, 1], kind={"narrow": kind}).fit(outputs, Y).supports(outputs)
    assert_allclose(narrow[:, 1], P[:, 0, 1])
    assert_allclose(narrow.sum(axis=1), 1)
    assert np.corrcoef(np.log(narrow[:, 2] / narrow[:, 0]), np.log(P[:, 1, 2] / P[:, 1, 0]))[0, 1] > 0.95


@pytest.mark.parametrize(
    "answers",
    [
        ["b", None, "a"],
        ["b", np.nan, "a"],
        pd.Series(["b", None, "a"]),
        pd.Series(["b", None, "a"], dtype="category"),
        pd.Series(["b", None, "a"], dtype="string").to_frame(),
        pl.Series(["b", None, "a"]),
        np.ma.array(["b", "?", "a"], mask=[0, 1, 0]),
        [7, None, 3],
        np.array([7, np.nan, 3]),
        pd.Series([7, None, 3], dtype="Int64"),
        pd.Series([True, None, False], dtype="boolean"),
        da.from_array(np.array([7, np.nan, 3]), chunks=2),
    ],
)
def test_none_and_nan_are_absent_answers(answers):
    assert_array_equal(stack_outputs([answers], "label")[:, 0], [[0, 1], [np.nan, np.nan], [1, 0]])


def test_a_table_of_answers():
    answers = np.array(["ant", "bee", "fox"])[P.argmax(axis=2)]
    y, hard = np.array(["ant", "bee", "fox"])[Y], np.eye(3)[P.argmax(axis=2)]
    expected = ccce.NaiveBayes().fit(hard, y).predict_proba(hard)
    for table in (
        answers,
        pd.DataFrame(answers, columns=list("abcd")),
        da.from_array(answers, chunks=50),
        hard,
    ):
        combiner = ccce.NaiveBayes(kind="label").fit(table, y)
        assert_array_equal(combiner.predict_proba(table), expected)
        assert_array_equal(combiner.scorer().predict_proba_one(answers[3]), expected[3])


@pytest.mark.parametrize("stray", ["Late", "", 1, 0.7])
def test_an_answer_that_is_no_class_is_named(stray):
    outputs, y = risk()
    combiner = ccce.FixedRule(kind=KIND, pos_label="late", missing="fallback")
    scorer = combiner.fit(outputs, y).scorer()
    outputs["judge"][5] = stray
    row = {name: output[5] for name, output in outputs.items()}
    for call in (
        lambda: combiner.fit(outputs, y),
        lambda: scorer.predict(outputs),
        lambda: scorer.predict_proba_one(row),
    ):
        with pytest.raises(ValueError, match=rf"'judge'.*\[{stray!r}\]"):
            call()


def test_probabilities_are_not_taken_for_labels():
    with pytest.raises(ValueError, match="not one-hot"):
        ccce.MajorityVote(kind="label").fit({"a": P[:, 0]}, Y)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("logits", "kind must be"),
        (["logit"], "each model"),
        ({"typo": "logit"}, "typo"),
        (None, "kind must be"),
    ],
)
def test_bad_kinds(kind, cause):
    with pytest.raises(ValueError, match=cause):
        ccce.FixedRule(kind=kind).fit({"a": P[:, 0], "b": P[:, 1]}, Y)
    with pytest.raises(ValueError, match="kind must be"):
        stack_outputs([P[:, 0]], "score")
