"""Turns the arguments of `fit` into a training set, and learns how to read each model's output."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.containers import unwrap
from ccce._inputs.groups import group_keys
from ccce._inputs.labels import distinct_labels, encode, to_labels
from ccce._inputs.multilabel import check_one_label
from ccce._inputs.profiles import InputOptions, read_for_fit
from ccce._inputs.reading import Reading
from ccce._inputs.row_samples import sample_weights, spread_rows, with_known_rows
from ccce._inputs.values import to_probabilities
from ccce._utils.checks import check_weights
from ccce._utils.chunks import aligned_chunks, is_dask, map_chunks
from ccce._utils.threads import Workers, row_blocks
from ccce.combine._direction import check_direction, direction_rows
from ccce.combine._score_maps import fit_score_maps, mark_unknown, score_map_rows
from ccce.combine._training import Part, Reader, TrainingSet
from ccce.serving._record import check_shape_limits

BLOCK_VALUES = 1 << 20


def read_training_set(
    X: Any,
    y: Any,
    sample_weight: Any,
    options: InputOptions,
    *,
    fallback: bool,
    workers: Workers,
    groups: Any = None,
    labels_leak: bool = False,
) -> TrainingSet:
    if y is None:
        raise ValueError("A combiner requires y to be passed, but the target y is None.")
    check_one_label(y, "this combiner")
    labels: Any = unwrap(y) if is_dask(unwrap(y)) else to_labels(y, "y")
    y_labels = (
        map_chunks(lambda chunk: _distinct([chunk]), labels, _distinct)
        if is_dask(labels)
        else distinct_labels(labels)
    )
    if not len(y_labels):
        raise ValueError("y is empty: a combiner needs at least one row.")
    profiles = read_for_fit(X, y_labels, options, y, sample_weight, groups)
    n_models, n_classes = profiles.values.shape[1:]
    check_shape_limits(n_models, n_classes)
    reading, values = profiles.reading, with_known_rows(profiles.values)
    parts, whole = _split(values, labels, sample_weight, groups, profiles.classes)

    def training_set(reader: Reader, reading: Reading) -> TrainingSet:
        return TrainingSet(parts, whole, reader, profiles.classes, reading, workers, labels_leak)

    if reading.has_kind("score"):
        raw = training_set(Reader(profiles.names, 0, known_in_range=True), reading)
        rows = raw.sample(score_map_rows(n_models, n_classes))
        rows = rows._replace(profiles=mark_unknown(reading, rows.profiles, profiles.knows))
        reading = fit_score_maps(reading, rows, workers)
    converts = reading.needs_conversion or profiles.knows is not None
    convert = partial(to_probabilities, reading, profiles.knows) if converts else None
    data = training_set(Reader(profiles.names, n_models * fallback, convert), reading)
    if profiles.unnamed_lone:
        check_direction(data.sample(direction_rows(n_models)), profiles.classes, profiles.unnamed_lone)

    def even_sample(size: int) -> tuple[NDArray, NDArray | None]:
        rows = spread_rows(len(values), size)
        sample = to_probabilities(reading, profiles.knows, values[rows])
        return sample, sample_weights(sample_weight, rows, len(values))

    data.even_sample = even_sample
    return data


def _split(
    values: Any, labels: Any, sample_weight: Any, groups: Any, classes: NDArray
) -> tuple[list[Part], Part | None]:
    """The parts, and all rows as one unless they are lazy."""
    if is_dask(values):
        return _lazy_parts(values, labels, sample_weight, groups, classes), None
    n_models, n_classes = values.shape[1:]
    codes = _encode(labels, classes) if is_dask(labels) else encode(labels, classes)
    if len(codes) != len(values):
        raise ValueError(f"X has {len(values)} rows (shape {values.shape}), but y has {len(codes)}.")
    weights = None if sample_weight is None else check_weights(sample_weight, len(codes))
    keys = None if groups is None else group_keys(groups)
    if keys is not None and len(keys) != len(codes):
        raise ValueError(f"groups has {len(keys)} values, but y has {len(codes)}.")
    # A block outweighs the largest statistic of it, which holds a profile for each class.
    blocks = row_blocks(len(codes), max(BLOCK_VALUES // (n_models * n_classes), 8 * n_classes))
    columns = values, codes, weights, keys
    parts: list[Any] = [
        (*(None if column is None else column[rows] for column in columns), rows.start) for rows in blocks
    ]
    return parts, (*columns, 0)


def _lazy_parts(profiles: Any, labels: Any, weights: Any, groups: Any, classes: NDArray) -> list[Part]:
    from dask import delayed

    starts = np.cumsum([0, *filter(None, profiles.chunks[0])]).tolist()
    chunks = aligned_chunks(profiles, y=labels, sample_weight=weights, groups=groups)
    return [
        (
            chunk,
            delayed(_encode)(y, classes),
            own_weights,
            None if own is None else delayed(group_keys)(own),
            start,
        )
        for (chunk, y, own_weights, own), start in zip(chunks, starts, strict=False)
    ]


def _distinct(chunks: Sequence[Any]) -> NDArray:
    labels = [to_labels(chunk, "y") for chunk in chunks]
    return distinct_labels(np.concatenate([chunk for chunk in labels if len(chunk)] or labels))


def _encode(labels: Any, classes: NDArray) -> NDArray[np.int32]:
    return encode(to_labels(np.asarray(labels), "y"), classes)
