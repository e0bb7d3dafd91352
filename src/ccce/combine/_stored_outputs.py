"""Outputs in memory that a comparison, a policy or a multi-label fit runs on, and their folds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.groups import group_keys
from ccce._inputs.labels import distinct_labels, encode, to_classes, to_labels
from ccce._inputs.multilabel import check_one_label, check_several_labels, dense, to_label_matrix
from ccce._inputs.profiles import InputOptions, read_for_fit, read_for_multilabel_fit
from ccce._inputs.reading import Reading
from ccce._inputs.row_samples import sample_column, spread_rows, with_known_rows
from ccce._inputs.values import check_values, to_probabilities
from ccce._utils.buffers import for_kernels
from ccce._utils.checks import check_weights
from ccce._utils.chunks import is_dask
from ccce._utils.estimators import fresh_copy
from ccce._utils.threads import Workers
from ccce.combine._direction import check_direction
from ccce.combine._score_maps import fit_score_maps, mark_unknown
from ccce.combine._statistics import LabelledProfiles
from ccce.serving._record import check_shape_limits


@dataclass(frozen=True)
class StoredOutputs:
    profiles: NDArray  # probabilities
    labels: NDArray  # or a 0/1 matrix
    weights: NDArray | None
    groups: NDArray | None
    classes: NDArray
    names: tuple[str, ...] | None
    reading: Reading  # any score maps in it were learned from all rows
    knows: NDArray | None
    raw: NDArray | None  # kept where there are scores, whose maps must not learn from a fold's test rows

    def split(
        self, train: NDArray, test: NDArray, n_jobs: int | None
    ) -> tuple["StoredOutputs", "StoredOutputs"]:
        whole = self
        if self.raw is not None:
            whole = replace(self, profiles=self.convert(self.raw, train, n_jobs)[0], raw=None)
        return whole._take(train), whole._take(test)

    def convert(self, raw: NDArray, train: Any, n_jobs: int | None) -> tuple[NDArray, Reading]:
        """All rows as probabilities, through score maps that are learned from `train`."""
        rows = self.labelled(raw).take(train)
        with Workers(n_jobs) as workers:
            reading = fit_score_maps(
                self.reading,
                rows._replace(profiles=mark_unknown(self.reading, rows.profiles, self.knows)),
                workers,
            )
        return to_probabilities(reading, self.knows, raw), reading

    def labelled(self, profiles: NDArray) -> LabelledProfiles:
        weights = np.ones(len(profiles)) if self.weights is None else self.weights
        return LabelledProfiles(profiles, self.codes, weights)

    @property
    def codes(self) -> NDArray:
        return self.labels if self.reading.multilabel else encode(self.labels, self.classes)

    def fit(self, combiner: Any, **options: Any) -> Any:
        """A fitted copy, to be scored and dropped."""
        # A combiner's own weights may go by name.
        X = dict(zip(self.names, self.profiles.swapaxes(0, 1), strict=True)) if self.names else self.profiles
        return fresh_copy(combiner)._fit_outputs(
            X, self.labels, self.weights, self.groups, summarises=False, **options
        )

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
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    options: InputOptions,
    fallback: bool,
    multilabel: bool,
    most_rows: Callable[[Any], int] | None = None,
) -> StoredOutputs:
    """With `most_rows`, which is given the raw profiles, an even sample of the rows, wherever they are."""
    if multilabel:
        check_several_labels(y)
        read = read_for_multilabel_fit(X, y, options, sample_weight, groups)
    else:
        check_one_label(y, "this combiner")
        y_labels = (
            distinct_labels(to_labels(y, "y")) if options.classes is None else to_classes(options.classes)
        )
        if not len(y_labels):
            raise ValueError("y is empty: there is nothing to compare on.")
        read = read_for_fit(X, y_labels, options, y, sample_weight, groups)
    if is_dask(read.values) and most_rows is None:
        raise TypeError("compare works in memory: pass a sample of the Dask array, after .compute().")
    values = with_known_rows(read.values)
    check_shape_limits(*values.shape[1:])
    rows = slice(None) if most_rows is None else spread_rows(len(values), most_rows(values))
    y, sample_weight, groups = (
        sample_column(column, rows, len(values), what)
        for column, what in ((dense(y), "y"), (sample_weight, "sample_weight"), (groups, "groups"))
    )
    raw, labels = for_kernels(values[rows]), to_label_matrix(y) if multilabel else to_labels(y, "y")
    if not len(labels):
        raise ValueError("y is empty: a combiner needs at least one row.")
    weights = None if sample_weight is None else check_weights(sample_weight, len(labels))
    keys = None if groups is None else group_keys(groups)
    data = StoredOutputs(raw, labels, weights, keys, read.classes, read.names, read.reading, read.knows, None)
    if read.reading.has_kind("score"):
        profiles, reading = data.convert(raw, slice(None), 1)
        data = replace(data, profiles=profiles, reading=reading, raw=raw)
    else:
        data = replace(data, profiles=to_probabilities(read.reading, read.knows, raw))
    if not (data.profiles.size and 0 <= data.profiles.min() <= data.profiles.max() <= 1):
        check_values(data.profiles, read.names, raw.shape[1] * fallback)
    if read.unnamed_lone:
        check_direction(data.labelled(data.profiles), read.classes, read.unnamed_lone)
    return data
