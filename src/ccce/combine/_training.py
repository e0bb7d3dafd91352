"""Training data as blocks of rows, in memory or in Dask, so that each combiner is written once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.blockwise import MappedProfiles
from ccce._inputs.reading import Reading
from ccce._inputs.values import check_values
from ccce._kernels.combine import statistics
from ccce._utils.buffers import for_kernels, is_on_disk, is_ready_for_kernels
from ccce._utils.checks import check_weights
from ccce._utils.chunks import run_pass
from ccce._utils.threads import Workers
from ccce.combine._sampling import draw, sampling_rates
from ccce.combine._statistics import LabelledProfiles, concatenate

# Raw profiles, encoded labels, weights or None, groups or None, and the number of the first row.
Part = tuple[Any, Any, Any, Any, int]


@dataclass(frozen=True)
class Reader:
    """Turns a part into checked rows, without those that have no model or no weight."""

    names: tuple[str, ...] | None
    absent_allowed: int
    convert: Callable[[Any], NDArray] | None = None  # from raw profiles to probabilities, where they differ
    dropped: tuple[int, ...] = ()
    weight_unit: float = 1.0
    known_in_range: bool = False  # or else raw, and to be left as they are
    has_gaps: bool = True  # among the models that are kept, as far as is known

    def read(self, *part: Any) -> LabelledProfiles:
        rows, usable, _ = self._check(*part)
        return rows if usable.all() else rows.take(usable)

    def _check(
        self, profiles: NDArray, labels: NDArray, weights: Any, groups: Any, first_row: int
    ) -> tuple[LabelledProfiles, NDArray[np.bool_], bool]:
        """All rows, which of them can be fitted on, and whether every value was in range."""
        profiles = for_kernels(profiles) if self.convert is None else self.convert(profiles)
        labels = np.require(labels, requirements=["C", "A"])
        if weights is None:
            weights = np.ones(len(labels))
        else:
            weights = check_weights(weights, len(labels), allow_all_zero=True) / self.weight_unit
        usable, absent, lacks = weights > 0, None, None
        in_range = self.known_in_range or statistics.in_unit_range(profiles.reshape(-1))
        if not in_range:
            absent = check_values(profiles, self.names, self.absent_allowed, first_row)
            profiles = np.clip(profiles, 0, 1)
            profiles[absent] = 0
        elif not self.known_in_range:  # other parts may have gaps
            absent = np.zeros(profiles.shape[:2], bool)
        if self.dropped:
            profiles = np.ascontiguousarray(np.delete(profiles, self.dropped, axis=1))
            if absent is not None:
                absent, lacks = np.delete(absent, self.dropped, axis=1), absent[:, self.dropped]
        if absent is not None and not in_range:
            usable &= ~absent.all(axis=1)
        absent = np.ascontiguousarray(absent) if self.has_gaps and absent is not None else None
        return LabelledProfiles(profiles, labels, weights, absent, groups, lacks), usable, in_range

    def apply(self, statistic: Callable[[LabelledProfiles], Any], *part: Any) -> Any:
        return statistic(self.read(*part))

    def survey(self, *part: Any) -> NDArray[np.float64]:
        """Each class's usable weight, usable rows and whole weight; each model's absent weight; and whether
        any value was out of range."""
        rows, usable, in_range = self._check(*part)
        (_, n_models, n_classes), weights = rows.profiles.shape, rows.weights
        count = partial(np.bincount, rows.labels, minlength=n_classes)
        whole = count(weights)
        by_class = (
            (whole, count(), whole) if usable.all() else (count(weights * usable), count(usable), whole)
        )
        gaps = np.zeros(n_models)
        if not in_range and rows.absent is not None:
            gaps = np.einsum("n,nm->m", weights * usable, rows.absent)
        return np.concatenate([*by_class, gaps, [not in_range]])

    def draw(self, rates: NDArray, seed: int, *part: Any) -> LabelledProfiles:
        rows = self.read(*part)
        kept, weights = draw(rows.labels, rows.weights, rates, np.random.default_rng([seed, part[-1]]))
        return rows.take(kept)._replace(weights=weights)


def _sum(terms: Sequence[Any]) -> Any:
    return reduce(add, terms)


class TrainingSet:
    """Profiles with labels, and weights scaled to a mean of 1 over the rows that have any."""

    # Up to so many rows as they were given, with NaN for gaps and whatever their class; and their weights.
    even_sample: Callable[[int], tuple[NDArray, NDArray | None]]

    def __init__(
        self,
        parts: list[Part],
        whole: Part | None,
        reader: Reader,
        classes: NDArray,
        reading: Reading,
        workers: Workers,
        labels_leak: bool = False,
    ) -> None:
        self._parts, self._whole, self.classes, self.workers = parts, whole, classes, workers
        self.reading, n_models = reading, len(reading.models)
        self.names, self.n_all_models, self.n_classes = reader.names, n_models, len(classes)
        self.models = np.delete(np.arange(n_models), reader.dropped)
        self.labels_leak = labels_leak  # into the outputs' finest detail, through an ensemble's folds
        self.n_models = len(self.models)

        survey = self._run(reader.survey, _sum)
        by_class, absent_weights = np.split(survey[:-1], [3 * self.n_classes])
        weights, self.class_rows, whole_weights = by_class.reshape(3, -1)
        self.n_rows = int(self.class_rows.sum())
        if not self.n_rows:
            raise ValueError("No row can be fitted on: sample_weight is all zero, or no row has any model.")
        unit = weights.sum() / self.n_rows
        if not np.isfinite(whole_weights.sum()):
            raise ValueError("sample_weight is too large: its sum overflows.")
        self.class_weights = weights / unit
        self.class_shares = whole_weights / whole_weights.sum()  # with the rows that have no model
        self.answered = np.maximum(self.n_rows - absent_weights / unit, 0)  # each model's weight of rows
        self.has_gaps, self.allows_gaps = bool(absent_weights.any()), reader.absent_allowed > 0
        self._reader = replace(
            reader, weight_unit=unit, known_in_range=not survey[-1], has_gaps=self.has_gaps
        )

    @property
    def in_memory(self) -> bool:
        return self._whole is not None

    @property
    def can_hold_all_rows(self) -> bool:
        """Whether `all_rows` is affordable: not for Dask, nor where it would copy a memory-mapped file."""
        if self._whole is None or isinstance(self._whole[0], MappedProfiles):
            return False
        profiles, reader = self._whole[0], self._reader
        untouched = reader.known_in_range and not reader.dropped and self.n_rows == len(profiles)
        viewable = reader.convert is None and is_ready_for_kernels(profiles)
        return (untouched and viewable) or not is_on_disk(profiles)

    @property
    def has_weights(self) -> bool:
        return self._parts[0][2] is not None

    def without(self, models: tuple[int, ...]) -> "TrainingSet":
        reader = replace(self._reader, dropped=models, weight_unit=1.0, has_gaps=True)
        return TrainingSet(
            self._parts, self._whole, reader, self.classes, self.reading, self.workers, self.labels_leak
        )

    def total(
        self, statistic: Callable[[LabelledProfiles], Any], merge: Callable[[Sequence[Any]], Any] = _sum
    ) -> Any:
        """A statistic of all rows, from the merged statistics of blocks."""
        return self._run(partial(self._reader.apply, statistic), merge)

    def all_rows(self) -> LabelledProfiles:
        """Every row at once; clean, contiguous profiles are not copied."""
        return (
            self.total(LabelledProfiles._make, concatenate)
            if self._whole is None
            else self._reader.read(*self._whole)
        )

    def numbered_rows(self) -> tuple[LabelledProfiles, NDArray[np.intp], int]:
        """`all_rows` in memory, with each one's place in the input, and the input's number of rows."""
        assert self._whole is not None
        values, codes, weights, groups, _ = self._whole
        rows = self._reader.read(values, np.arange(len(codes)), weights, groups, 0)
        return rows._replace(labels=codes[rows.labels]), rows.labels.astype(np.intp), len(codes)

    def sample(self, size: int, seed: int = 0) -> LabelledProfiles:
        """All rows, or about `size` of them, weighted to stand for all."""
        if self.n_rows <= size:
            return self.all_rows()
        rates = sampling_rates(self.class_rows, self.class_weights, size)
        return self._run(partial(self._reader.draw, rates, seed), concatenate)

    def _run(self, task: Callable[..., Any], merge: Callable[[Sequence[Any]], Any]) -> Any:
        return run_pass(task, self._parts, merge, self.workers)
