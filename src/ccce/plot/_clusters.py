"""Seeds and centres among their rows."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from ccce.cluster._assign import nearest_labels
from ccce.plot._axes import LITERAL, axes, legend, short

MAX_POINTS = 20_000


def centres(
    X: ArrayLike, centres: ArrayLike, *, seeds: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Rows coloured by their nearest centre, with the centres and the seeds that they started from.

    More than two features are projected on their first two principal axes. Past 20,000 rows, a fixed random
    sample is drawn.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
    centres : array-like of shape (n_clusters, n_features), or a fitted KMeans
    seeds : array-like of shape (n_clusters, n_features), optional
        Each is joined to the centre of the same index.
    ax : Axes, optional

    Examples
    --------
    >>> import ccce
    >>> X, _ = ccce.datasets.make_gaussian_mixture(1000, n_clusters=5, random_state=0)
    >>> ax = ccce.plot.centres(X, ccce.KMeans(5).fit(X))
    """
    rows = check_array(X, ensure_min_features=2, input_name="X")
    ends = check_array(getattr(centres, "cluster_centers_", centres), input_name="centres")
    starts = ends if seeds is None else check_array(seeds, input_name="seeds")
    if ends.shape[1] != rows.shape[1] or starts.shape != ends.shape:
        raise ValueError(
            f"centres and seeds must both have shape (n_clusters, {rows.shape[1]}), "
            f"not {ends.shape} and {starts.shape}."
        )
    if len(rows) > MAX_POINTS:
        rows = rows[np.random.default_rng(0).choice(len(rows), MAX_POINTS, replace=False)]
    mean = rows.mean(axis=0, dtype=np.float64)
    nearest = nearest_labels(rows, ends)
    names = list(getattr(X, "columns", ("feature 0", "feature 1")))
    if rows.shape[1] > 2:
        plane = np.linalg.svd(np.vstack([rows, ends]) - mean, full_matrices=False).Vh[:2].T
        rows, ends, starts = ((points - mean) @ plane for points in (rows, ends, starts))
        names = ["principal axis 1", "principal axis 2"]

    ax = axes(ax, 6, 5)
    ax.scatter(
        rows[:, 0],
        rows[:, 1],
        s=5,
        c=nearest % 20,
        cmap="tab20",
        vmin=0,
        vmax=19,
        linewidths=0,
        rasterized=True,
    )
    marks = {
        "centres": ax.scatter(
            ends[:, 0],
            ends[:, 1],
            s=45,
            marker="X",
            color="black",
            edgecolors="white",
            linewidths=0.5,
            zorder=4,
        )
    }
    if seeds is not None:
        ax.add_collection(
            LineCollection(list(np.stack([starts, ends], axis=1)), colors="0.2", linewidths=0.8)
        )
        marks["seeds"] = ax.scatter(
            starts[:, 0], starts[:, 1], s=28, facecolors="white", edgecolors="black", zorder=3
        )
    legend(
        ax,
        list(marks.values()),
        list(marks),
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=2,
        frameon=False,
    )
    ax.set_xlabel(short(names[0]), **LITERAL)
    ax.set_ylabel(short(names[1]), **LITERAL)
    ax.set_aspect("equal", adjustable="datalim")
    return ax
