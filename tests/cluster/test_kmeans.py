import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.cluster
from cluster import oracles
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import ccce
from ccce import ConsensusClustering, KMeans
from ccce.metrics import centroid_index


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@parametrize_with_checks(
    [KMeans(3), KMeans(3, metric="cosine"), ConsensusClustering(3, n_partitions=10)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "A random start. test_lloyd.py uses a fixed one."
        for kind in ("dense", "sparse")
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
@pytest.mark.parametrize("max_iter", [1, 300])
def test_the_same_start_gives_what_scikit_learn_gives(tol, max_iter):
    X = oracles.blobs(2000, 5, 4)
    options = {
        "init": X[:9],
        "n_init": 1,
        "tol": tol,
        "max_iter": max_iter,
        "algorithm": "elkan",
        "copy_x": False,
    }
    ours, theirs = KMeans(9, **options).fit(X), sklearn.cluster.KMeans(9, **options).fit(X.copy())
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-9)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(X, sample_weight=X[:, 0] ** 2) == pytest.approx(
        theirs.score(X, sample_weight=X[:, 0] ** 2)
    )
    assert set(theirs.get_params()) < set(ours.get_params())


@pytest.mark.parametrize("n_rows", [3000, 40_000])
def test_the_default_finds_every_cluster(n_rows, rng):
    truth = 5.0 * np.indices((6, 6)).reshape(2, -1).T
    X = truth[np.arange(n_rows) % 36] + rng.standard_normal((n_rows, 2))

    def misses(**options):
        fits = (KMeans(36, random_state=seed, **options).fit(X) for seed in range(8))
        return sum(centroid_index(truth, model.cluster_centers_) for model in fits)

    assert misses() == misses(init="random", n_init=1, refine=True) == 0
    assert misses(init="random", n_init=1) > 0


def test_a_given_seeder_is_not_refined():
    X = oracles.blobs(500, 2, 20)
    fits = [KMeans(20, init=ccce.GreedyCoreset(), random_state=0), KMeans(20, refine=False, random_state=0)]
    assert_array_equal(*(model.fit(X).cluster_centers_ for model in fits))


@pytest.mark.parametrize(("n_init", "expected"), [("auto", 10), (3, 3)])
def test_a_callable_gives_several_starts_and_the_best_wins(n_init, expected):
    X, starts = oracles.blobs(300, 2, 9), []

    def init(X, n_clusters, random_state):
        starts.append(X[random_state.choice(len(X), n_clusters, replace=False)])
        return starts[-1]

    model = KMeans(9, init=init, n_init=n_init, random_state=0).fit(X)
    assert len(starts) == expected
    assert model.inertia_ == min(KMeans(9, init=start).fit(X).inertia_ for start in starts)


def unaligned(X):
    return np.frombuffer(b"0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


LAYOUTS = {
    "Fortran": np.asfortranarray,
    "reversed": lambda X: X[::-1].copy()[::-1],
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "big-endian": lambda X: X.astype(">f8"),
    "float16": lambda X: X.astype(np.float16),
    "long double": lambda X: X.astype(np.longdouble),
    "int8": lambda X: X.astype(np.int8),
    "objects": lambda X: X.astype(object),
    "unaligned and read-only": unaligned,
    "unmasked": np.ma.array,
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "nullable pandas": lambda X: pd.DataFrame(X).astype("Int64"),
    "Polars": pl.DataFrame,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_clean_answer(layout):
    X = (5 * oracles.blobs(200, 3, 4)).round()
    held = LAYOUTS[layout](X.copy())
    clean, model = KMeans(4, random_state=0).fit(X), KMeans(4, random_state=0).fit(held)
    assert_array_equal(model.cluster_centers_, clean.cluster_centers_)
    assert_array_equal(model.predict(held), clean.labels_)
    assert_array_equal(model.transform(held), clean.transform(X))
    assert_array_equal(ccce.AFKMC2()(held, 4, 0), ccce.AFKMC2()(X, 4, 0))
    assert ccce.farthest_pair(held) == ccce.farthest_pair(X)
    assert_array_equal(
        *(ConsensusClustering(n_partitions=3, random_state=0).fit_predict(A) for A in (held, X))
    )
    assert_array_equal(np.asarray(held, np.float64), X)


@pytest.mark.parametrize("fitted", [np.float32, ">f4", np.float64])
@pytest.mark.parametrize("asked", [np.float32, np.float64])
def test_precisions_mix(fitted, asked):
    X = oracles.blobs(300, 2, 4) + 1e5
    model = KMeans(7, random_state=0).fit(X.astype(fitted))
    assert model.cluster_centers_.dtype == np.dtype(fitted).type
    assert_array_equal(
        model.predict(X.astype(asked)), oracles.nearest(X.astype(asked), model.cluster_centers_)
    )
    assert model.transform(X.astype(asked)).dtype == np.promote_types(fitted, asked)


def test_no_rows_give_empty_answers():
    model = KMeans(2).fit(np.eye(3))
    assert model.predict(np.empty((0, 3))).shape == (0,)
    assert model.transform(np.empty((0, 3))).shape == (0, 2)
    assert model.score(np.empty((0, 3))) == 0


@pytest.mark.parametrize("scale", [1e-3, 100, 1e300])
def test_the_scale_of_weights_changes_only_the_inertia(scale, rng):
    X, weights = oracles.blobs(8000, 3, 9), rng.random(8000)
    plain, scaled = (KMeans(9, random_state=0).fit(X, sample_weight=w) for w in (weights, weights * scale))
    assert_allclose(scaled.cluster_centers_, plain.cluster_centers_, rtol=1e-10)
    assert scaled.inertia_ == pytest.approx(plain.inertia_ * scale)


@pytest.mark.parametrize("n_distinct", [1, 2])
@pytest.mark.parametrize("init", ["auto", "random", "k-means++"])
@pytest.mark.parametrize("tol", [0, 1e-4])
def test_too_few_distinct_rows_stop_promptly_with_one_warning(n_distinct, init, tol):
    X = np.array([[0.1, 0.3], [0.7, 0.9]])[:n_distinct].repeat(100, axis=0)
    with pytest.warns(ConvergenceWarning, match=rf"distinct clusters \({n_distinct}\)") as caught:
        model = KMeans(5, init=init, tol=tol, random_state=0).fit(X)
    assert len(caught) == 1
    assert model.n_iter_ < 10
    assert_allclose(model.cluster_centers_[model.labels_], X)


def test_as_many_clusters_as_rows():
    X = oracles.blobs(70, 3, 2)
    assert KMeans(70).fit(X).inertia_ == 0


@pytest.mark.parametrize(
    "estimator", [KMeans(2), KMeans(2, init="random", tol=0), ConsensusClustering()], ids=repr
)
@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        ([[0], [np.nan], [1]], None, "NaN"),
        ([[0], [np.nan], [1]], [1, 0, 1], "NaN"),
        (pd.DataFrame({"a": [0, None, 1]}, dtype="Int64"), None, "NaN"),
        ([[0], [-np.inf], [1]], None, "infinity"),
        ([[0], [1e200], [-1e200], [5e199]], None, "too large"),
        (np.ma.masked_equal([[0], [-999], [1]], -999), None, "masked"),
        ([["a"], ["b"]], None, "strings"),
        (np.array([[1], [2]], "datetime64[D]"), None, "datetime64"),
        ([0, 1, 2], None, "2D array"),
        (np.zeros((3, 2, 2)), None, "dim 3"),
        (np.zeros((3, 0)), None, "0 feature"),
        (np.eye(3), [1, -1, 1], "negative"),
        (np.eye(3), [1, np.nan, 1], "NaN"),
        (np.eye(3), [0, 0, 0], "all zero"),
        (np.eye(3), [1, 1], "3 weights"),
    ],
)
def test_bad_input_is_named(estimator, X, weights, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator.fit(X, sample_weight=weights)


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 0},
        {"n_clusters": 2.5},
        {"n_clusters": 4},
        {"init": "kmeans"},
        {"init": ccce.KMC2},
        {"init": np.zeros((3, 3))},
        {"init": np.full((2, 3), np.nan)},
        {"n_init": 0},
        {"max_iter": 0},
        {"tol": -1},
        {"algorithm": "full"},
        {"refine": "yes"},
        {"metric": "manhattan"},
        {"n_jobs": 0},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        KMeans(**{"n_clusters": 2} | options).fit(np.eye(3))


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
@pytest.mark.parametrize("n_rows", [1, 100])
def test_bad_queries_are_named(method, n_rows):
    with pytest.raises(NotFittedError):
        getattr(KMeans(), method)(np.eye(3))
    ask = getattr(KMeans(2).fit(np.eye(3)), method)
    for value, message in ((np.nan, "NaN"), (np.inf, "infinity"), (1e200, "too large")):
        with pytest.raises(ValueError, match=message):
            ask(np.r_[np.zeros((n_rows - 1, 3)), [[0, 0, value]]])
    with pytest.raises(ValueError, match="expecting 3 features"):
        ask(np.zeros((n_rows, 2)))


@pytest.mark.parametrize(("dtype", "unit"), [(np.float32, 1e30), (np.float32, 1e-30), (np.float64, 1e-200)])
def test_values_whose_squares_leave_the_range(dtype, unit):
    X = (np.array([[0], [1], [10], [11]]) * unit).astype(dtype)
    if dtype == np.float64:
        with pytest.raises(ValueError, match="too small"):
            KMeans(2).fit(X)
        return
    model = KMeans(2, random_state=0).fit(X)
    assert_allclose(np.sort(model.cluster_centers_.ravel()), [0.5 * unit, 10.5 * unit], rtol=1e-6)
    assert_allclose(model.transform(X), np.abs(X - model.cluster_centers_.T), rtol=1e-6)


def test_frames_keep_their_names():
    frame = pd.DataFrame(oracles.blobs(50, 2, 2), columns=["a", "b"], index=range(50, 100))
    model = KMeans(2).set_output(transform="pandas")
    distances = model.fit_transform(frame)
    assert distances.columns.tolist() == ["kmeans0", "kmeans1"]
    assert distances.index.equals(frame.index)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", "a"]])
    assert not hasattr(model.fit(frame.to_numpy()), "feature_names_in_")


def test_pipeline_grid_search_and_pickle():
    X = oracles.blobs(200, 3, 5)
    pipeline = make_pipeline(StandardScaler(), KMeans(init=ccce.AFKMC2(), random_state=0))
    search = GridSearchCV(
        pipeline, {"kmeans__n_clusters": [2, 5], "kmeans__init__chain_length": [5, 50]}
    ).fit(X)
    assert search.best_params_["kmeans__n_clusters"] == 5
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@pytest.mark.parametrize(
    ("estimator", "titles"), [(KMeans, ["Refining", "Lloyd"]), (ConsensusClustering, ["Partitions"])]
)
def test_progress_bars_change_nothing(estimator, titles, capsys):
    X = oracles.blobs(300, 2, 5)
    quiet = estimator(5, random_state=0).fit_predict(X)
    assert not capsys.readouterr().err
    assert_array_equal(estimator(5, random_state=0, verbose=True).fit_predict(X), quiet)
    shown = capsys.readouterr().err
    assert all(title in shown for title in titles)


@pytest.mark.parametrize("init", ["auto", "k-means++", ccce.FarthestPairMC2()], ids=repr)
@pytest.mark.parametrize(("dtype", "order"), [(np.float32, "C"), (np.float64, "F"), (np.int16, "C")])
def test_a_file_is_never_copied_whole(init, dtype, order, tmp_path):
    X = np.memmap(tmp_path / "rows", dtype, "w+", shape=(300_000, 40), order=order)
    X[:] = np.tile(10 * oracles.blobs(3000, 40, 5), (100, 1))
    model = KMeans(5, init=init, random_state=0, n_jobs=1)
    assert peak_bytes(lambda: model.fit(X).predict(X)) < 0.4 * X.size * model.cluster_centers_.itemsize
    assert_array_equal(model.labels_[:3000], oracles.nearest(X[:3000], model.cluster_centers_))
    assert model.inertia_ == pytest.approx(-100 * model.score(X[:3000]))


def test_group_bounds_stay_smaller_than_the_input():
    X = oracles.blobs(40_000, 48, 20, np.float32)
    assert peak_bytes(lambda: KMeans(800, init=X[:800], max_iter=2, n_jobs=1).fit(X)) < X.nbytes


@pytest.mark.parametrize("centres", [[[0, 0], [3, 4]], np.asfortranarray([[0, 0], [3, 4]], np.float32)])
def test_centres_may_be_set_without_a_fit(centres):
    model = KMeans(2)
    model.cluster_centers_ = centres
    assert model.predict([[3.0, 3.0], [1.0, 0.0]]).tolist() == [1, 0]
    assert model.transform(np.zeros((1, 2))).tolist() == [[0, 5]]
    assert model.score(np.array([[3.0, 3.0]])) == -1
    for method in model.predict, model.transform, model.score:
        model.cluster_centers_ = centres
        with pytest.raises(ValueError, match=r"4 features, but cluster_centers_ has shape \(2, 2\)"):
            method(np.zeros((9, 4)))
        model.cluster_centers_ = [[0, np.nan]]
        with pytest.raises(ValueError, match="centres contain NaN"):
            method(np.zeros((9, 2)))
