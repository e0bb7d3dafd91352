"""EnsembleClassifier as a scikit-learn estimator, and on the labels and containers that users hold."""

import os
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import ExtraTreesClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import ccce
from ccce import EnsembleClassifier, FixedRule
from ccce.ensemble import _classifier

X, y = load_iris(return_X_y=True)


def members():
    return [("bayes", GaussianNB()), ("tree", DecisionTreeClassifier(max_depth=2, random_state=0))]


def averaged(estimators=None, **options):
    return EnsembleClassifier(estimators or members(), FixedRule(), **options)


class Says:
    """A fitted model from another framework, which always gives one answer."""

    def __init__(self, classes, answer):
        self.classes_, self.answer = classes, answer

    def predict_proba(self, X):
        return np.tile(self.answer, (len(X), 1))


class Demands(ClassifierMixin, BaseEstimator):
    """Fails unless every X that it gets passes a test."""

    def __init__(self, test):
        self.test = test

    def fit(self, X, y):
        assert self.test(X)
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        assert self.test(X)
        return np.full((np.shape(X)[0], len(self.classes_)), 1 / len(self.classes_))


def prefit(labels, combiner=None, **models):
    model = EnsembleClassifier(list(models.items()), combiner or FixedRule(), cv="prefit")
    return model.fit(np.zeros((len(labels), 1)), labels)


def expected_failures(estimator):
    names = ["check_transformer_general", "check_transformer_data_not_an_array"]
    failures = dict.fromkeys(names, "fit_transform gives out-of-fold outputs; cv='skip' passes this check")
    if estimator.cv == "skip":
        return {}
    reason = "SoftCCCE starts at random and has a prior; the fixed rule passes this check"
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return failures | (dict.fromkeys(names, reason) if estimator.combiner is None else {})


@parametrize_with_checks(
    [
        EnsembleClassifier(
            [("linear", LogisticRegression()), ("tree", DecisionTreeClassifier())],
            combiner,
            cv,
            flatten_transform=cv == "skip",
        )
        for combiner, cv in [(None, 3), (FixedRule(), 3), (FixedRule(), "skip")]
    ],
    expected_failed_checks=expected_failures,
)
@pytest.mark.filterwarnings(
    "ignore:Some folds have no training row", "ignore::sklearn.exceptions.ConvergenceWarning"
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_default_is_softccce_on_out_of_fold_outputs():
    model = EnsembleClassifier(members(), random_state=0).fit(X, y)
    held_out = np.stack([cross_val_predict(m, X, y, method="predict_proba") for _, m in members()], axis=1)
    profiles = np.stack([m.fit(X, y).predict_proba(X) for _, m in members()], axis=1)
    assert isinstance(model.combiner_, ccce.SoftCCCE)
    assert_array_equal(model.oof_profiles_, held_out)
    assert_array_equal(model.transform(X), profiles)
    assert_array_equal(
        model.predict_proba(X), clone(model.combiner_).fit(held_out, y).predict_proba(profiles)
    )
    assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))


def test_member_names_reach_the_model_file(tmp_path):
    model = EnsembleClassifier(members(), ccce.LogPool()).fit(X, y)
    model.combiner_.save(tmp_path / "model.ccce")
    scorer = ccce.load(tmp_path / "model.ccce")
    assert scorer.model_names_ == ("bayes", "tree")
    outputs = {name: model.named_estimators_[name].predict_proba(X) for name in ("tree", "bayes")}
    assert_array_equal(scorer.predict_proba(outputs), model.predict_proba(X))


def test_parameters_go_by_member_name():
    given = members()
    model = EnsembleClassifier(given)
    assert model.get_params()["tree__max_depth"] == 2
    model.set_params(tree=DecisionTreeClassifier(), tree__max_depth=1, bayes="drop", combiner__n_jobs=1)
    assert isinstance(given[0][1], GaussianNB)
    assert given[1][1].max_depth == 2
    model.fit(X, y)
    assert list(model.named_estimators_) == ["tree"]
    assert (model.estimators_[0].get_depth(), model.combiner_.n_jobs) == (1, 1)
    with pytest.raises(ValueError, match="Invalid parameter 'bush'"):
        model.set_params(bush__max_depth=1)


