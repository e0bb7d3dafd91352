"""Decision profiles out of every accepted form of input, for estimators and scorers alike.

Input takes three steps, in one direction: recognition.py, placement.py and values.py. The last is taken by
whoever reads the rows, a block at a time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ccce._inputs.blockwise import build_blockwise
from ccce._inputs.columns import whole_numbers_error
from ccce._inputs.headers import classes_for_fit, classes_without_y
from ccce._inputs.labels import distinct_answers, some_labels, to_classes, to_labels
from ccce._inputs.multilabel import by_label, label_names, place_labels
from ccce._inputs.placement import Profiles, in_fitted_order, place, simplify
from ccce._inputs.reading import ModelInput, Reading, read_kinds
from ccce._inputs.recognition import Outputs, describe_model, recognise_batch, recognise_list
from ccce._inputs.values import check_values, to_probabilities
from ccce._utils.chunks import is_dask, map_chunks

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class InputOptions(NamedTuple):
    """The parameters of these names, as the user gave them."""

    classes: Any = None
    kind: Any = "proba"
    pos_label: Any = None


def stack_outputs(
    outputs: Any, kind: str | Sequence[str] | Mapping[str, str] = "proba", classes: ArrayLike | None = None
) -> NDArray:
    """Stack several models' outputs into decision profiles.

    Parameters
    ----------
    outputs : list, mapping or frame
        One output a model: an array of shape (n_rows, n_classes) in sorted label order, a frame whose
        columns are class labels, or one value a row. A frame in place of the list has one column a model.
    kind : {"proba", "logit", "label"}, or a list or mapping with one of them for each model
        What the values are. With one value a row, "proba" and "logit" describe the class that a header names,
        or else the larger of two labels. Among labels, None and NaN are absent answers.
    classes : array-like, optional
        Every class. By default, the labels that the outputs name.

    Returns
    -------
    ndarray of shape (n_rows, n_models, n_classes)
        Models keep the order given, without their names, and classes are sorted. A model whose frame lacks
        a class abstains on it: it takes the other models' support there. To keep the names, give the
        outputs themselves to a combiner, with its own `kind`.

    Examples
    --------
    >>> from ccce import stack_outputs
    >>> stack_outputs([[0.25], ["yes"]], kind=["proba", "label"], classes=["no", "yes"])
    array([[[0.75, 0.25],
            [0.  , 1.  ]]])
    """
    found = recognise_list(outputs)
    kinds = read_kinds(kind, found.names, found.n_models, allowed=("proba", "logit", "label"))
    reading = Reading(tuple(map(ModelInput, kinds)))
    found = simplify(found, reading)
    labels = _classes_of_outputs(found, kinds) if classes is None else to_classes(classes)
    placed = place(found, labels, reading, fitting=True)
    profiles = as_probabilities(placed)
    if not is_dask(profiles):
        profiles = np.asarray(profiles)
        check_values(profiles, found.names, absent_allowed=found.n_models)
    return profiles


def _classes_of_outputs(outputs: Outputs, kinds: list[str]) -> NDArray:
    """Those that headers and answers name, or else stand-ins that no header can match."""
    labels, only_text, whole_numbers, n_columns = {}, set(), [], 2
    for index, (output, kind) in enumerate(zip(outputs.each, kinds, strict=True)):
        what = describe_model(index, outputs.names)
        if output is None:
            continue
        if output.values.ndim == 2:
            n_columns = output.values.shape[1]
            if output.headers is not None:
                labels[what] = output.headers
            if output.origin == "text frame":
                only_text.add(what)
        elif kind == "label":
            answers = map_chunks(distinct_answers, output.values, _joined)
            labels[what] = to_labels(list(set(answers)), f"The output of {what}").tolist()
        elif kind == "proba" and output.values.dtype.kind != "f":
            whole_numbers.append(what)
    classes = classes_without_y(labels, only_text)
    if classes is None and whole_numbers:
        raise whole_numbers_error(whole_numbers[0])
    return np.array([f"column {place:05}" for place in range(n_columns)]) if classes is None else classes


def _joined(lists: Sequence[list[Any]]) -> list[Any]:
    return [item for items in lists for item in items]


def as_probabilities(profiles: Profiles) -> Any:
    """The values, converted at once in memory and lazily otherwise. They are still unchecked."""
    if not profiles.reading.needs_conversion and profiles.knows is None:
        return profiles.values
    convert = partial(to_probabilities, profiles.reading, profiles.knows)
    return build_blockwise(convert, [profiles.values], profiles.values.shape[1:])


def read_for_fit(X: Any, y_labels: NDArray, options: InputOptions, *aligned: Any) -> Profiles:
    """Raw profiles with their classes. Score maps are still to be fitted."""
    outputs = recognise_batch(X, aligned)
    kinds = read_kinds(options.kind, outputs.names, outputs.n_models)
    outputs = simplify(outputs, Reading(tuple(map(ModelInput, kinds))))
    if options.classes is not None:
        classes = to_classes(options.classes)
    else:
        classes = y_labels if outputs.whole is not None else classes_for_fit(outputs.each, kinds, y_labels)
    _check_class_count(outputs, kinds, len(classes), "y has" if options.classes is None else "classes lists")
    pos_label = positive_class(options.pos_label, np.sort(classes))
    side = 1 if pos_label is None else pos_label
    by_kind = {kind: ModelInput(kind, kind == "label", 1 if kind == "score" else side) for kind in kinds}
    return place(outputs, classes, Reading(tuple(map(by_kind.__getitem__, kinds)), pos_label), fitting=True)


def read_for_multilabel_fit(X: Any, y: Any, options: InputOptions, *aligned: Any) -> Profiles:
    """Likewise where `y` is a 0/1 matrix. A model's 0 and 1 are its probabilities."""
    if options.pos_label not in (None, 1):
        raise ValueError(
            f"With several labels, each value speaks for its label: drop pos_label={options.pos_label!r}."
        )
    outputs = recognise_batch(by_label(X), (y, *aligned))
    kinds = read_kinds(options.kind, outputs.names, outputs.n_models)
    models = tuple(ModelInput("proba" if kind == "label" else kind) for kind in kinds)
    return place_labels(outputs, label_names(y, options.classes, outputs), Reading(models, multilabel=True))


