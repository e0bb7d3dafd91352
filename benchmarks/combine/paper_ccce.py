"""Table 2 and the α curves of Duval-Poo et al., as mean test accuracy in % over the repeats.

--data names a folder with one .npz file for each set, whose arrays have a leading axis of repeats. Without
it, bagged scikit-learn trees on generated and bundled sets stand in for Weka's REPTrees.
"""

import argparse
from pathlib import Path

import numpy as np
from benchmarks.harness import Table
from joblib import Parallel, delayed
from sklearn.datasets import load_iris, load_wine
from sklearn.tree import DecisionTreeClassifier

import ccce

SETS = ["smiley", "cassini", "half_rings", "iris", "wine", "spect"]
PUBLISHED = {
    "worst member": [89.863, 97.022, 84.157, 86.324, 77.377, 57.191],
    "mean member": [91.716, 97.249, 85.826, 88.127, 78.933, 59.864],
    "best member": [92.427, 97.752, 86.908, 90.648, 80.016, 61.419],
    "majority vote": [95.303, 98.197, 87.917, 92.901, 90.259, 58.135],
    "average": [95.627, 98.212, 88.852, 92.923, 90.474, 57.135],
    "Dempster–Shafer": [95.901, 98.280, 88.803, 93.242, 90.835, 72.413],
    "decision templates": [95.876, 98.370, 90.162, 93.404, 91.892, 72.485],
    "CCCE, best α on the test rows": [96.160, 98.533, 92.852, 93.770, 92.142, 72.865],
}
ALPHAS = [tenths / 10 for tenths in range(11)]


def stand_in(X, y, seed):
    rng = np.random.default_rng(seed)
    grow, fit, test = np.array_split(rng.permutation(len(y)), 3)
    P = np.zeros((len(y), 10, y.max() + 1))
    for model in range(10):
        rows = rng.choice(grow, int(0.7 * len(grow)))
        tree = DecisionTreeClassifier(min_samples_leaf=2, random_state=model).fit(X[rows], y[rows])
        P[:, model, tree.classes_] = tree.predict_proba(X)
    return P[fit], y[fit], P[test], y[test]


def load_repeats(folder):
    if folder:
        files = {name: np.load(folder / f"{name}.npz") for name in SETS}
        keys = "P_fit", "y_fit", "P_test", "y_test"
        return {name: list(zip(*(file[key] for key in keys), strict=True)) for name, file in files.items()}
    print("No --data given: these figures come from stand-ins, and differ from the paper's.")
    tables = [
        ccce.datasets.make_smiley(random_state=0),
        ccce.datasets.make_cassini(random_state=0),
        ccce.datasets.make_half_rings(random_state=0),
        load_iris(return_X_y=True),
        load_wine(return_X_y=True),
    ]
    return {
        name: [stand_in(*table, seed) for seed in range(20)]
        for name, table in zip(SETS, tables, strict=False)
    }


def accuracies(repeats):
    scores, members = {}, []
    for seed, (P, y, new, new_y) in enumerate(repeats):
        members.append((new.argmax(axis=2) == new_y[:, None]).mean(axis=0))
        for name, combiner in {
            "majority vote": ccce.MajorityVote(),
            "average": ccce.FixedRule(),
            "Dempster–Shafer": ccce.DempsterShafer(),
            "decision templates": ccce.DecisionTemplates(),
            'CCCE, alpha="auto"': ccce.CCCE(random_state=seed),
            "SoftCCCE": ccce.SoftCCCE(random_state=seed),
            **{alpha: ccce.CCCE(alpha, random_state=seed) for alpha in ALPHAS},
        }.items():
            combiner.set_params(classes=np.arange(P.shape[2]), n_jobs=1)
            scores.setdefault(name, []).append(combiner.fit(P, y).score(new, new_y))
    members = 100 * np.mean(members, axis=0)
    scores = {name: 100 * np.mean(values) for name, values in scores.items()}
    scores["CCCE, best α on the test rows"] = max(scores[alpha] for alpha in ALPHAS)
    return scores | {
        "worst member": members.min(),
        "mean member": members.mean(),
        "best member": members.max(),
    }


def draw_curves(results, path):
    from matplotlib.figure import Figure

    figure = Figure((9, 4.6), layout="constrained")
    for ax, (name, scores) in zip(figure.subplots(2, 3, sharex=True).flat, results.items(), strict=False):
        ax.plot(ALPHAS, [scores[alpha] for alpha in ALPHAS], "o-", label="fixed α")
        ax.axhline(scores['CCCE, alpha="auto"'], color="C1", linestyle="--", label='alpha="auto"')
        ax.set_title(name)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.supxlabel("α")
    figure.supylabel("test accuracy, %")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--figure", type=Path, help="where to draw the α curves")
    arguments = parser.parse_args()
    repeats = load_repeats(arguments.data)
    results = dict(zip(repeats, Parallel(-1)(map(delayed(accuracies), repeats.values())), strict=True))
    table = Table("Ours (the paper's)", *results)
    for name, published in PUBLISHED.items():
        pairs = zip(results.values(), published, strict=False)
        table.row(name, *(f"{scores[name]:.2f} ({theirs:.2f})" for scores, theirs in pairs))
    for name in 'CCCE, alpha="auto"', "SoftCCCE":
        table.row(name, *(f"{scores[name]:.2f}" for scores in results.values()))
    table = Table("α", *results)
    for alpha in ALPHAS:
        table.row(alpha, *(f"{scores[alpha]:.2f}" for scores in results.values()))
    if arguments.figure:
        draw_curves(results, arguments.figure)


if __name__ == "__main__":
    main()
