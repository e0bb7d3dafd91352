from typing import Any

import numpy as np
from numpy.typing import NDArray

def sort_by_label(labels: NDArray[np.int32], k: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]: ...
def move_centres(
    centres: NDArray[np.floating],
    X: Any,
    scales: NDArray[np.float64] | None,
    weights: NDArray[np.float64] | None,
    order: NDArray[np.intp],
    starts: NDArray[np.intp],
    clusters: NDArray[np.intp],
    facts: NDArray[np.float64],
    move: bool,
) -> None: ...
def lengths(X: Any, first: int, out: NDArray[np.float64]) -> None: ...
def scale_rows(X: NDArray[np.floating], scales: NDArray[np.float64], out: NDArray[np.floating]) -> None: ...
