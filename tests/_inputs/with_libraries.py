"""Other libraries' real containers. `make test-libraries` runs this, and PyTorch and JAX where installed."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from _inputs.presentations import LABELLED, UNLABELLED, check_one_presentation
from combine.examples import profiles
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ccce

P, Y = profiles(coarse=True)  # quarters, which every short float holds exactly
NAMES, ANIMALS = list("abcd"), np.array(["ant", "bee", "fox"])
EXPECTED = ccce.LogPool().fit(P, Y).predict_proba(P)
X = P.reshape(len(P), -1)


def each(convert):
    return {name: convert(P[:, model]) for model, name in enumerate(NAMES)}


def check(outputs, y=Y):
    assert_allclose(ccce.LogPool().fit(outputs, y).predict_proba(outputs), EXPECTED, atol=1e-9)


def check_clusters(rows, dtype=np.float64):
    expected = ccce.KMeans(4, random_state=0).fit(X.astype(dtype))
    model = ccce.KMeans(4, random_state=0).fit(rows)
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.predict(rows), expected.labels_)
    assert_array_equal(ccce.Maximin().indices(rows, 4, 0), ccce.Maximin().indices(X, 4, 0))


def test_any_container_order_and_label_type():
    labelled = {
        "pandas": LABELLED["pandas"],
        "arrow": lambda values, headers: pa.table(list(values.T), list(map(str, headers))),
        "xarray": lambda values, headers: xr.DataArray(values, {"label": headers}, ("row", "label")),
        "dask frame": lambda values, headers: dd.from_pandas(pd.DataFrame(values, columns=headers), 2),
    }
    unlabelled = {
        "array": UNLABELLED["array"],
        "bare xarray": xr.DataArray,
        "arrow lists": lambda values: pa.array(values.tolist()),
    }
    taken = []

    @settings(max_examples=120)
    @given(st.data())
    def check_presentation(data):
        taken.append(check_one_presentation(data.draw, labelled, unlabelled))

    check_presentation()
    assert np.mean(taken) > 0.9


def test_arrow():
    check(
        each(lambda values: pa.table(list(values.T[::-1]), list(ANIMALS[::-1]))),
        pa.chunked_array([ANIMALS[Y]]),
    )
    check(
        each(lambda values: pa.record_batch(list(values.T), list(ANIMALS))),
        pa.array(ANIMALS[Y]).dictionary_encode(),
    )
    check_clusters(pa.table(list(X.T), [f"x{index}" for index in range(12)]))
    table = pa.table({"net": [0.0, None, 2.0], "judge": ["no", "yes", None]})
    stacked = ccce.stack_outputs(table, kind=["logit", "label"])
    assert_allclose(stacked[:, :, 1], [[0.5, 0], [np.nan, 1], [1 / (1 + np.exp(-2)), np.nan]])
    combiner = ccce.FixedRule(kind={"net": "logit", "judge": "label"}, missing="fallback").fit(
        table, ["no", "yes", "yes"]
    )
    assert_allclose(combiner.predict_proba(table.select([1, 0])), np.nanmean(stacked, axis=1))


def test_xarray():
    labelled = xr.DataArray(P, {"model": NAMES, "label": ANIMALS}, ("row", "model", "label"))
    shuffled = labelled.isel(model=[2, 0, 3, 1], label=[1, 2, 0])
    for outputs in xr.DataArray(P), labelled, shuffled, shuffled.chunk(row=50), shuffled.to_dataset("model"):
        check(outputs, xr.DataArray(ANIMALS[Y]))
    scorer = ccce.LogPool().fit(labelled, ANIMALS[Y]).scorer()
    assert_array_equal(scorer.predict_proba(shuffled), EXPECTED)
    assert_array_equal(scorer.predict_proba_one(shuffled[4]), EXPECTED[4])
    assert_array_equal(ccce.LogPool().fit(P, ANIMALS[Y]).predict_proba(labelled), EXPECTED)
    check_clusters(xr.DataArray(X))


def test_one_class_selected_from_an_xarray_is_named_by_it():
    binary, y = profiles(n_classes=2)
    output = xr.DataArray(binary[:, 0], {"label": ["fraud", "legit"]}, ("row", "label")).sel(label="fraud")
    assert_allclose(
        ccce.FixedRule().fit({"a": output}, np.array(["fraud", "legit"])[y]).predict_proba({"a": output}),
        binary[:, 0],
    )


@pytest.mark.parametrize("dtype", ["float64", "Float64"])
def test_dask_frames(dtype):
    frames = each(
        lambda values: dd.from_pandas(
            pd.DataFrame(values, columns=ANIMALS).astype(dtype)[["fox", "ant", "bee"]], 3
        )
    )
    check(frames, dd.from_pandas(pd.Series(ANIMALS[Y]), 2))
    check({name: frame[list(ANIMALS)].to_dask_array() for name, frame in frames.items()})

    table = pd.DataFrame({"net": pd.array([0.1, None, 0.8, 0.6], dtype), "judge": ["no", "yes", None, "yes"]})
    combiner = ccce.FixedRule(kind={"judge": "label"}, missing="fallback")
    lazy = dd.from_pandas(table, 2)
    for outputs in lazy, {name: lazy[name] for name in table}:
        answer = combiner.fit(outputs, ["no", "yes", "yes", "yes"]).predict_proba(outputs)
        assert isinstance(answer, da.Array)
        assert_allclose(answer.compute()[:, 1], [0.05, 1, 0.8, 0.8])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch(dtype):
    torch = pytest.importorskip("torch")

    def tensor(values):
        return torch.tensor(values, dtype=getattr(torch, dtype), requires_grad=True)

    for outputs in tensor(P), each(tensor), each(lambda values: list(tensor(values))):
        check(outputs, torch.tensor(Y))
    assert_array_equal(ccce.stack_outputs(list(each(tensor).values())), P)
    assert_allclose(ccce.LogPool().fit(P, Y).scorer().predict_proba_one(list(tensor(P[0]))), EXPECTED[0])
    assert_array_equal(ccce.stack_outputs([list(tensor(P[:, 0, 1]))])[:, 0, 1], P[:, 0, 1])
    check_clusters(tensor(X), np.float32)


def test_jax_bfloat16():
    jnp = pytest.importorskip("jax.numpy")
    for convert in (
        lambda values: jnp.asarray(values, jnp.bfloat16),
        lambda values: values.astype(jnp.bfloat16),
    ):
        check(convert(P))
        check(each(convert))
        check(each(lambda values, convert=convert: list(convert(values))))
        assert_allclose(ccce.LogPool().fit(P, Y).scorer().predict_proba_one(convert(P[0])), EXPECTED[0])
        check_clusters(convert(X), np.float32)
