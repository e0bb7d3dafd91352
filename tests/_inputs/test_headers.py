"""Which class a column is, and which model: the right one, or an error that says how to mend the input."""

import io
from contextlib import nullcontext

import numpy as np
import pandas as pd
import polars as pl
import pytest
from combine.examples import profiles
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import mannwhitneyu

import ccce
from ccce import stack_outputs

P, Y = profiles()
ANIMALS = np.array(["ant", "bee", "fox"])
EXPECTED = ccce.LogPool().fit(P, Y).predict_proba(P)
BINARY, BINARY_Y = profiles(400, 2, 2)
MEAN = BINARY.mean(axis=1)
FRAUD = np.array(["fraud", "legit"])[BINARY_Y]


def framed(columns, order=(0, 1, 2)):
    order = list(order)
    return {
        name: pd.DataFrame(P[:, model], columns=columns).iloc[:, order] for model, name in enumerate("abcd")
    }


def answer(combiner, X, y):
    return combiner.fit(X, y).predict_proba(X)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (2, 1, 0)])
@pytest.mark.parametrize(
    ("headers", "labels"),
    [
        ([0, 1, 2], [1, 2, 3]),
        (["0", "1", "2"], [1, 2, 3]),
        ([0, 1, 2], [-1, 0, 1]),
        ([0, 1, 2], ANIMALS),
        ([1, 2, 3], [1, 2, 3]),
        (["0", "1", "2"], [0.0, 1.0, 2.0]),
        ([0.0, 1.0, 2.0], ["0", "1", "2"]),
        (["1.0", "5.0", "7.0"], [1, 5, 7]),
        (["p0", "p1", "p2"], [0, 1, 2]),
        (["p1", "p11", "p111"], [1, 11, 111]),
        (["p-1", "p0", "p1"], [-1, 0, 1]),
        (["prob_ant", "prob_bee", "prob_fox"], ANIMALS),
        (["ant_score", "bee_score", "fox_score"], ANIMALS),
        (["P(aa)", "P(ab)", "P(ac)"], ["aa", "ab", "ac"]),
    ],
)
def test_headers_find_their_classes(headers, labels, order):
    combiner = ccce.LogPool()
    assert_array_equal(answer(combiner, framed(headers, order), np.array(labels)[Y]), EXPECTED)
    assert combiner.classes_.tolist() == list(labels)


@pytest.mark.parametrize(
    "read", [lambda file: pd.read_csv(file, header=None), lambda file: pl.read_csv(file, has_header=False)]
)
@pytest.mark.parametrize("first_label", [0, 1])
def test_files_without_a_header_are_read_by_position(read, first_label):
    texts = {name: frame.to_csv(header=False, index=False) for name, frame in framed(None).items()}
    outputs = {name: read(io.StringIO(text)) for name, text in texts.items()}
    assert_allclose(answer(ccce.LogPool(), outputs, Y + first_label), EXPECTED)


def test_each_model_may_spell_the_classes_its_own_way():
    spellings = [[0, 1, 2], ["1", "2", "3"], ["p1", "p2", "p3"], [1.0, 2.0, 3.0]]
    outputs = {
        name: framed(headers, (2, 0, 1))[name] for name, headers in zip("abcd", spellings, strict=True)
    }
    assert_array_equal(answer(ccce.LogPool(), outputs, Y + 1), EXPECTED)


def test_truth_values_written_as_text():
    outputs = {"a": pl.DataFrame({"true": BINARY[:, 0, 1], "false": BINARY[:, 0, 0]})}
    assert_allclose(answer(ccce.FixedRule(), outputs, BINARY_Y == 1), BINARY[:, 0])


def test_numbered_columns_beside_text_that_sorts_otherwise():
    y, output = np.arange(12).astype(str), np.eye(12)[np.argsort(np.argsort(np.arange(12).astype(str)))]
    assert ccce.FixedRule().fit({"a": pd.DataFrame(output)}, y).score({"a": output}, y) == 1
    with pytest.raises(ValueError, match="ambiguous"):
        ccce.FixedRule().fit({"a": pd.DataFrame(output, columns=list(range(12)))}, y)
    with pytest.raises(ValueError, match="classes="):
        stack_outputs([pd.DataFrame(output).add_prefix("p")])


FRAMES = framed(ANIMALS)


@pytest.mark.parametrize(
    ("outputs", "culprit"),
    [
        (FRAMES | {"b": FRAMES["b"].rename(columns={"fox": "Fox"})}, "'b'.*Fox"),
        (FRAMES | {"b": FRAMES["b"].rename(columns={"fox": "fox "})}, "'b'.*'fox '"),
        (framed(["ant", "bee", "Fox"]), "Fox"),
        (FRAMES | {"c": FRAMES["c"].assign(is_holdout=0)}, "'c'.*is_holdout"),
        ({name: frame.assign(is_holdout=Y % 2) for name, frame in FRAMES.items()}, "is_holdout"),
        ({name: frame.reset_index() for name, frame in FRAMES.items()}, "index"),
    ],
)
def test_a_stray_column_does_not_become_a_class(outputs, culprit):
    for call in ccce.FixedRule().fit, ccce.compare, ccce.metrics.disagreement:
        with pytest.raises(ValueError, match=f"{culprit}.*classes="):
            call(outputs, ANIMALS[Y])


