"""Cross-validates combiners and single models on stored outputs."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce import combine
from ccce._inputs.labels import encode
from ccce._inputs.profiles import InputOptions
from ccce._utils.checks import check_choice
from ccce._utils.estimators import fresh_copy, named_pairs, seeded_clone
from ccce._utils.folds import Fold, classes_left_out, split
from ccce._utils.progress import progress
from ccce._utils.random_state import to_random_state
from ccce._utils.threads import check_n_jobs
from ccce.combine._base import BaseCombiner
from ccce.combine._fold_scores import FoldScorer, read_scoring
from ccce.combine._stored_outputs import StoredOutputs, read_outputs
from ccce.comparison._result import ALONE, COMBINER, WITHOUT, Comparison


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
    combiners : list of combiners, or mapping from name to combiner, optional
        By default, every kind but :class:`Stacking`.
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
    data = read_outputs(X, y, sample_weight, groups, InputOptions(classes, kind, pos_label), fallback)
    folds = _weighted_folds(split(cv, data.profiles, data.labels, groups), data.weights)

    random_state = to_random_state(random_state)
    named = {name: seeded_clone(combiner, random_state) for name, combiner in _name(combiners).items()}
    reference = None
    if without_each and data.profiles.shape[1] > 1:
        reference = next((name for name in named if isinstance(named[name], combine.SoftCCCE)), None)
        if reference is None:
            reference = "SoftCCCE (default)" if "SoftCCCE" in named else "SoftCCCE"
            named[reference] = seeded_clone(combine.SoftCCCE(), random_state)
    for combiner in named.values():
        combiner.set_params(
            kind="proba", pos_label=None, classes=data.classes, n_jobs=combiner.n_jobs or n_jobs
        )
        if fallback:
            combiner.set_params(missing=missing)
    candidates = _candidates(named, reference, data)

    codes = encode(data.labels, data.classes)
    if len(rare := classes_left_out(codes, [rows for fold in folds for rows in fold])):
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
                answers = candidate.answer(train, test.profiles)
                answered = candidate.answered_rows(test.profiles)
                n_scored[row] += len(answered)
                if len(answered) if test.weights is None else test.weights[answered].any():
                    own = score if len(answered) == len(answers) else score.of_rows(answered)
                    scores[:, row, column] = [own(scorer, answers[answered]) for scorer in metrics.values()]
                advance()
    return _rank(candidates, list(metrics), scores, n_scored, reference, folds)


@dataclass(frozen=True)
class _Candidate:
    name: str
    kind: str
    combiner: Any = None
    model: int = -1

    def answered_rows(self, profiles: NDArray) -> NDArray[np.intp]:
        if self.kind == ALONE:
            return np.flatnonzero(~np.isnan(profiles[:, self.model]).any(axis=1))
        return np.arange(len(profiles))

    def answer(self, train: StoredOutputs, profiles: NDArray) -> NDArray[np.float64]:
        """Probabilities for `profiles`, after a fit on `train`. A model alone has NaN where it is absent."""
        if self.kind == ALONE:
            supports = np.clip(profiles[:, self.model], 0, 1, dtype=np.float64)
            supports[supports.sum(axis=1) == 0] = 1
            return supports / supports.sum(axis=1, keepdims=True)
        X: Any = train.profiles
        if self.kind == WITHOUT:
            X, profiles = np.delete(X, self.model, axis=1), np.delete(profiles, self.model, axis=1)
        elif train.names:  # a combiner's own weights may go by name
            X = dict(zip(train.names, X.swapaxes(0, 1), strict=True))
        try:
            return (
                fresh_copy(self.combiner)
                .fit(X, train.labels, train.weights, train.groups)
                .predict_proba(profiles)
            )
        except Exception as error:
            error.add_note(f"Raised while comparing {self.name!r}. Choose the candidates with combiners=.")
            raise


def _weighted_folds(folds: list[Fold], weights: NDArray | None) -> list[Fold]:
    if weights is None:
        return folds
    folds = [(train[weights[train] > 0], test[weights[test] > 0]) for train, test in folds]
    folds = [(train, test) for train, test in folds if len(train) and len(test)]
    if not folds:
        raise ValueError("No fold has a positive sample_weight in both its training and its test rows.")
    return folds


def _default_combiners() -> list[Any]:
    return [
        combine.SoftCCCE(),
        combine.LogPool(),
        combine.CCCE(),
        combine.DecisionTemplates(),
        combine.DempsterShafer(),
        combine.GreedySelection(),
        combine.NaiveBayes(),
        combine.BehaviorKnowledgeSpace(),
        combine.FuzzyIntegral(),
        combine.FixedRule(),
        combine.FixedRule("product"),
        combine.FixedRule("median"),
        combine.MajorityVote(),
        combine.BordaCount(),
    ]


def _name(combiners: Any) -> dict[str, Any]:
    if combiners is None:
        combiners = _default_combiners()
    if isinstance(combiners, Mapping):
        pairs = [(str(name), combiner) for name, combiner in combiners.items()]
    else:
        listed = combiners if isinstance(combiners, list | tuple) else [combiners]
        pairs = named_pairs(listed) or [(_describe(combiner), combiner) for combiner in listed]
    named: dict[str, Any] = {}
    for name, combiner in pairs:
        if not isinstance(combiner, BaseCombiner):
            raise TypeError(
                f"combiners must hold instances of ccce combiners, not {combiner!r}. For a scikit-learn "
                "classifier, use ccce.Stacking(classifier)."
            )
        named[f"{name} #{len(named) + 1}" if name in named else name] = combiner
    return named


def _describe(combiner: Any) -> str:
    return " ".join(repr(combiner).split()).removesuffix("()")


def _candidates(named: dict[str, Any], reference: str | None, data: StoredOutputs) -> list[_Candidate]:
    models = data.names or [f"model {index}" for index in range(data.profiles.shape[1])]
    candidates = [_Candidate(name, COMBINER, combiner) for name, combiner in named.items()]
    candidates += [_Candidate(f"{model} alone", ALONE, None, index) for index, model in enumerate(models)]
    if reference is not None:
        candidates += [
            _Candidate(f"{reference} without {model}", WITHOUT, named[reference], index)
            for index, model in enumerate(models)
        ]
    if clashes := [candidate.name for candidate in candidates[len(named) :] if candidate.name in named]:
        raise ValueError(f"The combiner {clashes[0]!r} needs another name: the table has such a row already.")
    return candidates


def _rank(
    candidates: list[_Candidate],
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
