from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from combine.examples import every_scored, label_profiles, make, profiles, with_gaps
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2_contingency
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import ccce
from ccce.serving import _summary
from ccce.serving._record import CONFIDENCE_EDGES, FIRST_LEAN, count_bins

P, Y = profiles(2000)
NEW, _ = profiles(500, seed=1)
FAULTS = {
    "stuck": lambda output: output[0],
    "reversed": lambda output: output[:, ::-1],
    "wrong rows": lambda output: np.roll(output, 1, axis=0),
    "absent": lambda output: np.where(np.arange(len(output))[:, None] % 4, output, np.nan),
    "timid": lambda output: 0.5 * output + 0.1,
}


def broken(X, fault, model=1):
    X = X.copy()
    X[:, model] = FAULTS[fault](X[:, model].copy())
    return X


def oracle_counts(X, usual, weights):
    n_classes = X.shape[2]
    counts, n_groups = np.zeros((X.shape[1], count_bins(n_classes))), min(n_classes, 32)
    for profile, weight in zip(X, weights, strict=True):
        present = ~np.isnan(profile).any(axis=1)
        leans = (profile * np.divide(1, usual, dtype=X.dtype)).argmax(axis=1)
        counts[np.arange(len(profile)), 1 * present] += weight
        for model in np.flatnonzero(present):
            others = np.bincount(leans[present & (np.arange(len(profile)) != model)], minlength=n_classes)
            group, agrees = leans[model] % n_groups, others[leans[model]] == others.max()
            counts[model, [2 + (profile[model].max() > CONFIDENCE_EDGES).sum(), FIRST_LEAN + group]] += weight
            counts[model, FIRST_LEAN + n_groups + 2 * group + agrees] += weight * others.any()
    return counts


@given(st.integers(1, 6), st.integers(2, 40), st.sampled_from([np.float32, np.float64]), st.booleans())
def test_counts_equal_their_oracle(variant, n_models, n_classes, dtype, coarse):
    X, rng = (
        with_gaps(profiles(40, n_models, n_classes, coarse=coarse)[0]).astype(dtype),
        np.random.default_rng(0),
    )
    X[0, 0, -1] = np.nan
    usual, weights = rng.uniform(0.1, 1, X.shape[1:]).astype(np.float32), rng.random(40)
    counts, in_range = _summary._count(X, usual, weights)
    assert_allclose(counts, oracle_counts(X, usual, weights))
    X[1, 0, 0] = 1.1
    assert in_range
    assert not _summary._count(X, usual, weights)[1]


def test_the_test_is_scipys_and_the_effect_cohens(variant, rng):
    old, new = rng.integers(400, 500, (2, 1, count_bins(3))).astype(float)
    old[0, :2], new[0, :2] = [1e7, 9e7], [3e7, 7e7]
    tests = _summary.compare_counts(old[None], new)[0]
    assert tests[0, 0] ** 0.5 == pytest.approx(2 * (np.arcsin(0.3**0.5) - np.arcsin(0.1**0.5)))
    for table, bins in enumerate(np.split(np.vstack([old, new]), [2, FIRST_LEAN, FIRST_LEAN + 3], axis=1)):
        assert tests[table, 1] == pytest.approx(chi2_contingency(bins, False, "log-likelihood")[1], abs=5e-3)


@given(st.integers(0, 100))
def test_confidences_may_move_by_half_a_bin(variant, seed):
    old, new = np.random.default_rng(seed).exponential(size=(2, 1, count_bins(3))) ** 3 * 1e9
    before, now = (counts[0, 2:FIRST_LEAN] / counts[0, 2:FIRST_LEAN].sum() for counts in (old, new))
    middles, below = before.cumsum() - before / 2, now.cumsum()[:-1]
    angles = 2 * np.arcsin(np.sqrt([below, below.clip(middles[:-1], middles[1:])]))
    effect = _summary.compare_counts(old[None], new)[0, 1, 0] ** 0.5
    assert effect == pytest.approx(abs(angles[0] - angles[1]).max(), abs=1e-6)


def test_members_that_were_refitted_on_all_rows_have_not_drifted():
    X, y = make_classification(2500, n_informative=8, weights=[0.8], random_state=1)
    members = [
        ("tree", DecisionTreeClassifier(min_samples_leaf=20)),
        ("linear", LogisticRegression()),
        ("bayes", GaussianNB()),
    ]
    ensemble = ccce.EnsembleClassifier(members, ccce.LogPool(), random_state=0).fit(X[:750], y[:750])
    assert ensemble.combiner_.scorer().drift(ensemble.transform(X[750:])).drifted == []