def positive_class(pos_label: Any, classes: NDArray) -> int | None:
    """Its place among two sorted classes. Among more, no value is lone."""
    if pos_label is None:
        return None
    labels = classes.tolist()
    if np.ndim(pos_label) or pos_label not in labels:
        raise ValueError(f"pos_label is {pos_label!r}, which is not among the classes {some_labels(labels)}.")
    return labels.index(pos_label) if len(labels) == 2 else None


def _check_class_count(outputs: Outputs, kinds: list[str], n_classes: int, source: str) -> None:
    """Where unlabelled outputs agree with each other, it is the labels that are too few or too many."""
    if outputs.whole is not None:
        widths = {outputs.whole.shape[2] if outputs.whole.ndim == 3 else max(2, n_classes)}
    else:
        widths = {
            out.values.shape[1] if out.values.ndim == 2 else max(2, n_classes)
            for out, kind in zip(outputs.each, kinds, strict=True)
            if out is not None and (out.values.ndim == 1 or out.headers is None) and kind != "label"
        }
    if len(widths) == 1 and (n_columns := widths.pop()) != n_classes:
        advice = " Name every column's class with classes=." if n_columns > n_classes else ""
        raise ValueError(
            f"{source} {n_classes} labels, but X has {n_columns} class columns, read as rows × "
            f"{outputs.n_models} models × classes.{advice}"
        )


def read_for_scoring(
    X: Any, names: tuple[str, ...] | None, classes: NDArray, reading: Reading
) -> tuple[Any, bool]:
    """The profiles, and whether they are raw. X may have been recognised already."""
    X = by_label(X) if reading.multilabel else X
    outputs = in_fitted_order(X if isinstance(X, Outputs) else recognise_batch(X), names)
    expected = len(reading.models), len(classes)
    is_array = outputs.whole is not None and outputs.whole.ndim == 3
    shape = (
        outputs.whole.shape[1:]
        if outputs.whole is not None and is_array
        else (outputs.n_models, len(classes))
    )
    if shape != expected:
        raise ValueError(
            f"X has {shape[0]} models and {shape[1]} classes, but the combiner was fitted on {expected[0]} "
            f"models and {expected[1]} classes."
        )
    if is_array and reading.arrays == "nothing":
        raise ValueError(
            "X has a value for each model and class, but the fit had one score a row from some model. Pass a "
            "mapping of outputs, or one column for each model."
        )
    if reading.multilabel:
        profiles = place_labels(outputs, classes, reading)
    else:
        profiles = place(simplify(outputs, reading), classes, reading, fitting=False)
    if profiles.knows is not None:
        return as_probabilities(profiles), False
    return profiles.values, not (is_array and reading.arrays_are_profiles)