def test_pipeline_grid_search_and_pickle():
    grid = {
        "ensembleclassifier__tree__max_depth": [1, 3],
        "ensembleclassifier__combiner__rule": ["mean", "max"],
    }
    search = GridSearchCV(
        make_pipeline(StandardScaler(), averaged(cv=2)).set_output(transform="pandas"),
        grid,
        cv=2,
        error_score="raise",
    ).fit(X, y)
    assert search.best_score_ > 0.9
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X))


def test_one_seed_fixes_members_and_combiner_at_any_n_jobs(monkeypatch):
    monkeypatch.setattr(_classifier, "THREADED_ROWS", 10)
    given = [("trees", ExtraTreesClassifier(3, max_depth=2)), *members()]
    answers = [
        EnsembleClassifier(given, cv=2, n_jobs=n_jobs, random_state=seed).fit(X, y).predict_proba(X)
        for seed, n_jobs in [(0, None), (0, 2), (1, None)]
    ]
    assert_array_equal(answers[0], answers[1])
    assert not np.array_equal(answers[0], answers[2])
    assert given[0][1].random_state is None
    assert not hasattr(given[0][1], "classes_")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_fits_the_same_model():
    def answer():
        return EnsembleClassifier(members(), random_state=0).fit(X, y).predict_proba(X)

    expected = answer()
    if not (child := os.fork()):
        try:
            os._exit(0 if np.array_equal(answer(), expected) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    "rule", [FixedRule(weights={"tree": 1, "bayes": 3}), ccce.MajorityVote(), ccce.BordaCount()]
)
def test_a_fixed_rule_can_skip_the_folds(rule, capsys):
    model = EnsembleClassifier(members(), rule, "skip", verbose=True).fit(X, y)
    assert "2/2" in capsys.readouterr().err
    assert model.oof_profiles_ is None
    assert_array_equal(model.predict_proba(X), EnsembleClassifier(members(), rule).fit(X, y).predict_proba(X))


def test_progress_shows_only_when_asked(capsys):
    averaged().fit(X, y)
    assert capsys.readouterr().err == ""
    averaged(verbose=True).fit(X, y)
    assert "12/12" in capsys.readouterr().err


@pytest.mark.parametrize(
    "labels",
    [
        np.where(y == 1, 1, -1),
        np.where(y == 1, 3, 0).astype(np.uint8),
        y == 1,
        np.array(["b", "c", "a"])[y].tolist(),
        pd.Series(pd.Categorical.from_codes(y, ["z", "m", "a"])),
        pd.Series(y * 10, dtype="Int64"),
        pl.Series(np.array(["10", "2", "1"])[y]),
    ],
)
def test_labels_come_back_as_given_and_members_see_them(labels):
    model = EnsembleClassifier(members(), ccce.LogPool()).fit(X, labels)
    expected = sorted(set(np.asarray(labels).tolist()))
    assert all(fit.classes_.tolist() == expected for fit in [model, *model.estimators_])
    assert type(model.predict(X).tolist()[0]) is type(expected[0])
    assert np.mean(model.predict(X) == np.asarray(labels)) > 0.9


def test_members_are_aligned_by_label():
    model = prefit(["a", "b"], A=Says(["a", "b"], [0.9, 0.1]), B=Says(["b", "a"], [0.1, 0.9]))
    assert_allclose(model.predict_proba([[0]]), [[0.9, 0.1]])


def test_a_members_frame_is_read_by_its_headers():
    framed = Says([1, 2, 10], None)
    framed.predict_proba = lambda X: pl.DataFrame({"2": [0.3] * len(X), "10": 0.6, "1": 0.1})
    assert_allclose(prefit([1, 2, 10], framed=framed).predict_proba([[0]]), [[0.1, 0.3, 0.6]])


