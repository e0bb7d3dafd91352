"""What the ensemble takes from members of each kind, and what it hands them."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.datasets import load_iris, make_classification
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, KFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.metadata_routing import get_routing_for_object

import ccce
from ccce import EnsembleClassifier, FixedRule

X, y = load_iris(return_X_y=True)
X = StandardScaler().fit_transform(X)
WEIGHTS = 1 + 9.0 * (y == 1)
RARE_X, RARE_Y = make_classification(6000, 10, weights=[0.96], class_sep=0.8, flip_y=0, random_state=0)
FIT, TEST = slice(3000), slice(3000, None)


def pair():
    return [("linear", LogisticRegression()), ("bayes", GaussianNB())]


def served(model, tmp_path, method):
    model.combiner_.save(tmp_path / "model")
    outputs = {
        name: getattr(member, method)(RARE_X[TEST]) for name, member in model.named_estimators_.items()
    }
    return ccce.load(tmp_path / "model").predict_proba(outputs)


class OpenKeywords(ClassifierMixin, BaseEstimator):
    """Takes its weights as Keras's wrapper does."""

    def fit(self, X, y, **keywords):
        self.classes_, self.keywords_ = np.unique(y), keywords
        assert all(len(value) == len(y) for value in keywords.values())
        return self

    def predict_proba(self, X):
        return np.full((len(X), len(self.classes_)), 1 / len(self.classes_))


class WantsCodes(GaussianNB):
    def fit(self, X, y):
        if np.unique(y).tolist() != list(range(len(np.unique(y)))):
            raise ValueError("Codes only.")
        return super().fit(X, y)


class Rescaled(ClassifierMixin, BaseEstimator):
    def __init__(self, factor=1):
        self.factor = factor

    def fit(self, X, y):
        self.ridge_ = RidgeClassifier().fit(X, y)
        self.classes_ = self.ridge_.classes_
        return self

    def decision_function(self, X):
        return self.factor * self.ridge_.decision_function(X)


@pytest.mark.parametrize(("combiner", "cv"), [(None, 5), (FixedRule(), 5), (FixedRule(), "skip")])
def test_margins_rank_a_rare_class_as_well_as_in_scikit_learns_stack(combiner, cv, tmp_path):
    members = [("linear", LinearSVC()), ("ridge", RidgeClassifier()), ("kernel", SVC())]
    model = EnsembleClassifier(members, combiner, cv, random_state=0).fit(RARE_X[FIT], RARE_Y[FIT])
    stack = StackingClassifier(members).fit(RARE_X[FIT], RARE_Y[FIT])
    answer, peer = (fit.predict_proba(RARE_X[TEST]) for fit in (model, stack))
    assert roc_auc_score(RARE_Y[TEST], answer[:, 1]) > roc_auc_score(RARE_Y[TEST], peer[:, 1]) - 0.01
    assert model.combiner_.kind == dict.fromkeys(["linear", "ridge", "kernel"], "score")
    assert_array_equal(served(model, tmp_path, "decision_function"), answer)
    assert_array_equal(model.combiner_.predict_proba(model.transform(RARE_X[TEST])), answer)


@pytest.mark.parametrize("labels", [y, y == 1])
def test_a_margins_sign_and_scale_never_matter(labels):
    plain, odd = (
        EnsembleClassifier([("m", Rescaled(factor))], FixedRule()).fit(X, labels) for factor in (1, -1e6)
    )
    assert_allclose(odd.predict_proba(X), plain.predict_proba(X), atol=1e-4)
    assert_allclose(odd.oof_profiles_.sum(axis=2), 1)
    row = odd.transform(X)[0]
    for form in row, row.tolist():
        assert_array_equal(odd.combiner_.scorer().predict_proba_one(form), odd.predict_proba(X)[0])


@pytest.mark.parametrize("n_rows", [101, 51])
@pytest.mark.filterwarnings("ignore:Some folds have no training row")
def test_margins_of_folds_that_lack_a_class(n_rows):
    model = EnsembleClassifier([("m", LinearSVC())], FixedRule()).fit(X[:n_rows], y[:n_rows])
    assert model.oof_profiles_[-1, 0, -1] == 0
    assert np.mean(model.oof_profiles_[:-1, 0].argmax(axis=1) == y[: n_rows - 1]) > 0.95


@pytest.mark.parametrize(
    "wrap", [lambda member: member, make_pipeline, lambda member: GridSearchCV(member, {})]
)
def test_margins_of_pairs_are_not_taken_for_those_of_classes(wrap):
    model = EnsembleClassifier([("pairs", wrap(SVC(decision_function_shape="ovo")))], FixedRule()).fit(X, y)
    assert_array_equal(model.predict(X), SVC().fit(X, y).predict(X))


def eager_members():
    return [
        (f"m{smoothing}", FixedThresholdClassifier(GaussianNB(var_smoothing=smoothing), threshold=0.05))
        for smoothing in (0.001, 0.1, 1)
    ]


