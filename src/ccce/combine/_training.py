"""Training data as blocks of rows, in memory or in Dask, so that each combiner is written once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.blockwise import MappedProfiles
from ccce._inputs.labels import distinct_labels, encode, to_labels
from ccce._inputs.profiles import read_for_fit
from ccce._inputs.values import check_values
from ccce._kernels.combine import statistics
from ccce._utils.buffers import for_kernels, is_on_disk, is_ready_for_kernels
from ccce._utils.checks import check_weights
from ccce._utils.chunks import aligned_chunks, is_dask, known_rows, run_pass
from ccce._utils.threads import Workers, row_blocks
from ccce.combine._sampling import draw, sampling_rates
from ccce.combine._statistics import LabelledProfiles, concatenate
from ccce.serving._record import MAX_FALLBACK_MODELS, check_shape_limits

BLOCK_VALUES = 1 << 20

# Raw profiles, encoded labels, weights or None, and the number of the first row.
Part = tuple[Any, Any, Any, int]


@dataclass(frozen=True)
class Reader:
    """Turns a part into checked rows, without those that lack a model or have no weight."""

    names: tuple[str, ...] | None
    absent_allowed: int
    dropped_model: int | None = None
    weight_unit: float = 1.0
    known_in_range: bool = False

    def read(
        self, profiles: NDArray, labels: NDArray, weights: Any, first_row: int
    ) -> tuple[LabelledProfiles, bool]:
        profiles, labels = for_kernels(profiles), np.require(labels, requirements=["C", "A"])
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
        n_models: int,
        workers: Workers,
    ) -> None:
        self._parts, self._whole, self.classes, self.workers = parts, whole, classes, workers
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
        return (untouched and is_ready_for_kernels(profiles)) or not is_on_disk(profiles)

    @property
    def has_weights(self) -> bool:
        return self._parts[0][2] is not None

    def without(self, model: int) -> "TrainingSet":
        reader = replace(self._reader, dropped_model=model, weight_unit=1.0)
        return TrainingSet(self._parts, self._whole, reader, self.classes, self.n_all_models, self.workers)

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

    def sample(self, size: int, seed: int = 0) -> LabelledProfiles:
        """All rows, or about `size` of them, weighted to stand for all."""
        if self.n_rows <= size:
            return self.all_rows()
        rates = sampling_rates(self.class_rows, self.class_weights, size)
        return self._run(partial(self._reader.draw, rates, seed), concatenate)

    def _run(self, task: Callable[..., Any], merge: Callable[[Sequence[Any]], Any]) -> Any:
        return run_pass(task, self._parts, merge, self.workers)


def read_training_set(
    X: Any, y: Any, sample_weight: Any, classes: Any, *, fallback: bool, workers: Workers
) -> TrainingSet:
    if y is None:
        raise ValueError("A combiner requires y to be passed, but the target y is None.")
    if is_dask(y):
        chunks = y.to_delayed()
        lone = [(chunk,) for chunk in (chunks.ravel() if hasattr(y, "chunks") else chunks)]
        labels, y_labels = y, run_pass(lambda chunk: _distinct([chunk]), lone, _distinct, workers)
    else:
        labels = to_labels(y, "y")
        y_labels = distinct_labels(labels)
    if not len(y_labels):
        raise ValueError("y is empty: a combiner needs at least one row.")
    profiles = read_for_fit(X, y_labels, classes, y, sample_weight)
    values, classes = profiles.values, np.array(profiles.classes)
    n_models, n_classes = values.shape[1:]
    check_shape_limits(n_models, n_classes)
    if fallback and not 2 <= n_models <= MAX_FALLBACK_MODELS:
        raise ValueError(f"missing='fallback' needs 2 to {MAX_FALLBACK_MODELS} models, not {n_models}.")
    reader = Reader(profiles.names, int(fallback))
    if is_dask(values):
        return TrainingSet(
            _lazy_parts(values, labels, sample_weight, classes), None, reader, classes, n_models, workers
        )

    codes = _encode(labels, classes) if is_dask(labels) else encode(labels, classes)
    if len(codes) != len(values):
        raise ValueError(f"X has {len(values)} rows (shape {values.shape}), but y has {len(codes)}.")
    weights = None if sample_weight is None else check_weights(sample_weight, len(codes))
    # A block outweighs the largest statistic of it, which holds a profile for each class.
    blocks = row_blocks(len(codes), max(BLOCK_VALUES // (n_models * n_classes), 8 * n_classes))
    parts = [
        (values[rows], codes[rows], None if weights is None else weights[rows], rows.start) for rows in blocks
    ]
    return TrainingSet(parts, (values, codes, weights, 0), reader, classes, n_models, workers)


def _lazy_parts(profiles: Any, labels: Any, weights: Any, classes: NDArray) -> list[Part]:
    from dask import delayed

    profiles = known_rows(profiles)
    starts = np.cumsum([0, *filter(None, profiles.chunks[0])]).tolist()
    chunks = aligned_chunks(profiles, y=labels, sample_weight=weights)
    return [
        (chunk, delayed(_encode)(chunk_labels, classes), chunk_weights, start)
        for (chunk, chunk_labels, chunk_weights), start in zip(chunks, starts, strict=False)
    ]


def _distinct(chunks: Sequence[Any]) -> NDArray:
    labels = [to_labels(chunk, "y") for chunk in chunks]
    return distinct_labels(np.concatenate([chunk for chunk in labels if len(chunk)] or labels))


def _encode(labels: Any, classes: NDArray) -> NDArray[np.int32]:
    return encode(to_labels(np.asarray(labels), "y"), classes)
