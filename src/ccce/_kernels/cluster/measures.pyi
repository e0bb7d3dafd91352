import numpy as np
from numpy.typing import NDArray

def moments(
    X: NDArray[np.floating], weights: NDArray[np.float64] | None, origin: NDArray[np.floating]
) -> NDArray[np.float64]: ...
def errors(
    X: NDArray[np.floating],
    weights: NDArray[np.float64] | None,
    centres: NDArray[np.floating],
    labels: NDArray[np.int32] | None,
    out: NDArray[np.float64] | None,
) -> float: ...
def cluster_sums(
    X: NDArray[np.floating], weights: NDArray[np.float64] | None, labels: NDArray[np.int32], k: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]: ...
def distances(X: NDArray[np.floating], centres: NDArray[np.floating], out: NDArray[np.floating]) -> bool: ...
