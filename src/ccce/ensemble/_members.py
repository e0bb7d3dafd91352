"""The members of an ensemble: checking them, and reading a fitted one's output."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils import InputTags, Tags

from ccce._inputs.containers import headers, to_numbers
from ccce._inputs.labels import (
    check_same_label_type,
    encode,
    positions,
    to_classes,
    to_labels,
)
from ccce._utils.estimators import named_pairs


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
