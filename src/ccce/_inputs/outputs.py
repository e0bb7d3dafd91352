"""One model's output, as probabilities with the classes of its columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ccce._inputs.arrays import kernel_dtype, to_numbers
from ccce._inputs.labels import distinct_labels, encode, to_labels

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Output(NamedTuple):
    what: str
    values: NDArray  # (n_rows, n_columns)
    labels: list[Any] | None = None  # None where the columns are in class order
    hard: bool = False  # one-hot labels: a class without a column was never chosen, not unknown
    text_headers: bool = False  # from a frame whose headers can only be text


def headers(data: Any) -> list[Any] | None:
    """A frame's column labels, unless they are the placeholders that pandas or Polars made up."""
    if not hasattr(data, "columns"):
        return None
    labels = [label.item() if isinstance(label, np.generic) else label for label in data.columns]
    numbered = type(data.columns).__name__ == "RangeIndex" and labels == list(range(len(labels)))
    return None if numbered or labels == [f"column_{j}" for j in range(len(labels))] else labels


def both_classes(positive: NDArray) -> NDArray:
    positive = positive.astype(np.float64)
    return np.stack([1 - positive, positive], axis=-1)


def read_output(data: Any, what: str, kind: str, classes: NDArray | None) -> Output:
    if kind == "label":
        labels = to_labels(data, what)
        chosen = distinct_labels(labels)
        one_hot = encode(labels, chosen)[:, None] == np.arange(len(chosen))
        return Output(what, one_hot.astype(np.float64), chosen.tolist(), hard=True)

    values, labels_in_header = to_numbers(data, f"The output of {what}"), headers(data)
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(
            f"The output of {what} has shape {values.shape}, not (n_rows, n_classes) or (n_rows,)."
        )
    if values.ndim == 2 and values.shape[1] == 1:
        if labels_in_header is None or not _is_class(labels_in_header[0], classes):
            values = values[:, 0]
        elif classes is not None and len(classes) == 2:  # the score of the class that the header names
            scores = _to_probabilities(values[:, 0], kind)
            return Output(what, scores[:, ::-1] if _is_class(labels_in_header[0], classes[:1]) else scores)
    if values.ndim == 1:
        _check_positive_scores(values, what, kind, classes)
        labels_in_header = None
    elif labels_in_header is not None and len(set(labels_in_header)) < len(labels_in_header):
        raise ValueError(f"The output of {what} has two columns with the same label.")
    text_headers = isinstance(getattr(data, "columns", None), list)
    return Output(what, _to_probabilities(values, kind), labels_in_header, text_headers=text_headers)


def _is_class(label: Any, classes: NDArray | None) -> bool:
    return classes is not None and str(label) in map(str, classes.tolist())


def _check_positive_scores(values: NDArray, what: str, kind: str, classes: NDArray | None) -> None:
    if classes is not None and len(classes) != 2:
        raise ValueError(
            f"The output of {what} has one value a row, which fits only two classes, not {len(classes)}. "
            "For hard labels, use stack_outputs(outputs, kind='label')."
        )
    if kind == "proba" and values.dtype.kind != "f":
        # Whole numbers are safe where reading them as labels would give the same profile.
        known = None if classes is None else sorted(classes.tolist())
        if known is None or known[0] == 1 or known[1] == 0:
            raise ValueError(
                f"Cannot tell whether the whole numbers of {what} are hard labels or probabilities. Use "
                "stack_outputs(outputs, kind='label') for labels, or convert probabilities to float."
            )


def _to_probabilities(values: NDArray, kind: str) -> NDArray:
    if kind == "proba":
        return both_classes(values) if values.ndim == 1 else values.astype(kernel_dtype(values), copy=False)
    logits = np.clip(values.astype(np.float64), -1e300, 1e300)
    if logits.ndim == 1:
        logits = np.stack([np.zeros_like(logits), logits], axis=-1)
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def check_indexes(outputs: dict[str, Any], y: Any = None) -> None:
    """Refuses to join pandas rows by position where their indexes say otherwise."""
    indexes = [(what, data.index) for what, data in outputs.items() if hasattr(data, "iloc")]
    for what, index in indexes[1:]:
        if len(index) == len(indexes[0][1]) and not index.equals(indexes[0][1]):
            raise ValueError(
                f"The row index of {what} differs from that of {indexes[0][0]}, in order or in labels. "
                "Align them first, as with frame.loc[other.index]."
            )
    if indexes and hasattr(y, "iloc"):
        what, index = indexes[0]
        # Outputs numbered from 0 beside labels that kept their own row names are the usual, aligned case.
        if len(index) == len(y) and not index.equals(y.index) and y.index.isin(index).all():
            raise ValueError(
                f"The row index of y or sample_weight is in another order than that of {what}. "
                "Align them first, or pass .to_numpy() to match rows by position."
            )
