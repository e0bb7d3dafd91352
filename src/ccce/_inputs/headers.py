"""Which class a header stands for, and which classes the outputs add to those of `y`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce._inputs.labels import check_same_label_type, some_labels, to_classes
from ccce._inputs.recognition import ModelOutput

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Probabilities that were written with two decimals still sum to 1 within this.
ROUNDED_SUM = 0.03


def _value(label: Any) -> Any:
    """The number or truth value that a text spells, or else the label itself. Files hold headers as text."""
    if not isinstance(label, str):
        return label
    for parse in (int, float):
        try:
            return parse(label)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(label.lower(), label)


def _shared_length(texts: Sequence[str]) -> int:
    """Of the prefix that they all have."""
    return len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))))


class ClassFinder:
    """Finds classes by their labels, or by their values where those tell them apart."""

    def __init__(self, classes: NDArray) -> None:
        self.labels = classes.tolist()
        self._by_label = {label: place for place, label in enumerate(self.labels)}
        self._by_value: dict[Any, int] | None = None

    def find(self, header: Any) -> int | None:
        if (place := self._by_label.get(header)) is not None:
            return place
        if self._by_value is None:
            by_value = {_value(label): place for place, label in enumerate(self.labels)}
            self._by_value = by_value if len(by_value) == len(self.labels) else {}
        return self._by_value.get(_value(header), self._by_label.get(str(header)))

    def match(self, headers: Sequence[Any]) -> list[int] | None:
        """Each column's class, or None.

        Positions and affixes count only if they give every class a column.
        """
        if None not in (places := [self.find(header) for header in headers]):
            return places  # type: ignore[return-value]
        if len(headers) != len(self.labels):
            return None
        everyone = set(range(len(headers)))
        if set(values := list(map(_value, headers))) == everyone:
            return list(map(int, values))
        if all(isinstance(header, str) for header in headers):
            n_prefix, n_suffix = (
                _shared_length(headers),
                _shared_length([text[::-1] for text in headers]),
            )
            for start in range(n_prefix + 1):
                for cut in range(n_suffix + 1):
                    if self.find(headers[0][start : len(headers[0]) - cut]) is not None:
                        places = [self.find(header[start : len(header) - cut]) for header in headers]
                        if set(places) == everyone:
                            return places  # type: ignore[return-value]
        return None

    def columns(self, headers: Sequence[Any], what: str) -> NDArray[np.intp]:
        places = self.match(headers)
        if places is None:
            raise ValueError(
                f"The output of {what} has labels that are not among the classes {some_labels(self.labels)}: "
                f"{some_labels(self.unknown(headers))}. Rename or drop those columns or, if they are classes "
                "that y lacks, list every class in classes=."
            )
        if len(set(places)) < len(places):
            raise ValueError(f"The output of {what} has two columns with the same label.")
        counts_columns = all(type(header) is int for header in headers) and isinstance(self.labels[0], str)
        if counts_columns and places != list(headers) and set(headers) == set(range(len(self.labels))):
            raise ValueError(
                f"The columns of {what} are numbered from 0, and the labels are those numbers as text, which "
                "sort in another order. So they are ambiguous: name the columns as y does, or pass an "
                "array."
            )
        return np.array(places, np.intp)

    def unknown(self, headers: Sequence[Any]) -> list[Any]:
        return [header for header in headers if self.find(header) is None]


def lone_class(output: ModelOutput, name: str | None, finder: ClassFinder, version: int) -> int | None:
    """The class that the header of a lone column names, if it does."""
    if output.headers is None:
        return None
    (header,) = output.headers
    if version == 1:
        texts = list(map(str, finder.labels))
        return texts.index(str(header)) if output.origin != "series" and str(header) in texts else None
    # pandas calls a column 0 if nobody has named it.
    if output.origin != "keys" and str(header) in ("0", name):
        return None
    return finder.find(header)


def classes_for_fit(
    outputs: Sequence[ModelOutput | None], kinds: Sequence[str], y_labels: NDArray
) -> NDArray:
    """The labels of `y`, and any others that every model names and needs for its rows to sum to 1.

    Any other unknown header is a misspelt class or no class at all, and placing its column will say so.
    """
    finder = ClassFinder(y_labels)
    every = [output for output in outputs if output is not None]
    if set(kinds) != {"proba"} or any(output.headers is None or output.values.ndim != 2 for output in every):
        return y_labels
    headers = [output.headers or [] for output in every]
    if any(finder.match(own) is not None for own in headers):
        return y_labels
    added = finder.unknown(headers[0])
    named = {finder.find(header) for own in headers for header in own}
    if (
        any(set(map(_value, finder.unknown(own))) != set(map(_value, added)) for own in headers)
        or not named >= set(range(len(y_labels)))
        # Columns counted from 0 beside labels that do not start there are positions.
        or (0 in map(_value, added) and set(map(_value, headers[0])) == set(range(len(headers[0]))))
        or any((abs(output.values.sum(axis=1) - 1) > ROUNDED_SUM).any() for output in every)
    ):
        return y_labels
    if not isinstance(finder.labels[0], str):
        added = list(map(_value, added))
    if any(isinstance(label, str) != isinstance(finder.labels[0], str) for label in added):
        return y_labels
    return np.sort(to_classes(finder.labels + added))


def classes_without_y(labels_by_model: Mapping[str, Sequence[Any]], only_text: set[str]) -> NDArray | None:
    """All that the outputs name, or None if they name none."""
    known: list[Any] = []
    for what in sorted(labels_by_model, key=only_text.__contains__):
        labels = labels_by_model[what]
        if known:
            finder = ClassFinder(np.array(known, dtype=object))
            labels = (
                []
                if finder.match(labels) is not None and len(labels) == len(known)
                else finder.unknown(labels)
            )
        check_same_label_type({what: labels, "the other labels": known})
        known += dict.fromkeys(labels)
    if not known:
        return None
    if sorts_otherwise_as_numbers(known):
        raise ValueError(
            "The class labels are numbers written as text, so their order is ambiguous. Pass classes=, as "
            "numbers or as strings, whichever y holds."
        )
    return np.sort(to_classes(known))


def sorts_otherwise_as_numbers(labels: list[Any]) -> bool:
    """Files and Polars turn numeric headers into text, which sorts "10" before "2", and "p10" before "p2"."""
    if not all(isinstance(label, str) for label in labels):
        return False
    stem = labels[0][: _shared_length(labels)].rstrip("0123456789.-")
    numbers = [_value(label.removeprefix(stem)) for label in sorted(labels)]
    return not any(isinstance(number, str) for number in numbers) and numbers != sorted(numbers)
