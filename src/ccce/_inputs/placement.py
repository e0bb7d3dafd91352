"""Step two: puts each model and each of its columns in its place in the profile."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ccce._inputs.blockwise import build_blockwise
from ccce._inputs.containers import to_numbers
from ccce._inputs.labels import (
    check_same_label_type,
    distinct_labels,
    encode,
    positions,
    to_classes,
    to_labels,
)
from ccce._inputs.recognition import ModelOutput, Outputs, describe_model
from ccce._utils.buffers import kernel_dtype
from ccce._utils.chunks import is_dask

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Probabilities rounded to three decimals sum to 1 within this.
SUM_TOLERANCE = 2e-3
HEAD_ROWS = 4096


class Profiles(NamedTuple):
    values: Any  # (n_rows, n_models, n_classes), unchecked: an array of any layout and type, or a lazy one
    names: tuple[str, ...] | None
    classes: NDArray | None


class Columns(NamedTuple):
    """Where one model's values go."""

    kind: str
    places: NDArray[np.intp] | None  # each column's class; None for hard labels


def in_fitted_order(outputs: Outputs, fitted: tuple[str, ...] | None) -> Outputs:
    if outputs.names is None:
        return outputs._replace(names=fitted if len(outputs.each) == len(fitted or ()) else None)
    if fitted is None:
        raise ValueError(
            "X names its models, but the combiner was fitted on unnamed ones, so they cannot be matched. "
            "Fit on named outputs, or pass stack_outputs(X) with the models in their fitted order."
        )
    if unknown := sorted(set(outputs.names) - set(fitted)):
        raise ValueError(f"Unknown models {unknown}: the combiner was fitted on {list(fitted)}.")
    by_name = dict(zip(outputs.names, outputs.each, strict=True))
    return outputs._replace(names=fitted, each=tuple(map(by_name.get, fitted)))


def place(
    outputs: Outputs, kinds: Sequence[str] | None, classes: NDArray | None, y_labels: NDArray | None = None
) -> Profiles:
    """With `y_labels` and without `classes`, the classes are those of `y` and any that headers add."""
    if outputs.whole is not None:
        return Profiles(_place_whole(outputs.whole, classes, y_labels), None, classes)
    kinds = kinds or ["proba"] * len(outputs.each)
    expected = y_labels if classes is None and y_labels is not None and len(y_labels) > 1 else classes
    present = {
        model: _simplify(output, describe_model(model, outputs.names), kinds[model], expected)
        for model, output in enumerate(outputs.each)
        if output is not None
    }
    described = {describe_model(model, outputs.names): output for model, output in present.items()}
    _check_together(described, classes)
    if outputs.from_columns:
        _check_score_columns([out.values for out in present.values()], classes, y_labels)
    classes = _named_classes(described, y_labels) if classes is None else np.sort(classes)
    first = next(iter(present.values())).values
    n_classes = len(classes) if classes is not None else first.shape[1] if first.ndim == 2 else 2
    columns = {
        model: _find_columns(output, describe_model(model, outputs.names), kinds[model], classes, n_classes)
        for model, output in present.items()
    }
    shape = len(outputs.each), n_classes
    arrays = [output.values for output in present.values()]
    return Profiles(
        build_blockwise(partial(_stack, columns, classes, shape), arrays, shape), outputs.names, classes
    )


def _place_whole(values: NDArray, classes: NDArray | None, y_labels: NDArray | None) -> Any:
    values = to_numbers(values, "X")
    _check_sorted(classes, "X")
    if values.ndim == 2:
        _check_score_columns(values.T, classes, y_labels)
        return build_blockwise(_both_classes, [values], (values.shape[1], 2))
    if values.ndim != 3:
        raise ValueError(f"X has shape {values.shape}, not (n_rows, n_models, n_classes).")
    return values


