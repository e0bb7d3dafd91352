"""Fits the members on all rows and on each fold, and gathers their held-out outputs."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from ccce._inputs.containers import count_rows, take_rows
from ccce._inputs.labels import (
    distinct_labels,
    positions,
)
from ccce._inputs.placement import stack_by_class
from ccce._utils.folds import Fold, classes_left_out
from ccce._utils.progress import progress
from ccce.ensemble._members import Member, input_tags


@dataclass(frozen=True)
class Recipe:
    """An unfitted member with the per-row and other arguments of its `fit`."""

    name: str
    estimator: Any
    arguments: dict[str, Any]

    def fit(self, X: Any, labels: NDArray, arguments: dict[str, Any] | None = None) -> Member:
        estimator = clone(self.estimator)
        try:
            estimator.fit(X, labels, **(self.arguments if arguments is None else arguments))
        except Exception as error:
            error.add_note(f"Raised while member {self.name!r} was fitted.")
            raise
        return Member.of(self.name, estimator)

    def held_out(self, X: Any, labels: NDArray, fold: Fold, classes: NDArray) -> tuple[NDArray, NDArray]:
        """The output on a fold's test rows, and the class of each of its columns."""
        train, test = fold
        present = distinct_labels(labels[train])
        if len(present) == 1:  # most classifiers refuse one class, and the rest can only repeat it
            return np.ones((len(test), 1)), positions(present.tolist(), classes, "y")
        X_train, X_test = take_rows(X, train), take_rows(X, test)
        if input_tags(self.estimator).pairwise:
            X_train, X_test = take_rows(X_train.T, train).T, take_rows(X_test.T, train).T
        arguments = {
            key: take_rows(value, train) if _is_per_row(value, len(labels)) else value
            for key, value in self.arguments.items()
        }
        member = self.fit(X_train, labels[train], arguments)
        return member.output(X_test, len(test)), member.columns(classes)


def _is_per_row(value: Any, n_rows: int) -> bool:
    return (
        bool(isinstance(value, list | tuple) or getattr(value, "shape", None)) and count_rows(value) == n_rows
    )


def fit_members(
    recipes: list[Recipe],
    X: Any,
    labels: NDArray,
    folds: list[Fold],
    classes: NDArray,
    n_jobs: int | None,
    verbose: bool,
) -> tuple[dict[str, Member], dict[str, list[Any]]]:
    """Each member fitted on all rows, and its output for each fold."""
    # The whole fits go first: they are the longest, and bad input fails in them with its own row numbers.
    jobs = [delayed(recipe.fit)(X, labels) for recipe in recipes]
    jobs += [delayed(recipe.held_out)(X, labels, fold, classes) for fold in folds for recipe in recipes]
    results = Parallel(n_jobs, return_as="generator")(jobs)
    done = []
    with progress(verbose, "Fitting members", len(jobs)) as advance:
        for result in results:
            done.append(result)
            advance()
    by_member = {recipe.name: done[index :: len(recipes)] for index, recipe in enumerate(recipes)}
    return {name: own[0] for name, own in by_member.items()}, {
        name: own[1:] for name, own in by_member.items()
    }


def assemble(
    names: list[str],
    ready: dict[str, tuple[NDArray, NDArray]],
    held_out: dict[str, list[tuple[NDArray, NDArray]]],
    folds: list[Fold],
    n_rows: int,
    n_classes: int,
) -> tuple[NDArray, NDArray[np.intp]]:
    """Each row's mean profile over the folds that tested it (NaN if none did), and the rows that have one."""
    profiles, times = np.zeros((n_rows, len(names), n_classes)), np.zeros(n_rows)
    for index, test in enumerate([test for _, test in folds] or [np.arange(n_rows)]):
        parts = [
            (ready[name][0][test], ready[name][1]) if name in ready else held_out[name][index]
            for name in names
        ]
        profiles[test] += stack_by_class([part[0] for part in parts], [part[1] for part in parts], n_classes)
        times[test] += 1
    if (times != 1).any():
        profiles /= np.where(times, times, np.nan)[:, None, None]
    return profiles, np.flatnonzero(times)


def warn_of_unsound_outputs(
    profiles: NDArray,
    rows: NDArray,
    codes: NDArray,
    classes: NDArray,
    folds: list[Fold],
    names: list[str],
    ready: dict[str, Member],
) -> None:
    if folds and len(rare := classes_left_out(codes, [train for train, _ in folds])):
        warnings.warn(
            f"Some folds have no training row of the classes {classes[rare[:12]].tolist()}, so the members "
            "fitted there give them no support and the combiner learns little about them.",
            stacklevel=4,
        )
    if ready:
        errors = (profiles.argmax(axis=2) != codes[:, None])[rows].sum(axis=0)
        perfect = errors <= len(rows) // 1000
        suspects = [repr(name) for name, flag in zip(names, perfect, strict=True) if flag and name in ready]
        if suspects and not perfect.all() and np.median(errors[~perfect]) >= max(5, len(rows) / 10):
            warnings.warn(
                f"Member {', '.join(suspects)} is perfect on the combiner's rows while others are far from "
                "it. If it was trained on them, the combiner will trust it too much: fit on held-out rows.",
                stacklevel=4,
            )
