"""A user's costs, as the arrays of a decision."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.containers import class_labels, to_array, to_numbers
from ccce._inputs.headers import ClassFinder


def class_costs(costs: Any, classes: NDArray, in_order: bool) -> NDArray[np.float64]:
    """`in_order` says that the user did not list the classes in another order than the sorted one."""
    matrix = _read(costs, classes, in_order)
    if matrix.ndim != 2:
        raise ValueError(f"costs has shape {matrix.shape}, but one label a row needs one matrix.")
    # A true class's least cost is paid whatever is predicted. Scaling by a power of two keeps ties.
    matrix = np.ldexp(matrix, -np.frexp(np.abs(matrix).max())[1])
    regrets = matrix - matrix.min(axis=1, keepdims=True)
    if not regrets.any():
        raise ValueError("costs are the same whatever is predicted, so they cannot choose a class.")
    return regrets


def label_thresholds(costs: Any, n_labels: int) -> NDArray[np.float64]:
    """From one 2 × 2 matrix for all labels, or one for each."""
    matrix = _read(costs, np.arange(2), in_order=True)
    if matrix.shape[:-2] not in ((), (n_labels,)):
        raise ValueError(f"costs has shape {matrix.shape}, but there are {n_labels} labels.")
    false_alarm, miss = matrix[..., 0, 1] - matrix[..., 0, 0], matrix[..., 1, 0] - matrix[..., 1, 1]
    if not ((np.minimum(false_alarm, miss) >= 0) & (false_alarm + miss > 0)).all():
        raise ValueError("costs[true][predicted] must make a label's mistakes dearer than its right answers.")
    return np.full(n_labels, false_alarm / (false_alarm + miss))


def _read(costs: Any, classes: NDArray, in_order: bool) -> NDArray[np.float64]:
    matrix, size = np.array(to_numbers(to_array(costs, "costs"), "costs"), np.float64), len(classes)
    if matrix.shape[-2:] != (size, size):
        raise ValueError(
            f"costs has shape {matrix.shape}, not ({size}, {size}): a row for each true class, and a "
            "column for each predicted one. With several labels, the classes are 0 and 1."
        )
    if not np.isfinite(matrix).all():
        raise ValueError("costs contains NaN or infinity. To rule a prediction out, give it a large cost.")
    headers = [class_labels(costs, axis) if matrix.ndim == 2 else None for axis in (0, 1)]
    finder = ClassFinder(classes)
    places = [_places(own, finder) for own in headers]
    if None in headers and not (in_order and all((own == np.arange(size)).all() for own in places)):
        raise ValueError(
            "The order of the classes in costs is ambiguous. Label both its rows and its columns by "
            "class, or put both, and any classes=, in sorted order."
        )
    return matrix[..., np.argsort(places[0]), :][..., np.argsort(places[1])]


def _places(headers: list[Any] | None, finder: ClassFinder) -> NDArray[np.intp]:
    places = range(len(finder.labels)) if headers is None else finder.match(headers)
    if places is None or len(set(places)) < len(places):
        raise ValueError(f"costs is labelled {headers}, which are not the classes {finder.labels}.")
    return np.array(places)