@pytest.mark.parametrize(("headers", "labels"), [(ANIMALS, ANIMALS), (["0", "1", "2"], np.arange(3))])
def test_a_class_that_every_model_names_and_needs_is_one(headers, labels):
    outputs = {name: frame[Y != 1] for name, frame in framed(headers, (1, 2, 0)).items()}
    assert ccce.FixedRule().fit(outputs, labels[Y[Y != 1]]).classes_.tolist() == labels.tolist()
    with pytest.raises(ValueError, match="classes="):
        ccce.FixedRule().fit(outputs | {"a": P[Y != 1, 0]}, labels[Y[Y != 1]])


def test_columns_counted_from_zero_add_no_class_zero():
    outputs = {name: frame[Y != 2] for name, frame in framed([0, 1, 2]).items()}
    with pytest.raises(ValueError, match="classes="):
        ccce.FixedRule().fit(outputs, Y[Y != 2] + 1)
    assert ccce.FixedRule(classes=[1, 2, 3]).fit(outputs, Y[Y != 2] + 1).score(P, Y + 1) > 0.9


@pytest.mark.parametrize("fitted_on", [FRAMES, {name: frame.to_numpy() for name, frame in FRAMES.items()}])
def test_a_class_that_the_fit_had_cannot_go_missing(fitted_on, tmp_path):
    ccce.LogPool().fit(fitted_on, ANIMALS[Y]).save(tmp_path / "model")
    scorer, short = ccce.load(tmp_path / "model"), FRAMES | {"b": FRAMES["b"].drop(columns="bee")}
    with pytest.raises(ValueError, match=r"'b' lacks the classes \['bee'\]"):
        scorer.predict(short)
    with pytest.raises(ValueError, match=r"'b' lacks the classes \['bee'\]"):
        scorer.predict_proba_one({name: frame.iloc[0].to_dict() for name, frame in short.items()})

    combiner = ccce.LogPool().fit(short, ANIMALS[Y])
    combiner.save(tmp_path / "model")
    for outputs in short, short | {"b": short["b"].to_numpy()}:
        assert_array_equal(
            ccce.load(tmp_path / "model").predict_proba(outputs), combiner.predict_proba(short)
        )


@pytest.mark.parametrize("rule", ["mean", "product", "min"])
@pytest.mark.parametrize("wide", [[0.9, 0.02, 0.02, 0.02, 0.02, 0.02], [0, 0, 1, 0, 0, 0], None])
def test_models_of_few_classes_keep_their_ratios_and_veto_nothing(rule, wide):
    outputs = {
        "ab": pd.DataFrame({"a": [0.99], "b": [0.01]}),
        "cd": pd.DataFrame({"c": [0.5], "d": [0.5]}),
        "ef": pd.DataFrame({"e": [0.5], "f": [0.5]}),
    } | ({} if wide is None else {"wide": pd.DataFrame([wide], columns=list("abcdef"), dtype=float)})
    (profile,) = stack_outputs(outputs)
    assert_allclose(profile.sum(axis=1), 1)
    assert profile[0, 0] == pytest.approx(99 * profile[0, 1])
    assert profile[0, 1] > 0
    expected = "c" if wide and wide[2] == 1 else "a"
    assert ccce.FixedRule(rule, classes=list("abcdef")).fit(outputs, ["a"]).predict(outputs) == [expected]


@pytest.mark.parametrize(
    "hold",
    [
        pd.Series,
        lambda values, name: pd.Series(values, name=name).to_frame(),
        lambda values, name: pl.Series(name, values),
    ],
)
def test_a_lone_column_speaks_of_the_class_it_is_named_after(hold, tmp_path):
    outputs = {"a": hold(BINARY[:, 0, 0], name="fraud"), "b": hold(BINARY[:, 1, 1], name="legit")}
    ccce.FixedRule().fit(outputs, FRAUD).save(tmp_path / "model")
    scorer = ccce.load(tmp_path / "model")
    assert_allclose(scorer.predict_proba(outputs), MEAN)
    # A service has bare numbers, and they mean what the fit's did.
    assert_allclose(scorer.predict_proba(BINARY[:, [0, 1], [0, 1]]), MEAN)
    assert_allclose(scorer.predict_proba_one({"a": BINARY[0, 0, 0], "b": BINARY[0, 1, 1]}), MEAN[0])
    with pytest.raises(ValueError, match="'a' is named after the class 'fraud', but pos_label is 'legit'"):
        ccce.FixedRule(pos_label="legit").fit(outputs, FRAUD)


