"""What clustering and fusion must treat alike: seeds, types, files and failed fits."""

import subprocess
import sys

import numpy as np
import pytest
from combine.examples import profiles
from numpy.testing import assert_array_equal
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import ccce
from ccce._utils.buffers import is_on_disk, kernel_dtype

P, Y = profiles()
X = P.reshape(len(P), -1)
RANDOMISED = {
    "SoftCCCE": lambda seed: ccce.SoftCCCE(random_state=seed).fit(P, Y).predict_proba(P),
    "CCCE": lambda seed: ccce.CCCE(0.9, random_state=seed).fit(P, Y).predict_proba(P),
    "KMeans": lambda seed: ccce.KMeans(9, random_state=seed).fit(X).labels_,
    "compare": lambda seed: ccce.compare(P, Y, [], random_state=seed).scores["neg_log_loss"]["SoftCCCE"],
    "ensemble": lambda seed: (
        ccce.EnsembleClassifier([("trees", ExtraTreesClassifier(2))], random_state=seed)
        .fit(X, Y)
        .oof_profiles_
    ),
}


@pytest.mark.parametrize("name", RANDOMISED)
@pytest.mark.parametrize("source", [int, np.random.RandomState, np.random.default_rng])
def test_every_kind_of_random_state_seeds_everything(name, source):
    run = RANDOMISED[name]
    assert_array_equal(run(source(0)), run(source(0)))
    assert not np.array_equal(run(source(0)), run(source(1)))


def test_only_float32_stays_single():
    types = [kernel_dtype(np.dtype(name)) for name in ("<f4", ">f4", "f2", "f8", "i4", "?")]
    assert types == [np.float32] * 2 + [np.float64] * 4


def test_every_view_of_a_file_is_on_disk_and_no_copy_is(tmp_path):
    mapped = np.memmap(tmp_path / "rows", float, "w+", shape=(4, 3))
    assert all(map(is_on_disk, [mapped, mapped[1:].T, np.asarray(mapped[::2])[:, 0]]))
    assert not any(map(is_on_disk, [mapped.copy(), mapped + 1, np.array(mapped)]))


@pytest.mark.parametrize("estimator", [ccce.KMeans(3), ccce.ConsensusClustering(3, n_partitions=3)], ids=repr)
def test_a_failed_fit_leaves_nothing_of_either_model(estimator):
    estimator.fit(X[:, :2])
    with pytest.raises(ValueError, match="NaN"):
        estimator.fit(np.where(X > 0.9, np.nan, X))
    with pytest.raises(NotFittedError):
        check_is_fitted(estimator)


def test_a_progress_bar_leaves_the_start_method_open():
    program = """
import multiprocessing, ccce
ccce.KMeans(2, verbose=True).fit([[0.0], [1.0], [5.0]])
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
