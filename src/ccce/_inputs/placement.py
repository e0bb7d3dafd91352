"""Several models' outputs as one array, with columns placed by class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ccce._inputs.arrays import describe_model, to_numbers
from ccce._inputs.labels import check_same_label_type, place_columns, positions, to_classes
from ccce._inputs.outputs import Output, check_indexes, read_output
from ccce._utils.chunks import is_dask

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Profiles(NamedTuple):
    values: Any  # (n_rows, n_models, n_classes), unchecked: an array of any layout and type, or a lazy one
    names: tuple[str, ...] | None
    classes: NDArray | None


def stack(
    data: Sequence[Any],
    names: Sequence[str] | None,
    kinds: Sequence[str],
    classes: NDArray | None,
    y_labels: NDArray | None = None,
) -> Profiles:
    """`None` in place of an output is an absent model."""
    given = {describe_model(index, names): output for index, output in enumerate(data) if output is not None}
    if not given:
        raise ValueError("There is no model output to combine.")
    check_indexes(given)
    expected = y_labels if classes is None and y_labels is not None and len(y_labels) > 1 else classes
    outputs = {
        index: read_output(output, describe_model(index, names), kinds[index], expected)
        for index, output in enumerate(data)
        if output is not None
    }
    first, *_ = present = list(outputs.values())
    for output in present:
        if output.labels is None:
            check_sorted(classes, output.what)
        if output.values.shape[0] != first.values.shape[0] and not is_dask(output.values):
            raise ValueError(
                f"The output of {output.what} has {output.values.shape[0]} rows, but that of {first.what} "
                f"has {first.values.shape[0]}."
            )
    check_same_label_type({out.what: out.labels for out in present if out.labels and not out.text_headers})
    classes = _named_classes(present, y_labels) if classes is None else np.sort(classes)
    n_classes = first.values.shape[1] if classes is None else len(classes)
    placed = {index: _place(output, classes, n_classes) for index, output in outputs.items()}
    for index in set(range(len(data))) - outputs.keys():
        placed[index] = np.full_like(first.values[:, :1], np.nan).repeat(n_classes, axis=1), None
    values, columns = zip(*(placed[index] for index in range(len(data))), strict=True)
    if all(places is None for places in columns):
        profiles = np.stack(values, axis=1)
    else:
        columns = tuple(np.arange(n_classes) if places is None else places for places in columns)
        profiles = place_columns([np.asarray(output) for output in values], columns, n_classes)
    return Profiles(to_numbers(profiles, "X"), None if names is None else tuple(names), classes)


def _named_classes(outputs: list[Output], y_labels: NDArray | None) -> NDArray | None:
    """The labels of `y` with any others that the outputs name, or None where neither names any."""
    labelled = [output for output in outputs if output.labels is not None]
    if not labelled:
        return None
    known = [] if y_labels is None else y_labels.tolist()
    for output in sorted(labelled, key=lambda output: output.text_headers):
        spellings = {*known, *map(str, known)}
        new = [label for label in output.labels or () if not {label, str(label)} & spellings]
        if y_labels is not None and len(new) == len(output.labels or ()):
            positions(new, y_labels, f"The output of {output.what}")  # shares no label with y: raises
        check_same_label_type({output.what: new, "the other labels": known})
        known += new
    if y_labels is not None and len(known) == len(y_labels):
        return y_labels
    classes = np.sort(to_classes(known))
    if y_labels is None:
        _check_text_order(classes.tolist())
    return classes


def _check_text_order(labels: list[Any]) -> None:
    """Files and Polars turn numeric headers into text, which sorts "10" before "2"."""
    try:
        numbers = [float(label) for label in labels]
    except (TypeError, ValueError):
        return
    if numbers != sorted(numbers):
        raise ValueError(
            "The class labels are numbers written as text, so their order is ambiguous. Pass classes=, as "
            "numbers or as strings, whichever y holds."
        )


def _place(output: Output, classes: NDArray | None, n_classes: int) -> tuple[NDArray, NDArray | None]:
    """The output's values, and the class of each column unless they are all there in order."""
    n_rows, n_columns = output.values.shape
    if output.labels is None or classes is None:
        if n_columns != n_classes:
            raise ValueError(
                f"The output of {output.what} has {n_columns} class columns, but {n_classes} are needed. "
                "Pass frames whose columns are the labels, or name every class with classes=."
            )
        return output.values, None
    places = positions(output.labels, classes, f"The output of {output.what}", by_text=not output.hard)
    if not output.hard:
        return output.values, None if np.array_equal(places, np.arange(n_classes)) else places
    one_hot = np.zeros((n_rows, n_classes))
    one_hot[:, places] = output.values
    return one_hot, None


def check_sorted(classes: NDArray | None, what: str) -> None:
    if classes is not None and (classes[1:] < classes[:-1]).any():
        raise ValueError(
            f"classes is not sorted, so the order of the unlabelled columns of {what} is ambiguous. "
            "Put both in sorted label order, or pass frames whose columns are the labels."
        )
