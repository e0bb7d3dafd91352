"""What every combiner shares: validation, labels, fallbacks and the scorer."""

import os
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from ccce._inputs.profiles import InputOptions
from ccce._inputs.reading import Reading
from ccce._inputs.recognition import by_model
from ccce._inputs.row_samples import spread_rows
from ccce._utils.checks import check_choice, check_weights
from ccce._utils.estimators import RequestsWeights, fresh_fit
from ccce._utils.threads import Workers
from ccce.combine._fallbacks import choose_fallbacks
from ccce.combine._training import TrainingSet
from ccce.combine._training_input import read_training_set
from ccce.serving._explanation import Explanation
from ccce.serving._record import Record, Rule, check_size_limit
from ccce.serving._scorer import Scorer
from ccce.serving._summary import summary_rows

SHARED_PARAMETERS = """\
kind : {"proba", "logit", "score", "label"}, or a list or mapping of them, default="proba"
        What each model gives. A "score" is a real number on any scale, such as a margin or a rating: the fit
        learns its direction and a monotone map to probabilities. Models that a mapping leaves out are
        "proba". The scorer and the model file take the same kinds.
    pos_label : label, optional
        Of two classes, the one that a lone probability or logit speaks of. By default it is the class that
        the column is named after, or else the larger label.
    classes : array-like, optional
        Every class, sorted. Needed where `y` lacks a class that has a column.
    missing : {"error", "fallback"}, default="error"
        With "fallback", any models may be absent from any row, in fitting and in scoring. A row without any
        gets the class shares.
    n_jobs : int, optional
        Threads; by default, every core that the process may use. It never changes the result."""
SHARED_ATTRIBUTES = """\
classes_ : ndarray of shape (n_classes,)
        The labels, sorted, in the order of the answer's columns.
    model_names_ : tuple of str or None
        The models' names, if the fit had any.
    n_models_ : int"""


