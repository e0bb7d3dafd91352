"""The model file: a fixed preamble, a JSON header and raw arrays. docs/model-file.md specifies it."""

from __future__ import annotations

import json
import math
import os
import struct
import zlib
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from ccce._inputs.reading import ModelInput, Reading, ScoreMap
from ccce.serving._atomic_write import replace_atomically
from ccce.serving._record import MAX_CLASSES, MAX_VALUES, Record, Rule, check_shape_limits

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAGIC = b"\x89CCCE\r\n\x1a"
VERSION = 2  # what `write` gives; `read` takes every version from 1
# Magic, version, header bytes, array bytes, CRC-32 of the header, CRC-32 of the arrays.
PREAMBLE = struct.Struct("<8sIIQII")
MAX_HEADER_BYTES = 1 << 24
ARRAY_TYPES = {"float64": "<f8", "float32": "<f4", "int32": "<i4"}
LABEL_TYPES = {
    "bool": bool,
    "str": str,
    "object": str,
    **{f"{sign}int{bits}": int for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": float for bits in (16, 32, 64)},
}


def metadata_to_json(metadata: Any) -> str:
    """Refuses what would not come back from a file as it went in."""
    if not isinstance(metadata, dict):
        raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}.")
    try:
        return json.dumps(_plain(metadata), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"metadata cannot be stored as JSON: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        if other_keys := [key for key in value if not isinstance(key, str)]:
            raise TypeError(f"keys must be strings, but {other_keys[0]!r} is not.")
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def write(path: str | os.PathLike[str], record: Record, metadata: Any) -> None:
    arrays = [
        np.ascontiguousarray(array, ARRAY_TYPES[array.dtype.name]).reshape(-1).view(np.uint8)
        for arrays in _arrays_by_holder(record)
        for array in arrays.values()
    ]
    header = json.dumps(_describe(record) | {"metadata": json.loads(metadata_to_json(metadata))}).encode()
    if len(header) > MAX_HEADER_BYTES:
        raise ValueError(f"The labels, names and metadata take over {MAX_HEADER_BYTES:,} bytes, the limit.")
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    preamble = PREAMBLE.pack(MAGIC, VERSION, len(header), sum(map(len, arrays)), zlib.crc32(header), checksum)
    replace_atomically(path, [preamble, header, *arrays])


def _arrays_by_holder(record: Record) -> list[dict[str, NDArray]]:
    """Each rule's arrays, the decision's, the summary's and each model's, in the order of the file."""
    maps = [model.score_map for model in record.reading.models]
    return record.arrays + [{} if own is None else own._asdict() for own in maps]


def _describe(record: Record) -> dict[str, Any]:
    classes, reading = record.classes, record.reading
    label_type = "str" if classes.dtype.kind == "U" else classes.dtype.name
    _read_classes(classes.tolist(), label_type)  # a file that could not be read back is never written
    rules: list[dict[str, Any]] = [rule._asdict() for rule in record.rules]
    models = [
        {"kind": model.kind, "lone": model.lone, "lone_class": model.lone_class, "classes": model.classes}
        for model in reading.models
    ]
    decision: dict[str, Any] = {}
    summary: dict[str, Any] = {}
    for holder, arrays in zip([*rules, decision, summary, *models], _arrays_by_holder(record), strict=True):
        holder["arrays"] = [
            {"name": name, "type": array.dtype.name, "shape": array.shape} for name, array in arrays.items()
        ]
    return {
        "classes": classes.tolist(),
        "label_type": label_type,
        "n_models": record.n_models,
        "model_names": record.model_names,
        "rules": rules,
        "decision": decision,
        "summary": summary,
        "class_shares": None if record.class_shares is None else record.class_shares.tolist(),
        "reading": reading._asdict() | {"models": models},
    }


def read(file: BinaryIO) -> tuple[Record, dict[str, Any]]:
    """The record, whose arrays are still to be checked against their method, and the metadata."""
    file_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    preamble = file.read(PREAMBLE.size)
    if not MAGIC.startswith(preamble[: len(MAGIC)]):
        raise ValueError("It is not a ccce model file.")
    if len(preamble) < PREAMBLE.size:
        raise ValueError(f"It is truncated, at {file_bytes} bytes.")
    _, version, header_bytes, array_bytes, header_checksum, array_checksum = PREAMBLE.unpack(preamble)
    if version < 1:
        raise ValueError("It is damaged: there is no format version 0.")
    if version > VERSION:
        raise ValueError(
            f"Its format version is {version}, but this ccce reads up to {VERSION}: it needs a newer ccce."
        )
    if header_bytes > MAX_HEADER_BYTES or array_bytes > 8 * MAX_VALUES:
        raise ValueError(f"It declares a size of {header_bytes + array_bytes:,} bytes, past the limit.")
    if (declared := PREAMBLE.size + header_bytes + array_bytes) != file_bytes:
        raise ValueError(f"It is truncated or damaged: its size is {file_bytes:,} bytes, not {declared:,}.")
    text = file.read(header_bytes)
    _check_sum(zlib.crc32(text), header_checksum, "header")
    try:
        header = json.loads(text.decode())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Its header is not valid JSON: {error}") from None

    classes = _read_classes(_entry(header, "classes", list), _entry(header, "label_type", str))
    n_models, names = _entry(header, "n_models", int), _entry(header, "model_names", list, type(None))
    if not all(isinstance(name, str) for name in names or ()):
        raise ValueError("Its model names are not strings.")
    check_shape_limits(n_models, len(classes))
    if version == 1:
        _upgrade_version_1(header)

    shares = _entry(header, "class_shares", list, type(None))
    if not all(type(share) is float and 0 <= share <= 1 for share in shares or ()):
        raise ValueError("Its class shares are not numbers from 0 to 1.")
    rules, reading = _entry(header, "rules", list), _entry(header, "reading", dict)
    models = _entry(reading, "models", list)
    holders = [*rules, _entry(header, "decision", dict), _entry(header, "summary", dict), *models]
    arrays = _read_arrays(file, holders, array_bytes, array_checksum)
    decision, summary, *by_model = arrays[len(rules) :]
    return Record(
        classes,
        n_models,
        names and tuple(names),
        tuple(map(_read_rule, rules, arrays)),
        Reading(
            tuple(map(_read_model_input, models, by_model)),
            _entry(reading, "pos_label", int, type(None)),
            _entry(reading, "arrays_are_profiles", bool),
            _entry(reading, "version", int),
            _entry(reading, "multilabel", bool),
        ),
        None if shares is None else np.array(shares),
        decision,
        summary,
    ), _entry(header, "metadata", dict)


def _upgrade_version_1(header: dict[str, Any]) -> None:
    """Adds what version 2 has, with the values that keep the file's answers."""
    rules = _entry(header, "rules", list)
    header["rules"] = [
        rule | {"ties": "first", "without": [index - 1] if index else []} if isinstance(rule, dict) else rule
        for index, rule in enumerate(rules)
    ]
    header |= {"class_shares": None, "decision": {"arrays": []}, "summary": {"arrays": []}}
    model = {"kind": "proba", "lone": False, "lone_class": 1, "classes": None, "arrays": []}
    models = [model] * header["n_models"]
    header["reading"] = Reading((), version=1)._asdict() | {"models": models}


def _read_arrays(file: BinaryIO, holders: list[Any], n_bytes: int, checksum: int) -> list[dict[str, NDArray]]:
    specs = [[_read_spec(spec) for spec in _entry(holder, "arrays", list)] for holder in holders]
    needed = sum(math.prod(shape) * dtype.itemsize for own in specs for _, dtype, shape in own)
    if needed != n_bytes:
        raise ValueError(f"Its array shapes declare {needed:,} bytes, but it holds {n_bytes:,}.")
    arrays: list[dict[str, NDArray]] = [{} for _ in specs]
    found = 0
    for own, own_specs in zip(arrays, specs, strict=True):
        for name, dtype, shape in own_specs:
            stored = np.zeros(shape, dtype)  # read in place, since one array may be most of the model
            file.readinto(stored.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
            found = zlib.crc32(stored.reshape(-1).data, found)
            own[name] = stored.astype(dtype.name, copy=False)  # in this machine's byte order
    _check_sum(found, checksum, "arrays")
    return arrays


def _check_sum(found: int, checksum: int, part: str) -> None:
    if found != checksum:
        raise ValueError(f"It is damaged: the checksum of its {part} does not match.")


def _read_rule(entry: Any, arrays: dict[str, NDArray]) -> Rule:
    method, link, similarity, ties = (
        _entry(entry, key, str) for key in ("method", "link", "similarity", "ties")
    )
    without = _entry(entry, "without", list)
    if not all(type(model) is int for model in without):
        raise ValueError("A rule needs whole numbers for the models that it was fitted without.")
    return Rule(method, link, arrays, similarity, ties, tuple(without))


def _read_model_input(entry: Any, arrays: dict[str, NDArray]) -> ModelInput:
    classes = _entry(entry, "classes", list, type(None))
    if not all(type(place) is int for place in classes or ()) or (
        arrays and arrays.keys() != {*ScoreMap._fields}
    ):
        raise ValueError(
            f"A model needs whole numbers as classes, and the arrays {ScoreMap._fields} or none."
        )
    return ModelInput(
        _entry(entry, "kind", str),
        _entry(entry, "lone", bool),
        _entry(entry, "lone_class", int),
        None if classes is None else tuple(classes),
        ScoreMap(**arrays) if arrays else None,
    )


def _entry(holder: Any, key: str, *types: type) -> Any:
    if not isinstance(holder, dict) or key not in holder or type(holder[key]) not in types:
        raise ValueError(f"Its header lacks a valid {key!r}.")
    return holder[key]


def _read_spec(spec: Any) -> tuple[str, np.dtype, tuple[int, ...]]:
    name, kind, shape = _entry(spec, "name", str), _entry(spec, "type", str), _entry(spec, "shape", list)
    if kind not in ARRAY_TYPES:
        raise ValueError(f"Array {name!r} has the unknown type {kind!r}.")
    if len(shape) > 3 or not all(type(size) is int and 0 <= size <= MAX_VALUES for size in shape):
        raise ValueError(f"Array {name!r} has a shape that is invalid or past the size limit.")
    return name, np.dtype(ARRAY_TYPES[kind]), tuple(shape)


def _read_classes(labels: list[Any], label_type: str) -> NDArray:
    if label_type not in LABEL_TYPES or not all(
        isinstance(label, LABEL_TYPES[label_type]) for label in labels
    ):
        raise ValueError(
            f"A file holds labels that are strings, numbers or booleans, not these {label_type}s."
        )
    # NumPy pads every string to the longest.
    longest = max(map(len, labels), default=0) if label_type == "str" else 1
    if len(labels) > MAX_CLASSES or len(labels) * longest > MAX_HEADER_BYTES:
        raise ValueError("The classes are too many or too long for the limit.")
    try:
        with np.errstate(over="raise"):
            return np.array(labels, dtype=label_type)
    except (OverflowError, FloatingPointError):
        raise ValueError(f"A class label does not fit its type, {label_type}.") from None
