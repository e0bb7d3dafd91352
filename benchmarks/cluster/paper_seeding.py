"""Rajawat and Sharma's experiment: k-means from each seeder, on their five sets."""

import numpy as np
from benchmarks.cluster.inputs import paper_sets, parser
from benchmarks.harness import Table
from matplotlib.figure import Figure

import ccce
from ccce.metrics import misclassified

CHAIN_LENGTHS = (10, 15, 20)
CHAINS = {
    "AFK-MC²": ccce.AFKMC2,
    "farthest pair, printed": lambda length: ccce.FarthestPairMC2(length, proposal="printed"),
    "farthest pair, balanced": ccce.FarthestPairMC2,
}
OTHERS = {
    "k-means++": ccce.KMeansPlusPlus(1),
    "k-means++, farthest pair": ccce.KMeansPlusPlus(1, start="farthest_pair"),
    "greedy k-means++": ccce.KMeansPlusPlus(),
    "greedy k-means++, farthest pair": ccce.KMeansPlusPlus(start="farthest_pair"),
    "maximin": ccce.Maximin(),
    "maximin, farthest pair": ccce.Maximin("farthest_pair"),
    "default `KMeans`": "auto",
}
MEASURES = ("objective / best found", "misclassified points")


def measure(X, y, init, n_runs):
    """The mean and its standard error, of the objective and of the misclassified points."""
    models = (ccce.KMeans(y.max() + 1, init=init, tol=0, random_state=run).fit(X) for run in range(n_runs))
    results = np.array([(model.inertia_, misclassified(y, model.labels_)) for model in models])
    return np.column_stack([results.mean(axis=0), results.std(axis=0, ddof=1) / n_runs**0.5])


def draw(results, path):
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    axes = figure.subplots(2, len(results), sharex=True)
    for column, (name, by_seeder) in enumerate(results.items()):
        axes[0, column].set_title(name)
        axes[1, column].set(xlabel="chain length", xticks=CHAIN_LENGTHS)
        for row, ax in enumerate(axes[:, column]):
            for chain, marker in zip(CHAINS, "os^", strict=True):
                means, errors = np.array([by_seeder[f"{chain}, {m}"][row] for m in CHAIN_LENGTHS]).T
                ax.errorbar(CHAIN_LENGTHS, means, errors, marker=marker, markersize=4, capsize=2, label=chain)
            ax.axhline(by_seeder["k-means++"][row, 0], color="grey", linestyle="--", label="k-means++")
            axes[row, 0].set_ylabel(MEASURES[row])
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def main():
    options = parser(__doc__)
    options.add_argument("--runs", type=int, default=1000)
    options.add_argument("--figure", help="where to save the figure")
    arguments = options.parse_args()
    seeders = {f"{name}, {m}": make(m) for m in CHAIN_LENGTHS for name, make in CHAINS.items()} | OTHERS
    results = {}
    for name, X, y in paper_sets(arguments.data):
        results[name] = {label: measure(X, y, init, arguments.runs) for label, init in seeders.items()}
        best = min(ccce.KMeans(y.max() + 1, tol=0, random_state=run).fit(X).inertia_ for run in range(20))
        for figures in results[name].values():
            figures[0] /= best
    for row, decimals in enumerate((3, 0)):
        table = Table(MEASURES[row], *results)
        for label in seeders:
            cells = (by_seeder[label][row] for by_seeder in results.values())
            table.row(label, *(f"{mean:.{decimals}f} ± {error:.{decimals}f}" for mean, error in cells))
    if arguments.figure:
        draw(results, arguments.figure)


if __name__ == "__main__":
    main()
