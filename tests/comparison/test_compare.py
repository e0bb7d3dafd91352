import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from combine.examples import profiles
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import f1_score, get_scorer, log_loss, make_scorer, recall_score
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold, cross_val_score, cross_validate

import ccce
from ccce import FixedRule, LogPool


def outputs_for(y, n_classes, skills=(2.0, 1.0, 0.0)):
    noise = np.random.default_rng(0).normal(size=(len(y), len(skills), n_classes))
    return softmax(noise + np.eye(n_classes)[y][:, None] * np.array(skills)[:, None], axis=2)


y = np.arange(300) % 3
P = outputs_for(y, 3)
named = dict(zip(["strong", "weak", "blind"], P.swapaxes(0, 1), strict=True))


def quick(X=P, labels=y, combiners=None, **options):
    return ccce.compare(X, labels, combiners or {"pool": LogPool()}, without_each=False, **options)


def test_the_default_ranks_combiners_models_and_what_each_model_adds():
    result = ccce.compare(named, y, random_state=0)
    assert {"SoftCCCE", "CCCE", "FixedRule", "strong alone", "SoftCCCE without blind"} <= set(result.names)
    means = [result.scores["neg_log_loss"][name].mean() for name in result.names]
    assert means == sorted(means, reverse=True)
    assert result.difference("SoftCCCE without strong").high < 0
    assert result.difference("SoftCCCE without blind").high > 0


def test_a_fit_without_a_model_is_the_given_softccce_on_the_others():
    combiner = ccce.SoftCCCE(random_state=3)
    result = ccce.compare(named, y, {"mine": combiner}, "neg_log_loss", cv=2)
    expected = cross_validate(combiner, P[:, [0, 2]], y, scoring="neg_log_loss", cv=2)["test_score"]
    assert_allclose(result.scores["neg_log_loss"]["mine without weak"], expected)
    assert not hasattr(combiner, "classes_")


def test_fold_scores_equal_cross_validate():
    scoring = ["accuracy", "neg_log_loss", "f1_macro", "roc_auc_ovr"]
    result, expected = quick(scoring=scoring), cross_validate(LogPool(), P, y, scoring=scoring)
    alone = cross_validate(FixedRule(), P[:, 1:2], y, scoring=scoring)
    for metric in scoring:
        assert_allclose(result.scores[metric]["pool"], expected[f"test_{metric}"])
        assert_allclose(result.scores[metric]["model 1 alone"], alone[f"test_{metric}"])


@pytest.mark.parametrize("routing", [False, True])
def test_weights_enter_fits_and_scores_at_any_scale(rng, routing):
    weights, scoring = rng.integers(4, size=300), ["neg_log_loss", "accuracy", "f1_macro"]
    with sklearn.config_context(enable_metadata_routing=routing):
        result = quick(scoring=scoring, sample_weight=weights / 1000)
    for fold, (train, test) in enumerate(StratifiedKFold().split(P, y)):
        fit = LogPool().fit(P[train], y[train], weights[train])
        for metric in scoring:
            expected = get_scorer(metric)(fit, P[test], y[test], sample_weight=weights[test])
            assert result.scores[metric]["pool"][fold] == pytest.approx(expected, rel=1e-6)


def test_intervals_follow_nadeau_and_bengio():
    result = quick(cv=ShuffleSplit(7, test_size=60, random_state=0))
    gaps = result.scores["neg_log_loss"]["model 0 alone"] - result.scores["neg_log_loss"]["pool"]
    error = np.sqrt((1 / 7 + 60 / 240) * gaps.var(ddof=1))
    expected = (
        gaps.mean(),
        *stats.t.interval(0.95, 6, gaps.mean(), error),
        2 * stats.t.sf(abs(gaps.mean()) / error, 6),
    )
    assert_allclose(result.difference("model 0 alone", "pool"), expected)
    assert result.difference("pool", "pool") == (0, 0, 0, 1)


def test_one_split_has_no_interval():
    result = quick(cv=[(np.arange(200), np.arange(200, 300))])
    assert np.isnan(result.estimate("pool").low)
    assert "nan" not in repr(result)


