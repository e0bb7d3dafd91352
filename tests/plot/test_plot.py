import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from combine.examples import profiles
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve
from sklearn.exceptions import NotFittedError

import ccce
from ccce import plot

matplotlib.use("agg")

# As formulas, these would fail to parse; as legend entries, they would be dropped.
NAMES, LABELS = [r"_$\a$", r"_$\b$"], np.array([r"_$\x$", r"_$\y$"])
codes = np.arange(200) % 2
y = LABELS[codes]
P = softmax(np.random.default_rng(0).normal(size=(200, 2, 2)) + np.eye(2)[codes][:, None], axis=2)
outputs = dict(zip(NAMES, P.swapaxes(0, 1), strict=True))


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn_text(ax):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()


def shows(ax, texts):
    svg = drawn_text(ax)
    return all(any(text in line for line in svg.splitlines() if "<text" in line) for text in texts)


def test_templates_show_profiles_and_supports(ax):
    fit = ccce.DecisionTemplates().fit(outputs, y)
    assert plot.templates(fit, ax=ax) is ax
    assert_allclose(ax.images[0].get_array(), fit.templates_.reshape(2, 4))
    assert_allclose(ax.images[1].get_array(), fit.template_supports_)
    assert shows(ax, [*NAMES, *LABELS])


def test_few_templates_cover_every_class(ax):
    plot.templates(ccce.SoftCCCE(random_state=0).fit(outputs, y), n_templates=2, ax=ax)
    assert ax.images[1].get_array().argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("n_copies", [1, 15])
def test_an_explanations_bars_add_up_to_the_log_odds(ax, n_copies):
    X = outputs if n_copies == 1 else np.tile(P, (1, n_copies, 1))
    explained = ccce.LogPool().fit(X, y).explain(X)
    assert plot.explanation(explained, row=3, ax=ax) is ax
    low, high = np.sort(explained.probabilities[3])
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(np.log(high / low), abs=1e-5)
    assert shows(ax, [*LABELS, *(NAMES if n_copies == 1 else ["12 others"])])


def test_an_explanation_without_log_odds_shows_the_nearest_templates(ax):
    plot.explanation(ccce.DecisionTemplates().fit(outputs, y).explain(outputs), ax=ax)
    assert sum(bar.get_width() for bar in ax.patches) == 2
    assert shows(ax, [*LABELS, "template 0", "template 1"])


def test_the_alpha_curve_marks_the_choice(ax):
    fit = ccce.CCCE(random_state=0).fit(P, y)
    assert plot.alpha_curve({NAMES[0]: fit}, ax=ax) is ax
    assert_allclose(ax.lines[0].get_xydata(), list(fit.alpha_scores_.items()))
    assert ax.collections[0].get_offsets()[0, 0] == fit.alpha_
    assert shows(ax, NAMES[:1])


def test_reliability_equals_the_calibration_curve(ax):
    assert plot.reliability(outputs, y, ax=ax) is ax
    expected = calibration_curve(codes, P[:, 1, 1], n_bins=10, strategy="uniform")
    assert_allclose(ax.lines[2].get_xydata().T[::-1], expected)
    assert shows(ax, [*NAMES, LABELS[1]])


def test_reliability_of_several_classes_follows_the_prediction(ax):
    plot.reliability(np.tile([0.2, 0.7, 0.1], (3, 1)), [0, 1, 2], sample_weight=[1, 2, 1], ax=ax)
    assert_allclose(ax.lines[1].get_xydata(), [[0.7, 0.5]])


def test_a_comparison_shows_its_intervals(ax):
    result = ccce.compare(outputs, y, [ccce.FixedRule()], without_each=False)
    assert plot.comparison(result, metric="accuracy", ax=ax) is ax
    for name, bar in zip(result.names, ax.collections, strict=True):
        assert_allclose(bar.get_segments()[0][:, 0], result.estimate(name, "accuracy")[1:3])
    assert shows(ax, NAMES)


