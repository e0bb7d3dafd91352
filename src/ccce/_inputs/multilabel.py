"""Rows that may have several labels: their 0/1 matrix, and outputs that have a value for each label."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce._inputs.blockwise import build_blockwise
from ccce._inputs.containers import class_labels, is_numbering, is_sparse, to_array, to_numbers, unwrap
from ccce._inputs.headers import ClassFinder
from ccce._inputs.labels import some_labels, to_classes
from ccce._inputs.placement import Profiles, check_row_counts
from ccce._inputs.reading import Reading
from ccce._inputs.recognition import ModelOutput, Outputs, describe_model
from ccce._utils.buffers import kernel_dtype

if TYPE_CHECKING:
    from numpy.typing import NDArray


def is_label_matrix(y: Any) -> bool:
    shape = y.shape if hasattr(y, "shape") else () if y is None else to_array(y, "y").shape
    return len(shape) == 2 and shape[1] > 1


def check_one_label(y: Any, what: str) -> None:
    if is_label_matrix(y):
        raise ValueError(
            f"y must hold one label a row for {what}, but it is a matrix. For rows with several labels, use "
            "ccce.MultiLabelPool. If y is one-hot, pass the labels themselves."
        )


def dense(y: Any) -> Any:
    return y.toarray() if is_sparse(y) else y


def check_several_labels(y: Any) -> None:
    if not is_label_matrix(y):
        raise ValueError(
            "MultiLabelPool needs y to be a 0/1 matrix with a column for each of at least two labels. For "
            "one label a row, use another combiner."
        )


def to_label_matrix(y: Any) -> NDArray[np.int8]:
    check_several_labels(y)
    matrix = np.asarray(to_array(dense(y), "y"))
    if matrix.dtype == object:
        matrix = to_numbers(matrix, "y")
    if matrix.dtype.kind not in "fiub" or ((matrix != 0) & (matrix != 1)).any():
        raise ValueError("y has several columns, so it must hold only 0 and 1, with no missing value.")
    return matrix.astype(np.int8)


def label_names(y: Any, listed: Any, outputs: Outputs | None = None) -> NDArray:
    """In the order of y's columns: their headers, or else those `listed`, the outputs' or numbers."""
    n_labels = (y if hasattr(y, "shape") else to_array(y, "y")).shape[1]
    headers, listed = class_labels(y, 1), None if listed is None else to_classes(listed).tolist()
    if headers is not None and listed not in (None, headers):
        raise ValueError(
            f"classes lists other labels than y's columns, {some_labels(headers)}, or their order."
        )
    names = headers or listed
    if names is None and outputs is not None:
        numbers = ClassFinder(np.arange(n_labels))
        given = [out.headers for out in outputs.each if out is not None and out.headers]
        unmatched = [own for own in given if numbers.match(own) is None]
        if any(own != unmatched[0] for own in unmatched):
            raise ValueError(
                "The outputs name their labels differently or in different orders, and y does not name its "
                "columns. Pass y as a frame, or its labels as classes=."
            )
        names = unmatched[0] if unmatched else None
    if names is not None and len(names) != n_labels:
        raise ValueError(
            f"y has {n_labels} columns, but {len(names)} labels are named: {some_labels(names)}."
        )
    return np.arange(n_labels) if names is None or is_numbering(names) else to_classes(names)


def positive_columns(output: Any, classes: Any = None) -> Any:
    """One column a label, from scikit-learn's list of each label's probabilities of 0 and 1.

    `classes` says which of those a label has columns for. Any other output stays as it is.
    """
    if not (isinstance(output, list) and output and all(np.ndim(unwrap(own)) == 2 for own in output)):
        return output
    parts = [to_array(own, "A label's output") for own in output]
    known = [[0, 1]] * len(parts) if classes is None else classes
    if [part.shape[1] for part in parts] != list(map(len, known)):
        raise ValueError(
            "A list of outputs must have, for each label, the probabilities of 0 and of 1. A label that the "
            "model never saw has only one column: pass an array with a column for each label."
        )
    return np.column_stack(
        [part[:, np.equal(own, 1)].sum(axis=1) for part, own in zip(parts, known, strict=True)]
    )


def by_label(X: Any) -> Any:
    return {name: positive_columns(output) for name, output in X.items()} if isinstance(X, Mapping) else X


def place_labels(outputs: Outputs, labels: NDArray, reading: Reading) -> Profiles:
    """Raw profiles. A label that a frame has no column for is absent there."""
    shape = len(reading.models), len(labels)
    if outputs.whole is not None:
        if outputs.whole.shape[1:] != shape:
            raise ValueError(
                f"X has shape {outputs.whole.shape}, not (n_rows, n_models, n_labels) with {shape}."
            )
        return Profiles(to_numbers(outputs.whole, "X"), outputs.names, labels, reading)
    present = {index: output for index, output in enumerate(outputs.each) if output is not None}
    if not present or outputs.n_models != shape[0]:
        raise ValueError(f"X has the outputs of {len(present)} models, but {shape[0]} are expected.")
    finder, described = ClassFinder(labels), partial(describe_model, names=outputs.names)
    places = {index: _find_columns(output, finder, described(index)) for index, output in present.items()}
    check_row_counts(present, outputs.names)
    arrays = [to_numbers(out.values, f"The output of {described(index)}") for index, out in present.items()]
    return Profiles(
        build_blockwise(partial(_stack, places, shape), arrays, shape), outputs.names, labels, reading
    )


def _find_columns(output: ModelOutput, finder: ClassFinder, what: str) -> Any:
    if output.values.ndim == 2 and output.headers is not None:
        return finder.columns(output.headers, what)
    if output.values.shape[1:] != (len(finder.labels),):
        raise ValueError(
            f"The output of {what} has shape {output.values.shape}, not a column for each of the "
            f"{len(finder.labels)} labels. For only some labels, pass a frame that names them."
        )
    return slice(None)


def _stack(places: dict[int, Any], shape: tuple[int, int], *blocks: NDArray) -> NDArray:
    dtype = np.result_type(*(kernel_dtype(block.dtype) for block in blocks))
    profiles = np.full((len(blocks[0]), *shape), np.nan, dtype)
    for (model, columns), block in zip(places.items(), blocks, strict=True):
        profiles[:, model][:, columns] = block
    return profiles
