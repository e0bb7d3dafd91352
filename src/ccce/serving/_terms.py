"""The terms of the pools in NumPy, for fitting and explaining them."""

import numpy as np
from numpy.typing import NDArray


def floored_logs(profiles: NDArray) -> NDArray[np.float64]:
    return np.log(np.maximum(profiles, 1e-7, dtype=np.float64))
