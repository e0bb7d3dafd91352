"""The members of an ensemble: checking, seeding and fitting them, and reading their outputs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import InputTags, Tags

from ccce._inputs.arrays import to_numbers
from ccce._inputs.labels import (
    check_same_label_type,
    distinct_labels,
    encode,
    positions,
    to_classes,
    to_labels,
)
from ccce._inputs.outputs import headers
from ccce._utils.folds import Fold, count_rows, take_rows


def named_pairs(estimators: Any) -> list[tuple[str, Any]]:
    """Empty unless `estimators` is well formed, because `get_params` must never raise."""
    pairs = list(estimators.items()) if isinstance(estimators, Mapping) else estimators
    well_formed = isinstance(pairs, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs
    )
    return [(name, member) for name, member in pairs] if well_formed else []


def active_members(estimators: Any) -> dict[str, Any]:
    return {name: member for name, member in named_pairs(estimators) if not isinstance(member, str)}


def check_members(estimators: Any, reserved: Collection[str]) -> dict[str, Any]:
    pairs = named_pairs(estimators)
    if not pairs:
        raise ValueError(f"estimators must be a non-empty list of (name, classifier), got {estimators!r}.")
    seen = set()
    for name, member in pairs:
        if name in seen or name in reserved or "__" in name:
            raise ValueError(
                f"Member {name!r} needs another name: one that is unique, has no '__' and is not a parameter."
            )
        seen.add(name)
        if isinstance(member, str) and member == "drop":
            continue
        if isinstance(member, type):
            raise TypeError(f"Member {name!r} is a class: pass an instance, {member.__name__}().")
        kind = getattr(_tags(member), "estimator_type", None)
        if kind not in ("classifier", None) or not (
            hasattr(member, "predict_proba") or hasattr(member, "predict")
        ):
            raise TypeError(f"Member {name!r} is not a classifier: {member!r}.")
    members = active_members(pairs)
    if not members:
        raise ValueError("Every member is 'drop': at least one must be a classifier.")
    return members


def _tags(member: Any) -> Tags | None:
    try:
        return member.__sklearn_tags__()
    except (AttributeError, TypeError):  # it, or what it wraps, is not scikit-learn's
        return None


def input_tags(member: Any) -> InputTags:
    tags = _tags(member)
    return InputTags() if tags is None else tags.input_tags


def seeded_clone(estimator: Any, random_state: np.random.RandomState | None) -> Any:
    """A clone in which every `random_state` that was left at None has a seed."""
    fresh = clone(estimator)
    if random_state is not None:
        unset = [
            key
            for key, value in fresh.get_params().items()
            if key.rpartition("__")[2] == "random_state" and value is None
        ]
        fresh.set_params(**{key: int(random_state.randint(2**31 - 1)) for key in sorted(unset)})
    return fresh


def weight_parameters(estimator: Any) -> list[str] | None:
    """The arguments of `fit` that carry sample weights without routing, or None if they would be lost."""
    if isinstance(estimator, FrozenEstimator):
        return []
    if isinstance(estimator, Pipeline):
        keys = {name: weight_parameters(step) for name, step in estimator.steps if hasattr(step, "fit")}
        if keys[estimator.steps[-1][0]] is None:
            return None
        return [f"{name}__{key}" for name, step_keys in keys.items() for key in step_keys or ()]
    parameters = signature(estimator.fit).parameters
    if "sample_weight" in parameters:
        return ["sample_weight"]
    # Open keywords count only where they lead to estimators that are known to take weights.
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        if hasattr(getattr(estimator, "estimator", None), "fit"):
            return weight_parameters(estimator.estimator)
        inner = active_members(getattr(estimator, "estimators", None)).values()
        if inner and all(weight_parameters(member) is not None for member in inner):
            return ["sample_weight"]
    return None


@dataclass(frozen=True)
class Member:
    """A fitted classifier, and the label of each column of its output."""

    name: str
    estimator: Any
    classes: NDArray
    gives_probabilities: bool

    @classmethod
    def of(cls, name: str, estimator: Any) -> "Member":
        if not hasattr(estimator, "classes_"):
            raise NotFittedError(
                f"Member {name!r} has no classes_, so it is not a fitted classifier. Cloning, as in "
                "a grid search or cross-validation, discards a fit: wrap fitted members in "
                "sklearn.frozen.FrozenEstimator."
            )
        try:
            classes = to_classes(estimator.classes_)
        except ValueError as error:
            raise ValueError(f"Member {name!r} must predict one label a row. Its {error}") from None
        return cls(name, estimator, classes, hasattr(estimator, "predict_proba"))

    def output(self, X: Any, n_rows: int) -> NDArray:
        """Probabilities of shape (n_rows, n_own_classes), or one-hot labels where it has none."""
        try:
            if self.gives_probabilities:
                values = self._in_class_order(self.estimator.predict_proba(X))
            else:
                codes = encode(to_labels(self.estimator.predict(X), "Its output"), self.classes, "Its output")
                values = (codes[:, None] == np.arange(len(self.classes))).astype(np.float64)
        except Exception as error:
            error.add_note(f"Raised while member {self.name!r} predicted.")
            raise
        if values.shape != (n_rows, len(self.classes)):
            raise ValueError(
                f"The output of member {self.name!r} has shape {values.shape}, not (n_rows, len(classes_)) = "
                f"{n_rows, len(self.classes)}."
            )
        return values

    def _in_class_order(self, output: Any) -> NDArray:
        """A frame whose headers are the classes is read by them, and anything else by position."""
        values, labels = to_numbers(output, "Its output"), headers(output)
        if labels is None or sorted(map(str, labels)) != sorted(map(str, self.classes.tolist())):
            return values
        return values[:, np.argsort(positions(labels, self.classes, "Its output", by_text=True))]

    def columns(self, classes: NDArray) -> NDArray[np.intp]:
        return positions(self.classes.tolist(), classes, f"Member {self.name!r}")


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


def all_classes(y_classes: NDArray, others: dict[str, NDArray]) -> NDArray:
    """The sorted union, in the type of `y` where it adds nothing to it."""
    in_y = y_classes.tolist()
    known = set(in_y)
    for what, classes in others.items():
        labels = classes.tolist()
        check_same_label_type({what: labels, "y": in_y})
        if set(labels).isdisjoint(in_y):
            positions(labels, y_classes, f"The list of classes of {what}")  # raises, with both sets of labels
        known.update(labels)
    return y_classes if len(known) == len(in_y) else np.sort(to_classes(list(known)))
