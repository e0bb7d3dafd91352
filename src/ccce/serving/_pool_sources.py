"""The terms of the pools in NumPy, for fitting and explaining them."""

import numpy as np
from numpy.typing import NDArray

from ccce.serving._record import LOG_FLOOR


def floored_logs(profiles: NDArray) -> NDArray[np.float64]:
    return np.log(np.maximum(profiles, LOG_FLOOR, dtype=np.float64))


def soft_sources(profiles: NDArray, votes: NDArray) -> NDArray:
    """SoftCCCE's evidence, as (n_rows, n_sources, n_classes): the models, their average, the votes."""
    average = np.einsum("nmc->nc", profiles)[:, None] / profiles.shape[1]
    return np.concatenate([profiles, average, votes], axis=1, dtype=profiles.dtype)