def test_groups_stay_whole_and_all_candidates_share_the_folds():
    groups, marked, seen = np.arange(300) // 30, P.copy(), []
    marked[:, 0] = np.column_stack([groups / 10, 1 - groups / 10, 0 * groups])

    def spy(estimator, X, labels):
        seen.append(np.unique(X[:, 0].round(6), return_counts=True)[1].tolist())
        return 0.0

    quick(marked[:, :1], combiners=[FixedRule()], scoring=spy, groups=groups)
    assert seen == [[30, 30]] * 10
    twins = quick(combiners=[LogPool(), LogPool()], cv=KFold(3, shuffle=True)).scores["accuracy"]
    assert_array_equal(twins["LogPool"], twins["LogPool #2"])


def test_every_form_of_input_gives_the_same_scores():
    labels = np.array(["no", "yes"])[y % 2]
    profiles = outputs_for(y % 2, 2)
    scores = dict(zip("abc", profiles[:, :, 1].T, strict=True))
    frames = {name: pd.DataFrame({"yes": column, "no": 1 - column}) for name, column in scores.items()}
    expected = quick(profiles, y % 2, scoring="f1").scores["f1"]["pool"]
    for X in (np.asfortranarray(profiles), scores, pd.DataFrame(scores), pl.DataFrame(scores), frames):
        assert_allclose(quick(X, labels, scoring="f1").scores["f1"]["pool"], expected)


def test_a_callable_sees_the_users_labels_and_weights_go_by_name():
    def f1_of_b(estimator, X, labels):
        return f1_score(labels == "b", estimator.predict(X) == "b")

    only_weak = FixedRule(weights={"blind": 0, "weak": 1, "strong": 0})
    scores = quick(
        named, np.array(["a", "b", "c"])[y], [("picked", only_weak)], scoring={"b": f1_of_b}
    ).scores["b"]
    assert_allclose(scores["picked"], scores["weak alone"])
    assert scores["picked"].min() > 0.3


def test_a_rare_class_warns_once_and_keeps_what_is_defined():
    labels = np.array([0] * 20 + [1] * 20 + [2])
    profiles = outputs_for(labels, 3)
    with pytest.warns(UserWarning, match=r"classes \[2\]") as caught:
        result = ccce.compare(
            profiles, labels, scoring=["neg_log_loss", "roc_auc_ovr", "top_k_accuracy", "f1_macro"]
        )
    assert len(caught) == 1
    assert np.isnan(result.scores["roc_auc_ovr"]["SoftCCCE"]).sum() == 4
    for metric in ("neg_log_loss", "top_k_accuracy", "f1_macro"):
        assert np.isfinite(list(result.scores[metric].values())).all()


def test_a_class_without_rows_needs_naming():
    with pytest.raises(ValueError, match="classes="):
        quick(labels=y % 2)
    halves = [(np.arange(150), np.arange(150, 300))]
    result = quick(labels=y % 2, classes=[0, 1, 2], cv=halves)
    assert result.estimate("model 0 alone").mean == pytest.approx(
        -log_loss(y[150:] % 2, P[150:, 0], labels=[0, 1, 2])
    )


def test_an_absent_model_is_an_error_unless_there_are_fallbacks():
    holed = {**named, "weak": named["weak"].copy()}
    holed["weak"][203] = np.nan
    with pytest.raises(ValueError, match=r"'weak' is absent .* row 203"):
        quick(holed)
    result = ccce.compare(holed, y, [LogPool()], cv=2, missing="fallback")
    assert np.isfinite(list(result.scores["neg_log_loss"].values())).all()


