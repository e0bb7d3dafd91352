"""One set of outputs, presented in any container, order and label type."""

import numpy as np
import pandas as pd
import polars as pl
from combine.examples import profiles
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ccce

LABELS = [
    [0, 1, 2],
    [1, 2, 3],
    [-1, 0, 1],
    [2, 10, 100],
    [0.0, 1.0, 2.0],
    ["0", "1", "2"],
    ["10", "2", "3"],
    ["ant", "bee", "fox"],
    [False, True],
]
SPELLINGS = {
    "labels": lambda labels: labels,
    "text": lambda labels: list(map(str, labels)),
    "prefixed": lambda labels: [f"prob_{label}" for label in labels],
    "positions": lambda labels: list(range(len(labels))),
}
# Each takes a matrix and its columns' headers. Those without headers need the columns in class order.
LABELLED = {
    "pandas": lambda values, headers: pd.DataFrame(values, columns=headers),
    "nullable": lambda values, headers: pd.DataFrame(values, columns=headers).astype("Float64"),
    "polars": lambda values, headers: pl.DataFrame(values, schema=list(map(str, headers)), orient="row"),
    "records": lambda values, headers: [dict(zip(headers, row, strict=True)) for row in values.tolist()],
}
UNLABELLED = {
    "array": np.asarray,
    "lists": np.ndarray.tolist,
    "numbered": pd.DataFrame,
    "cells": lambda values: pd.Series(list(values)),
}
LONE = {
    "lone array": lambda values, name: values,
    "series": lambda values, name: pd.Series(values, name=name),
    "polars series": lambda values, name: pl.Series(str(name), values),
    "lone column": lambda values, name: pd.DataFrame({name: values}),
}
LABEL_CONTAINERS = [np.array, list, pd.Series, pd.Categorical, pl.Series]


def present(draw, values, labels, containers, lone_class):
    labelled, unlabelled = containers
    form = draw(st.sampled_from([*labelled, *unlabelled, *(LONE if len(labels) == 2 else ())]))
    if form in unlabelled:
        return unlabelled[form](values)
    if form in LONE:
        return LONE[form](values[:, lone_class], draw(st.sampled_from([labels[lone_class], "score"])))
    order = list(draw(st.permutations(range(len(labels)))))
    headers = SPELLINGS[draw(st.sampled_from(list(SPELLINGS)))](labels)
    return labelled[form](values[:, order], [headers[place] for place in order])


def check_one_presentation(draw, labelled=LABELLED, unlabelled=UNLABELLED):
    """Fits on one presentation and scores another. Returns whether they were taken."""
    labels = draw(st.sampled_from(LABELS))
    labels = labels[: draw(st.integers(2, len(labels)))]
    P, codes = profiles(60, 3, len(labels))
    expected = ccce.LogPool().fit(P, codes).predict_proba(P)
    lone_class = draw(st.sampled_from([0, 1])) if len(labels) == 2 else 1

    def outputs():
        order = draw(st.permutations(range(3)))
        return {
            "abc"[model]: present(draw, P[:, model], labels, (labelled, unlabelled), lone_class)
            for model in order
        }

    y = draw(st.sampled_from(LABEL_CONTAINERS))([labels[code] for code in codes])
    # Only the user can know what an unnamed lone value is about, so it is stated where it is not the default.
    combiner, fitted_on, scored = (
        ccce.LogPool(pos_label=None if lone_class else labels[0]),
        outputs(),
        outputs(),
    )
    try:
        answer = combiner.fit(fitted_on, y).predict_proba(scored)
    except ValueError:
        return False
    assert combiner.classes_.tolist() == labels
    assert_allclose(answer, expected, atol=1e-6)
    return True
