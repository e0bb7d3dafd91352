"""What a fitted combiner holds, and why it gave an answer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from ccce._utils.checks import check_integer
from ccce.plot._axes import LITERAL, axes, legend, name_rows, name_ticks, short
from ccce.serving._explanation import Explanation

MAX_CLASS_TICKS = 60
MAX_BARS = 20
MAX_COLOURS = 9


def templates(combiner: Any, *, n_templates: int = 20, ax: Axes | None = None) -> Axes:
    """A heat map with a row for each template: every model's supports, then the template's class supports.

    Parameters
    ----------
    combiner : fitted template combiner, or an EnsembleClassifier with one
    n_templates : int, default=20
        How many to show. Each class's largest template is chosen first, then its second largest, and so on.
    ax : Axes, optional

    Examples
    --------
    >>> import numpy as np, ccce
    >>> rng, y = np.random.default_rng(0), np.arange(600) % 2
    >>> outputs = {name: 0.3 * y + 0.7 * rng.random(600) for name in ("net", "boost")}
    >>> ax = ccce.plot.templates(ccce.DecisionTemplates().fit(outputs, y))
    """
    combiner = _fitted(combiner)
    if not len(getattr(combiner, "templates_", ())):
        raise ValueError(f"This {type(combiner).__name__} has no templates to draw.")
    supports, sizes = combiner.template_supports_, combiner.template_sizes_
    winners = supports.argmax(axis=1)
    grouped = np.lexsort((-sizes, winners))
    place_in_class = np.arange(len(grouped)) - np.searchsorted(winners[grouped], winners[grouped])
    chosen = np.lexsort((-sizes[grouped], place_in_class))[: check_integer("n_templates", n_templates)]
    shown = grouped[np.sort(chosen)]

    n_models, n_classes = combiner.templates_.shape[1:]
    width, height = n_models * n_classes, len(shown)
    ax = axes(ax, 9, 1.8 + 0.2 * height)
    style: dict[str, Any] = {"vmin": 0, "vmax": 1, "aspect": "auto", "interpolation": "nearest"}
    top_down = (height - 0.5, -0.5)
    image = ax.imshow(
        combiner.templates_[shown].reshape(height, -1), "Blues", extent=(0, width, *top_down), **style
    )
    ax.imshow(supports[shown], "Oranges", extent=(width, width + n_classes, *top_down), **style)
    ax.vlines(np.arange(1, n_models + 1) * n_classes, *top_down, color="0.3", linewidth=0.8)
    ax.set_xlim(0, width + n_classes)
    ax.figure.colorbar(image, ax=ax, label="support", fraction=0.04, pad=0.02)

    labels = [short(label) for label in combiner.classes_.tolist()]
    if width + n_classes <= MAX_CLASS_TICKS:
        turn = 90 if max(map(len, labels)) > 2 else 0
        ticks = np.arange(width + n_classes) + 0.5
        name_ticks(ax, "x", ticks, labels * (n_models + 1), rotation=turn, fontsize="small")
    else:
        ax.set_xticks([])
    blocks = [
        *map(short, combiner.model_names_ or (f"model {index}" for index in range(n_models))),
        "class supports",
    ]
    crowded = len(blocks) * max(map(len, blocks)) > 90
    ax.secondary_xaxis("top").set_xticks(
        (np.arange(n_models + 1) + 0.5) * n_classes, blocks, rotation=90 * crowded, **LITERAL
    )
    name_rows(ax, [f"{index} ({sizes[index]:,.0f})" for index in shown])
    ax.set(xlabel="class", ylabel="template (rows)")
    return ax


def explanation(explained: Explanation, *, row: int = 0, ax: Axes | None = None) -> Axes:
    """One prediction: its log-odds against the runner-up by source or, without those, its nearest templates.

    Parameters
    ----------
    explained : the result of a combiner's or scorer's ``explain(X)``
    row : int, default=0
    ax : Axes, optional

    Examples
    --------
    >>> import numpy as np, ccce
    >>> rng, y = np.random.default_rng(0), np.arange(600) % 2
    >>> outputs = {name: 0.3 * y + 0.7 * rng.random(600) for name in ("net", "boost")}
    >>> ax = ccce.plot.explanation(ccce.LogPool().fit(outputs, y).explain(outputs), row=3)
    """
    if not isinstance(explained, Explanation):
        raise TypeError(f"Pass the result of explain(X), not {type(explained).__name__}.")
    answer = explained.probabilities[check_integer("row", row, 0, len(explained.probabilities) - 1)]
    labels = [short(label) for label in explained.classes.tolist()]
    ax, (best, second) = axes(ax), explained._contest(row)
    if (terms := explained._odds(row)) is not None:
        _draw_odds(ax, *terms)
        rival = "" if second is None else f" against {labels[second]}"
        ax.set_xlabel(f"log-odds of {labels[best]}{rival}", **LITERAL)
    elif (
        explained.templates is not None
        and explained.distances is not None
        and explained.template_supports is not None
    ):
        found = explained.templates[row] >= 0
        _draw_shares(ax, explained.template_supports[row, found], labels)
        nearest = zip(explained.templates[row, found], explained.distances[row, found], strict=True)
        name_rows(ax, [f"template {index}\nat distance {distance:.3g}" for index, distance in nearest])
    ax.set_title(f"Class {labels[best]}, with probability {answer[best]:.3f}", **LITERAL)
    return ax


def _draw_odds(ax: Axes, sources: list[str], odds: np.ndarray) -> None:
    if len(odds) > MAX_BARS:
        order = np.argsort(-abs(odds), kind="stable")
        kept, rest = np.sort(order[: MAX_BARS - 1]), order[MAX_BARS - 1 :]
        sources = [*(sources[index] for index in kept), f"{len(rest)} others"]
        odds = np.append(odds[kept], odds[rest].sum())
    bars = ax.barh(range(len(odds)), odds, color=["C0" if value >= 0 else "C1" for value in odds])
    ax.bar_label(bars, fmt="%+.2f", padding=3)
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.use_sticky_edges = False
    ax.margins(x=0.15)
    name_rows(ax, sources)


def _draw_shares(ax: Axes, shares: np.ndarray, labels: list[str]) -> None:
    totals = shares.sum(axis=0)
    order = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    parts = [(labels[index], shares[:, index]) for index in order[:MAX_COLOURS]]
    if len(order) > MAX_COLOURS:
        parts.append(("others", shares[:, order[MAX_COLOURS:]].sum(axis=1)))
    left, bars = np.zeros(len(shares)), []
    for _, share in parts:
        bars.append(ax.barh(range(len(shares)), share, left=left))
        left = left + share
    legend(ax, bars, [label for label, _ in parts], title="class", loc="upper left", bbox_to_anchor=(1, 1))
    ax.set(xlabel="class supports", xlim=(0, 1))


def alpha_curve(combiner: Any, *, ax: Axes | None = None) -> Axes:
    """Cross-validated accuracy against α, with a ring around the α that was chosen.

    Parameters
    ----------
    combiner : CCCE, an EnsembleClassifier with one, or a mapping from name to either
        Fitted with ``alpha="auto"``.
    ax : Axes, optional

    Examples
    --------
    >>> import numpy as np, ccce
    >>> rng, y = np.random.default_rng(0), np.arange(600) % 2
    >>> outputs = {name: 0.3 * y + 0.7 * rng.random(600) for name in ("net", "boost")}
    >>> ax = ccce.plot.alpha_curve(ccce.CCCE().fit(outputs, y))
    """
    named = combiner if isinstance(combiner, Mapping) else {"CCCE": combiner}
    fits = [_fitted(fit) for fit in named.values()]
    if not all(hasattr(fit, "alpha_scores_") for fit in fits):
        raise ValueError("The α curve needs a CCCE that was fitted with alpha='auto'.")
    ax, lines = axes(ax), []
    for fit in fits:
        lines += ax.plot(list(fit.alpha_scores_), list(fit.alpha_scores_.values()), "o-")
        ax.scatter(
            fit.alpha_,
            fit.alpha_scores_[fit.alpha_],
            200,
            facecolors="none",
            edgecolors=lines[-1].get_color(),
        )
    if isinstance(combiner, Mapping):
        legend(ax, lines, list(named))
    ax.set(xlabel="α (0 is plain decision templates)", ylabel="cross-validated accuracy")
    return ax


def _fitted(estimator: Any) -> Any:
    check_is_fitted(estimator)
    return _fitted(estimator.combiner_) if hasattr(estimator, "combiner_") else estimator
