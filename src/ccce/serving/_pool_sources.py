"""The terms of the pools in NumPy, for fitting and explaining them."""

import numpy as np
from numpy.typing import NDArray

from ccce.serving._record import LOG_FLOOR


def floored_logs(profiles: NDArray) -> NDArray[np.float64]:
    return np.log(np.maximum(profiles, LOG_FLOOR, dtype=np.float64))


def mean_of_present(profiles: NDArray, absent: NDArray | None, prior: NDArray | None = None) -> NDArray:
    """Absent models hold zeros. A `prior` counts as one more model."""
    sums = np.einsum("nmc->nc", profiles)
    counts = profiles.shape[1] - (0 if absent is None else absent.sum(axis=1, keepdims=True))
    return (sums / counts if prior is None else (sums + prior) / (counts + 1)).astype(sums.dtype, copy=False)


def fill_gaps(profiles: NDArray, absent: NDArray | None, prior: NDArray) -> NDArray:
    """Gives absent models the mean of the others and the prior, which says less the fewer have answered."""
    if absent is None:
        return profiles
    return np.where(absent[:, :, None], mean_of_present(profiles, absent, prior)[:, None], profiles)


def soft_terms(
    profiles: NDArray, absent: NDArray | None, votes: NDArray, arrays: dict[str, NDArray]
) -> tuple[NDArray, NDArray]:
    """SoftCCCE's sources and their logs, as (n_rows, n_sources, n_classes): models, their average, votes."""
    n_models, dtype = profiles.shape[1], profiles.dtype
    average, trust = mean_of_present(profiles, absent)[:, None], arrays.get("trust", 1)
    parts = [fill_gaps(profiles, absent, arrays["prior"]), average, trust * votes + (1 - trust) * average]
    sources = np.concatenate(parts, axis=1, dtype=dtype)
    floors = (arrays["floors"][:, None] * arrays.get("floor_scales", 1)).astype(dtype)
    floored = sources + floors
    if absent is not None:
        np.add(sources[:, :n_models], floors[n_models], out=floored[:, :n_models], where=absent[:, :, None])
    return sources, np.log(floored, out=floored)
