"""Decision profiles out of every accepted form of input, for estimators and scorers alike.

Input takes three steps, in one direction: recognition.py, placement.py and values.py. The last is taken by
whoever reads the rows, a block at a time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce._inputs.labels import to_classes
from ccce._inputs.placement import Profiles, in_fitted_order, place
from ccce._inputs.recognition import Outputs, model_names, recognise_batch, recognise_list
from ccce._inputs.values import check_values
from ccce._utils.chunks import is_dask

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

KINDS = ("proba", "logit", "label")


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
        What the values are. With one value a row, "proba" and "logit" describe the larger of two labels.
    classes : array-like, optional
        Every class. By default, the labels that the outputs name.

    Returns
    -------
    ndarray of shape (n_rows, n_models, n_classes)
        Models keep the order given, without their names, and classes are sorted. A model whose frame lacks
        a class abstains on it: it takes the other models' mean support there.

    Examples
    --------
    >>> from ccce import stack_outputs
    >>> stack_outputs([[0.25], ["yes"]], kind=["proba", "label"], classes=["no", "yes"])
    array([[[0.75, 0.25],
            [0.  , 1.  ]]])
    """
    found = recognise_list(outputs)
    names, n_models = found.names, len(found.each)
    if isinstance(kind, Mapping):
        kind_by_name = dict(zip(model_names(kind), kind.values(), strict=True))
        if not kind_by_name.keys() <= set(names or ()):
            raise ValueError(f"kind names {list(kind_by_name)}, but the models are {names or 'unnamed'}.")
        kind = [kind_by_name.get(name, "proba") for name in names or ()]
    kinds = [kind] * n_models if isinstance(kind, str) else list(kind)
    if len(kinds) != n_models or not set(kinds) <= set(KINDS):
        raise ValueError(f"kind must be one of {KINDS}, or one of them for each model, got {kind!r}.")
    profiles = place(found, kinds, None if classes is None else to_classes(classes)).values
    if not is_dask(profiles):
        profiles = np.asarray(profiles)
        check_values(profiles, names, absent_allowed=n_models)
    return profiles


def read_for_fit(X: Any, y_labels: NDArray, classes: Any, *aligned: Any) -> Profiles:
    """Profiles with their classes: those given, or else those of `y` and of any labelled columns."""
    given = None if classes is None else to_classes(classes)
    profiles = place(recognise_batch(X, aligned), None, given, y_labels)
    n_columns = profiles.values.shape[2]
    found = y_labels if profiles.classes is None else profiles.classes
    if n_columns != len(found):
        source = "y has" if given is None else "classes lists"
        advice = "Name every column's class with classes=." if n_columns > len(found) else ""
        raise ValueError(
            f"{source} {len(found)} labels, but X has {n_columns} class columns (shape "
            f"{profiles.values.shape}, read as rows × models × classes). {advice}".strip()
        )
    return profiles._replace(classes=found)


def read_for_scoring(X: Any, names: tuple[str, ...] | None, n_models: int, classes: NDArray) -> NDArray:
    """X may have been recognised already."""
    outputs = X if isinstance(X, Outputs) else recognise_batch(X)
    values = place(in_fitted_order(outputs, names), None, classes).values
    if values.shape[1:] != (n_models, len(classes)):
        raise ValueError(
            f"X has {values.shape[1]} models and {values.shape[2]} classes (shape {values.shape}), but the "
            f"combiner was fitted on {n_models} models and {len(classes)} classes."
        )
    return values
