"""Step one: takes the models' outputs out of their containers, with the names and headers that they carry."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ccce._inputs import containers
from ccce._inputs.labels import keep_label_types
from ccce._utils.chunks import is_dask

if TYPE_CHECKING:
    from numpy.typing import NDArray


class ModelOutput(NamedTuple):
    values: NDArray  # of any type, with a row on its first axis; it may be lazy
    headers: list[Any] | None = None
    only_text_headers: bool = False  # its container could not have held numbers as headers


class Outputs(NamedTuple):
    """Either one array for all models, or an output for each, which is None where the model is absent."""

    whole: NDArray | None = None
    each: tuple[ModelOutput | None, ...] = ()
    names: tuple[str, ...] | None = None
    from_columns: bool = False  # each output was one column of a frame


def describe_model(index: int, names: tuple[str, ...] | None) -> str:
    return f"model {names[index]!r}" if names else f"model {index}"


def recognise_batch(X: Any, aligned: Iterable[Any] = ()) -> Outputs:
    """`aligned` holds the labels, weights and other columns that go with X's rows."""
    if isinstance(X, list | tuple):
        raise ValueError(
            "X is a list, so its axes are ambiguous. Use stack_outputs(X) for a list with one output for "
            "each model, or np.asarray(X) for a list of rows of shape (n_models, n_classes)."
        )
    if isinstance(X, Mapping):
        return _recognise_each(X.values(), model_names(X), aligned)
    check_indexes({"X": X}, aligned)
    if not is_dask(X) and containers.headers(X) is not None:
        return _recognise_frame(X)._replace(from_columns=not containers.has_column_groups(X))
    return Outputs(whole=containers.to_array(X, "X"))


def recognise_list(outputs: Any) -> Outputs:
    """For `stack_outputs`, where a list is known to hold one output for each model."""
    if containers.is_frame(outputs):
        return _recognise_frame(outputs)
    if isinstance(outputs, Mapping):
        return _recognise_each(outputs.values(), model_names(outputs))
    if not isinstance(outputs, list | tuple):
        raise TypeError(f"outputs must be a list, mapping or frame of outputs, not {type(outputs).__name__}.")
    return _recognise_each(outputs, None)


def recognise_row(profile: Any, n_models: int, n_classes: int) -> Outputs:
    """One row in any accepted form, as a batch of one."""
    keys, headers = containers.row_labels(profile), containers.headers(profile)
    if isinstance(profile, Mapping):
        keys, rows = list(profile), list(profile.values())
    elif keys is not None or headers is not None:  # a row, or a single score, for each model
        rows = list(containers.to_array(profile, "The profile"))
    else:
        values = containers.to_array(profile, "The profile")
        if values.shape != (n_models, n_classes) and (values.shape, n_classes) != ((n_models,), 2):
            raise ValueError(
                f"The profile has shape {values.shape}, not (n_models, n_classes) = {n_models, n_classes}."
            )
        return Outputs(whole=values[None])
    names = None if keys is None else model_names(keys)
    each = [_recognise_one(row, describe_model(index, names)) for index, row in enumerate(rows)]
    if headers is not None:
        only_text = containers.has_only_text_headers(profile)
        each = [output and ModelOutput(output.values, headers, only_text) for output in each]
    return Outputs(each=tuple(each), names=names)


def _recognise_one(row: Any, what: str) -> ModelOutput | None:
    if row is None:
        return None
    if isinstance(row, Mapping):
        return ModelOutput(np.array([list(row.values())]), list(row))
    output = recognise_output(row, what)
    if output.values.ndim == 2 and len(output.values) == 1:
        return output
    return ModelOutput(output.values[None], containers.row_labels(row) if containers.is_series(row) else None)


def _recognise_frame(frame: Any) -> Outputs:
    labels, columns = zip(*containers.split_frame(frame), strict=True)
    return _recognise_each(columns, model_names(labels))


def _recognise_each(
    outputs: Iterable[Any], names: tuple[str, ...] | None, aligned: Iterable[Any] = ()
) -> Outputs:
    described = {describe_model(index, names): output for index, output in enumerate(outputs)}
    check_indexes(described, aligned)
    each = (None if output is None else recognise_output(output, what) for what, output in described.items())
    return Outputs(each=tuple(each), names=names)


def recognise_output(data: Any, what: str) -> ModelOutput:
    values = keep_label_types(data, containers.to_array(data, f"The output of {what}"))
    return ModelOutput(values, containers.headers(data), containers.has_only_text_headers(data))


def model_names(keys: Iterable[Any]) -> tuple[str, ...]:
    names = tuple(map(str, keys))
    if len(set(names)) < len(names):
        raise ValueError(f"Two models have the same name among {list(keys)}.")
    return names


def check_indexes(outputs: Mapping[str, Any], aligned: Iterable[Any] = ()) -> None:
    """Refuses to join pandas rows by position where their indexes say otherwise."""
    indexes = {
        what: index for what, data in outputs.items() if (index := containers.row_index(data)) is not None
    }
    if not indexes:
        return
    first_what, first = next(iter(indexes.items()))
    for what, index in indexes.items():
        if len(index) == len(first) and not index.equals(first):
            raise ValueError(
                f"The row index of {what} differs from that of {first_what}, in order or in labels. "
                "Align them first, as with frame.loc[other.index]."
            )
    for index in map(containers.row_index, aligned):
        # Outputs numbered from 0 beside labels that kept their own row names are the usual, aligned case.
        if (
            index is not None
            and len(index) == len(first)
            and not index.equals(first)
            and index.isin(first).all()
        ):
            raise ValueError(
                f"The row index of y or sample_weight is in another order than that of {first_what}. "
                "Align them first, or pass .to_numpy() to match rows by position."
            )
