import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ccce
from ccce import metrics


@pytest.mark.parametrize("convert", [np.asarray, lambda P: da.from_array(P, chunks=(70, 2, 3))])
def test_measures_equal_their_definitions_and_weights_equal_repetition(rng, convert):
    P, y, counts = rng.dirichlet(np.ones(3), (200, 4)), rng.integers(3, size=200), rng.integers(3, size=200)
    right = (P.argmax(axis=2) == y[:, None]).repeat(counts, axis=0)
    a, b = right[:, :, None], right[:, None, :]
    n11, n10, n01, n00 = (cell.mean(axis=0) for cell in (a & b, a & ~b, ~a & b, ~a & ~b))
    expected = {
        metrics.q_statistic: (n11 * n00 - n01 * n10) / (n11 * n00 + n01 * n10),
        metrics.disagreement: n01 + n10,
        metrics.double_fault: n00,
        metrics.oracle_accuracy: right.any(axis=1).mean(),
    }
    for measure, value in expected.items():
        assert_allclose(
            measure(convert(P), np.array(["a", "b", "c"])[y], sample_weight=counts / 7), value, atol=1e-12
        )


def test_q_of_a_perfect_model_is_zero_under_any_weights(rng):
    y = np.arange(50) % 2
    q = metrics.q_statistic({"perfect": y * 1.0, "blind": rng.random(50)}, y, sample_weight=rng.random(50))
    assert_array_equal(q, [[0, 0], [0, 1]])


def test_bad_outputs_are_refused():
    with pytest.raises(ValueError, match="'b' is absent"):
        metrics.oracle_accuracy({"a": [0.1, 0.9], "b": [0.5, np.nan]}, [0, 1])


def test_a_tie_favours_no_class():
    outputs = {"even": np.full((3, 2), 0.5), "sure": np.eye(2)[[0, 0, 0]]}
    for y, error in ([0, 0, 1], 1 / 3), ([1, 1, 0], 2 / 3):
        assert_allclose(ccce.metrics.double_fault(outputs, y), [[0.5, error / 2], [error / 2, error]])
        assert_allclose(ccce.metrics.disagreement(outputs, y), [[0, 0.5], [0.5, 0]])
        assert ccce.metrics.oracle_accuracy(outputs, y) == pytest.approx(1 - error / 2)
