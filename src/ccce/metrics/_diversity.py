"""How differently the models of an ensemble err."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce._inputs.profiles import InputOptions
from ccce._utils.threads import Workers
from ccce.combine._statistics import LabelledProfiles, right_shares
from ccce.combine._training_input import read_training_set

Function = TypeVar("Function", bound=Callable[..., Any])

PARAMETERS = """Parameters
    ----------
    X : array of shape (n_rows, n_models, n_classes), mapping, or frame
        The models' outputs, in any form that combiners take. Each model answers with its class of largest
        support. A tie counts as a random choice among the tied classes would on average.
    y : array-like of shape (n_rows,)
    sample_weight : array-like of shape (n_rows,), optional
    classes : array-like, optional
        Every class, sorted. Needed where `y` lacks a class that has a column.
    n_jobs : int, optional
        Threads; by default, every core."""


def _with_parameters(function: Function) -> Function:
    function.__doc__ = function.__doc__ and function.__doc__.replace("{parameters}", PARAMETERS)
    return function


@_with_parameters
def q_statistic(
    X: Any,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> NDArray[np.float64]:
    """Yule's Q of each pair of models: (N¹¹N⁰⁰ − N⁰¹N¹⁰) / (N¹¹N⁰⁰ + N⁰¹N¹⁰), where 1 is right and 0 wrong.

    {parameters}

    Returns
    -------
    ndarray of shape (n_models, n_models)
        1 for models that err on the same rows, 0 for independent errors, and negative for errors that avoid
        each other. Where a model is always right or always wrong, its errors depend on nothing and Q is 0.

    References
    ----------
    L. Kuncheva and C. Whitaker, "Measures of Diversity in Classifier Ensembles and Their Relationship with
    the Ensemble Accuracy", Machine Learning 51, 2003.

    Examples
    --------
    >>> from ccce.metrics import q_statistic
    >>> q_statistic({"a": [0.9, 0.9, 0.1], "b": [0.9, 0.1, 0.9]}, [1, 1, 1], classes=[0, 1])
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    both_right, only_first_right, both_wrong = _mean(_pair_table, X, y, sample_weight, classes, n_jobs)
    together, apart = both_right * both_wrong, only_first_right * only_first_right.T
    return np.divide(together - apart, together + apart, out=np.zeros_like(apart), where=together + apart > 0)


@_with_parameters
def disagreement(
    X: Any,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> NDArray[np.float64]:
    """For each pair of models, the share of rows that exactly one of them gets right.

    {parameters}

    Returns
    -------
    ndarray of shape (n_models, n_models)

    References
    ----------
    L. Kuncheva and C. Whitaker, "Measures of Diversity in Classifier Ensembles and Their Relationship with
    the Ensemble Accuracy", Machine Learning 51, 2003.

    Examples
    --------
    >>> from ccce.metrics import disagreement
    >>> disagreement({"a": [0.9, 0.1], "b": [0.9, 0.9]}, [1, 0])
    array([[0. , 0.5],
           [0.5, 0. ]])
    """
    only_first_right = _mean(_pair_table, X, y, sample_weight, classes, n_jobs)[1]
    return only_first_right + only_first_right.T


@_with_parameters
def double_fault(
    X: Any,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> NDArray[np.float64]:
    """For each pair of models, the share of rows that both get wrong.

    {parameters}

    Returns
    -------
    ndarray of shape (n_models, n_models)
        The diagonal holds each model's error rate.

    References
    ----------
    L. Kuncheva and C. Whitaker, "Measures of Diversity in Classifier Ensembles and Their Relationship with
    the Ensemble Accuracy", Machine Learning 51, 2003.

    Examples
    --------
    >>> from ccce.metrics import double_fault
    >>> double_fault({"a": [0.1, 0.9], "b": [0.9, 0.9]}, [1, 0])
    array([[1. , 0.5],
           [0.5, 0.5]])
    """
    return _mean(_pair_table, X, y, sample_weight, classes, n_jobs)[2]


@_with_parameters
def oracle_accuracy(
    X: Any,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> float:
    """The share of rows that at least one model gets right: the most that choosing among them can reach.

    {parameters}

    Returns
    -------
    float

    Examples
    --------
    >>> from ccce.metrics import oracle_accuracy
    >>> oracle_accuracy({"a": [0.1, 0.9], "b": [0.9, 0.9]}, [1, 0])
    0.5
    """
    return float(_mean(_any_right, X, y, sample_weight, classes, n_jobs))


def _mean(
    statistic: Callable[[LabelledProfiles], Any],
    X: Any,
    y: Any,
    weights: Any,
    classes: Any,
    n_jobs: int | None,
) -> Any:
    with Workers(n_jobs) as workers:
        data = read_training_set(X, y, weights, InputOptions(classes), fallback=False, workers=workers)
        return data.total(statistic) / data.n_rows


def _pair_table(rows: LabelledProfiles) -> NDArray[np.float64]:
    """The weight of the rows where both models are right, only the first is, and neither is."""
    right = right_shares(rows).astype(np.float64)
    wrong, weights = 1 - right, rows.weights[:, None]
    # Each is summed directly: by subtraction, an empty cell would hold rounding noise, which Q magnifies.
    weighted = (right * weights).T
    table = np.stack([weighted @ right, weighted @ wrong, (wrong * weights).T @ wrong])
    own = np.arange(right.shape[1])  # a model breaks its own ties one way
    table[:, own, own] = weighted.sum(axis=1), np.zeros(len(own)), (wrong * weights).sum(axis=0)
    return table


def _any_right(rows: LabelledProfiles) -> float:
    return (rows.weights * (1 - (1 - right_shares(rows)).prod(axis=1))).sum()