@every_scored
def test_every_combiner_saves_what_it_needs(name, tmp_path):
    make(name).fit(P[:600], Y[:600]).save(tmp_path / "model")
    scorer = ccce.load(tmp_path / "model")
    assert not scorer.drift(NEW).to_frame()["drifted"].any()
    assert scorer.drift(broken(NEW, "stuck")).drifted == ["model 1"]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("n_models", "n_classes"), [(3, 2), (4, 3), (8, 50)])
def test_a_broken_model_is_named_alone(fault, n_models, n_classes):
    scorer = ccce.FixedRule().fit(*profiles(2000, n_models, n_classes)).scorer()
    assert scorer.drift(broken(profiles(500, n_models, n_classes, 1)[0], fault, 0)).drifted == ["model 0"]


def test_wrong_rows_show_where_one_class_is_nearly_all(rng):
    y = rng.random(6000) < 0.03
    X = 1 / (1 + np.exp(5 - 2 * y[:, None] - rng.normal(size=(6000, 1)) - 0.4 * rng.normal(size=(6000, 3))))
    scorer = ccce.LogPool().fit(X[500:], y[500:]).scorer()
    assert scorer.drift(broken(X[:500], "wrong rows")).drifted == ["model 1"]


def test_p_values_are_honest_and_a_million_rows_flag_no_trifle():
    reports = [
        ccce.FixedRule().fit(*profiles(300, seed=seed)).scorer().drift(profiles(100, seed=seed + 100)[0])
        for seed in range(100)
    ]
    assert np.mean([report.p_values < 0.05 for report in reports]) < 0.05
    assert sum(bool(report.drifted) for report in reports) <= 3
    shifted = np.tile(profiles(10_000, seed=1)[0] ** 1.03, (100, 1, 1))
    assert ccce.FixedRule().fit(P, Y).scorer().drift(shifted).drifted == []


def test_the_fused_answer_shows_a_policys_decisions():
    scorer = (
        ccce.DecisionPolicy(ccce.FixedRule(), costs=[[0, 1, 1], [4, 0, 1], [4, 1, 0]], max_error=0.05)
        .fit(P, Y)
        .scorer()
    )
    assert scorer.drift(NEW).effects[-1] < 0.2
    fused = scorer.drift(broken(broken(NEW, "timid", 0), "timid")).to_frame().loc["fused answer"]
    assert (fused["drifted"], fused["changed"]) == (True, "decisions")


def test_new_rows_may_look_like_the_weighted_rows_or_the_unweighted():
    weights = np.where(Y == 0, 10, 1)
    scorer, (new, y) = ccce.LogPool().fit(P, Y, weights).scorer(), profiles(1000, seed=1)
    assert scorer.drift(new).drifted == scorer.drift(new[(y == 0) | (np.arange(1000) < 100)]).drifted == []
    assert len(scorer.drift(new[y == 1]).drifted) == 4


def test_raw_outputs_a_missing_model_and_dask():
    outputs = {"net": np.log(P[:, 0]), "boost": P[:, 1], "<b>\x1b": P[:, 2]}
    scorer = ccce.LogPool(kind={"net": "logit"}).fit(outputs, Y).scorer()
    batch = {name: np.tile(outputs[name], (5, 1)) for name in ("net", "boost")}
    report = scorer.drift(batch)
    assert report.drifted == ["<b>\x1b"]
    assert report.to_frame().iloc[0][["changed", "absent_fit", "absent_now"]].tolist() == ["absence", 0, 1]
    assert "<b>" not in report._repr_html_()
    assert "\x1b" not in repr(report)
    lazy = {name: da.from_array(output, (3000, 2)) for name, output in batch.items()}
    assert_array_equal(scorer.drift(lazy).effects, report.effects)


@pytest.mark.parametrize("fault", FAULTS)
def test_several_labels(fault):
    scorer = ccce.MultiLabelPool().fit(*label_profiles(4000, 4)).scorer()
    new = label_profiles(4000, 4, seed=1)[0]
    assert scorer.drift(new).drifted == []
    assert scorer.drift(broken(new, fault, 0)).drifted == ["model 0"]


def test_the_summary_does_not_grow_with_the_rows(tmp_path):
    for n_rows in 100, 2000:
        ccce.FixedRule().fit(P[:n_rows], Y[:n_rows]).save(tmp_path / str(n_rows))
    assert (tmp_path / "2000").stat().st_size < (tmp_path / "100").stat().st_size + 20 < 3000


def test_what_cannot_show_drift_says_why():
    with pytest.raises(ValueError, match="refit"):
        ccce.load(Path(__file__).with_name("version_1") / "mean.ccce").drift(NEW)
    scorer = ccce.FixedRule().fit(P, Y).scorer()
    with pytest.raises(ValueError, match="no rows"):
        scorer.drift(NEW[:0])
    with pytest.raises(ValueError, match="outside"):
        scorer.drift(NEW * 100)
