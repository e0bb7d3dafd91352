"""New axes, and ways to write a user's text on them so that it stays text."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

# Without these, "$" starts a formula and other characters are commands to TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
MAX_LABEL = 48


def axes(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it picks a backend, which a caller with its own axes may not want

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def short(label: Any) -> str:
    """Cut in the middle, because related names differ at either end."""
    text = str(label)
    return text if len(text) <= MAX_LABEL else f"{text[: MAX_LABEL // 2]}…{text[1 - MAX_LABEL // 2 :]}"


def name_ticks(ax: Axes, axis: str, places: Any, labels: Sequence[str], **style: Any) -> None:
    """Axes that share this axis get the same text, in labels of their own."""
    getattr(ax, f"{axis}axis").set_ticks(places, labels, **style)
    for sibling in getattr(ax, f"get_shared_{axis}_axes")().get_siblings(ax):
        for tick in getattr(sibling, f"{axis}axis").get_major_ticks():
            tick.label1.set(**LITERAL)
            tick.label2.set(**LITERAL)


def name_rows(ax: Axes, labels: Sequence[Any]) -> None:
    """Labels the rows 0, 1, ... from the top."""
    name_ticks(ax, "y", range(len(labels)), [short(label) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[Any], **options: Any) -> None:
    # Matplotlib drops entries whose label starts with "_", so the text goes in afterwards.
    box = ax.legend(handles, ["."] * len(handles), **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=short(label), **LITERAL)
