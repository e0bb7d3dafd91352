"""Cross-validates combiners and single models on stored outputs."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce._inputs.multilabel import is_label_matrix
from ccce._inputs.profiles import InputOptions
from ccce._utils.checks import check_choice
from ccce._utils.folds import Fold, classes_left_out, split, weighted_folds
from ccce._utils.progress import progress
from ccce._utils.random_state import to_random_state
from ccce._utils.threads import check_n_jobs
from ccce.combine._fold_scores import FoldScorer, read_scoring
from ccce.combine._stored_outputs import read_outputs
from ccce.comparison._candidates import Candidate, list_candidates
from ccce.comparison._result import Comparison


def compare(
    X: Any,
    y: ArrayLike,
    combiners: Any = None,
    scoring: Any = None,
    cv: Any = 5,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    *,
    without_each: bool = True,
    kind: Any = "proba",
    pos_label: Any = None,
    classes: ArrayLike | None = None,
    missing: str = "error",
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Comparison:
    """Cross-validate combiners, each model alone, and :class:`SoftCCCE` without each model.

    Parameters
    ----------
    X : array of shape (n_rows, n_models, n_classes), mapping, or frame
        Outputs for rows that the models were not trained on, in any form that combiners take.
    y : array-like of shape (n_rows,)
        Or a 0/1 matrix, for which :class:`MultiLabelPool` takes the place of :class:`SoftCCCE`.
    combiners : list of combiners, or mapping from name to combiner, optional
        By default, every kind but :class:`Stacking`. They must be unfitted. A :class:`Scorer`, or a fitted
        combiner in a :class:`~sklearn.frozen.FrozenEstimator`, is scored as it is on the same test rows, so
        it must not have been trained on them. Scorers of labels see a :class:`DecisionPolicy`'s decisions.
    scoring : str, callable, list of str or mapping, default=("neg_log_loss", "accuracy")
        scikit-learn's scorers; the first one ranks. For named binary scorers the positive class is
        `pos_label`, or else 1 or, where that is no label, the larger label. A callable's `X` holds the
        candidate's probabilities.
    cv : int, splitter or iterable of splits, default=5
        A number of folds is stratified and unshuffled, and keeps `groups` whole.
    groups : array-like of shape (n_rows,), optional
        Goes to the splitter and to the combiners.
    sample_weight : array-like of shape (n_rows,), optional
        Weighs both the fits and the scores.
    without_each : bool, default=True
        Show what each model adds, at the cost of one more fit for each model and fold. It uses the first
        :class:`SoftCCCE` in `combiners`, and adds one if there is none.
    kind : {"proba", "logit", "score", "label"}, or a list or mapping of them, default="proba"
        What each model gives, as for the combiners, whose own `kind` and `pos_label` are not used. The maps
        of scores are learned in each fold.
    pos_label : label, optional
        Of two classes, the one that a lone probability or logit speaks of, and that binary scorers call
        positive.
    classes : array-like, optional
        Every class, sorted. Needed where `y` lacks a class that has a column.
    missing : {"error", "fallback"}, default="error"
        "fallback" allows any models to be absent from any row. A model alone is scored on the rows that it
        answered, and the result says how many those are.
    random_state : int, RandomState, Generator or None
        Seeds the combiners that have no seed.
    n_jobs : int, optional
        Threads of the combiners that have no setting; by default, every core.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    :class:`~ccce.comparison.Comparison`
        Prints as a ranked table with Nadeau–Bengio intervals, and keeps each fold's scores.

    Examples
    --------
    >>> import numpy as np, ccce
    >>> y = np.arange(100) % 2
    >>> noise = np.random.default_rng(0).random((2, 100))
    >>> outputs = {"good": 0.4 * y + 0.6 * noise[0], "blind": noise[1]}
    >>> result = ccce.compare(outputs, y, {"mean": ccce.FixedRule()}, "accuracy", without_each=False)
    >>> result.names
    ('good alone', 'mean', 'blind alone')
    """
    check_n_jobs(n_jobs)
    fallback = check_choice("missing", missing, ("error", "fallback")) == "fallback"
    metrics = read_scoring(scoring)
    options = InputOptions(classes, kind, pos_label)
    data = read_outputs(X, y, sample_weight, groups, options, fallback, is_label_matrix(y))
    folds = weighted_folds(split(cv, data.profiles, data.labels, groups), data.weights)
    candidates, reference = list_candidates(
        combiners, X, data, without_each, fallback, to_random_state(random_state), n_jobs
    )
    codes = data.codes
    if codes.ndim == 1 and len(rare := classes_left_out(codes, [rows for fold in folds for rows in fold])):
        warnings.warn(
            f"Some folds have no training or no test row of the classes {data.classes[rare[:12]].tolist()}. "
            "Their scores say little about those classes, and are NaN where they need them.",
            stacklevel=2,
        )
    scores = np.full((len(metrics), len(candidates), len(folds)), np.nan)
    n_scored = np.zeros(len(candidates), int)
    with progress(verbose, "Comparing", scores[0].size) as advance:
        for column, (train_rows, test_rows) in enumerate(folds):
            train, test = data.split(train_rows, test_rows, n_jobs)
            score = FoldScorer(codes[test_rows], test.weights, data.classes, data.reading.pos_label)
            for row, candidate in enumerate(candidates):
                answers, decide = candidate.answer(train, test.profiles, test_rows)
                answered = candidate.answered_rows(test.profiles)
                n_scored[row] += len(answered)
                if len(answered) if test.weights is None else test.weights[answered].any():
                    own = score if len(answered) == len(answers) else score.of_rows(answered)
                    scores[:, row, column] = [
                        own(scorer, answers[answered], decide) for scorer in metrics.values()
                    ]
                advance()
    return _rank(candidates, list(metrics), scores, n_scored, reference, folds)


def _rank(
    candidates: list[Candidate],
    metrics: list[str],
    scores: NDArray,
    n_scored: NDArray,
    reference: str | None,
    folds: list[Fold],
) -> Comparison:
    if np.isnan(scores[0]).all():
        raise ValueError(f"{metrics[0]} is undefined in every fold: each one's test rows lack a class.")
    # A model that answered only some rows may have had the easy ones, so it ranks after the others.
    means = np.ma.masked_invalid(scores[0]).mean(axis=1).filled(-np.inf)
    order = np.lexsort((-means, n_scored < n_scored.max()))
    ranked = {candidates[row].name: row for row in order}
    n_train, n_test = np.sum([[len(train), len(test)] for train, test in folds], axis=0)
    return Comparison(
        names=tuple(ranked),
        kinds={name: candidates[row].kind for name, row in ranked.items()},
        scores={
            metric: {name: table[row] for name, row in ranked.items()}
            for metric, table in zip(metrics, scores, strict=True)
        },
        n_scored={name: int(n_scored[row]) for name, row in ranked.items()},
        reference=reference,
        test_ratio=float(n_test / n_train),
    )
