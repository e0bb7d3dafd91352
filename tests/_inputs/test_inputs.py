"""Outputs and labels as users hold them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from combine.examples import make, profiles
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax

import ccce
from ccce import stack_outputs

P, Y = profiles(coarse=True)
NAMES = ("a", "b", "c", "d")
NAMED = {name: P[:, model] for model, name in enumerate(NAMES)}
EXPECTED = ccce.LogPool().fit(P, Y).predict_proba(P)
BINARY, BINARY_Y = profiles(n_classes=2)


class Tensor:
    """Like a CPU tensor that tracks gradients: it converts only once detached."""

    def __init__(self, values, attached=True):
        self.values, self.attached, self.dtype = values, attached, values.dtype

    def detach(self):
        return Tensor(self.values, attached=False)

    def __array__(self, dtype=None, copy=None):
        assert not self.attached
        return self.values


def each(convert):
    return {name: convert(output) for name, output in NAMED.items()}


def unaligned():
    array = np.empty(P.nbytes + 1, np.uint8)[1:].view(float).reshape(P.shape)
    array[:] = P
    return array


FORMS = {
    "fortran": np.asfortranarray(P),
    "reversed": P[::-1].copy()[::-1],
    "strided": P.repeat(2, axis=1)[:, ::2],
    "big-endian": P.astype(">f8"),
    "float16": P.astype(np.float16),
    "float32": P.astype(np.float32),
    "long double": P.astype(np.longdouble),
    "objects": P.astype(object),
    "unaligned": unaligned(),
    "masked": np.ma.masked_invalid(P),
    "tensor": Tensor(P),
    "mapping": NAMED,
    "lists": each(np.ndarray.tolist),
    "tensors": each(Tensor),
    "pandas": each(pd.DataFrame),
    "nullable": each(lambda output: pd.DataFrame(output).astype("Float64")),
    "reordered columns": each(lambda output: pd.DataFrame(output)[[2, 0, 1]]),
    "text headers": each(lambda output: pd.DataFrame(output[:, ::-1], columns=["2", "1", "0"])),
    "polars": each(pl.DataFrame),
    "polars with headers": each(lambda output: pl.DataFrame(output[:, ::-1], schema=["2", "1", "0"])),
    "two header rows": pd.concat(each(pd.DataFrame), axis=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_answer(form):
    combiner = ccce.LogPool().fit(FORMS[form], Y)
    assert_array_equal(combiner.predict_proba(FORMS[form]), EXPECTED)
    assert_array_equal(combiner.predict_proba(P), EXPECTED)
    assert combiner.classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", [int, bool, np.uint8])
def test_one_hot_integers(dtype):
    hard = np.eye(3)[P.argmax(axis=2)]
    expected = ccce.LogPool().fit(hard, Y).predict_proba(hard)
    assert_array_equal(ccce.LogPool().fit(hard.astype(dtype), Y).predict_proba(hard.astype(dtype)), expected)


@pytest.mark.parametrize(
    "labels", [[-1, 1], [0, 3], [1, 2], [False, True], ["no", "yes"], [1.0, 5.0], [7, 2**40]]
)
@pytest.mark.parametrize("hold", [np.array, list, pd.Series, pd.Categorical, pl.Series, pd.DataFrame])
def test_labels_come_back_as_given(labels, hold, tmp_path):
    y = [labels[code] for code in BINARY_Y]
    combiner = ccce.NaiveBayes().fit(BINARY, hold(y))
    combiner.save(tmp_path / "model")
    expected = [labels[code] for code in ccce.NaiveBayes().fit(BINARY, BINARY_Y).predict(BINARY)]
    for model in combiner, ccce.load(tmp_path / "model"):
        predicted = model.predict(BINARY).tolist()
        assert predicted == expected
        assert type(predicted[0]) is type(labels[0])


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (None, "None"),
        (Y + 0.5, "continuous"),
        (np.where(Y, Y, np.nan), "missing"),
        (pd.Series(["a", None, "b"] * 40), "missing"),
        (pd.Series([1, None, 2] * 40, dtype="Int64"), "missing"),
        ([1, "1", 2] * 40, "mixed"),
        (np.eye(3)[Y], "one label a row"),
        (np.arange(120) % 4, "4 labels"),
        ([], "empty"),
    ],
)
def test_bad_labels(y, cause):
    with pytest.raises(ValueError, match=cause):
        ccce.FixedRule().fit(P, y)


@pytest.mark.parametrize(
    ("classes", "cause"), [([2, 1, 0], "not sorted"), ([0, 1, 1], "twice"), ([0, 1, 5], r"not among.*\[2\]")]
)
def test_bad_classes(classes, cause):
    with pytest.raises(ValueError, match=cause):
        ccce.FixedRule(classes=classes).fit(P, Y)


@pytest.mark.parametrize("weights", [-np.ones(120), np.full(120, np.nan), np.zeros(120), np.ones(7)])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        ccce.FixedRule().fit(P, Y, weights)


def test_columns_are_aligned_by_label():
    outputs = {"A": pd.DataFrame({"a": [0.9], "b": [0.1]}), "B": pd.DataFrame({"b": [0.1], "a": [0.9]})}
    assert_allclose(ccce.FixedRule().fit(outputs, ["a"]).predict_proba(outputs), [[0.9, 0.1]])
    assert_allclose(stack_outputs(outputs).mean(axis=1), [[0.9, 0.1]])


@pytest.mark.parametrize("rule", ["mean", "product", "min"])
def test_a_model_cannot_veto_a_class_it_does_not_know(rule):
    outputs = {
        "A": pd.DataFrame({"a": [0.1], "b": [0.8], "c": [0.1]}),
        "B": pd.DataFrame({"a": [0.9], "c": [0.1]}),
    }
    assert_allclose(stack_outputs(outputs)[0, 1], [0.18, 0.8, 0.02])
    assert ccce.FixedRule(rule, classes=list("abc")).fit(outputs, ["a"]).predict(outputs) == ["b"]


def test_integer_and_string_classes_do_not_mix():
    frame = pd.DataFrame(np.eye(12), columns=list(range(12)))
    with pytest.raises(ValueError, match="'vendor' are strings"):
        ccce.FixedRule().fit({"ours": frame, "vendor": frame.rename(columns=str)}, np.arange(12))


def test_headers_that_are_no_labels():
    with pytest.raises(ValueError, match=r"'a'.*p_0"):
        ccce.FixedRule().fit(each(lambda output: pd.DataFrame(output).add_prefix("p_")), Y + 1)


def test_rows_are_never_joined_against_their_index():
    frames = each(pd.DataFrame)
    shuffled = frames | {"c": frames["c"][::-1]}
    fitted = ccce.FixedRule().fit(frames, pd.Series(Y, index=np.arange(120) + 500))
    for call in (
        lambda: stack_outputs(shuffled),
        lambda: fitted.predict(shuffled),
        lambda: ccce.FixedRule().fit(shuffled, Y),
        lambda: ccce.FixedRule().fit(frames, pd.Series(Y)[::-1]),
        lambda: ccce.FixedRule().fit(frames, Y, pd.Series(Y + 1)[::-1]),
    ):
        with pytest.raises(ValueError, match="index"):
            call()


def test_lists_are_never_guessed_at():
    square = list(P[:4].transpose(1, 0, 2))
    with pytest.raises(ValueError, match="stack_outputs"):
        ccce.FixedRule().fit(square, [0, 1, 2, 0])
    with pytest.raises(ValueError, match="stack_outputs"):
        ccce.FixedRule().fit(P, Y).predict(square)
    assert_array_equal(stack_outputs(square), P[:4])


@pytest.mark.parametrize(
    ("bad", "cause"), [(P[:, 2] * 100, "percentages"), (P[:, 2] - 1, "logit"), (P[:, 2] + np.inf, "Infinity")]
)
def test_values_that_are_no_probabilities(bad, cause):
    outputs, fitted = NAMED | {"c": bad}, ccce.FixedRule().fit(NAMED, Y)
    for call in stack_outputs, fitted.predict, lambda X: ccce.FixedRule().fit(X, Y):
        with pytest.raises(ValueError, match=f"model 'c'.*{cause}") as error:
            call(outputs)
        assert "kind='logit'" in str(error.value)


def test_rounding_errors_are_clipped():
    rounded = np.where(P == 0, -1e-7, np.where(P == 1, 1 + 1e-7, P))
    assert_array_equal(ccce.LogPool().fit(rounded, Y).predict_proba(rounded), EXPECTED)


def test_stacking_logits_scores_and_labels():
    logits = np.float32([[1e4, 0, -np.inf], [1, 2, 3]])
    assert_allclose(stack_outputs([logits], "logit")[:, 0], softmax(logits.astype(float), axis=1))
    assert_allclose(stack_outputs([[-800.0, 1.0]], "logit")[:, 0, 1], expit([-800, 1]))
    assert_allclose(stack_outputs([[0.2], [[0.7]]]), [[[0.8, 0.2], [0.3, 0.7]]])
    assert_array_equal(stack_outputs([["x", "z"], ["y", "x"]], "label").argmax(axis=2), [[0, 1], [2, 0]])
    assert_array_equal(stack_outputs([[3]], "label", classes=[5, 3, 0]), [[[0, 1, 0]]])
    mixed = stack_outputs({"a": [0.0], "b": [0.25]}, kind={"a": "logit"})
    assert_allclose(mixed, [[[0.5, 0.5], [0.75, 0.25]]])
    with pytest.raises(ValueError, match="Cannot tell"):
        stack_outputs([[0, 1, 1]])
    with pytest.raises(ValueError, match="Cannot tell"):
        ccce.FixedRule().fit({"a": [1, 1]}, [1, 2])
    with pytest.raises(ValueError, match="kind='label'"):
        stack_outputs([["x", "y"]])
    with pytest.raises(ValueError, match="'b' has 1 rows"):
        stack_outputs({"a": [0.1, 0.2], "b": [0.1]})
    with pytest.raises(TypeError, match="sparse"):
        stack_outputs([sparse.csr_array(np.eye(2))])


@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame, lambda s: pl.DataFrame(s, schema=list(NAMES))])
def test_a_column_of_scores_for_each_model(hold):
    scores = hold(BINARY[:, :, 1])
    expected = ccce.LogPool().fit(BINARY, BINARY_Y).predict_proba(BINARY)
    assert_allclose(ccce.LogPool().fit(scores, BINARY_Y).predict_proba(scores), expected, atol=1e-7)
    with pytest.raises(ValueError, match="two classes"):
        ccce.LogPool().fit(scores, Y)


def test_a_lone_column_headed_by_the_first_class_is_its_score():
    outputs = {"a": pd.DataFrame({"ham": [0.9, 0.2]})}
    assert_allclose(ccce.FixedRule().fit(outputs, ["ham", "spam"]).predict_proba(outputs)[:, 0], [0.9, 0.2])


@pytest.mark.parametrize("hold", [np.asarray, lambda output: pd.DataFrame(output, columns=["no", "yes"])])
def test_one_models_output_is_not_taken_for_two_models(hold):
    with pytest.raises(ValueError, match="ambiguous"):
        ccce.FixedRule().fit(hold(BINARY[:, 0]), BINARY_Y)


@pytest.mark.parametrize("name", ["log-pool", "stacking"])
def test_models_are_matched_by_name(name):
    combiner = make(name, missing="fallback").fit(NAMED, Y)
    assert combiner.model_names_ == NAMES
    assert_array_equal(combiner.predict_proba(dict(reversed(NAMED.items()))), combiner.predict_proba(P))
    without = {name: NAMED[name] for name in "dca"}
    assert_allclose(
        combiner.predict_proba(without), make(name).fit(P[:, [0, 2, 3]], Y).predict_proba(P[:, [0, 2, 3]])
    )
    with pytest.raises(ValueError, match=r"Unknown.*'e'"):
        combiner.predict(NAMED | {"e": P[:, 0]})
    with pytest.raises(ValueError, match="'b' is absent"):
        make(name).fit(NAMED, Y).predict(without)
    with pytest.raises(ValueError, match="unnamed"):
        make(name).fit(P, Y).predict(NAMED)
    with pytest.raises(ValueError, match="3 models"):
        combiner.predict(P[:, :3])


def test_model_weights_by_name():
    for weights in {"d": 0, "c": 0, "b": 1, "a": 0}, pd.Series([0, 0, 1, 0], list("dcba")):
        assert_allclose(ccce.FixedRule(weights=weights).fit(NAMED, Y).supports(P), P[:, 1])


def test_an_absent_row_does_not_hide_the_ambiguity():
    output = BINARY[:, 0].copy()
    output[3, 0] = np.nan
    with pytest.raises(ValueError, match="ambiguous"):
        ccce.FixedRule(missing="fallback").fit(output, BINARY_Y)


def test_numbers_written_as_text_keep_their_meaning():
    frame = pl.DataFrame(np.eye(12), schema=[str(label) for label in range(12)])
    assert ccce.FixedRule().fit({"a": frame}, np.arange(12)).score({"a": frame}, np.arange(12)) == 1
    assert_array_equal(stack_outputs([frame], classes=range(12))[:, 0], np.eye(12))
    with pytest.raises(ValueError, match="classes="):
        stack_outputs([frame])
