"""The members of an ensemble: checking them, and reading a fitted one's output."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import InputTags, Tags

from ccce._inputs.containers import to_numbers
from ccce._inputs.headers import ClassFinder
from ccce._inputs.labels import check_same_label_type, positions, some_labels, to_classes
from ccce._inputs.raw_profiles import Columns
from ccce._inputs.recognition import recognise_output
from ccce._utils.estimators import named_pairs
from ccce.combine._coded_labels import trained_columns

METHODS = {"proba": "predict_proba", "score": "decision_function", "label": "predict"}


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
        if kind not in ("classifier", None) or not any(
            hasattr(member, method) for method in METHODS.values()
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


def own_classes(name: str, estimator: Any) -> NDArray:
    """A fitted member's labels, in the order of its columns."""
    if getattr(estimator, "classes_", None) is None or not len(estimator.classes_):
        raise NotFittedError(
            f"Member {name!r} has no classes_, so it is not a fitted classifier. Cloning, as in "
            "a grid search or cross-validation, discards a fit: wrap fitted members in "
            "sklearn.frozen.FrozenEstimator."
        )
    try:
        return to_classes(estimator.classes_)
    except ValueError as error:
        raise ValueError(f"Member {name!r} must predict one label a row. Its {error}") from None


def _kind(estimator: Any, n_classes: int) -> str:
    """The first of `METHODS` that it has, unless its decision function is about pairs of classes."""
    kind = next((kind for kind, method in METHODS.items() if hasattr(estimator, method)), "label")
    return "label" if kind == "score" and n_classes > 2 and _scores_pairs(estimator) else kind


def _scores_pairs(estimator: Any) -> bool:
    """With three classes there are three pairs too, so the output's shape cannot tell."""
    if isinstance(estimator, FrozenEstimator):
        return _scores_pairs(estimator.estimator)
    estimator = getattr(estimator, "best_estimator_", estimator)
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return any(
        key.endswith("decision_function_shape") and value == "ovo" for key, value in parameters.items()
    )


class PlacedOutput(NamedTuple):
    columns: Columns
    values: NDArray

    def take(self, rows: NDArray) -> "PlacedOutput":
        return self._replace(values=self.values[rows])


class Answer(NamedTuple):
    """What a member says of some rows: its output and, where wanted, what a combiner of hard votes counts."""

    output: PlacedOutput
    vote: PlacedOutput | None

    @classmethod
    def constant(cls, name: str, label: NDArray, classes: NDArray, n_rows: int, votes: bool) -> "Answer":
        """That of a member of any kind that knows one class."""
        columns = Columns(f"member {name!r}", "proba", positions(label.tolist(), classes, "y"))
        output = PlacedOutput(columns, np.ones((n_rows, 1)))
        return cls(output, output if votes else None)

    def take(self, rows: NDArray) -> "Answer":
        return Answer(self.output.take(rows), self.vote and self.vote.take(rows))


@dataclass(frozen=True)
class Member:
    """A fitted classifier, and the class of each column of its output."""

    name: str
    estimator: Any
    classes: NDArray
    columns: Columns
    knows_every_class: bool
    fitted_here: bool

    @classmethod
    def of(cls, name: str, estimator: Any, classes: NDArray, *, fitted_here: bool = False) -> "Member":
        own = own_classes(name, estimator)
        places = positions(own.tolist(), classes, f"Member {name!r}")
        in_order = np.array_equal(places, np.arange(len(classes)))
        columns = Columns(f"member {name!r}", _kind(estimator, len(own)), None if in_order else places)
        return cls(name, estimator, own, columns, len(own) == len(classes), fitted_here)

    @property
    def kind(self) -> str:
        return self.columns.kind

    @property
    def predicts(self) -> bool:
        return hasattr(self.estimator, "predict")

    def answer(self, X: Any, n_rows: int, votes: bool) -> Answer:
        output = self.output(X, n_rows)
        if not votes:
            return Answer(output, None)
        return Answer(output, self.vote(X, n_rows) if self.predicts and self.kind != "label" else output)

    def vote(self, X: Any, n_rows: int) -> PlacedOutput:
        """What it predicts, which a threshold or class weights can set apart from its largest probability."""
        if not self.predicts:
            return self.output(X, n_rows)
        labels = self._ask("label", X)
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
        self._check_shape(labels, (n_rows,))
        return PlacedOutput(Columns(self.columns.what, "label", lone=True), labels)

    def output(self, X: Any, n_rows: int) -> PlacedOutput:
        if self.kind == "label":
            return self.vote(X, n_rows)
        values = to_numbers(self._ask(self.kind, X), f"The output of {self.columns.what}")
        if self.kind == "proba" and self.fitted_here:
            values = trained_columns(values, self.classes)
        if self.kind == "score" and len(self.classes) == 2 and values.shape in ((n_rows,), (n_rows, 1)):
            values = values.reshape(-1)
            if self.knows_every_class:
                return PlacedOutput(Columns(self.columns.what, "score", lone=True), values)
            values = np.stack([-values / 2, values / 2], axis=1)
        self._check_shape(values, (n_rows, len(self.classes)))
        return PlacedOutput(self.columns, values)

    def _ask(self, kind: str, X: Any) -> NDArray:
        """A frame whose headers are the classes is read by them, and anything else by position."""
        try:
            output = recognise_output(self._call(METHODS[kind], X), self.columns.what)
        except Exception as error:
            error.add_note(f"Raised while member {self.name!r} predicted.")
            raise
        if output.headers is None or output.values.shape[1:] != (len(self.classes),):
            return output.values
        places = ClassFinder(self.classes).match(output.headers)
        return output.values if places is None else output.values[:, np.argsort(places)]

    def _call(self, method: str, X: Any) -> Any:
        return getattr(self.estimator, method)(X)

    def _check_shape(self, values: NDArray, shape: tuple[int, ...]) -> None:
        if values.shape != shape:
            raise ValueError(
                f"The output of member {self.name!r} has shape {values.shape}, not {shape}, for {shape[0]} "
                f"rows and its {len(self.classes)} classes_."
            )


def all_classes(y_classes: NDArray, fitted: dict[str, Any], listed: Any, any_unfitted: bool) -> NDArray:
    """The sorted union of the labels of `y`, the fitted members' and those `listed` by the combiner."""
    in_y, listed = y_classes.tolist(), None if listed is None else to_classes(listed)
    others = {f"member {name!r}": own_classes(name, estimator).tolist() for name, estimator in fitted.items()}
    unknown = set() if any_unfitted else set(in_y).difference(*others.values())
    allowed = set(in_y) | set(() if listed is None else listed.tolist())
    for what, labels in (others | ({} if listed is None else {"the combiner": listed.tolist()})).items():
        check_same_label_type({what: labels, "y": in_y})
        if set(labels).isdisjoint(in_y):
            positions(labels, y_classes, f"The list of classes of {what}")  # raises, with both sets of labels
        extra, lacked = set(labels) - allowed, set(in_y) - set(labels)
        if extra and (unknown or (lacked and 0 in extra and sorted(labels) == [*range(len(labels))])):
            raise ValueError(
                f"The classes of {what} include {some_labels(sorted(extra))}, which y lacks, but not y's "
                f"{some_labels(sorted(lacked))}. If it was trained on codes or other spellings, give y the "
                "same ones. If all of these are classes, list them in the combiner's classes=."
            )
    known = allowed.union(*others.values())
    if len(known) < 2:
        raise ValueError(f"y has only one class, {in_y[0]!r}: at least two are needed.")
    return y_classes if len(known) == len(in_y) else np.sort(to_classes(list(known)))
