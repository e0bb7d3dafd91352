"""The model file: a fixed preamble, a JSON header and raw arrays. docs/model-file.md specifies it."""

from __future__ import annotations

import json
import math
import os
import stat
import struct
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from ccce.serving._record import MAX_CLASSES, MAX_VALUES, Record, Rule

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAGIC = b"\x89CCCE\r\n\x1a"
VERSION = 1  # what `write` gives; `read` takes every version from 1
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
        for rule in record.rules
        for array in rule.arrays.values()
    ]
    header = json.dumps(_describe(record) | {"metadata": json.loads(metadata_to_json(metadata))}).encode()
    if len(header) > MAX_HEADER_BYTES:
        raise ValueError(f"The labels, names and metadata take over {MAX_HEADER_BYTES:,} bytes, the limit.")
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    preamble = PREAMBLE.pack(MAGIC, VERSION, len(header), sum(map(len, arrays)), zlib.crc32(header), checksum)
    _replace_atomically(os.path.realpath(path), [preamble, header, *arrays])


def _describe(record: Record) -> dict[str, Any]:
    classes = record.classes
    label_type = "str" if classes.dtype.kind == "U" else classes.dtype.name
    _read_classes(classes.tolist(), label_type)  # a file that could not be read back is never written
    return {
        "classes": classes.tolist(),
        "label_type": label_type,
        "n_models": record.n_models,
        "model_names": record.model_names,
        "rules": [
            {
                "method": rule.method,
                "link": rule.link,
                "similarity": rule.similarity,
                "arrays": [
                    {"name": name, "type": array.dtype.name, "shape": array.shape}
                    for name, array in rule.arrays.items()
                ],
            }
            for rule in record.rules
        ],
    }


def _replace_atomically(path: str, parts: list[Any]) -> None:
    temporary = os.path.join(os.path.dirname(path), f".ccce-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):  # a replaced file keeps its permissions
                os.chmod(temporary, stat.S_IMODE(os.stat(path).st_mode))
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(temporary)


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
    text = _read_checked(file, header_bytes, header_checksum, "header")
    try:
        header = json.loads(text.decode())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Its header is not valid JSON: {error}") from None

    rules = _entry(header, "rules", list)
    specs = [[_read_spec(spec) for spec in _entry(rule, "arrays", list)] for rule in rules]
    needed = sum(math.prod(shape) * dtype.itemsize for arrays in specs for _, dtype, shape in arrays)
    if needed != array_bytes:
        raise ValueError(f"Its array shapes declare {needed:,} bytes, but it holds {array_bytes:,}.")
    classes = _read_classes(_entry(header, "classes", list), _entry(header, "label_type", str))
    names = _entry(header, "model_names", list, type(None))
    if not all(isinstance(name, str) for name in names or ()):
        raise ValueError("Its model names are not strings.")

    data, offset, read_rules = _read_checked(file, array_bytes, array_checksum, "arrays"), 0, []
    for rule, rule_specs in zip(rules, specs, strict=True):
        arrays = {}
        for name, dtype, shape in rule_specs:
            stored = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
            arrays[name] = stored.astype(dtype.name)  # aligned and in this machine's byte order
            offset += stored.nbytes
        method, link, similarity = (_entry(rule, key, str) for key in ("method", "link", "similarity"))
        read_rules.append(Rule(method, link, arrays, similarity))
    record = Record(classes, _entry(header, "n_models", int), names and tuple(names), tuple(read_rules))
    return record, _entry(header, "metadata", dict)


def _read_checked(file: BinaryIO, n_bytes: int, checksum: int, part: str) -> bytes:
    data = file.read(n_bytes)
    if len(data) != n_bytes or zlib.crc32(data) != checksum:
        raise ValueError(f"It is damaged: the checksum of its {part} does not match.")
    return data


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