def _check_score_columns(columns: Any, classes: Any, y_labels: Any) -> None:
    shape, n_classes = (columns[0].shape[0], len(columns)), len(y_labels if classes is None else classes)
    if n_classes > 2:
        raise ValueError(
            f"X has shape {shape}, but one column of scores for each model fits only two classes, not "
            f"{n_classes}. Pass (n_rows, n_models, n_classes), a mapping of outputs, or use stack_outputs; "
            "for a single profile, use predict_proba_one."
        )
    if y_labels is not None and len(columns) > 1 and _sum_to_one(columns):
        raise ValueError(
            f"X has shape {shape} and its rows sum to 1, so it is ambiguous: it looks like one "
            "model's probabilities, not one column of scores for each model. Pass X[:, None, :] for one "
            "model, or stack_outputs(list(X.T)) for several."
        )


def _sum_to_one(columns: Any) -> bool:
    """Whether they do in every row without a NaN, and there is one. Their head clears most input."""
    for rows in [slice(None)] if is_dask(columns) else [slice(HEAD_ROWS), slice(None)]:
        total = columns.sum(axis=0) if is_dask(columns) else sum(column[rows] for column in columns)
        gaps: Any = abs(total - 1)
        if (gaps >= SUM_TOLERANCE).any():
            return False
    return bool((gaps < SUM_TOLERANCE).any())


def _simplify(output: ModelOutput, what: str, kind: str, classes: NDArray | None) -> ModelOutput:
    """As numbers or labels. A lone column loses its second axis, and its header unless that is a class."""
    if kind == "label":
        labels = to_labels(output.values, what)
        return ModelOutput(labels, distinct_labels(labels).tolist())
    values, headers = to_numbers(output.values, f"The output of {what}"), output.headers
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(
            f"The output of {what} has shape {values.shape}, not (n_rows, n_classes) or (n_rows,)."
        )
    if values.ndim == 2 and values.shape[1] == 1:
        if headers is None or classes is None or str(headers[0]) not in map(str, classes.tolist()):
            values, headers = values[:, 0], None
        elif len(classes) == 2:
            return ModelOutput(values[:, 0], headers, only_text_headers=True)
    if values.ndim == 1:
        _check_lone_values(values, what, kind, classes)
    elif headers is not None and len(set(headers)) < len(headers):
        raise ValueError(f"The output of {what} has two columns with the same label.")
    return output._replace(values=values, headers=headers)


def _check_lone_values(values: NDArray, what: str, kind: str, classes: NDArray | None) -> None:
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


def _check_together(outputs: dict[str, ModelOutput], classes: NDArray | None) -> None:
    if not outputs:
        raise ValueError("There is no model output to combine.")
    first_what, first = next(iter(outputs.items()))
    for what, output in outputs.items():
        if output.headers is None:
            _check_sorted(classes, what)
        if output.values.shape[0] != first.values.shape[0] and not is_dask(output.values):
            raise ValueError(
                f"The output of {what} has {output.values.shape[0]} rows, but that of {first_what} "
                f"has {first.values.shape[0]}."
            )
    check_same_label_type(
        {what: out.headers for what, out in outputs.items() if out.headers and not out.only_text_headers}
    )


def _check_sorted(classes: NDArray | None, what: str) -> None:
    if classes is not None and (classes[1:] < classes[:-1]).any():
        raise ValueError(
            f"classes is not sorted, so the order of the unlabelled columns of {what} is ambiguous. "
            "Put both in sorted label order, or pass frames whose columns are the labels."
        )


def _named_classes(outputs: dict[str, ModelOutput], y_labels: NDArray | None) -> NDArray | None:
    """The labels of `y` with any others that the outputs name, or None where neither names any."""
    labelled = [(what, output) for what, output in outputs.items() if output.headers is not None]
    if not labelled:
        return None
    known = [] if y_labels is None else y_labels.tolist()
    for what, output in sorted(labelled, key=lambda pair: pair[1].only_text_headers):
        spellings = {*known, *map(str, known)}
        new = [label for label in output.headers or () if not {label, str(label)} & spellings]
        if y_labels is not None and len(new) == len(output.headers or ()):
            positions(new, y_labels, f"The output of {what}")  # shares no label with y: raises
        check_same_label_type({what: new, "the other labels": known})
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