@pytest.mark.parametrize(
    "outputs",
    [
        {"a": pd.Series(BINARY[:, 0, 1], name=0)},
        {"a": pd.DataFrame({0: BINARY[:, 0, 1]}, columns=[0])},
        {"a": pl.DataFrame({"0": BINARY[:, 0, 1]})},
    ],
)
def test_a_lone_column_named_zero_names_no_class(outputs):
    assert_allclose(answer(ccce.FixedRule(), outputs, BINARY_Y), BINARY[:, 0])


def test_a_lone_column_named_after_its_model_names_no_class():
    table = pd.DataFrame(BINARY[:, :, 1], columns=["fraud", "other"])
    for outputs in table, dict(table.items()), {name: table[[name]] for name in table}:
        assert_allclose(answer(ccce.FixedRule(), outputs, FRAUD), MEAN)


def test_a_key_of_one_row_is_always_a_class():
    scorer = ccce.FixedRule().fit({"a": BINARY[:, 0]}, BINARY_Y).scorer()
    assert_allclose(scorer.predict_proba_one({"a": {0: 0.9}}), [0.9, 0.1])


def test_a_second_column_named_like_the_first_label_is_ambiguous():
    outputs = {"a": pd.DataFrame(BINARY[:, 0])[1]}
    with pytest.raises(ValueError, match="pos_label"):
        ccce.FixedRule().fit(outputs, BINARY_Y + 1)
    assert_allclose(answer(ccce.FixedRule(pos_label=2), outputs, BINARY_Y + 1), BINARY[:, 0])


@pytest.mark.parametrize("kind", ["proba", "logit"])
@pytest.mark.parametrize(
    "hold", [np.asarray, pd.DataFrame, lambda table: dict(zip("ab", table.T, strict=True))]
)
def test_unnamed_values_for_the_smaller_label_need_pos_label(kind, hold):
    values = BINARY[:, :, 0] if kind == "proba" else np.log(BINARY[:, :, 0] / BINARY[:, :, 1])
    with pytest.raises(ValueError, match="pos_label='fraud'"):
        ccce.LogPool(kind=kind).fit(hold(values), FRAUD)
    with pytest.raises(ValueError, match="pos_label='fraud'"):
        ccce.compare(hold(values), FRAUD, kind=kind)
    assert_allclose(answer(ccce.FixedRule(kind=kind, pos_label="fraud"), hold(values), FRAUD), MEAN)
    assert (
        ccce.FixedRule(kind=kind, pos_label="legit").fit(hold(values), FRAUD).score(hold(values), FRAUD) < 0.2
    )
    with pytest.raises(ValueError, match="pos_label is 'Fraud'"):
        ccce.FixedRule(kind=kind, pos_label="Fraud").fit(hold(values), FRAUD)


@pytest.mark.parametrize("decimals", [0, 6])
def test_the_direction_is_refused_at_one_in_a_thousand(decimals, rng):
    y, outcomes = np.arange(100) % 2, set()
    for shift in np.linspace(0, 0.35, 60):
        scores = (0.65 * rng.random(100) + shift * (1 - y) + (0.35 - shift) / 2).round(decimals)
        significant = mannwhitneyu(scores[y == 1], scores[y == 0], alternative="less").pvalue < 1e-3
        with pytest.raises(ValueError, match="pos_label") if significant else nullcontext():
            ccce.FixedRule().fit({"a": scores}, y)
        outcomes.add(significant)
    assert len(outcomes) == 2


@pytest.mark.parametrize("index", [pd.RangeIndex(2, -1, -1), pd.Index([2, 1, 0]), ["2", "1", "0"]])
@pytest.mark.parametrize("hold", [pd.DataFrame, lambda table: dict(enumerate(table.T))])
def test_weights_are_matched_by_name_whatever_the_index_type(index, hold):
    X, y = profiles(n_models=3, n_classes=2)
    combiner = ccce.FixedRule(weights=pd.Series([0, 0, 1], index))
    assert_allclose(answer(combiner, hold(X[:, :, 1]), y), X[:, 0])


def test_numbered_models_are_matched_by_name_where_the_fit_had_those_names():
    X, y = profiles(n_models=3, n_classes=2)
    table, weights = pd.DataFrame(X[:, :, 1]), pd.Series([1, 0, 0])
    for fitted_on in table, table[[2, 0, 1]], table.iloc[:, ::-1]:
        scorer = ccce.FixedRule(weights=weights).fit(fitted_on, y).scorer()
        for given in table, table[[1, 2, 0]], table.iloc[:, ::-1]:
            assert_allclose(scorer.predict_proba(given), X[:, 0])
            assert_allclose(scorer.predict_proba_one(given.iloc[5]), X[5, 0])
    for fitted_on in table.to_numpy(), table.set_axis(list("abc"), axis=1):
        combiner = ccce.FixedRule(weights=weights).fit(fitted_on, y)
        assert_allclose(combiner.predict_proba(table.set_axis([0, 1, 2], axis=1)), X[:, 0])
        with pytest.raises(ValueError, match=r"unnamed|Unknown"):
            combiner.predict(table.iloc[:, ::-1])