@pytest.mark.parametrize("combiner", [ccce.MajorityVote(), ccce.NaiveBayes(), ccce.BehaviorKnowledgeSpace()])
def test_hard_votes_count_what_members_predict(combiner, tmp_path):
    members = eager_members()
    model = EnsembleClassifier(members, combiner).fit(RARE_X[FIT], RARE_Y[FIT])
    votes = {name: member.predict(RARE_X[TEST]) for name, member in model.named_estimators_.items()}
    held_out = np.eye(2)[(model.oof_profiles_[:, :, 1] >= 0.05).astype(int)]
    expected = clone(combiner).fit(held_out, RARE_Y[FIT]).predict_proba(ccce.stack_outputs(votes, "label"))
    assert_array_equal(model.predict_proba(RARE_X[TEST]), expected)
    assert_array_equal(served(model, tmp_path, "predict"), expected)
    with pytest.raises(ValueError, match="labels that it predicts"):
        served(model, tmp_path, "predict_proba")


def test_a_majority_is_scikit_learns_and_a_member_without_predict_votes_too():
    members = eager_members()
    for cv in (3, "skip"):
        model = EnsembleClassifier(members, ccce.MajorityVote(), cv).fit(RARE_X, RARE_Y)
        assert_array_equal(
            model.predict(RARE_X), VotingClassifier(members).fit(RARE_X, RARE_Y).predict(RARE_X)
        )
    model = EnsembleClassifier([("even", OpenKeywords()), pair()[1]], ccce.MajorityVote()).fit(X, y)
    assert_array_equal(model.predict(X), GaussianNB().fit(X, y).predict(X))


@pytest.mark.parametrize("labels", [np.array(["c", "a", "b"])[y], y + 1])
def test_a_classifier_that_wants_codes(labels):
    model = EnsembleClassifier([("m", WantsCodes())], ccce.Stacking(WantsCodes())).fit(X, labels)
    plain = EnsembleClassifier([("m", GaussianNB())], ccce.Stacking(GaussianNB())).fit(X, labels)
    assert_allclose(model.predict_proba(X), plain.predict_proba(X))
    assert_array_equal(model.estimators_[0].predict(X), plain.estimators_[0].predict(X))


@pytest.mark.parametrize("others", [[], pair()], ids=["alone", "beside others"])
def test_a_fitted_member_that_knows_codes_is_refused(others):
    members = [("coded", FrozenEstimator(GaussianNB().fit(X, y))), *others]
    with pytest.raises(ValueError, match=r"'coded' include \[0\], which y lacks, but not y's \[3\]"):
        EnsembleClassifier(members).fit(X, y + 1)


@pytest.mark.parametrize("routing", [False, True])
def test_open_keywords_get_weights_and_named_parameters(routing):
    members = [("open", OpenKeywords()), ("other", OpenKeywords()), ("gone", "drop")]
    with sklearn.config_context(enable_metadata_routing=routing):
        model = EnsembleClassifier(members, FixedRule()).fit(
            X, y, WEIGHTS, open__offset=X[:, 0], gone__offset=1
        )
    assert_array_equal(model.estimators_[0].keywords_["offset"], X[:, 0])
    assert [list(member.keywords_) for member in model.estimators_] == [
        ["sample_weight", "offset"],
        ["sample_weight"],
    ]
    assert_array_equal(model.estimators_[1].keywords_["sample_weight"], WEIGHTS)
    with pytest.raises(TypeError, match="typo__offset"):
        model.fit(X, y, typo__offset=1)


def test_weights_reach_the_steps_that_can_use_them():
    pipeline = make_pipeline(StandardScaler(), RFECV(LogisticRegression(), cv=2), GaussianNB())
    model = EnsembleClassifier([("steps", pipeline)], ccce.Stacking(pipeline), cv=2).fit(X, y, WEIGHTS)
    for steps in model.estimators_[0], model.combiner_.estimator_:
        assert_allclose(steps[-1].class_prior_, [1 / 12, 10 / 12, 1 / 12])


def test_a_later_step_learns_from_out_of_fold_outputs(rng):
    noise, labels = rng.normal(size=(1400, 5)), rng.integers(2, size=1400)
    ensemble = EnsembleClassifier([("memory", KNeighborsClassifier(1)), ("linear", LogisticRegression())])
    pipeline = make_pipeline(ensemble, ccce.SoftCCCE(random_state=0)).fit(noise[:400], labels[:400])
    assert log_loss(labels[400:], pipeline.predict_proba(noise[400:])) < 0.72
    assert_array_equal(ensemble.fit_transform(X, y), ensemble.oof_profiles_)


def test_fit_transform_without_folds_or_with_rows_untested():
    fitted = [(name, member.fit(X[::2], y[::2])) for name, member in pair()]
    for model in EnsembleClassifier(pair(), FixedRule(), "skip"), EnsembleClassifier(fitted, cv="prefit"):
        assert_array_equal(model.fit_transform(X, y), model.transform(X))
    with pytest.raises(ValueError, match="50 rows untested"):
        EnsembleClassifier(pair(), cv=TimeSeriesSplit(2)).fit_transform(X, y)


