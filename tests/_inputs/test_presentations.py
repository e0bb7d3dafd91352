"""However outputs are presented, the answer is the same, or there is an error."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from _inputs.presentations import UNLABELLED, check_one_presentation
from combine.examples import profiles
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ccce

P, Y = profiles()
EXPECTED = ccce.LogPool().fit(P, Y).predict_proba(P)


def test_any_container_order_and_label_type():
    taken, lazy = [], {"dask": lambda values: da.from_array(values, chunks=(25, 2))}

    @settings(max_examples=300)
    @given(st.data())
    def check(data):
        taken.append(check_one_presentation(data.draw, unlabelled=UNLABELLED | lazy))

    check()
    assert np.mean(taken) > 0.9  # headers that are text for one model and numbers for another are refused


def test_records_as_onnx_runtime_gives_them():
    outputs = {
        name: [dict(zip([2, 0, 1], row[[2, 0, 1]], strict=True)) for row in P[:, model]]
        for model, name in enumerate("abcd")
    }
    scorer = ccce.LogPool(missing="fallback").fit(outputs, Y).scorer()
    assert_array_equal(scorer.predict_proba(outputs), EXPECTED)
    assert_array_equal(
        scorer.predict_proba_one({name: rows[:1] for name, rows in outputs.items()}), EXPECTED[0]
    )
    assert_array_equal(scorer.predict_proba_one([rows[0] for rows in outputs.values()]), EXPECTED[0])
    outputs["b"][3] = None
    assert_array_equal(scorer.predict_proba(outputs)[3], scorer.predict_proba(outputs | {"b": None})[3])
    del outputs["c"][7][1]
    with pytest.raises(ValueError, match=r"'c'.*row 7"):
        scorer.predict(outputs)


def test_lazy_outputs_of_unknown_and_unlike_chunks():
    def filtered(values, chunk):
        lazy = da.from_array(np.concatenate([values, values]), chunks=(chunk, *values.shape[1:]))
        return lazy[da.arange(2 * len(values), chunks=chunk) < len(values)]

    outputs = {"a": filtered(P[:, 0], 50), "b": filtered(P[:, 1], 70), "c": P[:, 2]}
    outputs["d"] = da.from_array(pd.DataFrame(P[:, 3]).astype("Float64").to_numpy(), chunks=(40, 3))
    assert_allclose(ccce.LogPool().fit(outputs, filtered(Y, 30)).predict_proba(outputs).compute(), EXPECTED)
    assert_array_equal(ccce.stack_outputs(outputs).compute(), P)
    with pytest.raises(ValueError, match="numbers of rows"):
        ccce.LogPool().fit(outputs | {"b": filtered(P[1:, 1], 70)}, Y)


@pytest.mark.parametrize("columns", [["a", "b", "c", "d"], ["d", "a", "c", "b"]])
def test_rows_as_named_tuples_are_matched_by_name(columns):
    binary, y = profiles(n_classes=2)
    table = pd.DataFrame(binary[:, :, 1], columns=list("abcd"))
    scorer = ccce.LogPool().fit(table, y).scorer()
    rows = table[columns].itertuples(index=False)
    assert_array_equal(list(map(scorer.predict_proba_one, rows)), scorer.predict_proba(table))
    with pytest.raises(ValueError, match=r"Unknown models \['Index'\]"):
        scorer.predict_proba_one(next(table[columns[:3]].itertuples()))
