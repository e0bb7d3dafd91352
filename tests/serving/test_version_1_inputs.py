"""Version-1 files keep their answers on the inputs that later fits read differently.

A model saved then may have learned to undo a misreading, so correcting it would turn its answers round.
"""

import json
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from combine.examples import make, profiles
from numpy.testing import assert_allclose

import ccce


@pytest.fixture(params=[False, True], ids=["as saved", "saved again"])
def as_version_1(request, tmp_path):
    """Saves a combiner in the layout that the first release wrote, and loads that."""

    def convert(combiner):
        ccce.Scorer(combiner.scorer()._record._replace(summary={})).save(path := tmp_path / "model")
        data = path.read_bytes()
        magic, _, size = struct.unpack_from("<8sII", data)
        header, arrays = json.loads(data[32 : 32 + size]), data[32 + size :]
        del header["reading"], header["decision"], header["summary"], header["rules"][0]["ties"]
        text = json.dumps(header).encode()
        sizes = len(text), len(arrays), zlib.crc32(text), zlib.crc32(arrays)
        path.write_bytes(struct.pack("<8sIIQII", magic, 1, *sizes) + text + arrays)
        if request.param:
            ccce.load(path).save(path)
        return ccce.load(path)

    return convert


@pytest.mark.parametrize("name", ["vote", "fitted-vote", "naive-bayes", "knowledge-space"])
def test_a_tie_is_a_vote_for_the_first_class(variant, as_version_1, name):
    scorer = as_version_1(make(name).fit(*profiles(n_classes=2)))
    tied, first = (np.array([[row] * 3 + [[0, 1]]]) for row in ([0.5, 0.5], [1.0, 0.0]))
    assert_allclose(scorer.predict_proba(tied), scorer.predict_proba(first))


def test_a_series_name_is_no_header_but_a_lone_column_named_zero_is(as_version_1):
    scorer = as_version_1(ccce.FixedRule().fit({"a": np.eye(2)}, [0, 1]))
    assert_allclose(scorer.predict_proba({"a": pd.DataFrame({0: [0.9]}, columns=[0])}), [[0.9, 0.1]])
    scorer = as_version_1(ccce.FixedRule().fit({"a": np.eye(2)}, ["fraud", "legit"]))
    assert_allclose(scorer.predict_proba({"a": pd.Series([0.9], name="fraud")}), [[0.1, 0.9]])


def test_a_lacking_class_takes_the_plain_mean_of_the_models_that_know_it(as_version_1):
    scorer = as_version_1(ccce.FixedRule(weights=[1, 0, 0]).fit(dict.fromkeys("xyz", np.eye(3)), list("abc")))
    outputs = {"x": {"a": 0.5, "b": 0.5}, "y": {"b": 0.2, "c": 0.8}, "z": {"a": 0.3, "b": 0.3, "c": 0.4}}
    assert_allclose(scorer.predict_proba_one(outputs), [0.2, 0.2, 0.6])
