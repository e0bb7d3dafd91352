"""Fits the members on all rows and on each fold, and gathers their held-out outputs."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from joblib.parallel import get_active_backend
from numpy.typing import NDArray
from sklearn.utils.parallel import Parallel, delayed

from ccce._inputs.containers import take_rows
from ccce._inputs.labels import distinct_labels, encode
from ccce._utils.folds import Fold, classes_left_out
from ccce._utils.progress import progress
from ccce.combine._coded_labels import fit_classifier
from ccce.combine._fit_arguments import for_rows
from ccce.ensemble._label_members import LabelMember, fit_on_matrix
from ccce.ensemble._members import Answer, Member, input_tags


@dataclass(frozen=True)
class Recipe:
    """An unfitted member with the per-row and other arguments of its `fit`."""

    name: str
    estimator: Any
    arguments: dict[str, Any]
    classes: NDArray
    votes: bool  # whether its labels are wanted beside its output

    def fit(self, X: Any, labels: NDArray, arguments: dict[str, Any] | None = None) -> Member:
        arguments = self.arguments if arguments is None else arguments
        try:
            if labels.ndim == 2:
                return LabelMember.of(
                    self.name, fit_on_matrix(self.estimator, X, labels, arguments), self.classes
                )
            fitted = fit_classifier(self.estimator, X, labels, arguments, self.classes)
        except Exception as error:
            error.add_note(f"Raised while member {self.name!r} was fitted.")
            raise
        return Member.of(self.name, fitted, self.classes, fitted_here=True)

    def held_out(self, X: Any, labels: NDArray, fold: Fold) -> Answer:
        """The answer for a fold's test rows."""
        train, test = fold
        present = distinct_labels(labels[train].ravel())
        if (
            len(present) == 1 and labels.ndim == 1
        ):  # most classifiers refuse one class, and the rest can only repeat it
            return Answer.constant(self.name, present, self.classes, len(test), self.votes)
        X_train, X_test = take_rows(X, train), take_rows(X, test)
        if input_tags(self.estimator).pairwise:
            X_train, X_test = take_rows(X_train.T, train).T, take_rows(X_test.T, train).T
        member = self.fit(X_train, labels[train], for_rows(self.arguments, train, len(labels)))
        return member.answer(X_test, len(test), self.votes)


def fit_members(
    recipes: list[Recipe], X: Any, labels: NDArray, folds: list[Fold], n_jobs: int | None, verbose: bool
) -> tuple[dict[str, Member], dict[str, list[Answer]]]:
    """Each member fitted on all rows, and its answer for each fold."""
    # The whole fits go first: they are the longest, and bad input fails in them with its own row numbers.
    jobs = [delayed(recipe.fit)(X, labels) for recipe in recipes]
    jobs += [delayed(recipe.held_out)(X, labels, fold) for fold in folds for recipe in recipes]
    one_by_one = verbose and get_active_backend()[0].supports_return_generator
    done = []
    with progress(verbose, "Fitting members", len(jobs)) as advance:
        for result in Parallel(n_jobs, return_as="generator" if one_by_one else "list")(jobs):
            done.append(result)
            advance()
    by_member = {recipe.name: done[index :: len(recipes)] for index, recipe in enumerate(recipes)}
    return {name: own[0] for name, own in by_member.items()}, {
        name: own[1:] for name, own in by_member.items()
    }


class HeldOut(NamedTuple):
    answers: list[list[Answer]]  # by fold and member
    tests: list[NDArray[np.intp]]  # each fold's rows
    labels: NDArray  # of all rows, or their 0/1 matrix

    def codes(self, classes: NDArray) -> NDArray:
        return encode(self.labels, classes) if self.labels.ndim == 1 else self.labels

    @property
    def rows(self) -> NDArray[np.intp]:
        """Those that were tested."""
        return np.flatnonzero(np.bincount(np.concatenate(self.tests)))


def gather(
    members: list[Member],
    by_fold: dict[str, list[Answer]],
    X: Any,
    labels: NDArray,
    folds: list[Fold],
    votes: bool,
) -> HeldOut:
    """A member that was not fitted on the folds answers for all rows itself."""
    tests, by_member = [test for _, test in folds] or [np.arange(len(labels))], []
    for member in members:
        if not (answers := by_fold.get(member.name)):
            whole = member.answer(X, len(labels), votes)
            answers = [whole.take(test) for test in tests]
        by_member.append(answers)
    return HeldOut([list(answers) for answers in zip(*by_member, strict=True)], tests, labels)


def check_every_row_is_tested(folds: list[Fold], n_rows: int) -> None:
    if folds and (n_untested := n_rows - len(np.unique(np.concatenate([test for _, test in folds])))):
        raise ValueError(
            f"fit_transform gives out-of-fold outputs, but cv leaves {n_untested} rows untested. Choose "
            "splits that test every row, or call fit and use oof_profiles_[oof_rows_]."
        )


def warn_of_unsound_outputs(
    profiles: NDArray,
    rows: NDArray,
    codes: NDArray,
    classes: NDArray,
    folds: list[Fold],
    names: list[str],
    ready: dict[str, Member],
) -> None:
    if folds and codes.ndim == 1 and len(rare := classes_left_out(codes, [train for train, _ in folds])):
        warnings.warn(
            f"Some folds have no training row of the classes {classes[rare[:12]].tolist()}, so the members "
            "fitted there give them no support and the combiner learns little about them.",
            stacklevel=4,
        )
    if ready:
        wrong = (
            profiles.argmax(axis=2) != codes[:, None]
            if codes.ndim == 1
            else ((profiles > 0.5) != codes[:, None]).any(axis=2)
        )
        errors = wrong[rows].sum(axis=0)
        perfect = errors <= len(rows) // 1000
        suspects = [repr(name) for name, flag in zip(names, perfect, strict=True) if flag and name in ready]
        if suspects and not perfect.all() and np.median(errors[~perfect]) >= max(5, len(rows) / 10):
            warnings.warn(
                f"Member {', '.join(suspects)} is perfect on the combiner's rows while others are far from "
                "it. If it was trained on them, the combiner will trust it too much: fit on held-out rows.",
                stacklevel=4,
            )
