"""The one module that knows frames, tensors and other containers. It imports none of their libraries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ccce._utils.chunks import is_dask, whole_rows

if TYPE_CHECKING:
    from numpy.typing import NDArray


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns")


def is_series(data: Any) -> bool:
    return row_index(data) is not None and data.ndim == 1


def column_labels(frame: Any) -> list[Any]:
    return _plain(frame.columns)


def headers(data: Any) -> list[Any] | None:
    """A frame's column labels, unless they are the placeholders that pandas or Polars made up."""
    if not is_frame(data):
        return None
    labels = column_labels(data)
    numbered = _is_range(data.columns) and labels == list(range(len(labels)))
    return None if numbered or labels == [f"column_{j}" for j in range(len(labels))] else labels


def has_only_text_headers(data: Any) -> bool:
    """Whether its library turns every header into text."""
    return is_frame(data) and row_index(data) is None


def has_column_groups(frame: Any) -> bool:
    return getattr(frame.columns, "nlevels", 1) > 1


def split_frame(frame: Any) -> list[tuple[Any, Any]]:
    """The label and the contents of each column, or of each top-level group of columns."""
    labels = frame.columns.unique(0) if has_column_groups(frame) else frame.columns
    return [(label, frame[label]) for label in labels]


def row_index(data: Any) -> Any:
    """A pandas object's index, or None."""
    return data.index if hasattr(data, "iloc") else None


def row_labels(data: Any) -> list[Any] | None:
    """The labels of a pandas object's rows, unless they are mere numbering."""
    index = row_index(data)
    return None if index is None or _is_range(index) else _plain(index)


def _is_range(index: Any) -> bool:
    return type(index).__name__ == "RangeIndex"


def _plain(labels: Any) -> list[Any]:
    return [label.item() if isinstance(label, np.generic) else label for label in labels]


def to_array(data: Any, what: str) -> NDArray:
    """An array of any type, without a copy where possible. Dask arrays stay lazy."""
    if type(data) is np.ndarray:
        return data
    if is_dask(data):
        return whole_rows(data)
    if _is_sparse(data):
        raise TypeError(f"{what} is sparse: call .toarray() on it.")
    if hasattr(data, "detach"):  # a tensor may track gradients, or be bfloat16, which NumPy lacks
        data = data.detach()
        data = data.float() if str(data.dtype).endswith("bfloat16") else data
    if isinstance(data, np.ndarray) and hasattr(data, "mask"):
        return data.astype(np.float64).filled(np.nan)  # type: ignore[attr-defined]
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{what} is not rectangular: {error}") from None
    if array.dtype == object and hasattr(data, "isna"):
        return np.where(np.asarray(data.isna()), np.nan, array)
    return array


def to_numbers(data: Any, what: str) -> NDArray:
    array = to_array(data, what)
    if array.dtype == object and not any(isinstance(value, str | bytes) for value in array.flat):
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{what} must hold numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise ValueError(
            f"{what} must hold probabilities, not values of type {array.dtype}. "
            "For hard labels, use stack_outputs(outputs, kind='label')."
        )
    return array


def _is_sparse(data: Any) -> bool:
    return hasattr(data, "tocsr")


def count_rows(data: Any) -> int:
    shape = getattr(data, "shape", None)
    if shape:
        return int(shape[0])
    if hasattr(data, "__len__"):
        return len(data)
    if hasattr(data, "__array__"):
        return len(np.asarray(data))
    raise TypeError(f"Expected an array, frame or list with one item a row, got {type(data).__name__}.")


def take_rows(data: Any, rows: NDArray[np.intp]) -> Any:
    """The rows by position, in the same kind of container."""
    if _is_sparse(data):
        return data[rows] if data.format == "csc" else data.tocsr()[rows].asformat(data.format)
    if isinstance(data, list | tuple):
        return [data[row] for row in rows.tolist()]
    if row_index(data) is not None or hasattr(data, "num_rows"):  # pandas and Arrow index their columns
        return data.take(rows)
    return data[rows] if hasattr(data, "shape") else np.asarray(data)[rows]
