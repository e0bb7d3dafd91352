"""MultiLabelPool, for rows that may have any number of labels."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.reading import Reading
from ccce._utils.estimators import fresh_fit
from ccce._utils.threads import Workers
from ccce.combine._base import BaseCombiner, ExplainedCombiner
from ccce.combine._fallbacks import choose_label_fallbacks
from ccce.combine._label_regression import fit_label_rule
from ccce.combine._pool import MAX_ROWS, MIN_WORDS
from ccce.combine._stored_outputs import read_outputs
from ccce.combine.soft import SoftCCCE
from ccce.serving._record import Record, Rule
from ccce.serving._scorer import Scorer

FEWEST_ROWS = 2000


class MultiLabelPool(ExplainedCombiner):
    """Fuses models that give each row a score for every label, where a row may have any number of labels.

    `X` has the shape (n_rows, n_models, n_labels), or is a mapping from each model's name to its scores, and
    `y` is a 0/1 matrix. Each label gets a logistic regression on the models' scores for it. All labels share
    one weight for each model and stray from it as far as their rows justify, so a label with few positive
    rows, or none, borrows from the others. A label also learns from the other labels' mean scores.

    A NaN means that the model gave no score for that one label. Past 100,000 rows the fit uses a sample.

    Parameters
    ----------
    kind : {"proba", "logit", "score", "label"}, or a list or mapping of them, default="proba"
        What each model gives for each label, where "label" is 0 or 1. A model of kind "score" gets one
        monotone map to probabilities for all labels.
    pos_label : None
        Unused, since each value speaks for its own label.
    classes : array-like, optional
        The labels' names, in the order of `y`'s columns. By default they are the headers of `y`, or else
        those of the outputs, or else numbers. Frames of outputs are matched to them by name.
    missing : {"error", "fallback"}, default="error"
        With "fallback", any scores may be absent, in fitting and in scoring. A row without any gets each
        label's share of the training rows.
    n_jobs : int, optional
        Threads; by default, every core that the process may use. It never changes the result.

    Attributes
    ----------
    classes_ : ndarray of shape (n_labels,)
        The labels' names, in the order of the answer's columns.
    model_names_ : tuple of str or None
    n_models_ : int

    Examples
    --------
    >>> import numpy as np, ccce
    >>> rng = np.random.default_rng(0)
    >>> Y = rng.integers(2, size=(500, 3))
    >>> outputs = {name: 0.4 * Y + 0.6 * rng.random(Y.shape) for name in ("net", "vendor")}
    >>> pool = ccce.MultiLabelPool().fit(outputs, Y)
    >>> pool.predict({"net": [[0.9, 0.1, 0.8]], "vendor": [[0.7, 0.2, 0.9]]}).tolist()
    [[1, 0, 1]]
    """

    _multilabel = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label, tags.classifier_tags.multi_class = True, False
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        return tags

    def _fit_outputs(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any = None,
        *,
        reading: Reading | None = None,
        labels_leak: bool = False,
        summarises: bool = True,
        **extras: Any,
    ) -> Self:
        options = self._input_options(reading)
        with fresh_fit(self), Workers(self.n_jobs) as workers:
            fallback = self._allows_gaps
            data = read_outputs(X, y, sample_weight, groups, options, fallback, True, _most_rows)
            weights = np.ones(len(data.labels)) if data.weights is None else data.weights / data.weights.max()
            shares = np.average(data.labels, axis=0, weights=weights) if fallback else None
            profiles = np.clip(data.profiles, 0, 1, dtype=np.float32)

            def fit(without: tuple[int, ...]) -> Rule:
                kept = np.delete(profiles, without, axis=1) if without else profiles
                return fit_label_rule(kept, data.labels, weights, workers)._replace(without=without)

            rules = [fit(())]
            fallbacks = choose_label_fallbacks(profiles, data.labels, weights) if fallback else []
            self._check_room_for_fallbacks(rules[0], len(fallbacks))
            rules += map(fit, fallbacks)
            n_models = profiles.shape[1]
            record = Record(data.classes, n_models, data.names, tuple(rules), reading or data.reading, shares)
            self._scorer_ = Scorer(record)
            if summarises:
                self._summarise(data.profiles, data.weights)
            self._describe(data.classes, data.names, n_models)
        return self

    def _decide(self, probabilities: NDArray) -> NDArray:
        return self._scorer_._decide(probabilities)


def _most_rows(values: Any) -> int:
    _, n_models, n_labels = values.shape
    return max(FEWEST_ROWS, min(MAX_ROWS, MIN_WORDS // ((2 * n_models + 1) * n_labels)))


def default_combiner(multilabel: bool) -> BaseCombiner:
    return MultiLabelPool() if multilabel else SoftCCCE()
