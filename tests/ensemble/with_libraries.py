"""Other libraries' real classifiers as members.

`make test-libraries` runs this, and skorch where installed.
"""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from catboost import CatBoostClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import ccce
from ccce import EnsembleClassifier, FixedRule

X, CODES = load_iris(return_X_y=True)
X = StandardScaler().fit_transform(X).astype(np.float32)
LABELS = [np.array(["ham", "news", "spam"]), np.array([1, 2, 3]), np.array([-1.0, 0.0, 5.0])]
SHOPS = pd.DataFrame({"length": X[:, 2], "shop": np.array(["north", "south", "west"])[CODES]})
WEIGHTS = 1 + 9.0 * (CODES == 1)
rare_class = pytest.mark.filterwarnings("ignore:Some folds have no training row")


def xgboost(**options):
    return XGBClassifier(n_estimators=10, max_depth=2, n_jobs=1, **options)


def lightgbm(**options):
    return LGBMClassifier(n_estimators=10, min_child_samples=3, n_jobs=1, verbose=-1, **options)


def catboost(**options):
    return CatBoostClassifier(
        10, depth=2, thread_count=1, verbose=False, allow_writing_files=False, **options
    )


def network(n_inputs=4):
    skorch, torch = pytest.importorskip("skorch"), pytest.importorskip("torch")
    torch.manual_seed(0)
    options = {"module__in_features": n_inputs, "module__out_features": 3, "train_split": None, "verbose": 0}
    return skorch.NeuralNetClassifier(
        torch.nn.Linear, criterion=torch.nn.CrossEntropyLoss, lr=0.5, max_epochs=30, **options
    )


@pytest.mark.parametrize("labels", LABELS, ids=str)
def test_xgboost_takes_any_labels_beside_a_member_that_names_one(labels, tmp_path):
    y, linear = labels[CODES], LogisticRegression(class_weight={labels[2].item(): 5})
    model = EnsembleClassifier([("xgb", xgboost()), ("linear", linear)], ccce.LogPool()).fit(X, y)
    assert_allclose(model.oof_profiles_[:, 0], cross_val_predict(xgboost(), X, CODES, method="predict_proba"))
    on_codes = LogisticRegression(class_weight={2: 5})  # cross_val_predict codes the labels
    assert_allclose(model.oof_profiles_[:, 1], cross_val_predict(on_codes, X, CODES, method="predict_proba"))
    member = model.named_estimators_["xgb"]
    assert np.mean(member.predict(X) == y) > 0.9
    assert member.feature_importances_.shape == (4,)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("labels", [*LABELS, np.arange(3)], ids=str)
@pytest.mark.parametrize("member", [xgboost, lightgbm, catboost, network])
@rare_class
def test_each_fold_may_lack_a_class(member, labels):
    order = np.r_[0:50, 100:150, 50:100]  # blocks of one class, of which the last is tested on a middle class
    model = EnsembleClassifier([("m", member())], FixedRule(), KFold(3)).fit(X[order], labels[CODES[order]])
    assert_array_equal(model.oof_profiles_[np.arange(150), 0, CODES[order]], 0)
    assert_allclose(model.oof_profiles_.sum(axis=2), 1, atol=1e-6)
    assert model.oof_profiles_[50:100, 0, 1].mean() > 0.5  # the third species is nearest to the second
    assert model.score(X, labels[CODES]) > 0.85


@pytest.mark.parametrize("labels", LABELS[:2], ids=str)
@pytest.mark.parametrize("cv", [3, KFold(3)], ids=["stratified", "a class at a time"])
@rare_class
def test_eval_set(labels, cv):
    y, held = labels[CODES], (X[::5], labels[CODES[::5]])
    members = [("xgb", xgboost(early_stopping_rounds=2)), ("cat", catboost())]
    model = EnsembleClassifier(members, FixedRule(), cv)
    model.fit(
        X,
        y,
        xgb__eval_set=[held],
        xgb__sample_weight_eval_set=[WEIGHTS[::5]],
        xgb__verbose=False,
        cat__eval_set=held,
    )
    direct = members[0][1].fit(
        X, CODES, eval_set=[(X[::5], CODES[::5])], sample_weight_eval_set=[WEIGHTS[::5]], verbose=False
    )
    assert model.named_estimators_["xgb"].evals_result() == direct.evals_result()
    assert "validation" in model.named_estimators_["cat"].get_evals_result()


