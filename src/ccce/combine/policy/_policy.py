"""DecisionPolicy, a combiner around a combiner."""

import os
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.utils.validation import check_is_fitted

from ccce._inputs.labels import to_classes
from ccce._inputs.multilabel import is_label_matrix
from ccce._inputs.profiles import positive_class
from ccce._inputs.reading import Reading
from ccce._inputs.row_samples import sample_weights
from ccce._utils.checks import check_fraction
from ccce._utils.estimators import HoldsEstimators, fresh_fit, seeded_clone
from ccce._utils.random_state import to_random_state
from ccce.combine._base import BaseCombiner, Combiner
from ccce.combine._fold_scores import default_positive
from ccce.combine._multilabel_pool import default_combiner
from ccce.combine.policy._costs import class_costs, label_thresholds
from ccce.combine.policy._error_bound import DEFER_ALL, ErrorBound, ErrorCurve
from ccce.combine.policy._held_out_answers import HeldOutAnswers, frozen_answers, out_of_fold_answers
from ccce.combine.policy._offsets import tune_scales, tune_thresholds
from ccce.serving._explanation import Explanation
from ccce.serving._layout import build_decider
from ccce.serving._scorer import Scorer
from ccce.serving._summary import with_answers


class DecisionPolicy(HoldsEstimators, BaseCombiner):
    """Turns a combiner's probabilities into decisions, and says which rows a person should look at.

    It changes `predict` and adds `defers`, while `predict_proba` stays the combiner's. The model file holds
    the decision too. `kind`, `pos_label`, `classes`, `missing` and `n_jobs` are set on the combiner.

    Parameters
    ----------
    combiner : ccce combiner, default=SoftCCCE()
        Where `y` is a 0/1 matrix, the default is :class:`MultiLabelPool`. A fitted one in a
        :class:`~sklearn.frozen.FrozenEstimator` is used as it is: give `fit` rows that it has not seen.
    costs : array of shape (n_classes, n_classes) or frame, optional
        ``costs[true][predicted]``, in sorted class order or labelled by class. The class of least expected
        cost is predicted. With several labels, one 2 × 2 matrix for all of them or one for each.
    metric : str or scorer, optional
        A scikit-learn scorer of labels, such as "f1_macro" or "balanced_accuracy". An offset for each class
        is tuned to it on out-of-fold answers. It cannot be given with `costs`.
    max_error : float, optional
        Defer the rows whose predicted class is least probable, so that the error among the others is at most
        this. Groups count as the independent units, and weights must be equal.
    confidence : float, default=0.95
        The probability, over the training rows, that `max_error` holds for new rows like them. It is proved
        for a frozen combiner without `metric`, and otherwise measured.
    cv : int, splitter or iterable of splits, default=5
        Gives the out-of-fold answers. A number of folds is stratified and unshuffled, and keeps groups whole.
    random_state : int, RandomState, Generator or None
        Seeds the combiner, if that has no seed.

    Attributes
    ----------
    combiner_ : ccce combiner
        Fitted on all rows.
    classes_ : ndarray of shape (n_classes,)
    offsets_ : ndarray of shape (n_classes,)
        With `metric`, what is added to each class's log probability before the largest is taken.
    thresholds_ : ndarray of shape (n_labels,)
        With several labels, the probability above which each is predicted.
    min_confidence_ : float
        With `max_error`, a row is deferred if its predicted class is less probable than this. It is above 1
        if all are.
    answered_share_ : float
        The share of new rows that it expects not to defer.
    n_rows_needed_ : int or None
        With `max_error`, about how many more rows it would take to answer any. It is 0 if it answers some,
        and None if even the surest answers are wrong too often.

    References
    ----------
    C. Elkan, "The Foundations of Cost-Sensitive Learning", IJCAI 2001. A. Angelopoulos et al., "Learn then
    Test: Calibrating Predictive Algorithms to Achieve Risk Control", arXiv:2110.01652.

    Examples
    --------
    >>> import numpy as np, ccce
    >>> outputs = {"net": [0.1, 0.3, 0.8], "boost": [0.0, 0.1, 0.9]}
    >>> policy = ccce.DecisionPolicy(ccce.FixedRule(), costs=[[0, 1], [9, 0]]).fit(outputs, [0, 0, 1])
    >>> policy.predict(outputs)
    array([0, 1, 1])
    """

    def __init__(
        self,
        combiner: Any = None,
        *,
        costs: Any = None,
        metric: Any = None,
        max_error: float | None = None,
        confidence: float = 0.95,
        cv: Any = 5,
        random_state: Any = None,
    ):
        self.combiner = combiner
        self.costs = costs
        self.metric = metric
        self.max_error = max_error
        self.confidence = confidence
        self.cv = cv
        self.random_state = random_state

    def set_params(self, **params: Any) -> Self:
        """Set parameters, and the combiner's as ``combiner__parameter``."""
        if params.get("combiner", self.combiner) is None and any(
            key.startswith("combiner__") for key in params
        ):
            params["combiner"] = default_combiner(multilabel=False)
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        inner = self.combiner
        return (
            inner if isinstance(inner, BaseCombiner) else default_combiner(multilabel=False)
        ).__sklearn_tags__()

    def _innermost(self, multilabel: bool) -> Any:
        if self.combiner is None:
            self.combiner = default_combiner(multilabel)
        if isinstance(self.combiner, FrozenEstimator):
            raise TypeError(
                "A policy around a FrozenEstimator cannot be refitted here: pass an unfitted combiner."
            )
        return self._check_combiner(self.combiner)

    @staticmethod
    def _check_combiner(combiner: Any) -> Any:
        if not isinstance(combiner, BaseCombiner) or isinstance(combiner, DecisionPolicy):
            raise TypeError(
                f"A policy's combiner must be an instance of another ccce combiner, not {combiner!r}. For a "
                "scikit-learn classifier, use ccce.Stacking(classifier)."
            )
        return combiner

    @property
    def _multilabel(self) -> bool:  # type: ignore[override]
        return self.combiner_._multilabel

    @property
    def _needs_answers(self) -> bool:
        return self.metric is not None or self.max_error is not None

    def _check_parameters(self, multilabel: bool) -> None:
        if self.costs is not None and self.metric is not None:
            raise ValueError("costs and metric exclude each other: each says which class to predict.")
        if self.metric is not None and not callable(get_scorer(self.metric)):
            raise ValueError(f"metric must be a scorer or its name, got {self.metric!r}.")
        check_fraction("confidence", self.confidence)
        if self.max_error is not None:
            check_fraction("max_error", self.max_error)
            if multilabel:
                raise ValueError("max_error needs one label a row. With several labels, use costs or metric.")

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
        """An ensemble's `groups` may be its folds, so it gives the user's as the extra `units`."""
        units, multilabel = extras.pop("units", groups), is_label_matrix(y)
        with fresh_fit(self):
            self._check_parameters(multilabel)
            arguments, held_out = (X, y, sample_weight, groups), None
            if isinstance(self.combiner, FrozenEstimator):
                self.combiner_ = inner = self._check_combiner(self.combiner.estimator)
                held_out = frozen_answers(inner, *arguments) if self._needs_answers else None
            else:
                self.combiner_ = inner = self._new_combiner(multilabel)
                extras |= {"labels_leak": labels_leak}
                inner._fit_outputs(*arguments, reading=reading, summarises=summarises, **extras)
                if self._needs_answers:
                    options = inner._input_options(reading)._replace(classes=inner.classes_)
                    held_out = out_of_fold_answers(inner, self.cv, arguments, options, **extras)
            if held_out is not None and units is not groups:
                held_out = held_out._replace(groups=None if units is None else units[held_out.rows])
            self._decision_ = self._choose(held_out)
            self.answered_share_ = 1.0
            if held_out is not None and not multilabel:
                self._bound_error(held_out)
            if isinstance(inner, Combiner):
                self._scorer_ = self._build_scorer(held_out, X, sample_weight)
            self._describe(inner.classes_, inner.model_names_, inner.n_models_)
        return self

    def _new_combiner(self, multilabel: bool) -> Any:
        given = default_combiner(multilabel) if self.combiner is None else self._check_combiner(self.combiner)
        return seeded_clone(given, None if self.random_state is None else to_random_state(self.random_state))

    def _choose(self, held_out: HeldOutAnswers | None) -> dict[str, NDArray]:
        """The arrays that pick a row's label."""
        inner, classes = self.combiner_, self.combiner_.classes_
        if inner._multilabel:
            self.thresholds_ = np.full(len(classes), 0.5)
            if self.costs is not None:
                self.thresholds_ = label_thresholds(self.costs, len(classes))
            elif held_out is not None:
                self.thresholds_ = tune_thresholds(
                    self.metric, held_out.probabilities, held_out.codes, held_out.weights
                )
            return {"thresholds": self.thresholds_.copy()}
        if self.costs is not None:
            in_order = inner.classes is None or np.array_equal(to_classes(inner.classes), classes)
            return {"costs": class_costs(self.costs, classes, in_order)}
        if self.metric is None or held_out is None:
            return {}
        positive = default_positive(positive_class(inner.pos_label, classes), classes)
        scales = tune_scales(
            self.metric, held_out.probabilities, held_out.codes, held_out.weights, classes, positive
        )
        self.offsets_ = np.log(scales)
        return {"scales": scales}

    def _bound_error(self, held_out: HeldOutAnswers) -> None:
        predicted = self._decide(held_out.probabilities)
        confidences = np.take_along_axis(held_out.probabilities, predicted[:, None], axis=1)[:, 0]
        curve = ErrorCurve(confidences, predicted != held_out.codes)
        self._error_curve_ = curve.points
        if self.max_error is None:
            return
        if held_out.weights.min() < held_out.weights.max():
            raise ValueError(
                "max_error needs equal sample weights: its bound counts rows. Drop sample_weight, and use "
                "costs to make some mistakes dearer."
            )
        bound = ErrorBound(curve, held_out.groups, self.max_error, self.confidence)
        self.min_confidence_ = least = bound.least_confidence()
        self._decision_["least_confidence"] = np.array(least)
        self.answered_share_ = float(np.mean(confidences >= least))
        self.n_rows_needed_ = bound.rows_needed() if least == DEFER_ALL else 0
        if least == DEFER_ALL:
            remedy = (
                "More rows would not help: even the surest answers are wrong more often than that."
                if self.n_rows_needed_ is None
                else f"It would take about {self.n_rows_needed_:,} more rows like these."
            )
            warnings.warn(
                f"{len(confidences):,} rows cannot promise an error of at most {self.max_error:g} with "
                f"confidence {self.confidence:g}, so every row is deferred. {remedy}",
                stacklevel=4,
            )

    def _build_scorer(self, held_out: HeldOutAnswers | None, X: Any, sample_weight: Any) -> Scorer:
        """Its summary counts the policy's decisions, on held-out answers if there are any."""
        plain = self.combiner_.scorer()
        summary = plain._record.summary
        if summary:
            if held_out is None:
                profiles, rows, n_rows = plain._sample(X)
                answers = plain._answer_profiles(profiles, False, "probabilities", 1)
                weights = sample_weights(sample_weight, rows, n_rows)
            else:
                answers, weights = held_out.probabilities, held_out.weights
            summary = with_answers(summary, self._decider(), answers, weights)
        return Scorer(plain._record._replace(decision=self._decision_, summary=summary))

    def _decider(self) -> Any:
        return build_decider(self._decision_, len(self.combiner_.classes_), self.combiner_._multilabel)

    def _decide(self, probabilities: NDArray) -> NDArray:
        return self._decider().decide(np.ascontiguousarray(probabilities, np.float64))[0]

    def _answer(self, X: Any, output: str, features: Any = None) -> NDArray:
        """Labels or deferrals. Stacking has no scorer, so there its probabilities go to the decider."""
        check_is_fitted(self)
        if isinstance(self.combiner_, Combiner):
            return self._scorer_._answer(X, output, self.combiner_.n_jobs)
        codes, deferred = self._decider().decide(self.combiner_._predict_proba(X, features))
        return deferred if output == "defers" else self.classes_[codes]

    def predict(self, X: Any) -> NDArray:
        """Each row's label, deferred or not; or with several labels, a 0/1 matrix."""
        return self._answer(X, "labels")

    def defers(self, X: Any) -> NDArray[np.bool_]:
        """True for each row that a person should look at. It is all False without `max_error`."""
        return self._answer(X, "defers")

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The combiner's probabilities."""
        check_is_fitted(self)
        return self.combiner_.predict_proba(X)

    def _predict_proba(self, X: Any, features: Any) -> NDArray[np.float64]:
        return self.combiner_._predict_proba(X, features)

    def supports(self, X: Any) -> NDArray[np.float64]:
        """The combiner's raw class supports."""
        check_is_fitted(self)
        return self.combiner_.supports(X)

    def explain(self, X: Any, *, n_templates: int = 3) -> Explanation:
        """The combiner's explanation, about the class that the policy predicts."""
        return self.scorer().explain(X, n_templates=n_templates)

    def scorer(self, *, n_jobs: int | None = None) -> Scorer:
        """The immutable scorer of this fit, decisions included."""
        check_is_fitted(self)
        if not isinstance(self.combiner_, Combiner):
            raise TypeError("A policy around Stacking has no scorer and no model file: pickle it.")
        return self._scorer_ if n_jobs is None else Scorer(self._scorer_._record, n_jobs=n_jobs)

    def save(self, path: str | os.PathLike[str], metadata: dict[str, Any] | None = None) -> None:
        """Write a model file for :func:`ccce.load`, atomically. `metadata` holds JSON values."""
        self.scorer().save(path, metadata)
