"""A combiner's answers for rows that it was not fitted on."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.groups import group_keys
from ccce._inputs.labels import encode, to_labels
from ccce._inputs.multilabel import dense, to_label_matrix
from ccce._inputs.profiles import InputOptions
from ccce._inputs.row_samples import sample_column
from ccce._utils.buffers import is_on_disk
from ccce._utils.checks import check_weights
from ccce._utils.estimators import fresh_copy
from ccce._utils.folds import split, weighted_folds
from ccce._utils.threads import Workers
from ccce.combine._stacking import Stacking
from ccce.combine._stored_outputs import StoredOutputs, read_outputs

# Rows that are not in memory are sampled, to about so many values.
FEWEST_ROWS, SAMPLE_VALUES = 20_000, 1 << 25
# Smaller fits spend their time in Python, where threads only wait for each other.
THREADED_ROWS = 3000


class HeldOutAnswers(NamedTuple):
    """Only rows of positive weight."""

    probabilities: NDArray[np.float64]
    codes: NDArray  # of the classes, or a 0/1 matrix
    weights: NDArray[np.float64]
    groups: NDArray[np.int64] | None
    rows: NDArray[np.intp]  # their places among those that were read

    def take(self, rows: NDArray) -> "HeldOutAnswers":
        return HeldOutAnswers._make(None if column is None else column[rows] for column in self)


def frozen_answers(combiner: Any, X: Any, y: Any, sample_weight: Any, groups: Any) -> HeldOutAnswers:
    probabilities = np.asarray(combiner.predict_proba(X))
    n_rows, classes = len(probabilities), combiner.classes_
    y = sample_column(dense(y), slice(None), n_rows, "y")
    codes = to_label_matrix(y) if combiner._multilabel else encode(to_labels(y, "y"), classes)
    if codes.shape[1:] not in ((), classes.shape):
        raise ValueError(f"y has {codes.shape[1]} columns, but the combiner has {len(classes)} labels.")
    weights = check_weights(1 if sample_weight is None else sample_weight, n_rows)
    keys = None if groups is None else group_keys(sample_column(groups, slice(None), n_rows, "groups"))
    return HeldOutAnswers(probabilities, codes, weights, keys, np.arange(n_rows)).take(weights > 0)


def out_of_fold_answers(
    combiner: Any,
    cv: Any,
    arguments: tuple[Any, Any, Any, Any],
    options: InputOptions,
    labels_leak: bool,
    features: Any = None,
) -> HeldOutAnswers:
    """`arguments` are those of the combiner's own fit. A row that several folds test gets its last answer."""
    data = read_outputs(*arguments, options, combiner.missing == "fallback", combiner._multilabel, _most_rows)
    folds = weighted_folds(split(_possible(cv, data), data.profiles, data.labels, data.groups), data.weights)
    template = fresh_copy(combiner).set_params(kind="proba", pos_label=None, classes=data.classes)
    if not np.isnan(data.profiles.sum()):  # no fallback would be asked
        template.set_params(missing="error")
    probabilities = np.full((len(data.labels), len(data.classes)), np.nan)

    def answer(fold: tuple[NDArray, NDArray]) -> NDArray:
        (train, test), extras = data.split(*fold, template.n_jobs), {}
        if features is not None:
            extras["features"] = features[fold[0]]
        fitted = train.fit(template, labels_leak=labels_leak, **extras)
        if features is not None:
            return fitted._predict_proba(test.profiles, features[fold[1]])
        return fitted.predict_proba(test.profiles)

    # Another library's classifier may not be safe on threads.
    is_serial = isinstance(combiner, Stacking) or len(probabilities) < THREADED_ROWS
    with Workers(1 if is_serial else combiner.n_jobs) as workers:
        if workers.n_threads > 1:
            template.set_params(n_jobs=max(1, workers.n_threads // len(folds)))
        for (_, test), own in zip(folds, workers.map(answer, folds), strict=True):
            probabilities[test] = own
    weights = np.ones(len(probabilities)) if data.weights is None else data.weights
    answers = HeldOutAnswers(probabilities, data.codes, weights, data.groups, np.arange(len(weights)))
    return answers.take(~np.isnan(probabilities[:, 0]))


def _most_rows(values: Any) -> int:
    if isinstance(values, np.ndarray) and not is_on_disk(values):
        return len(values)
    return max(FEWEST_ROWS, SAMPLE_VALUES // (values.shape[1] * values.shape[2]))


def _possible(cv: Any, data: StoredOutputs) -> Any:
    """No more folds than there are groups, or rows in the largest class."""
    if not isinstance(cv, Integral) or isinstance(cv, bool):
        return cv
    most = len(data.codes) if data.reading.multilabel else np.bincount(data.codes).max()
    return min(cv, max(2, most if data.groups is None else min(most, len(np.unique(data.groups)))))
