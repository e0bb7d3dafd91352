"""The one module that knows frames, tensors and other containers. It imports none of their libraries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce._utils.chunks import as_dask_array, is_dask, whole_rows

if TYPE_CHECKING:
    from numpy.typing import NDArray


def is_frame(data: Any) -> bool:
    """Of pandas, Polars, PyArrow or Dask."""
    return hasattr(data, "columns")


def is_pandas(data: Any) -> bool:
    return hasattr(data, "iloc") and not is_dask(data)


def is_xarray(data: Any) -> bool:
    return hasattr(data, "dims") and hasattr(data, "data")


def axis_labels(data: Any, axis: int) -> list[Any] | None:
    """What a frame, series or xarray calls the entries along an axis. Polars's placeholders are no labels."""
    if axis == 1 and is_frame(data):
        labels = data.column_names if hasattr(data, "num_rows") and not is_pandas(data) else data.columns
        if any(list(labels) == [f"column_{first + j}" for j in range(len(labels))] for first in (0, 1)):
            return None
    else:
        labels = _index(data, axis)
    return (
        None if labels is None else [item.item() if isinstance(item, np.generic) else item for item in labels]
    )


def class_labels(data: Any, axis: int) -> list[Any] | None:
    """`axis_labels`, but for the numbering that pandas gives columns which nobody named."""
    labels = axis_labels(data, axis)
    if labels and is_pandas(data) and type(data.axes[axis]).__name__ == "RangeIndex" and is_numbering(labels):
        return None
    return labels


def is_numbering(labels: list[Any] | None) -> bool:
    return labels is not None and all(
        type(label) is int and label == place for place, label in enumerate(labels)
    )


def row_index(data: Any) -> Any:
    """A pandas index, or None."""
    return _index(data, 0)


def _index(data: Any, axis: int) -> Any:
    if is_pandas(data):
        return data.axes[axis] if axis < data.ndim else None
    return data.indexes.get(data.dims[axis]) if is_xarray(data) and axis < data.ndim else None


def series_name(data: Any) -> Any:
    """The name of a lone column, or None. The `name` of a Dask array or a tensor is no such thing."""
    if is_xarray(data):  # selecting one class leaves its label as a coordinate without an axis
        left = [coordinate.item() for coordinate in data.coords.values() if not coordinate.ndim]
        return left[0] if len(left) == 1 else data.name
    name = data.name if hasattr(data, "to_frame") else None
    name = name[-1] if isinstance(name, tuple) else name  # from two header rows
    return name.item() if isinstance(name, np.generic) else name


def has_only_text_headers(data: Any) -> bool:
    """Whether its library turns every header into text."""
    return is_frame(data) and not hasattr(data, "iloc")


def has_column_groups(data: Any) -> bool:
    return is_frame(data) and getattr(data.columns, "nlevels", 1) > 1


def split_models(data: Any) -> tuple[list[Any] | None, list[Any]]:
    """The labels and contents of a frame's columns or column groups, or of an xarray's second axis."""
    if has_column_groups(data):
        groups = list(data.columns.unique(0))
        return groups, [data[group] for group in groups]
    labels = axis_labels(data, 1)
    if is_xarray(data):
        return labels, [
            data.isel({data.dims[1]: index}, drop=True).rename(None) for index in range(data.shape[1])
        ]
    if is_dask(data):
        array = to_array(data, "X")  # measured once, not for each column
        return labels, [array[:, index] for index in range(array.shape[1])]
    if is_pandas(data):
        return labels, [column for _, column in data.items()]
    return labels, [data[label] for label in labels or data.columns]


def as_records(array: NDArray) -> list[Mapping[Any, Any] | None] | None:
    """The rows of a list of mappings from class to support, as ONNX Runtime gives, or else None."""
    if isinstance(array, np.ndarray) and array.dtype == object and array.ndim == 1:
        first = next((row for row in array if not is_absent(row)), None)
        if isinstance(first, Mapping):
            return [None if is_absent(row) else row for row in array]
    return None


