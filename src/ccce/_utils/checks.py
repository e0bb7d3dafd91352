"""Checks of parameters and sample weights that every estimator shares. NumPy only."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def check_integer(name: str, value: Any, low: int = 1, high: float = np.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be an integer {_span(low, high)}, got {value!r}.")
    return int(value)


def check_number(name: str, value: Any, low: float = 0, high: float = np.inf) -> float:
    if not isinstance(value, Real) or not (low <= float(value) <= high and np.isfinite(float(value))):
        raise ValueError(f"{name} must be a finite number {_span(low, high)}, got {value!r}.")
    return float(value)


def check_fraction(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def _span(low: float, high: float) -> str:
    return f"of at least {low}" if high == np.inf else f"from {low} to {high}"


def check_weights(
    weights: ArrayLike, length: int, name: str = "sample_weight", *, allow_all_zero: bool = False
) -> NDArray[np.float64]:
    """Finite, non-negative float64 weights. The result may be the caller's array: never write to it."""
    checked = np.asarray(weights, dtype=np.float64)
    if checked.ndim == 0:
        checked = np.full(length, checked)
    if checked.shape != (length,):
        raise ValueError(f"{name} has shape {checked.shape}, but {length} weights are needed.")
    if not np.isfinite(checked).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    if (checked < 0).any():
        raise ValueError(f"{name} contains negative values.")
    if not (allow_all_zero or checked.any()):
        raise ValueError(f"{name} is all zero: at least one weight must be positive.")
    return np.require(checked, requirements=["C", "A"])
