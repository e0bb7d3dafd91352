from typing import Any

import numpy as np
from numpy.typing import NDArray

def search(
    centres: NDArray[np.floating],
    X: Any,
    scales: NDArray[np.float64] | None,
    weights: NDArray[np.float64] | None,
    order: NDArray[np.intp],
    labels: NDArray[np.int32],
    masses: NDArray[np.float32],
    neighbours: NDArray[np.int32],
    unit: float,
    found: NDArray[np.void],
) -> None: ...
def nearest_in_runs(
    X: NDArray[np.floating], centres: NDArray[np.floating], run: int
) -> tuple[NDArray[np.float32], NDArray[np.int32]]: ...
