import numpy as np
from numpy.typing import NDArray

def longest(
    X: NDArray[np.floating],
    outer: NDArray[np.intp],
    outer_radii: NDArray[np.float64],
    inner: NDArray[np.intp],
    inner_radii: NDArray[np.float64],
    best: float,
) -> tuple[float, int, int]: ...