@pytest.mark.parametrize("rule", ["product", "min", "mean"])
def test_a_member_cannot_veto_a_class_that_it_does_not_know(rule):
    models = {"A": Says(["a", "b", "c"], [0.1, 0.8, 0.1]), "B": Says(["a", "c"], [0.5, 0.5])}
    model = prefit(["a", "c"], FixedRule(rule), **models)
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert model.predict([[0]]).tolist() == ["b"]


def test_the_combiners_classes_join_the_union():
    model = EnsembleClassifier(members(), ccce.DecisionTemplates(classes=[0, 1, 2, 7])).fit(X, y)
    assert model.classes_.tolist() == [0, 1, 2, 7]
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (Says([str(label) for label in range(12)], np.full(12, 1 / 12)), "member 'odd' are strings"),
        (Says([20, 21], [0.5, 0.5]), "member 'odd' has labels that are not among"),
        (Says(range(12), [0.5, 0.5]), r"member 'odd' has shape \(12, 2\)"),
        (Says(range(12), np.linspace(-3, 3, 12)), "'odd'.*logit"),
        (Says(range(12), np.full(12, np.nan)), "'odd' is absent .* row 0"),
        (Says([[0, 1], [0, 1]], [0.5, 0.5]), "'odd' must predict one label a row"),
    ],
)
def test_an_unusable_member_is_named(odd, message):
    with pytest.raises(ValueError, match=message):
        prefit(np.arange(12), fine=Says(range(12), np.full(12, 1 / 12)), odd=odd)


def test_a_member_that_fails_to_answer_can_fall_back():
    flaky = Says([0, 1], [0.2, 0.8])
    model = prefit([0, 1], FixedRule(missing="fallback"), steady=Says([0, 1], [0.6, 0.4]), flaky=flaky)
    flaky.answer = [np.nan, np.nan]
    assert_allclose(model.predict_proba([[0]]), [[0.6, 0.4]])


def test_a_member_with_nothing_but_labels_votes():
    labels, member = np.array(["c", "a", "b"])[y], VotingClassifier([("ridge", RidgeClassifier())])
    model = averaged([("hard", member)]).fit(X, labels)
    votes = member.fit(X, labels).predict(X)
    assert_array_equal(model.transform(X)[:, 0], votes[:, None] == model.classes_)
    assert_array_equal(model.combiner_.predict({"hard": votes}), votes)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"estimators": []}, ValueError, "non-empty list"),
        ({"estimators": [GaussianNB()]}, ValueError, r"\(name, classifier\)"),
        ({"estimators": members() * 2}, ValueError, "'bayes' needs another name"),
        ({"estimators": [("cv", GaussianNB())]}, ValueError, "'cv' needs another name"),
        ({"estimators": [("a__b", GaussianNB())]}, ValueError, "'a__b' needs another name"),
        ({"estimators": [("a", "drop")]}, ValueError, "Every member is 'drop'"),
        ({"estimators": [("a", GaussianNB)]}, TypeError, "'a' is a class"),
        ({"estimators": [("a", LinearRegression())]}, TypeError, "'a' is not a classifier"),
        ({"estimators": [("a", LogisticRegression(C=-1))]}, ValueError, "while member 'a' was fitted"),
        ({"combiner": LogisticRegression()}, TypeError, "ccce.Stacking"),
        ({"cv": "loo"}, ValueError, "'prefit'"),
        ({"cv": "skip"}, ValueError, "nothing to learn from"),
        ({"cv": "skip", "combiner": ccce.MajorityVote("fit")}, ValueError, "nothing to learn from"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
    ],
)
def test_bad_parameters_name_their_cause(options, error, message):
    with pytest.raises(error, match=message):
        EnsembleClassifier(**{"estimators": members(), **options}).fit(X, y)


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        (X, y[1:], "150 rows, but y has 149"),
        (X, np.zeros(150), "only one class"),
        (X, np.column_stack([y, y]), "only 0 and 1"),
        (X, [None, *y[1:]], "missing"),
        (pd.DataFrame(X), pd.Series(y)[::-1], "another order"),
    ],
)
def test_bad_data_names_its_cause_and_leaves_no_old_fit(data, labels, message):
    model = averaged().fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.fit(data, labels)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: X[::-1].copy()[::-1],
        lambda X: X.repeat(2, axis=1)[:, ::2],
        lambda X: X.astype(">f8"),
        lambda X: np.broadcast_to(X, X.shape),
        lambda X: X.tolist(),
        lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1], columns=list("abcd")),
        pl.DataFrame,
    ],
)
def test_every_container_gives_the_clean_answer(convert):
    clean, model = averaged().fit(X, y), averaged().fit(convert(X), y)
    assert_allclose(model.oof_profiles_, clean.oof_profiles_, atol=1e-12)
    assert_allclose(model.predict_proba(convert(X)), clean.predict_proba(X), atol=1e-12)


