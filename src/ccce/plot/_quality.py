"""How good probabilities and combiners are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ccce._inputs.profiles import InputOptions
from ccce._utils.checks import check_choice, check_integer
from ccce._utils.threads import Workers
from ccce.combine._training_input import read_training_set
from ccce.comparison._result import ALONE, COMBINER, WITHOUT, Comparison
from ccce.plot._axes import LITERAL, axes, legend, name_rows, short

KINDS = {
    COMBINER: ("C0", "o", "combiner"),
    ALONE: ("C1", "s", "one model"),
    WITHOUT: ("C2", "D", "without one"),
}


def reliability(
    probabilities: Any,
    y: ArrayLike,
    *,
    n_bins: int = 10,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A reliability diagram: how often a stated probability comes true, in bins of equal width.

    With two classes it follows the larger label, and with more, each row's most probable class. A marker's
    area grows with its bin's share of the rows.

    Parameters
    ----------
    probabilities : the output of ``predict_proba``, or a mapping from name to such outputs
    y : array-like of shape (n_rows,)
    n_bins : int, default=10
    sample_weight : array-like of shape (n_rows,), optional
    classes : array-like, optional
        Every class, sorted. Needed where `y` lacks a class that has a column.
    ax : Axes, optional

    Examples
    --------
    >>> import numpy as np, ccce
    >>> rng, y = np.random.default_rng(0), np.arange(600) % 2
    >>> outputs = {name: 0.3 * y + 0.7 * rng.random(600) for name in ("net", "boost")}
    >>> ax = ccce.plot.reliability(outputs, y)
    """
    n_bins = check_integer("n_bins", n_bins)
    named = probabilities if isinstance(probabilities, Mapping) else {"probabilities": probabilities}
    data = read_training_set(
        named, y, sample_weight, InputOptions(classes), fallback=False, workers=Workers(1)
    )
    rows, binary = data.all_rows(), data.n_classes == 2
    ax, lines = axes(ax, 5, 4.6), []
    ax.plot([0, 1], [0, 1], ":", color="0.4")
    for output in rows.profiles.swapaxes(0, 1):
        followed = np.ones(len(output), np.intp) if binary else output.argmax(axis=1)
        stated = output[np.arange(len(output)), followed]
        bins = np.minimum((stated * n_bins).astype(np.intp), n_bins - 1)
        sums = np.array(
            [np.bincount(bins, rows.weights * values) for values in (1, stated, followed == rows.labels)]
        )
        weight, claimed, observed = sums[:, sums[0] > 0]
        points = claimed / weight, observed / weight
        lines += ax.plot(*points, linewidth=1.2)
        ax.scatter(*points, 8 + 200 * weight / weight.sum(), color=lines[-1].get_color(), zorder=3)
    if isinstance(probabilities, Mapping):
        legend(ax, lines, list(named), loc="upper left")
    subject = f"class {short(data.classes.tolist()[1])}" if binary else "the predicted class"
    ax.set_xlabel(f"stated probability of {subject}", **LITERAL)
    ax.set(ylabel="observed frequency", xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
    return ax


def comparison(result: Comparison, *, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Each candidate's mean score with its 95% interval, in ranked order.

    Parameters
    ----------
    result : the result of :func:`ccce.compare`
    metric : str, optional
        By default, the one that ranks.
    ax : Axes, optional

    Examples
    --------
    >>> import numpy as np, ccce
    >>> rng, y = np.random.default_rng(0), np.arange(600) % 2
    >>> outputs = {name: 0.3 * y + 0.7 * rng.random(600) for name in ("net", "boost")}
    >>> ax = ccce.plot.comparison(ccce.compare(outputs, y, [ccce.LogPool()], without_each=False))
    """
    metric = result.metrics[0] if metric is None else check_choice("metric", metric, result.metrics)
    ax, handles = axes(ax, 7, 1.4 + 0.24 * len(result.names)), {}
    for place, name in enumerate(result.names):
        mean, _, high, _ = result.estimate(name, metric)
        colour, marker, kind = KINDS[result.kinds[name]]
        handles[kind] = ax.errorbar(mean, place, xerr=high - mean, fmt=marker, color=colour, markersize=5)
    ax.axvline(result.estimate(result.best, metric).mean, color="0.5", linestyle=":", linewidth=1)
    name_rows(ax, list(map(result._label, result.names)))
    legend(
        ax,
        list(handles.values()),
        list(handles),
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
        frameon=False,
    )
    ax.set_xlabel(f"{short(metric)} (greater is better)", **LITERAL)
    ax.grid(axis="y", alpha=0.25)
    return ax