def test_seeds_are_joined_to_their_centres(ax, rng):
    X = pd.DataFrame(rng.normal(size=(100, 2)), columns=NAMES)
    seeds = ccce.Maximin()(X, 3, random_state=0)
    fit = ccce.KMeans(3, init=seeds).fit(X)
    assert plot.centres(X, fit, seeds=seeds, ax=ax) is ax
    assert_allclose(ax.collections[0].get_array(), fit.labels_)
    assert_allclose(ax.collections[2].get_segments(), np.stack([seeds, fit.cluster_centers_], axis=1))
    assert shows(ax, NAMES)


def test_many_rows_and_features_are_sampled_and_projected_on_a_new_figure(rng):
    X = rng.normal(size=(30_000, 4)) * [1, 1, 9, 5]
    ax = plot.centres(X, X[:2])
    pyplot.close(ax.figure)
    points = np.asarray(ax.collections[0].get_offsets())
    assert len(points) == 20_000
    assert_allclose(points.std(axis=0), [9, 5], rtol=0.05)


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: plot.templates(ccce.CCCE()), NotFittedError, "not fitted"),
        (lambda: plot.templates(ccce.FixedRule().fit(P, y)), ValueError, "no templates"),
        (lambda: plot.alpha_curve(ccce.CCCE(0.5).fit(P, y)), ValueError, "alpha='auto'"),
        (lambda: plot.explanation(ccce.LogPool().fit(P, y).explain(P), row=200), ValueError, "row must be"),
        (lambda: plot.reliability(np.log(P[:, 0]), y), ValueError, "logit"),
        (lambda: plot.centres(P[:, 0], np.ones((2, 3))), ValueError, "shape"),
    ],
)
def test_bad_input_is_refused_before_a_figure_opens(draw, error, message):
    with pytest.raises(error, match=message):
        draw()
    assert not pyplot.get_fignums()


def test_names_stay_text_on_axes_that_share_them():
    outputs, codes = profiles(n_classes=2)
    labels, named = (
        np.array([r"$\no$", r"$\yes$"])[codes],
        {rf"$\bad{model}$": outputs[:, model] for model in range(4)},
    )
    result = ccce.compare(named, labels, [ccce.FixedRule()], without_each=False)
    for share, draw in (
        ("sharey", lambda ax: ccce.plot.comparison(result, ax=ax)),
        ("sharex", lambda ax: ccce.plot.templates(ccce.DecisionTemplates().fit(named, labels), ax=ax)),
    ):
        figure = Figure()
        first, second = figure.subplots(1, 2, **{share: True})
        first.tick_params(labelleft=True, labelbottom=True)
        draw(second)
        figure.savefig(io.BytesIO())  # maths that cannot be parsed raises here
        assert (
            "$" in (first.get_yticklabels() if share == "sharey" else first.get_xticklabels())[-1].get_text()
        )


def test_deferral_shows_the_error_among_the_surest_rows(ax):
    X, labels = profiles(600)
    policy = ccce.DecisionPolicy(ccce.FixedRule(), max_error=0.05).fit(X, labels)
    wrong, answered = policy.predict(X) != labels, ~policy.defers(X)
    for arguments in (policy,), (policy.scorer(), X, labels):
        ax.clear()
        assert plot.deferral(*arguments, ax=ax) is ax
        assert_allclose(ax.lines[0].get_xydata()[-1], [1, wrong.mean()])
        assert_allclose(ax.lines[-1].get_xydata(), [[answered.mean(), wrong[answered].mean()]])
    with pytest.raises(ValueError, match="X and y"):
        plot.deferral(policy.combiner_)


def test_drift_shows_the_worst_model_first(ax):
    report = ccce.FixedRule().fit(outputs, y).scorer().drift(outputs | {NAMES[1]: np.full((200, 2), 0.5)})
    assert plot.drift(report, ax=ax) is ax
    assert_allclose([bar.get_width() for bar in ax.patches], report.effects[[1, 0, 2]])
    assert shows(ax, [*NAMES, "outputs", "fused answer"])


def test_an_explanation_of_several_labels_follows_the_likeliest(ax):
    why = ccce.MultiLabelPool(classes=LABELS).fit(outputs, np.eye(2)[codes]).explain(P)
    assert plot.explanation(why, ax=ax) is ax
    assert expit(sum(bar.get_width() for bar in ax.patches)) == pytest.approx(why.probabilities[0].max())