def test_the_answer_is_float64_whatever_was_fitted():
    model = averaged([("linear", LogisticRegression(max_iter=500))]).fit(X.astype(np.float32), y)
    single, double = model.predict_proba(X.astype(np.float32)), model.predict_proba(X)
    assert single.dtype == double.dtype == np.float64
    assert_allclose(single, double, atol=1e-5)


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, pd.DataFrame])
def test_members_get_the_container_unchanged(container):
    model = averaged([("picky", Demands(lambda X: type(X) is container))]).fit(container(X), y)
    assert model.predict(container(X)).shape == (150,)


def test_members_may_read_text_or_named_columns():
    texts, labels = ["good fine", "bad poor", "fine", "poor"] * 5, ["+", "-"] * 10
    reader = averaged([("words", make_pipeline(CountVectorizer(), MultinomialNB()))]).fit(texts, labels)
    assert reader.predict(["so good", "so bad"]).tolist() == ["+", "-"]

    frame = pd.DataFrame({"text": texts, "unused": np.nan})
    member = make_pipeline(make_column_transformer((OneHotEncoder(), ["text"])), MultinomialNB())
    model = averaged([("columns", member)]).fit(frame, labels)
    assert model.feature_names_in_.tolist() == ["text", "unused"]
    assert model.score(frame, labels) == 1


def test_precomputed_distances_are_cut_along_both_axes():
    points = X + np.random.default_rng(0).normal(0, 1e-3, X.shape)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    model = averaged([("near", KNeighborsClassifier(metric="precomputed"))])
    direct = averaged([("near", KNeighborsClassifier())])
    assert_allclose(model.fit(distances, y).oof_profiles_, direct.fit(points, y).oof_profiles_)
    assert_allclose(cross_val_score(model, distances, y, cv=2), cross_val_score(direct, points, y, cv=2))


def test_no_rows_give_an_empty_answer():
    model = averaged().fit(X, np.array(["a", "b", "c"])[y])
    assert model.predict_proba(X[:0]).shape == (0, 3)
    assert model.transform(X[:0]).shape == (0, 2, 3)
    assert (model.predict(X[:0]).shape, model.predict(X[:0]).dtype.kind) == ((0,), "U")


def test_fitted_members_survive_a_grid_search_only_when_frozen():
    fitted = [(name, member.fit(X[::2], y[::2])) for name, member in members()]
    frozen = [(name, FrozenEstimator(member)) for name, member in fitted]
    grid = {"combiner__rule": ["mean", "max"]}
    for cv in ("prefit", 5):
        search = GridSearchCV(averaged(frozen, cv=cv), grid, cv=2, error_score="raise").fit(X[1::2], y[1::2])
        assert_array_equal(search.best_estimator_.transform(X)[:, 0], fitted[0][1].predict_proba(X))
    with pytest.raises(NotFittedError, match=r"'bayes'.*FrozenEstimator"):
        GridSearchCV(averaged(fitted, cv="prefit"), grid, error_score="raise").fit(X, y)