@pytest.mark.parametrize("labels", LABELS, ids=str)
def test_stacking_with_xgboost(labels):
    P = EnsembleClassifier([("a", LogisticRegression()), ("b", lightgbm())]).fit_transform(X, CODES)
    options = {"eval_set": [(P[::5], labels[CODES[::5]])], "verbose": False}
    combiner = ccce.Stacking(xgboost(early_stopping_rounds=2)).fit(P, labels[CODES], WEIGHTS, **options)
    flat = P.reshape(150, -1)
    direct = xgboost(early_stopping_rounds=2).fit(
        flat, CODES, sample_weight=WEIGHTS / WEIGHTS.mean(), eval_set=[(flat[::5], CODES[::5])], verbose=False
    )
    assert_allclose(combiner.predict_proba(P), direct.predict_proba(flat))
    lacking = ccce.Stacking(xgboost(), classes=labels).fit(P[CODES != 1], labels[CODES[CODES != 1]])
    assert_array_equal(lacking.predict(P)[CODES != 1], labels[CODES[CODES != 1]])


def test_stacking_with_skorch():
    y = LABELS[0][CODES]
    stacker = ccce.Stacking(network(6).set_params(module__dtype=pytest.importorskip("torch").float64))
    assert (
        EnsembleClassifier([("a", LogisticRegression()), ("b", xgboost())], stacker).fit(X, y).score(X, y)
        > 0.9
    )


@pytest.mark.parametrize("labels", [np.array(["no", "yes"]), np.float32([1, 2]), np.float32([0, 1])], ids=str)
def test_a_binary_network(labels):
    skorch, torch = pytest.importorskip("skorch"), pytest.importorskip("torch")
    torch.manual_seed(0)
    member = skorch.NeuralNetBinaryClassifier(torch.nn.Linear(4, 1), lr=0.5, train_split=None, verbose=0)
    y = labels[np.minimum(CODES, 1)]
    assert EnsembleClassifier([("net", member)], FixedRule()).fit(X, y).score(X, y) > 0.95


def test_a_step_that_names_labels_is_never_given_codes():
    member = make_resampling_pipeline(SMOTE(sampling_strategy={1: 80}), xgboost())
    with pytest.raises(ValueError, match="Invalid classes"):
        EnsembleClassifier([("m", member)]).fit(X, CODES + 1)


@pytest.mark.parametrize("wrap", [lambda member: member, make_pipeline])
def test_catboost_with_categories_in_its_constructor(wrap):
    given = catboost(cat_features=["shop"])
    model = EnsembleClassifier([("cat", wrap(given))], FixedRule(), cv=2, random_state=0)
    search = GridSearchCV(model, {"combiner__rule": ["mean"]}, cv=2, error_score="raise").fit(SHOPS, CODES)
    assert search.best_score_ > 0.9
    assert not given.is_fitted()


@pytest.mark.parametrize("routing", [False, True])
def test_catboost_gets_its_fit_parameters_and_weights(routing):
    expected = catboost().fit(SHOPS, CODES, cat_features=["shop"], sample_weight=WEIGHTS).predict_proba(SHOPS)
    with sklearn.config_context(enable_metadata_routing=routing):
        model = EnsembleClassifier([("cat", catboost())], FixedRule(), cv=2)
        assert_allclose(
            model.fit(SHOPS, CODES, WEIGHTS, cat__cat_features=["shop"]).predict_proba(SHOPS), expected
        )


def test_weights_that_routing_cannot_deliver_are_an_error():
    with (
        sklearn.config_context(enable_metadata_routing=True),
        pytest.raises(TypeError, match="CatBoostClassifier"),
    ):
        EnsembleClassifier([("cat", make_pipeline(catboost()))]).fit(X, CODES, WEIGHTS)


def test_weights_cannot_pass_a_resampler():
    member = make_resampling_pipeline(SMOTE(), LogisticRegression())
    assert EnsembleClassifier([("m", member)]).fit(X[20:], CODES[20:]).score(X, CODES) > 0.9
    with pytest.raises(TypeError, match=r"'m'.*'smote' resamples"):
        EnsembleClassifier([("m", member)]).fit(X, CODES, WEIGHTS)
    with pytest.raises(TypeError, match="'smote' resamples"):
        ccce.Stacking(member).fit(np.eye(3)[CODES][:, None], CODES, WEIGHTS)


@pytest.mark.parametrize("columns", [list("abcd"), [0, 1, 2, 3]])
def test_lightgbm_is_never_asked_about_columns_in_another_order(columns):
    frame = pd.DataFrame(X, columns=columns)
    model = EnsembleClassifier([("light", lightgbm())], FixedRule()).fit(frame, CODES)
    for method in model.predict, model.predict_proba, model.transform:
        with pytest.raises(ValueError, match="feature names should match"):
            method(frame.iloc[:, ::-1])


def test_a_fitted_member_with_columns_in_another_order():
    frame = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(ValueError, match="member 'light' was fitted on"):
        EnsembleClassifier([("light", lightgbm().fit(frame, CODES))], cv="prefit").fit(
            frame.iloc[:, ::-1], CODES
        )


def test_a_fitted_xgboost_that_knows_codes():
    with pytest.raises(ValueError, match=r"'xgb' include \[0\], which y lacks"):
        EnsembleClassifier([("xgb", xgboost().fit(X, CODES))], cv="prefit").fit(X, CODES + 1)
