"""Evidence accumulation on shapes that k-means cannot follow."""

import numpy as np
from benchmarks.cluster.inputs import labelled_set, parser
from benchmarks.harness import Table
from matplotlib.figure import Figure

import ccce
from ccce.metrics import misclassified

N_RUNS = 20


def sets(data):
    if data:
        yield from ((name, *labelled_set(data, name)) for name in ("jain", "spiral"))
    yield "half rings", *ccce.datasets.make_half_rings(400, noise=0.07, random_state=0)
    yield "Cassini", *ccce.datasets.make_cassini(random_state=0)
    yield "smiley", *ccce.datasets.make_smiley(random_state=0)


def main():
    options = parser(__doc__)
    options.add_argument("--figure", help="where to save the figure")
    arguments = options.parse_args()
    shapes = list(sets(arguments.data))
    figure = Figure(figsize=(2.2 * len(shapes), 4.2), layout="constrained")
    axes = figure.subplots(2, len(shapes), subplot_kw={"xticks": [], "yticks": []})
    results = Table(
        "misclassified", "`KMeans(k)`", "`ConsensusClustering(k)`", "`ConsensusClustering()`", "its clusters"
    )
    for column, (name, X, y) in enumerate(shapes):
        k = y.max() + 1
        labelings = [
            [estimator(n_clusters, random_state=run).fit_predict(X) for run in range(N_RUNS)]
            for estimator, n_clusters in (
                (ccce.KMeans, k),
                (ccce.ConsensusClustering, k),
                (ccce.ConsensusClustering, None),
            )
        ]
        errors = [np.mean([misclassified(y, labels) for labels in runs]) / len(X) for runs in labelings]
        found = np.median([labels.max() + 1 for labels in labelings[2]])
        results.row(f"{name}, k = {k}", *(f"{error:.1%}" for error in errors), f"{found:g}")
        axes[0, column].set_title(name)
        for row, title in enumerate(("KMeans", "ConsensusClustering")):
            axes[row, column].scatter(*X.T, c=labelings[row][0], s=6, cmap="tab10", vmin=0, vmax=9)
            axes[row, 0].set_ylabel(title)
    if arguments.figure:
        figure.savefig(arguments.figure, dpi=100)


if __name__ == "__main__":
    main()
