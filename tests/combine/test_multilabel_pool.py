import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from combine.examples import ALL, label_profiles, make
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, logit

import ccce
from ccce.combine import _label_regression, _multilabel_pool

P, Y = label_profiles()
NEW, NEW_Y = label_profiles(2000, seed=1)
TAGS = ["rock", "calm", "pop", "dark", "epic"]


def log_loss(probabilities, matrix=NEW_Y):
    return -np.log(np.where(matrix, probabilities, 1 - probabilities)).mean()


def by_name(X, wrap=np.asarray):
    return {name: wrap(X[:, index]) for index, name in enumerate("abc")}


def oracle(record, profile):
    absent = np.isnan(profile).all(axis=1)
    if absent.all():
        return record.class_shares
    rule = next(rule for rule in (*record.rules[1:], record.rules[0]) if absent[list(rule.without)].all())
    arrays, kept = rule.arrays, np.ma.masked_invalid(np.delete(profile, rule.without, axis=0))
    filler = (kept.sum(axis=0).filled(0) + arrays["prior"]) / (kept.count(axis=0) + 1)
    supports, mean = kept.filled(filler), kept.mean(axis=0).filled(filler)
    both = np.vstack([supports, mean])
    logits = (arrays["logit_weights"] * np.log((both + 1e-3) / (1.001 - both))).sum(axis=0) + arrays["bias"]
    logits += (arrays["support_weights"] * supports + arrays.get("absence", 0) * kept.mask).sum(axis=0)
    return expit(logits + np.sqrt(mean) @ arrays.get("axes", np.eye(len(mean))) @ arrays["context_weights"])


@settings(max_examples=12)
@given(st.integers(1, 4), st.sampled_from([2, 3, 8, 9, 21, 131]), st.sampled_from([0, 0.3]))
def test_scoring_and_explanations_equal_the_oracle(variant, n_models, n_labels, gap_share):
    X, matrix = label_profiles(43, n_models, n_labels)
    rng = np.random.default_rng(0)
    X[:3] = X[:3].round()
    X[rng.random(X.shape) < gap_share / 3] = X[rng.random(X.shape[:2]) < gap_share] = np.nan
    scorer = ccce.MultiLabelPool(missing="fallback" if gap_share else "error").fit(X, matrix).scorer()
    answers = scorer.predict_proba(X)
    assert_allclose(answers, [oracle(scorer._record, row) for row in X], atol=1e-10)
    assert_array_equal([scorer.predict_proba_one(row) for row in X], answers)
    assert_array_equal([scorer.predict_one(row) for row in X], answers > 0.5)
    assert_array_equal(scorer.predict(X), answers > 0.5)
    why = scorer.explain(X)
    assert_allclose(expit(why.base + why.contributions.sum(axis=1)), answers, atol=1e-10)
    assert "other labels" in repr(why)


def test_the_gradient_is_that_of_the_loss(rng):
    block = _label_regression._Block(
        rng.normal(size=(3, 4, 50)), rng.normal(size=(2, 50)), rng.choice([-1, 1], (3, 50)), rng.random(50)
    )
    point, step = [rng.normal(size=(3, n)) for n in (4, 2)], [1e-6 * rng.normal(size=(3, n)) for n in (4, 2)]
    loss, *slopes = block.loss_and_gradient(*point)
    assert loss == pytest.approx((np.logaddexp(0, block.signs * block.logits(*point)) @ block.weights).sum())
    moved = block.loss_and_gradient(*map(np.add, point, step))[0]
    assert moved - loss == pytest.approx(sum(map(np.vdot, slopes, step)), rel=1e-4)


def test_it_beats_every_model_and_survives_a_file(tmp_path):
    pool = ccce.MultiLabelPool().fit(P, Y)
    answers = pool.predict_proba(NEW)
    assert log_loss(answers) < 0.6 * min(map(log_loss, [*NEW.swapaxes(0, 1), NEW.mean(axis=1)]))
    pool.save(tmp_path / "model")
    for copy in ccce.load(tmp_path / "model"), pickle.loads(pickle.dumps(pool)):
        assert_array_equal(copy.predict_proba(NEW), answers)
    assert pool.predict(NEW[:0]).shape == (0, 5)


def test_a_label_learns_from_the_others():
    X, matrix = P.copy(), Y.copy()
    X[:, :, 1], matrix[:, 1] = 0.5, Y[:, 0]
    answers = ccce.MultiLabelPool().fit(X, matrix).predict(np.where(np.arange(5) == 1, 0.5, NEW))
    assert (answers[:, 1] == NEW_Y[:, 0]).mean() > 0.75


@pytest.mark.parametrize("constant", [0, 1])
def test_a_label_that_never_varies(constant):
    matrix = np.where(np.arange(5) == 2, constant, Y)
    answers = ccce.MultiLabelPool().fit(P, matrix).predict_proba(NEW)
    assert 0 < abs(answers[:, 2] - constant).mean() < 0.02
    assert abs(ccce.MultiLabelPool().fit(P, 0 * Y + constant).predict_proba(NEW) - constant).mean() < 0.02
    assert (
        ccce.DecisionPolicy(metric="f1_macro").fit(P, matrix).predict(NEW)[:, 2] == constant
    ).mean() > 0.99


