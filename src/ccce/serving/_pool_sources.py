"""The terms of the pools in NumPy, for fitting and explaining them."""

import numpy as np
from numpy.typing import NDArray

from ccce.serving._record import LOG_FLOOR, LOGIT_FLOOR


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


def label_terms(profiles: NDArray, prior: NDArray) -> tuple[NDArray, NDArray]:
    """MultiLabelPool's supports and their logits, as (n_rows, n_models + 1, n_labels), with the mean last."""
    sums, counts = profiles.sum(axis=1, keepdims=True), profiles.shape[1]
    mean = sums / counts
    if np.isnan(sums).any():
        gaps = np.isnan(profiles)
        sums, counts = np.nansum(profiles, axis=1, keepdims=True), counts - gaps.sum(axis=1, keepdims=True)
        filler = (sums + prior) / (counts + 1)
        profiles, mean = (
            np.where(gaps, filler, profiles),
            np.where(counts, sums / np.maximum(counts, 1), filler),
        )
    supports = np.concatenate([profiles, mean], axis=1, dtype=sums.dtype, casting="same_kind")
    return supports, np.log((supports + LOGIT_FLOOR) / (1 + LOGIT_FLOOR - supports))
