"""How a fitted combiner reads each model's output.

It is saved, so that a service passes what its models gave.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ccce import _kernels
from ccce._inputs.recognition import by_model

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ccce._kernels.serving.conversion import Converter

KINDS = ("proba", "logit", "score", "label")
MAX_KNOTS = 17  # the ends of the kernel's segments


class ScoreMap(NamedTuple):
    """A class's logit is its bias plus a line that rises from 0 between the knots, and is level beyond them.

    A lone score goes to the second class alone.
    """

    knots: NDArray[np.float64]
    rises: NDArray[np.float64]  # from each knot to the next; all negative where high scores speak against
    bias: NDArray[np.float64]


class ModelInput(NamedTuple):
    kind: str = "proba"
    lone: bool = False  # it gave one value a row
    lone_class: int = 1  # the class that a lone value without a header speaks of
    classes: tuple[int, ...] | None = None  # those that it has a column for, unless that is all of them
    score_map: ScoreMap | None = None


class Reading(NamedTuple):
    models: tuple[ModelInput, ...]
    pos_label: int | None = None  # its class, where the user gave one
    arrays_are_profiles: bool = False  # a bare array holds probabilities, as an ensemble's `transform` gives
    # The format version whose rules for headers apply. A model may have learned to undo what version 1
    # misread.
    version: int = 2
    multilabel: bool = False  # each value speaks of one label, of which a row may have any

    @classmethod
    def of_probabilities(cls, n_models: int, version: int = 2) -> Reading:
        return cls((ModelInput(),) * n_models, version=version)

    def has_kind(self, *kinds: str) -> bool:
        return any(model.kind in kinds for model in self.models)

    @property
    def needs_conversion(self) -> bool:
        return self.has_kind("logit", "score")

    @property
    def arrays(self) -> str:
        """What a bare array of models × classes holds: "profiles", "raw", or "nothing" that it could."""
        if self.arrays_are_profiles:
            return "profiles"
        return "nothing" if any(model.kind == "score" and model.lone for model in self.models) else "raw"


def read_kinds(
    kind: Any, names: tuple[str, ...] | None, n_models: int, allowed: tuple[str, ...] = KINDS
) -> list[str]:
    """Each model's kind, from one for all, a list in their order, or a mapping from some of their names."""
    kinds = [kind] * n_models if isinstance(kind, str) else by_model(kind, names, "kind", default="proba")
    if np.ndim(kinds) != 1 or len(kinds) != n_models or not all(kind in allowed for kind in kinds):
        raise ValueError(f"kind must be one of {allowed}, or one of them for each model, got {kind!r}.")
    return list(map(str, kinds))


def build_converter(reading: Reading, n_classes: int) -> Converter:
    conversion = _kernels.compiled("conversion", "f64", _kernels.variant)
    models = [
        (kind, lone, lone_class, score_map and _lay_out(score_map, conversion.n_segments))
        for kind, lone, lone_class, _, score_map in reading.models
    ]
    return conversion.Converter(models, n_classes, reading.multilabel)


def _lay_out(score_map: ScoreMap, n_segments: int) -> dict[str, NDArray]:
    knots, rises, bias = score_map
    levels = np.append(0, np.cumsum(rises))
    segments = np.tile([[0], [np.inf], [1], [levels[-1]], [0]], n_segments)  # spare ones are level
    segments[:, : len(rises)] = knots[:-1], knots[1:], 1 / np.diff(knots), levels[:-1], rises
    return {"segments": segments, "bias": np.array(bias)}
