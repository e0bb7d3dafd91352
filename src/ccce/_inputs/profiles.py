"""Decision profiles out of every accepted form of input, for estimators and scorers alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ccce._inputs.arrays import check_values, to_numbers
from ccce._inputs.labels import to_classes
from ccce._inputs.mapped import MappedProfiles, mapped_rows, window
from ccce._inputs.outputs import both_classes, check_indexes, headers
from ccce._inputs.placement import Profiles, check_sorted, stack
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
    names = None
    if hasattr(outputs, "columns"):
        outputs = _split_frame(outputs)
    if isinstance(outputs, Mapping):
        names, outputs = _names(outputs), list(outputs.values())
    elif not isinstance(outputs, list | tuple):
        raise TypeError(f"outputs must be a list, mapping or frame of outputs, not {type(outputs).__name__}.")
    if isinstance(kind, Mapping):
        kind_by_name = dict(zip(_names(kind), kind.values(), strict=True))
        if not kind_by_name.keys() <= set(names or ()):
            raise ValueError(f"kind names {list(kind_by_name)}, but the models are {names or 'unnamed'}.")
        kind = [kind_by_name.get(name, "proba") for name in names or ()]
    kinds = [kind] * len(outputs) if isinstance(kind, str) else list(kind)
    if len(kinds) != len(outputs) or not set(kinds) <= set(KINDS):
        raise ValueError(f"kind must be one of {KINDS}, or one of them for each model, got {kind!r}.")
    profiles = stack(outputs, names, kinds, None if classes is None else to_classes(classes)).values
    if not is_dask(profiles):
        check_values(profiles, names, absent_allowed=len(outputs))
    return profiles


def read_for_fit(X: Any, y_labels: NDArray, classes: Any, *aligned: Any) -> Profiles:
    """Profiles with their classes: those given, or else those of `y` and of any labelled columns."""
    given = None if classes is None else to_classes(classes)
    for column in aligned:
        frames = X if isinstance(X, Mapping) else {"X": X}
        check_indexes({repr(name): frame for name, frame in frames.items()}, column)
    profiles = _read(X, None, given, y_labels, fitting=True)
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


def read_for_scoring(X: Any, names: Sequence[str] | None, n_models: int, classes: NDArray) -> NDArray:
    values = _read(X, names, classes, None, fitting=False).values
    if values.shape[1:] != (n_models, len(classes)):
        raise ValueError(
            f"X has {values.shape[1]} models and {values.shape[2]} classes (shape {values.shape}), but the "
            f"combiner was fitted on {n_models} models and {len(classes)} classes."
        )
    return values


class InOrder(list):
    """Outputs that are known to be one for each model, unlike a list from a user."""


def _read(
    X: Any,
    fitted_names: Sequence[str] | None,
    classes: NDArray | None,
    y_labels: NDArray | None,
    *,
    fitting: bool,
) -> Profiles:
    if n_rows := mapped_rows(X):
        head = _read(window(X, slice(4096)), fitted_names, classes, y_labels, fitting=fitting)
        known = y_labels if head.classes is None else head.classes

        def read(rows: slice) -> NDArray:
            return _read(window(X, rows), head.names, known, None, fitting=False).values

        return Profiles(MappedProfiles(read, range(n_rows), head.values.shape[1:]), head.names, head.classes)
    if isinstance(X, InOrder):
        return stack(X, fitted_names, ["proba"] * len(X), classes)
    if isinstance(X, list | tuple):
        raise ValueError(
            "X is a list, so its axes are ambiguous. Use stack_outputs(X) for a list with one output for "
            "each model, or np.asarray(X) for a list of rows of shape (n_models, n_classes)."
        )
    if not is_dask(X) and headers(X) is not None:
        if getattr(X.columns, "nlevels", 1) == 1:
            _check_score_columns(to_numbers(X, "X"), y_labels if classes is None else classes, fitting)
        X = _split_frame(X)
    if isinstance(X, Mapping):
        names, outputs = _names(X), list(X.values())
        if not fitting:
            names, outputs = _match_names(names, outputs, fitted_names)
        return stack(outputs, names, ["proba"] * len(outputs), classes, y_labels)

    values = to_numbers(X, "X")
    check_sorted(classes, "X")
    if values.ndim == 2:
        _check_score_columns(values, y_labels if classes is None else classes, fitting)
        values = to_numbers(both_classes(values), "X")
    if values.ndim != 3:
        raise ValueError(f"X has shape {values.shape}, not (n_rows, n_models, n_classes).")
    return Profiles(values, None, classes)


def _check_score_columns(scores: NDArray, classes: Any, fitting: bool) -> None:
    n_classes = len(classes)
    if n_classes > 2:
        raise ValueError(
            f"X has shape {scores.shape}, but one column of scores for each model fits only two classes, not "
            f"{n_classes}. Pass (n_rows, n_models, n_classes), a mapping of outputs, or use stack_outputs; "
            "for a single profile, use predict_proba_one."
        )
    if not fitting or scores.shape[1] < 2:
        return
    gaps = abs(scores.sum(axis=1) - 1)  # NaN where a model is absent
    if (gaps < 2e-3).any() and not (gaps >= 2e-3).any():
        raise ValueError(
            f"X has shape {scores.shape} and its rows sum to 1, so it is ambiguous: it looks like one "
            "model's probabilities, not one column of scores for each model. Pass X[:, None, :] for one "
            "model, or stack_outputs(list(X.T)) for several."
        )


def _split_frame(frame: Any) -> dict[Any, Any]:
    """One output for each column, or for each top-level group of columns."""
    grouped = getattr(frame.columns, "nlevels", 1) > 1
    names = list(frame.columns.unique(0) if grouped else frame.columns)
    if len(set(names)) < len(names):
        raise ValueError("Two columns of the frame name the same model.")
    return {name: frame[name] for name in names}


def _names(mapping: Mapping[Any, Any]) -> tuple[str, ...]:
    names = tuple(map(str, mapping))
    if len(set(names)) < len(names):
        raise ValueError(f"Two models have the same name among {list(mapping)}.")
    return names


def _match_names(
    names: tuple[str, ...], outputs: list[Any], fitted: Sequence[str] | None
) -> tuple[tuple[str, ...], list[Any]]:
    if fitted is None:
        raise ValueError(
            "X names its models, but the combiner was fitted on unnamed ones, so they cannot be matched. "
            "Fit on named outputs, or pass stack_outputs(X) with the models in their fitted order."
        )
    if unknown := sorted(set(names) - set(fitted)):
        raise ValueError(f"Unknown models {unknown}: the combiner was fitted on {list(fitted)}.")
    by_name = dict(zip(names, outputs, strict=True))
    return tuple(fitted), [by_name.get(name) for name in fitted]
