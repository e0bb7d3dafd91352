from typing import Any

import numpy as np
from numpy.typing import NDArray

def has_plain_indices(X: Any) -> bool: ...
def transpose(centres: NDArray[np.floating], first: int, out: NDArray[np.float32]) -> NDArray[np.float64]: ...
def distances(
    centres: NDArray[np.floating],
    squares: NDArray[np.float64],
    X: Any,
    scales: NDArray[np.float64] | None,
    listed: NDArray[np.intp],
    labels: NDArray[np.int32],
    out: NDArray[np.float64],
) -> None: ...
def label(
    centres: NDArray[np.floating],
    squares: NDArray[np.float64],
    transposed: NDArray[np.float32],
    X: Any,
    scales: NDArray[np.float64] | None,
    first: int,
    labels: NDArray[np.int32],
) -> bool: ...
def search(
    centres: NDArray[np.floating],
    squares: NDArray[np.float64],
    transposed: NDArray[np.float32],
    X: Any,
    scales: NDArray[np.float64] | None,
    weights: NDArray[np.float64] | None,
    first: int,
    labels: NDArray[np.int32],
    masses: NDArray[np.float32],
    found: NDArray[np.void],
) -> None: ...
