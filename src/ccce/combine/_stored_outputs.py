"""The outputs that a comparison runs on, and their split into a fold's training and test rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.groups import group_keys
from ccce._inputs.labels import distinct_labels, encode, to_labels
from ccce._inputs.profiles import InputOptions, read_for_fit
from ccce._inputs.reading import Reading
from ccce._inputs.values import check_values, to_probabilities
from ccce._utils.buffers import for_kernels
from ccce._utils.checks import check_weights
from ccce._utils.chunks import is_dask
from ccce._utils.threads import Workers
from ccce.combine._direction import check_direction
from ccce.combine._score_maps import fit_score_maps, mark_unknown
from ccce.combine._statistics import LabelledProfiles


@dataclass(frozen=True)
class StoredOutputs:
    profiles: NDArray  # probabilities
    labels: NDArray
    weights: NDArray | None
    groups: NDArray | None
    classes: NDArray
    names: tuple[str, ...] | None
    reading: Reading
    knows: NDArray | None
    raw: NDArray | None  # kept where there are scores, whose maps must not learn from a fold's test rows

    def split(
        self, train: NDArray, test: NDArray, n_jobs: int | None
    ) -> tuple["StoredOutputs", "StoredOutputs"]:
        whole = self
        if self.raw is not None:
            whole = replace(self, profiles=self.convert(self.raw, train, n_jobs), raw=None)
        return whole._take(train), whole._take(test)

    def convert(self, raw: NDArray, train: Any, n_jobs: int | None) -> NDArray:
        """All rows as probabilities, through score maps that are learned from `train`."""
        rows = self.labelled(raw).take(train)
        with Workers(n_jobs) as workers:
            reading = fit_score_maps(
                self.reading, rows._replace(profiles=mark_unknown(rows.profiles, self.knows)), workers
            )
        return to_probabilities(reading, self.knows, raw)

    def labelled(self, profiles: NDArray) -> LabelledProfiles:
        weights = np.ones(len(profiles)) if self.weights is None else self.weights
        return LabelledProfiles(profiles, encode(self.labels, self.classes), weights)

    def _take(self, rows: NDArray) -> "StoredOutputs":
        weights, groups = (None if column is None else column[rows] for column in (self.weights, self.groups))
        return replace(
            self,
            profiles=self.profiles.take(rows, axis=0),
            labels=self.labels[rows],
            weights=weights,
            groups=groups,
        )


def read_outputs(
    X: Any, y: Any, sample_weight: Any, groups: Any, options: InputOptions, fallback: bool
) -> StoredOutputs:
    labels = to_labels(y, "y")
    if not len(labels):
        raise ValueError("y is empty: there is nothing to compare on.")
    read = read_for_fit(X, distinct_labels(labels), options, y, sample_weight, groups)
    if is_dask(read.values):
        raise TypeError("compare works in memory: pass a sample of the Dask array, after .compute().")
    raw = for_kernels(read.values)
    if len(raw) != len(labels):
        raise ValueError(f"X has {len(raw)} rows (shape {raw.shape}), but y has {len(labels)}.")
    weights = None if sample_weight is None else check_weights(sample_weight, len(labels))
    keys = None if groups is None else group_keys(groups)
    data = StoredOutputs(raw, labels, weights, keys, read.classes, read.names, read.reading, read.knows, None)
    if read.reading.has_kind("score"):
        data = replace(data, profiles=data.convert(raw, slice(None), 1), raw=raw)
    else:
        data = replace(data, profiles=to_probabilities(read.reading, read.knows, raw))
    if not (data.profiles.size and 0 <= data.profiles.min() <= data.profiles.max() <= 1):
        check_values(data.profiles, read.names, raw.shape[1] * fallback)
    if read.unnamed_lone:
        check_direction(data.labelled(data.profiles), read.classes, read.unnamed_lone)
    return data
