"""What deferring rows buys, and which models have drifted."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ccce._inputs.labels import encode, to_labels
from ccce._utils.checks import check_integer
from ccce.combine import DecisionPolicy
from ccce.combine.policy._error_bound import ErrorCurve
from ccce.plot._axes import axes, name_rows
from ccce.serving._drift import LEAST_EFFECT, DriftReport

# The error of fewer answers than this share is mostly noise, and would set the axis.
LEAST_SHARE = 0.02


def deferral(model: Any, X: Any = None, y: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """The error among the rows that are answered, against their share, as the least sure are deferred.

    A dot marks where a policy with `max_error` stands, and a dashed line the error that it promises.

    Parameters
    ----------
    model : fitted combiner, DecisionPolicy, Scorer or EnsembleClassifier
    X, y : optional
        Rows that it was not fitted on, and their labels. Without them, a policy with `max_error` or `metric`
        shows its out-of-fold answers.
    ax : Axes, optional

    Examples
    --------
    >>> import numpy as np, ccce
    >>> rng, y = np.random.default_rng(0), np.arange(600) % 2
    >>> outputs = {name: 0.3 * y + 0.7 * rng.random(600) for name in ("net", "boost")}
    >>> ax = ccce.plot.deferral(ccce.DecisionPolicy(max_error=0.05).fit(outputs, y))
    """
    policy = model if isinstance(model, DecisionPolicy) else getattr(model, "combiner_", None)
    if X is not None and y is not None:
        shares, errors = _error_curve(model, X, y).points
        answered = 1 - np.mean(model.defers(X)) if hasattr(model, "defers") else 1
    elif X is None and y is None and isinstance(policy, DecisionPolicy):
        check_is_fitted(policy)
        if not hasattr(policy, "_error_curve_"):
            raise ValueError("This policy made no out-of-fold answers of one label a row: pass X and y.")
        (shares, errors), answered = policy._error_curve_, policy.answered_share_
    else:
        raise ValueError("Pass both X and y. Only a fitted DecisionPolicy has a curve of its own.")
    ax, shown = axes(ax), shares >= LEAST_SHARE
    ax.plot(shares[shown], errors[shown])
    if (max_error := getattr(policy, "max_error", None)) is not None:
        ax.axhline(
            max_error, color="0.4", linestyle="--", linewidth=1, label=f"promised: {100 * max_error:g}%"
        )
    if 0 < answered < 1 or (answered and max_error is not None):
        error = np.interp(answered, shares, errors)
        ax.plot(answered, error, "o", color="C1", label=f"answers {answered:.0%} at an error of {error:.1%}")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper left")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="share of rows answered", ylabel="error among them", xlim=(0, 1.02), ylim=(0, None))
    return ax


def _error_curve(model: Any, X: Any, y: ArrayLike) -> ErrorCurve:
    predicted, probabilities = np.asarray(model.predict(X)), np.asarray(model.predict_proba(X))
    if predicted.ndim != 1:
        raise ValueError("Deferral needs one label a row, but this model gives several.")
    truth, codes = encode(to_labels(y, "y"), model.classes_), encode(predicted, model.classes_)
    if len(truth) != len(codes) or not len(codes):
        raise ValueError(f"X has {len(codes)} rows and y has {len(truth)}: they need as many, and some.")
    return ErrorCurve(probabilities[np.arange(len(codes)), codes], codes != truth)


def drift(report: DriftReport, *, n_models: int = 20, ax: Axes | None = None) -> Axes:
    """Each model's effect size, worst first, and the fused answer's. Those that have drifted say in what.

    Parameters
    ----------
    report : the result of a scorer's ``drift(X)``
    n_models : int, default=20
        How many to show.
    ax : Axes, optional

    Examples
    --------
    >>> import numpy as np, ccce
    >>> rng, y = np.random.default_rng(0), np.arange(600) % 2
    >>> outputs = {name: 0.3 * y + 0.7 * rng.random(600) for name in ("net", "boost")}
    >>> ax = ccce.plot.drift(ccce.LogPool().fit(outputs, y).scorer().drift(outputs))
    """
    if not isinstance(report, DriftReport):
        raise TypeError(f"Pass the result of scorer.drift(X), not {type(report).__name__}.")
    order, columns = report._order, report._columns()
    shown = [*order[:-1][: check_integer("n_models", n_models)], order[-1]]
    ax, effects = axes(ax, 6.4, 1.2 + 0.3 * len(shown)), columns["effect"][shown]
    bars = ax.barh(range(len(shown)), effects, color=np.where(columns["drifted"][shown], "C3", "0.7"))
    ax.bar_label(bars, columns["changed"][shown].tolist(), padding=3)
    ax.axvline(LEAST_EFFECT, color="0.4", linestyle="--", linewidth=1)
    name_rows(ax, [report.names[place] for place in shown])
    ax.set(xlabel="effect size (the dashed line is the least that counts)")
    ax.set_xlim(0, 1.25 * max(effects.max(), 2 * LEAST_EFFECT))
    return ax