def test_a_model_alone_is_scored_on_the_rows_that_it_answered():
    answered = np.arange(300) % 10 < 4
    holed = {
        **named,
        "strong": np.where(answered[:, None], named["strong"], np.nan),
        "mute": P[:, 0] * np.nan,
    }
    result = quick(holed, cv=KFold(2), missing="fallback")
    halves = [answered & (np.arange(300) // 150 == half) for half in (0, 1)]
    expected = [-log_loss(y[rows], P[rows, 0]) for rows in halves]
    assert_allclose(result.scores["neg_log_loss"]["strong alone"], expected)
    assert list(result.n_scored.items())[-3:] == [
        ("blind alone", 300),
        ("strong alone", 120),
        ("mute alone", 0),
    ]
    assert np.isnan(result.difference("strong alone").mean)
    assert result.to_frame()["n_scored"]["strong alone"] == 120
    assert "strong alone (120 of 300 rows)" in repr(result)


def test_groups_reach_the_combiners():
    groups, combiner = np.arange(300) // 6, ccce.SoftCCCE(random_state=0)
    result = quick(combiners={"soft": combiner}, cv=list(KFold(2).split(y)), groups=groups)
    answer = combiner.fit(P[150:], y[150:], groups=groups[150:]).predict_proba(P[:150])
    assert result.scores["neg_log_loss"]["soft"][0] == pytest.approx(-log_loss(y[:150], answer))
    assert not np.allclose(answer, combiner.fit(P[150:], y[150:]).predict_proba(P[:150]))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"X": list(named.values())}, ValueError, "stack_outputs"),
        ({"X": {**named, "weak": np.log(named["weak"])}}, ValueError, "'weak'.*logit"),
        ({"X": da.from_array(P)}, TypeError, "in memory"),
        ({"labels": y[1:]}, ValueError, "300 rows"),
        ({"groups": y[1:]}, ValueError, "groups has 299"),
        ({"sample_weight": -y}, ValueError, "negative"),
        ({"scoring": "acuracy"}, ValueError, "acuracy"),
        ({"combiners": [FixedRule]}, TypeError, "instances"),
        ({"combiners": {"odd": FixedRule("mode")}}, ValueError, "while comparing 'odd'"),
        ({"combiners": {"model 0 alone": FixedRule()}}, ValueError, "another name"),
    ],
)
def test_bad_input_names_its_cause(options, error, message):
    with pytest.raises(error, match=message):
        quick(**options)


def test_the_result_prints_converts_and_pickles(capsys):
    result = quick({"<b>$x$</b>\x1b[2J": P[:, 0], "other": P[:, 1]}, verbose=True)
    assert "15/15" in capsys.readouterr().err
    text, html, frame = repr(result), result._repr_html_(), result.to_frame()
    assert r"<b>$x$</b>\x1b[2J alone" in text
    assert f"{result.estimate('pool').mean:.4f} ± " in text.splitlines()[1]
    assert "&lt;b&gt;$x$&lt;/b&gt;" in html
    assert "<b>" not in html
    assert frame.index.tolist() == list(result.names)
    assert frame.loc["other alone", "accuracy_low"] == result.estimate("other alone", "accuracy").low
    assert frame.loc["other alone", "p_value"] == result.difference("other alone", "pool").p_value
    assert repr(pickle.loads(pickle.dumps(result))) == text


@pytest.mark.parametrize("labels", [[0, 10, 100], [0, 10], [1, 2]])
@pytest.mark.parametrize("scoring", ["neg_mean_absolute_error", "r2", "f1_macro", "matthews_corrcoef"])
def test_scorers_see_the_labels_themselves(labels, scoring):
    outputs, codes = profiles(n_classes=len(labels))
    truth = np.array(labels)[codes]
    result = ccce.compare(outputs, truth, [ccce.FixedRule()], scoring, without_each=False)
    assert_allclose(
        result.scores[scoring]["FixedRule"],
        cross_val_score(ccce.FixedRule(), outputs, truth, scoring=scoring),
    )


@pytest.mark.parametrize(("pos_label", "positive"), [(None, "paid"), ("late", "late")])
def test_binary_scorers_follow_pos_label(pos_label, positive):
    outputs, codes = profiles(n_classes=2, coarse=True)
    truth = np.array(["late", "paid"])[codes]
    result = ccce.compare(
        outputs, truth, [ccce.FixedRule()], "recall", without_each=False, pos_label=pos_label
    )
    scorer = make_scorer(recall_score, pos_label=positive)
    assert_allclose(
        result.scores["recall"]["FixedRule"],
        cross_val_score(ccce.FixedRule(), outputs, truth, scoring=scorer),
    )


def test_raw_outputs_are_converted_in_each_fold():
    outputs, codes = profiles()
    raw = {
        "net": np.log(outputs[:, 0]),
        "margin": -9 * np.log(outputs[:, 1]),
        "judge": outputs[:, 2].argmax(axis=1),
    }
    kind = {"net": "logit", "margin": "score", "judge": "label"}
    result = ccce.compare(raw, codes, [ccce.LogPool()], "neg_log_loss", without_each=False, kind=kind)
    array = np.stack([raw["net"], raw["margin"], np.eye(3)[raw["judge"]]], axis=1)
    expected = cross_val_score(ccce.LogPool(kind=list(kind.values())), array, codes, scoring="neg_log_loss")
    assert_allclose(result.scores["neg_log_loss"]["LogPool"], expected)
