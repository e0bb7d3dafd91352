"""The members' answers as decision profiles, and the reading that takes their raw outputs there."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.raw_profiles import known_classes, stack
from ccce._inputs.reading import ModelInput, Reading
from ccce._inputs.values import to_probabilities
from ccce._utils.threads import Workers
from ccce.combine._score_maps import fit_score_maps, mark_unknown
from ccce.combine._statistics import LabelledProfiles
from ccce.ensemble._members import Member, PlacedOutput
from ccce.ensemble._out_of_fold import HeldOut


def raw_profiles(outputs: Sequence[PlacedOutput], classes: NDArray) -> tuple[NDArray, NDArray | None]:
    """With the classes that each member knows, unless that is all."""
    columns, blocks = zip(*outputs, strict=True)
    return stack(columns, classes, *blocks), known_classes(columns, len(classes))


def to_profiles(outputs: Sequence[PlacedOutput], classes: NDArray, reading: Reading) -> NDArray:
    raw, knows = raw_profiles(outputs, classes)
    return to_probabilities(reading, knows, raw)


def mean_profiles(
    held_out: HeldOut, classes: NDArray, reading: Reading, *, votes: bool
) -> NDArray[np.float64]:
    """Each row's mean profile over the folds that tested it, or NaN if none did."""
    n_rows = len(held_out.labels)
    profiles, times = np.zeros((n_rows, len(reading.models), len(classes))), np.zeros(n_rows)
    for answers, test in zip(held_out.answers, held_out.tests, strict=True):
        outputs = [answer.vote if votes and answer.vote else answer.output for answer in answers]
        profiles[test] += to_profiles(outputs, classes, reading)
        times[test] += 1
    if (times != 1).any():
        profiles /= np.where(times, times, np.nan)[:, None, None]
    return profiles


def learn_reading(
    members: list[Member], held_out: HeldOut, weights: NDArray | None, classes: NDArray, pos_label: int | None
) -> Reading:
    by_fold = [[answer.output for answer in answers] for answers in held_out.answers]
    models = []
    for index, member in enumerate(members):
        lone = member.kind == "label" or any(outputs[index].columns.lone for outputs in by_fold)
        side = 1 if pos_label is None or member.kind == "score" else pos_label
        models.append(ModelInput(member.kind, lone, side, member.columns.known(len(classes))))
    reading = Reading(
        tuple(models), pos_label, arrays_are_profiles=True, multilabel=held_out.labels.ndim == 2
    )
    if not reading.has_kind("score"):
        return reading
    raw = np.concatenate([mark_unknown(reading, *raw_profiles(outputs, classes)) for outputs in by_fold])
    tested = np.concatenate(held_out.tests)
    codes, weights = (
        held_out.codes(classes)[tested],
        np.ones(len(tested)) if weights is None else weights[tested],
    )
    return fit_score_maps(reading, LabelledProfiles(raw, codes, weights), Workers(1))


def reading_of_votes(reading: Reading, members: list[Member]) -> Reading:
    """For a combiner that counts what the members predict."""
    models = (
        ModelInput("label", lone=True) if member.predicts else model
        for member, model in zip(members, reading.models, strict=True)
    )
    return reading._replace(models=tuple(models))