def test_kinds_are_converted_for_each_label_alone(variant, tmp_path):
    def outputs(X):
        return {"a": 600 - 40 * logit(X[:, 0]), "b": logit(X[:, 1]), "c": X[:, 2] > 0.5}

    ccce.MultiLabelPool(kind={"a": "score", "b": "logit", "c": "label"}).fit(outputs(P), Y).save(
        tmp_path / "m"
    )
    scorer, new = ccce.load(tmp_path / "m"), outputs(NEW)
    assert log_loss(scorer.predict_proba(new)) < 1.05 * log_loss(
        ccce.MultiLabelPool().fit(P, Y).predict_proba(NEW)
    )
    row = {name: output[0].tolist() for name, output in new.items()}
    assert_array_equal(scorer.predict_proba_one(row), scorer.predict_proba(new)[0])
    from_logits = ccce.MultiLabelPool(kind="logit").fit(logit(P), Y).predict_proba(logit(NEW))
    assert_allclose(from_logits, ccce.MultiLabelPool().fit(P, Y).predict_proba(NEW), atol=1e-5)


def test_frames_are_matched_by_name_and_answers_keep_ys_order():
    def frame(values):
        return pd.DataFrame(values, columns=TAGS)

    def shuffled(values):
        return frame(values)[sorted(TAGS)]

    expected = ccce.MultiLabelPool().fit(P, Y).predict_proba(NEW)
    for pool in (
        ccce.MultiLabelPool().fit(by_name(P, shuffled), frame(Y.astype(bool))),
        ccce.MultiLabelPool().fit(by_name(P, frame), sparse.csr_array(Y)),
        ccce.MultiLabelPool(classes=TAGS).fit(by_name(P, shuffled), Y.tolist()),
    ):
        assert pool.classes_.tolist() == TAGS
        assert_array_equal(pool.predict_proba(by_name(NEW, shuffled)), expected)
    in_pairs = by_name(NEW, lambda values: [np.column_stack([1 - column, column]) for column in values.T])
    assert_array_equal(pool.predict_proba(in_pairs), expected)
    with pytest.raises(ValueError, match="different orders"):
        ccce.MultiLabelPool().fit(by_name(P, frame) | {"c": shuffled(P[:, 2])}, Y)


def test_a_model_that_lacks_one_label_keeps_the_rest_and_an_outage_has_a_fallback():
    lacks = (np.arange(3) == 0)[:, None] & (np.arange(5) == 4)
    pool = ccce.MultiLabelPool(missing="fallback").fit(np.where(lacks, np.nan, P), Y)
    complete = ccce.MultiLabelPool().fit(P, Y)
    ours, theirs = pool.predict_proba(np.where(lacks, np.nan, NEW)), complete.predict_proba(NEW)
    assert log_loss(ours[:, :4], NEW_Y[:, :4]) < 1.02 * log_loss(theirs[:, :4], NEW_Y[:, :4])
    without = ccce.MultiLabelPool().fit(P[:, 1:], Y).predict_proba(NEW[:, 1:])
    assert_array_equal(pool.predict_proba(np.where(np.arange(3)[:, None] == 0, np.nan, NEW)), without)
    with pytest.raises(ValueError, match="missing='fallback'"):
        complete.predict_proba(np.where(lacks, np.nan, NEW))


def test_only_the_ratios_of_weights_matter_and_they_do(rng):
    weights = rng.integers(0, 4, len(Y)) * np.where(Y[:, 4], 5, 1)
    expected = (
        ccce.MultiLabelPool().fit(P[weights > 0], Y[weights > 0], weights[weights > 0]).predict_proba(NEW)
    )
    for unit in 1e-200, 1e200:
        assert_allclose(
            ccce.MultiLabelPool().fit(P, Y, weights * unit).predict_proba(NEW), expected, atol=1e-4
        )
    assert expected[:, 4].mean() > 1.5 * NEW_Y[:, 4].mean()


def test_dask_files_and_threads_take_the_same_sample(monkeypatch, tmp_path, shared_out):
    monkeypatch.setattr(_multilabel_pool, "_most_rows", lambda values: 300)
    monkeypatch.setattr(_label_regression, "BLOCK_VALUES", 1)
    np.save(tmp_path / "outputs", P)
    expected = ccce.MultiLabelPool(n_jobs=1).fit(P, Y).predict_proba(NEW)
    for X, y in (
        (da.from_array(P, (70, 2, 3)), da.from_array(Y, (90, 2))),
        (np.load(tmp_path / "outputs.npy", "r"), Y),
    ):
        pool = ccce.MultiLabelPool(n_jobs=3).fit(X, y)
        assert_array_equal(pool.predict_proba(da.from_array(NEW, 700)).compute(), expected)
    assert_array_equal(pool.predict(da.from_array(NEW, 700)).compute(), expected > 0.5)
    assert "_regress" in shared_out


@pytest.mark.parametrize("name", ALL)
def test_other_combiners_name_this_one(name):
    with pytest.raises(ValueError, match="MultiLabelPool"):
        make(name).fit(P, Y)


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        (P, Y[:, 0], "0/1 matrix"),
        (P, 2 * Y, "only 0 and 1"),
        (P, np.where(Y, 1, np.nan), "only 0 and 1"),
        (P, Y[1:], "400 rows, but y has 399"),
        (P[:, :, 1:], Y, "n_labels"),
        (by_name(P[:, :, 0]), Y, "each of the 5 labels"),
        (logit(P), Y, "kind='logit'"),
    ],
)
def test_bad_input_names_its_cause(X, y, cause):
    with pytest.raises(ValueError, match=cause):
        ccce.MultiLabelPool().fit(X, y)


def test_with_two_labels_a_lone_number_is_not_read_as_two_classes():
    scorer = ccce.MultiLabelPool().fit(by_name(P[:, :, :2]), Y[:, :2]).scorer()
    with pytest.raises(ValueError, match="each of the 2 labels"):
        scorer.predict_proba_one({"a": 0.9, "b": 0.8, "c": 0.7})
