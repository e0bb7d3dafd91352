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

# Raw profiles, encoded labels, weights or None, and the number of the first row.
Part = tuple[Any, Any, Any, int]


@dataclass(frozen=True)
class Reader:
    """Turns a part into checked rows, without those that lack a model or have no weight."""

    names: tuple[str, ...] | None
    absent_allowed: int
    convert: Callable[[Any], NDArray] | None = None  # from raw profiles to probabilities, where they differ
    dropped_model: int | None = None
    weight_unit: float = 1.0
    known_in_range: bool = False  # or else raw, and to be left as they are

    def read(
        self, profiles: NDArray, labels: NDArray, weights: Any, first_row: int
    ) -> tuple[LabelledProfiles, bool]:
        profiles = for_kernels(profiles) if self.convert is None else self.convert(profiles)
        labels = np.require(labels, requirements=["C", "A"])
        if weights is None:
            weights = np.ones(len(labels))
        else:
            weights = check_weights(weights, len(labels), allow_all_zero=True) / self.weight_unit
        usable = weights > 0
        in_range = self.known_in_range or statistics.in_unit_range(profiles.reshape(-1))
        if not in_range:
            absent = check_values(profiles, self.names, self.absent_allowed, first_row)
            if self.dropped_model is not None:
                absent[:, self.dropped_model] = False
            usable &= ~absent.any(axis=1)
            profiles = np.clip(profiles, 0, 1)
        if self.dropped_model is not None:
            profiles = np.ascontiguousarray(np.delete(profiles, self.dropped_model, axis=1))
        rows = LabelledProfiles(profiles, labels, weights)
        return rows if usable.all() else rows.take(usable), in_range

    def apply(self, statistic: Callable[[LabelledProfiles], Any], *part: Any) -> Any:
        return statistic(self.read(*part)[0])

    def survey(self, *part: Any) -> NDArray[np.float64]:
        """The weight of each class, the rows of each class, and whether any value was out of range."""
        rows, in_range = self.read(*part)
        count = partial(np.bincount, rows.labels, minlength=rows.profiles.shape[2])
        return np.concatenate([count(rows.weights), count(), [not in_range]])

    def draw(self, rates: NDArray, seed: int, *part: Any) -> LabelledProfiles:
        rows = self.read(*part)[0]
        kept, weights = draw(rows.labels, rows.weights, rates, np.random.default_rng([seed, part[3]]))
        return LabelledProfiles(rows.profiles.take(kept, axis=0), rows.labels[kept], weights)


def _sum(terms: Sequence[Any]) -> Any:
    return reduce(add, terms)


class TrainingSet:
    """Profiles with labels, and weights scaled to a mean of 1 over the rows that have any."""

    def __init__(
        self,
        parts: list[Part],
        whole: Part | None,
        reader: Reader,
        classes: NDArray,
        reading: Reading,
        workers: Workers,
    ) -> None:
        self._parts, self._whole, self.classes, self.workers = parts, whole, classes, workers
        self.reading, n_models = reading, len(reading.models)
        self.names, self.n_all_models, self.n_classes = reader.names, n_models, len(classes)
        self.models = np.delete(
            np.arange(n_models), [] if reader.dropped_model is None else reader.dropped_model
        )
        self.n_models = len(self.models)

        survey = self._run(reader.survey, _sum)
        weights, self.class_rows = survey[:-1].reshape(2, -1)
        self.n_rows = int(self.class_rows.sum())
        if not self.n_rows:
            raise ValueError(
                "No row can be fitted on: sample_weight is all zero, or every row lacks a model."
            )
        unit = weights.sum() / self.n_rows
        if not np.isfinite(unit):
            raise ValueError("sample_weight is too large: its sum overflows.")
        self.class_weights = weights / unit
        self._reader = replace(reader, weight_unit=unit, known_in_range=not survey[-1])

    @property
    def in_memory(self) -> bool:
        return self._whole is not None

    @property
    def can_hold_all_rows(self) -> bool:
        """Whether `all_rows` is affordable: not for Dask, nor where it would copy a memory-mapped file."""
        if self._whole is None or isinstance(self._whole[0], MappedProfiles):
            return False
        profiles, reader = self._whole[0], self._reader
        untouched = reader.known_in_range and reader.dropped_model is None and self.n_rows == len(profiles)
        viewable = reader.convert is None and is_ready_for_kernels(profiles)
        return (untouched and viewable) or not is_on_disk(profiles)

    @property
    def has_weights(self) -> bool:
        return self._parts[0][2] is not None

    def without(self, model: int) -> "TrainingSet":
        reader = replace(self._reader, dropped_model=model, weight_unit=1.0)
        return TrainingSet(self._parts, self._whole, reader, self.classes, self.reading, self.workers)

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
            else self._reader.read(*self._whole)[0]
        )

    def numbered_rows(self) -> tuple[LabelledProfiles, NDArray[np.intp], int]:
        """`all_rows` in memory, with each one's place in the input, and the input's number of rows."""
        assert self._whole is not None
        values, codes, weights, _ = self._whole
        rows = self._reader.read(values, np.arange(len(codes)), weights, 0)[0]
        return rows._replace(labels=codes[rows.labels]), rows.labels.astype(np.intp), len(codes)

    def sample(self, size: int, seed: int = 0) -> LabelledProfiles:
        """All rows, or about `size` of them, weighted to stand for all."""
        if self.n_rows <= size:
            return self.all_rows()
        rates = sampling_rates(self.class_rows, self.class_weights, size)
        return self._run(partial(self._reader.draw, rates, seed), concatenate)

    def _run(self, task: Callable[..., Any], merge: Callable[[Sequence[Any]], Any]) -> Any:
        return run_pass(task, self._parts, merge, self.workers)
