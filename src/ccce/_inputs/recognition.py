"""Step one: takes the models' outputs out of their containers, with the names and headers that they carry."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ccce._inputs import containers

if TYPE_CHECKING:
    from numpy.typing import NDArray


class ModelOutput(NamedTuple):
    values: NDArray  # of any type, with a row on its first axis; it may be lazy
    headers: list[Any] | None = None
    # Where the headers come from: "frame", "text frame" (whose library has no other headers), "series" (its
    # name) or "keys" (of a mapping).
    origin: str = "frame"


class Outputs(NamedTuple):
    """Either one array for all models, or an output for each, which is None where the model is absent."""

    whole: NDArray | None = None
    each: tuple[ModelOutput | None, ...] = ()
    names: tuple[str, ...] | None = None
    names_optional: bool = False  # they are mere numbering, or an array's: the order serves as well
    from_columns: bool = False  # each output is one column of a table

    @property
    def n_models(self) -> int:
        return len(self.each) if self.whole is None else self.whole.shape[1]

    def split(self) -> Outputs:
        """With an output for each model."""
        if self.whole is None:
            return self
        each = tuple(ModelOutput(self.whole[:, model]) for model in range(self.n_models))
        return self._replace(whole=None, each=each, from_columns=self.whole.ndim == 2)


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
    labels = containers.axis_labels(X, 1)
    numbered = containers.is_numbering(labels)
    if (labels is not None and not numbered) or containers.axis_labels(X, 2) is not None:
        return _recognise_table(X)
    whole = containers.to_array(X, "X")
    if whole.ndim not in (2, 3):
        raise ValueError(f"X has shape {whole.shape}, not (n_rows, n_models, n_classes).")
    return Outputs(whole, names=(labels and model_names(labels)) or None, names_optional=True)


def recognise_list(outputs: Any) -> Outputs:
    """For `stack_outputs`, where a list is known to hold one output for each model."""
    if containers.is_frame(outputs):
        return _recognise_table(outputs)._replace(from_columns=False)
    if isinstance(outputs, Mapping):
        return _recognise_each(outputs.values(), model_names(outputs))
    if not isinstance(outputs, list | tuple):
        raise TypeError(f"outputs must be a list, mapping or frame of outputs, not {type(outputs).__name__}.")
    return _recognise_each(outputs, None)


def recognise_row(profile: Any, fitted: tuple[str, ...] | None, n_models: int, n_classes: int) -> Outputs:
    """One row in any accepted form, as a batch of one."""
    # A named tuple may have had to rename some fields, so its order serves unless a name contradicts that.
    fields = getattr(profile, "_fields", ()) if isinstance(profile, tuple) else ()
    if fitted and any(name in fitted and (name,) != fitted[at : at + 1] for at, name in enumerate(fields)):
        profile = dict(zip(fields, profile, strict=True))
    if isinstance(profile, Mapping):
        return _recognise_row_by_model(profile.values(), model_names(profile))
    if isinstance(profile, list | tuple) and len(profile) == n_models:
        outputs = _recognise_row_by_model(profile, None)
        if any(out is None or out.headers or out.values.shape != (1, n_classes) for out in outputs.each):
            return outputs
    values = containers.to_array(profile, "The profile")
    keys, headers = containers.axis_labels(profile, 0), None
    if values.ndim == 2:
        headers = containers.class_labels(profile, 1)
    optional = containers.is_numbering(keys) or containers.is_xarray(profile)
    names = None if keys is None else model_names(keys)
    if (
        (names is None or optional)
        and headers is None
        and values.shape not in ((n_models, n_classes), (n_models,))
    ):
        raise ValueError(
            f"The profile has shape {values.shape}, not (n_models, n_classes) = {n_models, n_classes}."
        )
    if headers is None and (names is None or optional):
        return Outputs(values[None], names=names, names_optional=True)
    each = tuple(
        ModelOutput(values[index : index + 1], headers, _origin(profile)) for index in range(len(values))
    )
    return Outputs(each=each, names=names, names_optional=optional)


def _recognise_row_by_model(rows: Iterable[Any], names: tuple[str, ...] | None) -> Outputs:
    each = (_recognise_one(row, describe_model(index, names)) for index, row in enumerate(rows))
    return Outputs(each=tuple(each), names=names)


def _recognise_one(row: Any, what: str) -> ModelOutput | None:
    if containers.is_absent(row):
        return None
    output = recognise_output([row] if isinstance(row, Mapping) else row, what)
    if output.values.ndim == 2 and len(output.values) == 1:
        return output
    return ModelOutput(output.values[None], containers.class_labels(row, 0), "keys")


def _recognise_table(table: Any) -> Outputs:
    labels, columns = containers.split_models(table)
    outputs = _recognise_each(columns, None if labels is None else model_names(labels))
    lone = all(output is not None and output.values.ndim == 1 for output in outputs.each)
    if lone:  # a column's name is its model's
        outputs = outputs._replace(
            each=tuple(output and ModelOutput(output.values) for output in outputs.each)
        )
    return outputs._replace(from_columns=lone, names_optional=containers.is_xarray(table))


def _recognise_each(
    outputs: Iterable[Any], names: tuple[str, ...] | None, aligned: Iterable[Any] = ()
) -> Outputs:
    described = {describe_model(index, names): output for index, output in enumerate(outputs)}
    check_indexes(described, aligned)
    each = (None if output is None else recognise_output(output, what) for what, output in described.items())
    return Outputs(each=tuple(each), names=names)


def recognise_output(data: Any, what: str) -> ModelOutput:
    values = containers.to_array(data, f"The output of {what}")
    if (records := containers.as_records(values)) is not None:
        return _recognise_records(records, what)
    if values is data:
        return ModelOutput(values)
    if values.ndim == 1 and (name := containers.series_name(data)) is not None:
        return ModelOutput(values, [name], "series")
    return ModelOutput(values, containers.class_labels(data, 1) if values.ndim == 2 else None, _origin(data))


def _origin(frame: Any) -> str:
    return "text frame" if containers.has_only_text_headers(frame) else "frame"


def _recognise_records(records: list[Any], what: str) -> ModelOutput:
    keys = next(record for record in records if record is not None).keys()
    for row, record in enumerate(records):
        if record is not None and not (isinstance(record, Mapping) and record.keys() == keys):
            raise ValueError(
                f"The output of {what} does not name the same classes in row {row} as in the rows before. "
                "Give every class in every row."
            )
    rows = [None if record is None else [record[key] for key in keys] for record in records]
    headers = [key.item() if isinstance(key, np.generic) else key for key in keys]
    return ModelOutput(containers.to_array(rows, f"The output of {what}"), headers, "keys")


def model_names(keys: Iterable[Any]) -> tuple[str, ...]:
    names = tuple(map(str, keys))
    if len(set(names)) < len(names):
        raise ValueError(f"Two models have the same name among {list(keys)}.")
    return names


def by_model(values: Any, names: tuple[str, ...] | None, what: str, default: Any = None) -> Any:
    """A setting for each model, in the models' order. With a `default`, a mapping may leave models out."""
    keys = list(values) if isinstance(values, Mapping) else containers.axis_labels(values, 0)
    if keys is None:
        return values
    items = values.values() if isinstance(values, Mapping) else containers.to_array(values, what)
    by_name, known = dict(zip(model_names(keys), items, strict=True)), set(names or ())
    if by_name.keys() == known or (default is not None and by_name.keys() < known):
        return [by_name.get(name, default) for name in names or ()]
    if containers.is_numbering(keys) and not isinstance(values, Mapping):
        return list(items)
    raise ValueError(f"{what} names {list(by_name)}, but the models are {names or 'unnamed'}.")


def check_indexes(outputs: Mapping[str, Any], aligned: Iterable[Any] = ()) -> None:
    """Refuses to join labelled rows by position where their indexes say otherwise."""
    indexes = {
        what: index
        for what, data in outputs.items()
        if type(data) is not np.ndarray and (index := containers.row_index(data)) is not None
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
