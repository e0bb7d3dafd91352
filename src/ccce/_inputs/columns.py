"""Finds the class of each column of one model's output."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ccce._inputs.headers import ClassFinder, lone_class
from ccce._inputs.labels import some_labels
from ccce._inputs.raw_profiles import Columns
from ccce._inputs.reading import ModelInput, Reading
from ccce._inputs.recognition import ModelOutput, describe_model

if TYPE_CHECKING:
    from numpy.typing import NDArray


class ColumnFinder:
    """`classes` are in the order that the user gave, and the places that it finds are in sorted order."""

    def __init__(
        self, classes: NDArray, names: tuple[str, ...] | None, reading: Reading, fitting: bool
    ) -> None:
        self.classes = classes.copy()
        self.classes.sort()
        self._names, self._reading, self._fitting = names, reading, fitting
        self._finder = ClassFinder(self.classes)
        self._labels = self._finder.labels
        self._in_order = self._labels == classes.tolist()

    def find(self, index: int, output: ModelOutput) -> Columns:
        what, model = describe_model(index, self._names), self._reading.models[index]
        if output.values.ndim == 2:
            columns = self._by_class(output, what, model)
        elif model.kind == "label":
            columns = Columns(what, "label", lone=True)
        elif len(self._labels) == 2:
            columns = self._lone(output, what, model, self._names[index] if self._names else None)
        elif output.origin != "series" and output.headers and not self._finder.unknown(output.headers):
            columns = Columns(
                what, model.kind, self._finder.columns(output.headers, what)
            )  # it knows one class
        else:
            raise ValueError(
                f"The output of {what} has one value a row, which fits only two classes, not "
                f"{len(self._labels)}. For hard labels, pass kind='label' to the combiner or to "
                "stack_outputs."
            )
        if not self._fitting:
            self.check_as_fitted(columns, model)
        return columns

    def check_sorted(self, what: str) -> None:
        if not self._in_order:
            raise ValueError(
                f"classes is not sorted, so the order of the unlabelled columns of {what} is ambiguous. "
                "Put both in sorted label order, or pass frames whose columns are the labels."
            )

    def check_as_fitted(self, columns: Columns, model: ModelInput) -> None:
        if model.kind == "score" and columns.lone != model.lone:
            forms = ("a column for each class", "one score a row")
            raise ValueError(
                f"The output of {columns.what} has {forms[columns.lone]}, but the fit had "
                f"{forms[model.lone]}. Pass its scores as the fit got them."
            )
        known = columns.known(len(self._labels))
        if known is not None and self._reading.version > 1:
            lost = [
                self._labels[place]
                for place in model.classes or range(len(self._labels))
                if place not in known
            ]
            if lost:
                raise ValueError(
                    f"The output of {columns.what} lacks the classes {some_labels(lost)}, which it had in "
                    "the fit. Give it those columns, or fit again without them."
                )

    def _by_class(self, output: ModelOutput, what: str, model: ModelInput) -> Columns:
        n_columns, n_classes = output.values.shape[1], len(self._labels)
        if output.headers is not None:
            places = None if output.headers == self._labels else self._finder.columns(output.headers, what)
            return Columns(what, model.kind, places, lone_class=model.lone_class)
        self.check_sorted(what)
        if model.classes is not None and n_columns == len(model.classes):  # those that it had in the fit
            return Columns(what, model.kind, np.array(model.classes))
        if n_columns != n_classes:
            raise ValueError(
                f"The output of {what} has {n_columns} class columns, but {n_classes} are needed. "
                "Pass frames whose columns are the labels, or name every class with classes=."
            )
        return Columns(what, model.kind, lone_class=model.lone_class)

    def _lone(self, output: ModelOutput, what: str, model: ModelInput, name: str | None) -> Columns:
        if model.kind == "score":  # its direction is learned, so its header is no matter
            return Columns(what, "score", lone=True)
        named = self._named_class(output, what, name)
        if named is None and self._reading.pos_label is None:
            self.check_sorted(what)
        side = model.lone_class if named is None else named
        # Whole numbers are safe where reading them as labels would give the same profile.
        contradicts_labels = self._labels[side] == 0 or self._labels[1 - side] == 1
        if model.kind == "proba" and output.values.dtype.kind != "f" and contradicts_labels:
            raise whole_numbers_error(what)
        return Columns(what, model.kind, lone=True, lone_class=side, unnamed=named is None)

    def _named_class(self, output: ModelOutput, what: str, name: str | None) -> int | None:
        named, pos_label = (
            lone_class(output, name, self._finder, self._reading.version),
            self._reading.pos_label,
        )
        if named == 0 and output.origin == "series" and str(output.headers) == "[1]":
            # `pd.DataFrame(probabilities)[1]` is the second class, but `frame[1]` of labelled columns the
            # first.
            if self._fitting and pos_label is None:
                raise ValueError(
                    f"The output of {what} is named 1, which is both the first label and the second column's "
                    "number. Pass pos_label= to say which class it is about."
                )
            return None
        if named is not None and pos_label not in (None, named):
            raise ValueError(
                f"The output of {what} is named after the class {self._labels[named]!r}, but pos_label is "
                f"{self._labels[1 - named]!r}. Correct one of them, or pass both classes' columns."
            )
        return named


def whole_numbers_error(what: str) -> ValueError:
    return ValueError(
        f"Cannot tell whether the whole numbers of {what} are hard labels or probabilities. For labels, pass "
        "kind='label' to the combiner or to stack_outputs; or convert probabilities to float."
    )
