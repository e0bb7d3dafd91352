"""Class labels: finding them, checking them and encoding them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce._inputs.containers import is_absent, to_array

if TYPE_CHECKING:
    from numpy.typing import NDArray


def to_labels(data: Any, what: str) -> NDArray:
    """A one-dimensional array of labels of one type."""
    labels = to_array(data, what)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"{what} must hold one label a row, but has shape {labels.shape}.")
    if labels.dtype.kind in "OT":
        labels = labels.astype(object, copy=False)
        if not _check_one_type(labels, what):
            labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            raise ValueError(f"{what} contains missing (NaN) or infinite labels.")
        if (labels != np.round(labels)).any():
            raise ValueError(f"{what} holds continuous values, not class labels.")
    return labels


def _check_one_type(labels: NDArray, what: str) -> bool:
    """Whether the labels are text."""
    types = set(map(type, labels))
    is_text = {issubclass(kind, str) for kind in types}
    if len(is_text) > 1 or any(kind.__name__ in ("NoneType", "NAType") for kind in types):
        found = ", ".join(sorted(kind.__name__ for kind in types))
        raise ValueError(f"{what} contains missing (NaN, None) labels or labels of mixed types: {found}.")
    return is_text == {True}


def distinct_labels(labels: NDArray) -> NDArray:
    if labels.dtype == object:  # sorting every string would be slow
        return np.array(sorted(set(labels)), dtype=object)
    if labels.dtype.kind == "i" and labels.size and labels.min() >= 0 and labels.max() < 1 << 16:
        return np.flatnonzero(np.bincount(labels)).astype(labels.dtype)
    return np.unique(labels)


def to_classes(classes: Any) -> NDArray:
    """A user's classes, in the order given."""
    labels = to_labels(classes, "classes")
    if len(distinct_labels(labels)) != len(labels):
        raise ValueError("classes lists a label twice.")
    return labels


def positions(labels: Sequence[Any], classes: NDArray, what: str) -> NDArray[np.intp]:
    """Each label's place among the classes."""
    known = classes.tolist()
    place = {label: index for index, label in enumerate(known)}
    unknown = [label for label in labels if label not in place]
    if unknown:
        raise ValueError(
            f"{what} has labels that are not among the classes {some_labels(known)}: {some_labels(unknown)}."
        )
    return np.array([place[label] for label in labels], dtype=np.intp)


def some_labels(labels: list[Any]) -> str:
    return repr(labels) if len(labels) <= 12 else f"{labels[:12]!r}"[:-1] + ", ...]"


def encode(labels: NDArray, classes: NDArray, what: str = "y") -> NDArray[np.int32]:
    # Kernels index by the codes, so another thread must not be able to change a label once it is checked.
    labels = labels.copy()
    present = distinct_labels(labels)
    codes = positions(present.tolist(), classes, what).astype(np.int32)
    if labels.dtype.kind == "i" and np.array_equal(codes, present):
        return labels.astype(np.int32, copy=False)
    if labels.dtype == object:
        code_of = dict(zip(present, codes, strict=True))
        return np.fromiter(map(code_of.__getitem__, labels), np.int32, len(labels))
    return codes[np.searchsorted(present, labels)]


def distinct_answers(answers: NDArray) -> list[Any]:
    """The labels that a model gave, in no order, without its absent answers."""
    found = set(answers.tolist()) if answers.dtype.kind in "OT" else np.unique(answers).tolist()
    return [answer for answer in found if not is_absent(answer)]


def encode_answers(answers: NDArray, classes: NDArray, what: str) -> NDArray[np.int32]:
    """`encode`, with -1 for an absent answer."""
    if answers.dtype.kind in "OT":
        code_of = dict(
            zip(found := distinct_answers(answers), positions(found, classes, what).tolist(), strict=True)
        )
        return np.fromiter(map(code_of.get, answers.tolist(), repeat(-1)), np.int32, len(answers))
    if answers.dtype.kind != "f":
        return encode(answers, classes, what)
    codes, given = np.full(len(answers), -1, np.int32), ~np.isnan(answers)
    codes[given] = encode(answers[given], classes, what)
    return codes


def check_same_label_type(labels_by_model: Mapping[str, Sequence[Any]]) -> None:
    """Refuses text beside numbers: "10" sorts before "2", so the two rarely mean the same columns."""
    is_text = {what: isinstance(labels[0], str) for what, labels in labels_by_model.items() if len(labels)}
    with_text = [what for what, text in is_text.items() if text]
    if 0 < len(with_text) < len(is_text):
        with_numbers = [what for what, text in is_text.items() if not text]
        raise ValueError(
            f"The class labels of {', '.join(with_text[:5])} are strings, but those of "
            f"{', '.join(with_numbers[:5])} are numbers. Give every model labels of one type."
        )