def unwrap(data: Any) -> Any:
    """A tensor, an xarray or a list of tensors as something that NumPy converts. Anything else as it is."""
    if type(data) is np.ndarray and data.dtype.kind != "V":
        return data
    if is_xarray(data):
        return unwrap(data.data)
    if hasattr(data, "detach"):  # a tensor may track gradients, or be of a short type that NumPy lacks
        data = data.detach()
        return data.float() if "bfloat16" in str(data.dtype) or "float8" in str(data.dtype) else data
    if isinstance(data, list | tuple):
        first = data
        while isinstance(first, list | tuple) and first:
            first = first[0]
        if hasattr(first, "detach"):
            return [item if item is None else np.asarray(unwrap(item)) for item in data]
    elif _is_short_float(getattr(data, "dtype", None)):
        return data.astype(np.float32)
    return data


def _is_short_float(dtype: Any) -> bool:
    """JAX's bfloat16 and its kin, which NumPy holds but does not know for numbers."""
    return isinstance(dtype, np.dtype) and dtype.kind == "V" and np.can_cast(dtype, np.float32)


def to_array(data: Any, what: str) -> NDArray:
    """An array of any type, without a copy where possible. Dask's arrays and frames stay lazy."""
    if type(data) is np.ndarray and data.dtype.kind not in "OV":
        return data
    data = unwrap(data)
    if is_dask(data):
        return whole_rows(as_dask_array(data))
    if is_sparse(data):
        raise TypeError(f"{what} is sparse: call .toarray() on it.")
    if isinstance(data, np.ndarray) and hasattr(data, "mask"):
        return data.astype(np.float64 if data.dtype.kind in "fiub" else object).filled(np.nan)  # type: ignore[attr-defined]
    try:
        array = _from_rows(data) if isinstance(data, list | tuple) else np.asarray(data)
        if array.dtype == object and array.ndim == 1 and not isinstance(data, list | tuple):
            first = next((item for item in array if not is_absent(item)), None)
            if isinstance(first, list | tuple | np.ndarray):  # a column whose cells hold a row each
                array = _from_rows(array.tolist())
    except ValueError as error:
        raise ValueError(f"{what} is not rectangular: {error}") from None
    return unwrap(array)


def _from_rows(rows: Any) -> NDArray:
    """Keeps the items' types, where NumPy would turn 1 beside "a" into "1". A row may be absent."""
    try:
        array = np.asarray(rows)
    except ValueError:
        first = next(row for row in rows if not is_absent(row))
        return np.asarray([np.full(np.shape(first), np.nan) if is_absent(row) else row for row in rows])
    if array.dtype.kind == "U":
        items = np.asarray(rows, dtype=object)
        if not all(issubclass(kind, str) for kind in set(map(type, items.flat))):
            return items
    return array


def is_absent(value: Any) -> bool:
    """None, NaN or pandas's NA."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ == "NAType"


def to_numbers(array: NDArray, what: str) -> NDArray:
    """With NaN for absent values."""
    if array.dtype == object and is_dask(array):
        return array.map_blocks(to_numbers, what, dtype=np.float64)  # type: ignore[attr-defined]
    if array.dtype == object and not any(isinstance(value, str | bytes) for value in array.flat):
        try:
            values = (np.nan if is_absent(value) else value for value in array.flat)
            array = np.fromiter(values, np.float64, array.size).reshape(array.shape)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{what} must hold numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise ValueError(
            f"{what} must hold numbers, not values of type {array.dtype}. "
            "For hard labels, pass kind='label' to the combiner or to stack_outputs."
        )
    return array


def is_sparse(data: Any) -> bool:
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
    if is_sparse(data):
        return data[rows] if data.format == "csc" else data.tocsr()[rows].asformat(data.format)
    if isinstance(data, list | tuple):
        return [data[row] for row in rows.tolist()]
    if is_pandas(data) or hasattr(data, "num_rows"):  # pandas and Arrow index their columns
        return data.take(rows)
    return data[rows] if hasattr(data, "shape") else np.asarray(data)[rows]