class BaseCombiner(RequestsWeights, ClassifierMixin, BaseEstimator):
    """A classifier of decision profiles."""

    _counts_votes = False  # whether only each model's chosen class matters to it
    _needs_fallbacks = True  # whether a fit without a model would differ from skipping that model
    _learns_every_class = False  # whether it can answer a class that has no training row
    _multilabel = False

    # Under metadata routing, groups that a search is given for its splitter are welcome here too.
    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        *,
        kind: Any = "proba",
        pos_label: Any = None,
        classes: ArrayLike | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
    ):
        self.kind = kind
        self.pos_label = pos_label
        self.classes = classes
        self.missing = missing
        self.n_jobs = n_jobs

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, text in ("parameters", SHARED_PARAMETERS), ("attributes", SHARED_ATTRIBUTES):
            cls.__doc__ = cls.__doc__ and cls.__doc__.replace(f"{{shared {name}}}", text)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = False
        tags.input_tags.allow_nan = self.missing == "fallback"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Fit on outputs that the models gave for rows they were not trained on.

        Parameters
        ----------
        X : array of shape (n_rows, n_models, n_classes), mapping, or frame
            Values of each model's `kind`, with classes in sorted label order; or a mapping from each model's
            name to its output; or one column for each model, of labels or of values for one of two classes.
        y : array-like of shape (n_rows,)
            For :class:`MultiLabelPool`, a 0/1 matrix of shape (n_rows, n_labels).
        sample_weight : array-like of shape (n_rows,), optional
            Only the ratios matter, and a weight of 0 removes the row.
        groups : array-like of shape (n_rows,), optional
            Rows that share their noise, such as a customer's, never vouch for each other in the fit.
        """
        return self._fit_outputs(X, y, sample_weight, groups)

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
        """With a `reading`, X holds the probabilities that it gives, and it is kept for scoring.

        A fit that is only to be scored needs no summary for drift. `extras` go to `_fit`.
        """
        options = self._input_options(reading)
        with fresh_fit(self), Workers(self.n_jobs) as workers:
            fallback = self._allows_gaps
            data = read_training_set(
                X,
                y,
                sample_weight,
                options,
                fallback=fallback,
                workers=workers,
                groups=groups,
                labels_leak=labels_leak,
            )
            fallbacks = choose_fallbacks(data) if fallback and self._needs_fallbacks else []
            unfitted = clone(self) if fallbacks else None
            fits: dict[tuple[int, ...], Any] = {(): self._fit(data, **extras)}
            self._check_room_for_fallbacks(fits[()], len(fallbacks))
            for models in fallbacks:
                fits[models] = clone(unfitted)._fit(data.without(models), **extras)
            self._keep(fits, data, reading or data.reading)
            if summarises and isinstance(self, Combiner):
                self._summarise(*data.even_sample(summary_rows(data.n_models, data.n_classes)))
            self._describe(data.classes, data.names, data.n_models)
        return self

    def _input_options(self, reading: Reading | None) -> InputOptions:
        return (
            InputOptions(self.classes) if reading else InputOptions(self.classes, self.kind, self.pos_label)
        )

    @property
    def _allows_gaps(self) -> bool:
        return check_choice("missing", self.missing, ("error", "fallback")) == "fallback"

    def _describe(self, classes: NDArray, names: tuple[str, ...] | None, n_models: int) -> None:
        self.model_names_ = names
        self.n_models_ = self.n_features_in_ = n_models
        self.classes_ = classes.copy()

    def _innermost(self, multilabel: bool) -> Any:
        """The combiner that holds the shared parameters. It may change this one, so call it on a clone."""
        return self

    def _decide(self, probabilities: NDArray) -> NDArray:
        """The codes of what `predict` gives for its own probabilities."""
        return probabilities.argmax(axis=1)

    def _fit(self, data: TrainingSet) -> Any:
        """Sets the public attributes, and returns what is needed to predict."""
        raise NotImplementedError

    def _keep(self, fits: dict[tuple[int, ...], Any], data: TrainingSet, reading: Reading) -> None:
        """`fits` are by the models that they lack: none, and then those of each fallback."""
        raise NotImplementedError

    def _check_room_for_fallbacks(self, fit: Any, n_fallbacks: int) -> None:
        """Refuses early where the fallbacks would pass a limit."""


class Combiner(BaseCombiner):
    """A combiner whose fit is a rule that the kernels score."""

    def _keep(self, fits: dict[tuple[int, ...], Rule], data: TrainingSet, reading: Reading) -> None:
        rules = tuple(rule._replace(without=models) for models, rule in fits.items())
        shares = data.class_shares if data.allows_gaps else None
        self._scorer_ = Scorer(Record(data.classes, data.n_models, data.names, rules, reading, shares))

    def _check_room_for_fallbacks(self, fit: Rule, n_fallbacks: int) -> None:
        check_size_limit((1 + n_fallbacks) * sum(array.size for array in fit.arrays.values()))

    def _summarise(self, profiles: NDArray, weights: NDArray | None) -> None:
        rows = spread_rows(len(profiles), summary_rows(*profiles.shape[1:]))
        self._scorer_ = self._scorer_._summarised(profiles[rows], None if weights is None else weights[rows])

    def scorer(self, *, n_jobs: int | None = None) -> Scorer:
        """The immutable scorer of this fit. It stays on the calling thread unless given `n_jobs`."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._scorer_ if n_jobs is None else Scorer(self._scorer_._record, n_jobs=n_jobs)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Class probabilities of shape (n_rows, n_classes), in float64 whatever the input's type."""
        return self.scorer()._answer(X, "probabilities", self.n_jobs)

    def predict(self, X: Any) -> NDArray:
        """The label of each row's largest probability; the first class wins a tie.

        With several labels, it is a 0/1 matrix of those that are likelier than not.
        """
        return self.scorer()._answer(X, "labels", self.n_jobs)

    def supports(self, X: Any) -> NDArray[np.float64]:
        """The method's raw class supports μ, of shape (n_rows, n_classes)."""
        return self.scorer()._answer(X, "supports", self.n_jobs)

    def save(self, path: str | os.PathLike[str], metadata: dict[str, Any] | None = None) -> None:
        """Write a model file for :func:`ccce.load`, atomically. `metadata` holds JSON values."""
        self.scorer().save(path, metadata)


class ExplainedCombiner(Combiner):
    """A combiner with templates or log-odds contributions to show."""

    def explain(self, X: Any, *, n_templates: int = 3) -> Explanation:
        """Why each row got its answer: the nearest templates, and log-odds contributions where they exist."""
        return self.scorer().explain(X, n_templates=n_templates)


def per_model(values: Any, data: TrainingSet, name: str = "weights") -> NDArray[np.float64]:
    """A user's number for each model, in order or by name, for the models that `data` has kept."""
    if values is None:
        return np.ones(data.n_models)
    if isinstance(values, str):
        raise ValueError(f"{name} must hold a number for each model, got {values!r}.")
    kept = check_weights(by_model(values, data.names, name), data.n_all_models, name)[data.models]
    return kept if kept.any() else np.ones(data.n_models)  # a fallback may lose the only weighted model


def log_prior(data: TrainingSet) -> NDArray[np.float64]:
    """Log class shares, with a finite stand-in for log 0 that no evidence outweighs."""
    shares = data.class_weights / data.n_rows
    return np.log(shares, out=np.full(data.n_classes, -1e9), where=shares > 0)
