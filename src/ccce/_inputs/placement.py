"""Step two: puts each model and each of its columns in its place in the profile."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ccce._inputs.blockwise import build_blockwise
from ccce._inputs.columns import ColumnFinder
from ccce._inputs.containers import to_numbers
from ccce._inputs.headers import sorts_otherwise_as_numbers
from ccce._inputs.labels import check_same_label_type
from ccce._inputs.raw_profiles import Columns, known_classes, stack, stack_lone
from ccce._inputs.reading import ModelInput, Reading
from ccce._inputs.recognition import ModelOutput, Outputs, describe_model
from ccce._utils.chunks import is_dask

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Probabilities rounded to three decimals sum to 1 within this.
SUM_TOLERANCE = 2e-3
HEAD_ROWS = 4096


class Profiles(NamedTuple):
    values: Any  # raw profiles, unchecked: an array of any layout and type, or a lazy one
    names: tuple[str, ...] | None
    classes: NDArray
    reading: Reading  # in a fit, with what this input showed of each model
    knows: NDArray[np.bool_] | None = None  # (n_models, n_classes), where a model lacks a class
    # The models with a lone probability or logit whose class neither a header nor `pos_label` named.
    unnamed_lone: tuple[int, ...] = ()


def in_fitted_order(outputs: Outputs, fitted: tuple[str, ...] | None) -> Outputs:
    if outputs.names == fitted:
        return outputs
    if outputs.names is None or (outputs.names_optional and _order_must_serve(outputs.names, fitted or ())):
        return outputs._replace(names=fitted if outputs.n_models == len(fitted or ()) else None)
    if fitted is None:
        raise ValueError(
            "X names its models, but the combiner was fitted on unnamed ones, so they cannot be matched. "
            "Fit on named outputs, or pass stack_outputs(X) with the models in their fitted order."
        )
    if unknown := sorted(set(outputs.names) - set(fitted)):
        raise ValueError(f"Unknown models {unknown}: the combiner was fitted on {list(fitted)}.")
    outputs = outputs.split()
    by_name = dict(zip(outputs.names or (), outputs.each, strict=True))
    return outputs._replace(names=fitted, each=tuple(map(by_name.get, fitted)))


def _order_must_serve(names: tuple[str, ...], fitted: tuple[str, ...]) -> bool:
    """Numbering from 0 names models only if the fit had those names. Other labels do if it had any."""
    numbered = names == tuple(map(str, range(len(names))))
    return not set(names) <= set(fitted) if numbered else not fitted


def simplify(outputs: Outputs, reading: Reading) -> Outputs:
    """With numbers where they are due, and no second axis on a lone column. A table of labels is split."""
    if outputs.whole is not None:
        if outputs.whole.ndim == 3 or not reading.has_kind("label"):
            return outputs._replace(whole=to_numbers(outputs.whole, "X"))
        outputs = outputs.split()
    each = tuple(
        output and _simplify(output, describe_model(index, outputs.names), reading.models[index].kind)
        for index, output in enumerate(outputs.each)
    )
    if not any(each):
        raise ValueError("There is no model output to combine.")
    return outputs._replace(each=each)


def _simplify(output: ModelOutput, what: str, kind: str) -> ModelOutput:
    values = output.values
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(
            f"The output of {what} has shape {values.shape}, not (n_rows, n_classes) or (n_rows,)."
        )
    if values.shape[1:] == (1,):
        values = values[:, 0]
    if kind == "label" and values.ndim == 1:
        return ModelOutput(values)
    return ModelOutput(to_numbers(values, f"The output of {what}"), output.headers, output.origin)


def place(outputs: Outputs, classes: NDArray, reading: Reading, *, fitting: bool) -> Profiles:
    """`outputs` are simplified, and `classes` are in the order that the user gave, if any."""
    finder = ColumnFinder(classes, outputs.names, reading, fitting)
    if outputs.whole is None:
        values, columns = _place_each(outputs, finder, reading, fitting)
    else:
        values, columns = _place_whole(outputs, finder, reading, fitting)
    if fitting and columns:
        models = (
            model
            if own is None
            else ModelInput(
                own.kind, own.lone or own.kind == "label", own.lone_class, own.known(len(classes))
            )
            for model, own in zip(reading.models, columns, strict=True)
        )
        reading = reading._replace(models=tuple(models))
    unnamed: tuple[int, ...] = ()
    if reading.pos_label is None:
        unnamed = tuple(index for index, own in enumerate(columns) if own is not None and own.unnamed)
    return Profiles(
        values, outputs.names, finder.classes, reading, known_classes(columns, len(classes)), unnamed
    )


def _place_each(
    outputs: Outputs, finder: ColumnFinder, reading: Reading, fitting: bool
) -> tuple[Any, Sequence[Columns | None]]:
    present = {index: output for index, output in enumerate(outputs.each) if output is not None}
    _check_together(present, outputs.names)
    if outputs.from_columns:
        numbers = [
            output.values for index, output in present.items() if reading.models[index].kind != "label"
        ]
        if numbers:
            _check_score_columns(numbers, len(finder.classes), reading, fitting)
    columns = [output and finder.find(index, output) for index, output in enumerate(outputs.each)]
    arrays, shape = [output.values for output in present.values()], (len(columns), len(finder.classes))
    return build_blockwise(partial(stack, columns, finder.classes), arrays, shape), columns


def _place_whole(
    outputs: Outputs, finder: ColumnFinder, reading: Reading, fitting: bool
) -> tuple[Any, list[Columns]]:
    values: Any = outputs.whole
    if values.ndim == 3 or reading.pos_label is None:
        finder.check_sorted("X")
    if values.ndim == 3:
        return values, []
    _check_score_columns(values.T, len(finder.classes), reading, fitting)
    columns = [
        Columns(describe_model(index, outputs.names), kind, None, True, side, unnamed=kind != "score")
        for index, (kind, _, side, _, _) in enumerate(reading.models)
    ]
    if not fitting:
        for own, model in zip(columns, reading.models, strict=True):
            finder.check_as_fitted(own, model)
    is_proba, for_first = np.array([(own.kind == "proba", own.lone_class == 0) for own in columns], bool).T
    return build_blockwise(partial(stack_lone, is_proba, for_first), [values], (len(columns), 2)), columns


def _check_score_columns(columns: Any, n_classes: int, reading: Reading, fitting: bool) -> None:
    shape = columns[0].shape[0], len(reading.models)
    if n_classes > 2:
        raise ValueError(
            f"X has shape {shape}, but one column of scores for each model fits only two classes, not "
            f"{n_classes}. Pass (n_rows, n_models, n_classes), a mapping of outputs, or use stack_outputs; "
            "for hard labels, kind='label'; for a single profile, use predict_proba_one."
        )
    all_proba = all(model.kind == "proba" for model in reading.models)
    if fitting and all_proba and len(columns) > 1 and _sum_to_one(columns):
        raise ValueError(
            f"X has shape {shape} and its rows sum to 1, so it is ambiguous: it looks like one "
            "model's probabilities, not one column of scores for each model. Pass X[:, None, :] for one "
            "model, or stack_outputs(list(X.T)) for several."
        )


def _sum_to_one(columns: Any) -> bool:
    """Whether they do in every row without a NaN, and there is one. Their head clears most input."""
    for rows in [slice(None)] if is_dask(columns[0]) else [slice(HEAD_ROWS), slice(None)]:
        gaps: Any = abs(sum(column[rows] for column in columns) - 1)
        if (gaps >= SUM_TOLERANCE).any():
            return False
    return bool((gaps < SUM_TOLERANCE).any())


def check_row_counts(outputs: dict[int, ModelOutput], names: tuple[str, ...] | None) -> None:
    first, n_rows = next((index, output.values.shape[0]) for index, output in outputs.items())
    for index, output in outputs.items():
        if abs(output.values.shape[0] - n_rows) > 0:  # not where a lazy one's is unknown, and so NaN
            raise ValueError(
                f"The output of {describe_model(index, names)} has {output.values.shape[0]} rows, but that "
                f"of {describe_model(first, names)} has {n_rows}."
            )


def _check_together(outputs: dict[int, ModelOutput], names: tuple[str, ...] | None) -> None:
    check_row_counts(outputs, names)
    framed = {
        describe_model(index, names): output.headers
        for index, output in outputs.items()
        if output.headers and output.values.ndim == 2 and output.origin == "frame"
    }
    if len({type(headers[0]) for headers in framed.values()}) > 1 and any(
        map(sorts_otherwise_as_numbers, framed.values())
    ):
        check_same_label_type(framed)
