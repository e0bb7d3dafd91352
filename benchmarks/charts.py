"""Draws the chart that opens each benchmark page from that page's own tables, so that the two cannot differ.

python -m benchmarks.charts
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes

DOCS = Path(__file__).resolve().parents[1] / "docs"
N_COMBINERS = 12
LEAD_COLUMN = re.compile(r"lead|^over |Ratio|greedy|k-means\+\+|AFK", re.IGNORECASE)


def tables(page: str) -> Iterator[tuple[str, list[list[str]]]]:
    """Each table's section, and its rows of cells from the header on."""
    for section in re.split(r"^## ", (DOCS / f"{page}.md").read_text("utf-8"), flags=re.MULTILINE)[1:]:
        for table in re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE):
            header, _, *rows = (
                [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
            )
            yield section.partition("\n")[0].replace("`", ""), [header, *rows]


def draw_accuracy(page: str, ax: Axes) -> None:
    _, (_, *rows) = next(tables(page))
    names, losses = zip(*((row[0], row[2].split(" / ")) for row in rows[:N_COMBINERS]), strict=True)
    for values, label, marker in zip(np.array(losses, float).T, ("errors", "log loss"), "os", strict=True):
        ax.plot(values, names, marker, label=label)
    ax.axvline(1, color="grey", linestyle=":")
    ax.set_xlabel("over logistic stacking's, on held-out sets (lower is better)")
    ax.legend()


def draw_leads(page: str, ax: Axes) -> None:
    for section, (header, *rows) in tables(page):
        cells = [
            cell for row in rows for name, cell in zip(header, row, strict=True) if LEAD_COLUMN.search(name)
        ]
        leads = [float(lead) for lead in re.findall(r"([\d.]+)×", " ".join(cells))]
        if leads:
            colours = ["C3" if lead < 1 else "C1" if lead < 2 else "C0" for lead in leads]
            ax.scatter(leads, [section] * len(leads), c=colours, alpha=0.6)
    for lead in (1, 2):
        ax.axvline(lead, color="grey", linestyle=":")
    ticks = [0.2, 1, 2, 10, 100]
    ax.set(xscale="log", xlabel="ccce's speed over the peer's, with a dot for each case")
    ax.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    ax.margins(y=0.15)


def main() -> None:
    for topic, draw, height in [
        ("fusion", draw_accuracy, 3.8),
        ("clustering", draw_leads, 3.2),
        ("interfaces", draw_leads, 2),
    ]:
        figure, ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")
        draw(f"benchmarks-{topic}", ax)
        ax.invert_yaxis()
        ax.grid(axis="y", alpha=0.3)
        figure.savefig(DOCS / "images" / f"benchmarks-{topic}.png", dpi=100)


if __name__ == "__main__":
    main()