def test_weights_reach_members_through_fit_transform_under_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        ensemble = EnsembleClassifier([("bayes", GaussianNB().set_fit_request(sample_weight=True))])
        make_pipeline(ensemble, ccce.LogPool().set_fit_request(sample_weight=True)).fit(
            X, y, sample_weight=WEIGHTS
        )
    assert_allclose(ensemble.estimators_[0].class_prior_, [1 / 12, 10 / 12, 1 / 12])


@pytest.mark.parametrize("estimator", [ccce.SoftCCCE(), ccce.Stacking(GaussianNB()), ccce.KMeans()], ids=repr)
@pytest.mark.parametrize("method", ["fit", "score"])
def test_weights_are_requested_as_by_scikit_learns_own(estimator, method):
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs, ensemble = (
            get_routing_for_object(model).consumes(method, ["sample_weight"])
            for model in (estimator, GaussianNB(), EnsembleClassifier(pair()))
        )
        declined = getattr(clone(estimator), f"set_{method}_request")(sample_weight=False)
        assert not get_routing_for_object(declined).consumes(method, ["sample_weight"])
    assert ours == theirs
    assert ensemble == ({"sample_weight"} if method == "fit" else theirs)


@pytest.mark.parametrize(
    "weights",
    [[3, 2, 1], [3, 1], {"a": 3, "b": 2, "c": 1}, pd.Series([3, 2, 1]), pd.Series([1, 2, 3], list("cba"))],
)
def test_a_dropped_member_takes_its_weight_along(weights):
    members = [("a", LogisticRegression()), ("b", KNeighborsClassifier()), ("c", GaussianNB())]
    model = EnsembleClassifier(members, FixedRule(weights=weights)).set_params(b="drop").fit(X, y)
    a, c = model.transform(X).swapaxes(0, 1)
    assert_allclose(model.predict_proba(X), (3 * a + c) / 4)


@pytest.mark.parametrize(("n_jobs", "verbose"), [(None, False), (2, False), (2, True)])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_multiprocessing_backend(n_jobs, verbose):
    model = EnsembleClassifier(pair(), FixedRule(), n_jobs=n_jobs, verbose=verbose)
    with parallel_config(backend="multiprocessing"):
        assert_array_equal(model.fit(X, y).oof_profiles_, EnsembleClassifier(pair()).fit(X, y).oof_profiles_)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.coo_matrix, pd.DataFrame])
def test_passthrough_is_scikit_learns(container):
    members, cv = (
        [("linear", LogisticRegression()), ("near", KNeighborsClassifier())],
        KFold(4, shuffle=True, random_state=0),
    )
    final = LogisticRegression(tol=1e-10, max_iter=1000)
    model = EnsembleClassifier(members, ccce.Stacking(final), cv, passthrough=True, flatten_transform=True)
    peer = StackingClassifier(members, final, cv=cv, passthrough=True).fit(container(X), y)
    model.fit(container(X), y)
    assert_allclose(model.predict_proba(container(X)), peer.predict_proba(container(X)), atol=1e-6)
    assert_array_equal(model.predict(container(X)), peer.predict(container(X)))
    assert abs(model.transform(container(X)) - peer.transform(container(X))).max() == 0
    with pytest.raises(ValueError, match="ask its ensemble"):
        model.combiner_.predict(model.oof_profiles_)


def test_passthrough_follows_the_rows_that_train_the_combiner():
    weights, order = np.arange(150) % 3 > 0, np.random.default_rng(0).permutation(150)
    model = EnsembleClassifier(pair(), ccce.Stacking(GaussianNB()), TimeSeriesSplit(2), passthrough=True)
    model.fit(X[order], y[order], weights)
    used = order[50:][weights[50:]]
    assert_allclose(model.combiner_.estimator_.theta_[:, 6:], GaussianNB().fit(X[used], y[used]).theta_)
    with pytest.raises(ValueError, match=r"passthrough=True needs combiner=ccce\.Stacking"):
        EnsembleClassifier(pair(), passthrough=True).fit(X, y)


def test_a_flattened_transform_has_names_and_a_container():
    frame, labels = pd.DataFrame(X[:, :2], np.arange(150) + 7, ["u", "v"]), np.array(["p", "q"])[y % 2]
    model = EnsembleClassifier(pair(), ccce.Stacking(GaussianNB()), passthrough=True, flatten_transform=True)
    names = [f"ensembleclassifier_{member}_{label}" for member in ("linear", "bayes") for label in "pq"]
    model = clone(model.set_output(transform="pandas"))
    for table in model.fit_transform(frame, labels), model.transform(frame):
        assert table.columns.tolist() == [*names, "u", "v"]
        assert table[["u", "v"]].equals(frame)
    assert model.predict(frame).shape == (150,)
    assert list(model.named_estimators) == ["linear", "bayes"]
    with sklearn.config_context(transform_output="pandas"):
        assert EnsembleClassifier(pair()).fit_transform(frame, labels).shape == (150, 2, 2)