def _find_columns(
    output: ModelOutput, what: str, kind: str, classes: NDArray | None, n_classes: int
) -> Columns:
    n_columns = output.values.shape[1] if output.values.ndim == 2 else 2
    if output.headers is None or classes is None:
        if n_columns != n_classes:
            raise ValueError(
                f"The output of {what} has {n_columns} class columns, but {n_classes} are needed. "
                "Pass frames whose columns are the labels, or name every class with classes=."
            )
        return Columns(kind, np.arange(n_classes))
    places = positions(output.headers, classes, f"The output of {what}", by_text=kind != "label")
    if kind == "label":
        return Columns(kind, None)
    return Columns(kind, places if output.values.ndim == 2 else np.array([1 - places[0], places[0]]))


def _stack(columns: dict[int, Columns], classes: Any, shape: tuple[int, int], *blocks: NDArray) -> NDArray:
    """The profiles of some rows, from those rows of each model that is present."""
    n_models, n_classes = shape
    everywhere = np.arange(n_classes)
    supports = [np.broadcast_to(np.float32(np.nan), (len(blocks[0]), n_classes))] * n_models
    places = [everywhere] * n_models
    for (model, (kind, own_places)), block in zip(columns.items(), blocks, strict=True):
        if own_places is None:
            supports[model] = (encode(block, classes)[:, None] == everywhere).astype(np.float64)
        else:
            supports[model], places[model] = _to_probabilities(block, kind), own_places
    return stack_by_class(supports, places, n_classes)


def _both_classes(positive: NDArray) -> NDArray:
    positive = positive.astype(np.float64)
    return np.stack([1 - positive, positive], axis=-1)


def _to_probabilities(values: NDArray, kind: str) -> NDArray:
    if kind == "proba":
        return (
            _both_classes(values)
            if values.ndim == 1
            else values.astype(kernel_dtype(values.dtype), copy=False)
        )
    logits = np.clip(values.astype(np.float64), -1e300, 1e300)
    if logits.ndim == 1:
        logits = np.stack([np.zeros_like(logits), logits], axis=-1)
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def stack_by_class(outputs: Sequence[NDArray], columns: Sequence[NDArray], n_classes: int) -> NDArray:
    """Stacks outputs into profiles, where `columns` gives the class of each output's columns.

    A model abstains on a class that it does not know: that class gets the mean support of the models that
    do know it (0 if none does), and the model's own supports share what is left. A zero would be a veto.
    """
    dtype = np.result_type(np.float32, *outputs)
    profiles = np.zeros((len(outputs[0]), len(outputs), n_classes), dtype)
    knows = np.zeros((len(outputs), n_classes), bool)
    for model, (output, places) in enumerate(zip(outputs, columns, strict=True)):
        in_order = np.array_equal(places, np.arange(n_classes))
        profiles[:, model, slice(None) if in_order else places] = output
        knows[model, places] = True
    if not knows.all():
        answers = (knows & ~np.isnan(profiles)).sum(axis=1)
        opinion = np.nansum(profiles, axis=1) / np.maximum(answers, 1)
        for model in np.flatnonzero(~knows.all(axis=1)).tolist():
            borrowed = np.clip(opinion * ~knows[model], 0, 1)
            share = borrowed.sum(axis=1, keepdims=True)
            own = profiles[:, model]
            valid = ((own >= 0) & (own <= 1)).all(axis=1, keepdims=True)  # bad values must still be found
            profiles[:, model] = np.where(valid, own * np.maximum(1 - share, 0), own) + borrowed
    return profiles
