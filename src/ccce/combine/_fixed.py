"""Fixed rules, votes and ranks."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ccce._utils.checks import check_choice
from ccce.combine._base import Combiner, log_prior, per_model
from ccce.combine._statistics import correct_votes
from ccce.combine._training import TrainingSet
from ccce.serving._record import Rule, make_rule


class FixedRule(Combiner):
    """The mean, product, minimum, maximum or median of the models' supports for each class.

    Probabilities are the supports over their sum, and uniform where every support is 0. For the product
    they come from inputs floored at 1e-7, so that one zero cannot veto a class; `supports` stays raw.

    Parameters
    ----------
    rule : {"mean", "product", "min", "max", "median"}, default="mean"
    weights : array-like or mapping from model name, optional
        For the mean, and for the product, where they are exponents scaled to a mean of 1.
    {shared parameters}

    Attributes
    ----------
    {shared attributes}

    References
    ----------
    J. Kittler, M. Hatef, R. Duin and J. Matas, "On Combining Classifiers", IEEE TPAMI 20(3), 1998.

    Examples
    --------
    >>> import numpy as np, ccce
    >>> P = np.array([[[0.9, 0.1], [0.5, 0.5]], [[0.2, 0.8], [0.4, 0.6]]])
    >>> ccce.FixedRule("mean").fit(P, ["no", "yes"]).predict_proba(P)
    array([[0.7, 0.3],
           [0.3, 0.7]])
    """

    _needs_fallbacks = False

    def __init__(
        self,
        rule: str = "mean",
        *,
        weights: Any = None,
        kind: Any = "proba",
        pos_label: Any = None,
        classes: ArrayLike | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
    ):
        super().__init__(kind=kind, pos_label=pos_label, classes=classes, missing=missing, n_jobs=n_jobs)
        self.rule = rule
        self.weights = weights

    def _fit(self, data: TrainingSet) -> Rule:
        rule = check_choice("rule", self.rule, ("mean", "product", "min", "max", "median"))
        weights = per_model(self.weights, data)
        if rule == "mean":
            return make_rule("sum", weights=weights / weights.sum())
        if rule == "product":
            return make_rule("product", weights=weights / weights.mean())
        if self.weights is not None:
            raise ValueError(f"weights apply to the rules 'mean' and 'product', not to {rule!r}.")
        return make_rule(rule)


class MajorityVote(Combiner):
    """Each model votes for its most supported class, and splits its vote evenly on a tie.

    Supports are the summed weights of the votes, and probabilities their shares.

    Parameters
    ----------
    weights : array-like, mapping from model name, or "fit", optional
        "fit" uses log(p (c − 1) / (1 − p)) for a model of smoothed accuracy p, and adds the log of each
        class's share. That is optimal for independent models; probabilities are then a softmax.
    {shared parameters}

    Attributes
    ----------
    weights_ : ndarray of shape (n_models,)
    {shared attributes}

    References
    ----------
    L. Kuncheva, "Combining Pattern Classifiers: Methods and Algorithms", Wiley 2004.

    Examples
    --------
    >>> import ccce
    >>> votes = {"ann": ["a", "a", "b", "b"], "bo": ["a", "b", "b", "b"], "cy": ["b", "a", "a", "b"]}
    >>> y = ["a", "a", "b", "b"]
    >>> ccce.MajorityVote(kind="label").fit(votes, y).predict(votes).tolist()
    ['a', 'a', 'b', 'b']
    """

    _counts_votes = True
    _needs_fallbacks = False

    def __init__(
        self,
        weights: Any = None,
        *,
        kind: Any = "proba",
        pos_label: Any = None,
        classes: ArrayLike | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
    ):
        super().__init__(kind=kind, pos_label=pos_label, classes=classes, missing=missing, n_jobs=n_jobs)
        self.weights = weights

    def _fit(self, data: TrainingSet) -> Rule:
        if not isinstance(self.weights, str):
            self.weights_ = per_model(self.weights, data)
            return make_rule("vote", weights=self.weights_, bias=np.zeros(data.n_classes))
        check_choice("weights", self.weights, ("fit",))
        accuracy = (data.total(correct_votes) + 1) / (data.answered + 2)
        self.weights_ = np.log(accuracy * (data.n_classes - 1) / (1 - accuracy))
        return make_rule("vote", link="softmax", weights=self.weights_, bias=log_prior(data))


class BordaCount(Combiner):
    """Each model gives its classes 0 to c − 1 points by rank; tied classes share their middle rank.

    Supports are the summed points, and probabilities their shares.

    Parameters
    ----------
    weights : array-like or mapping from model name, optional
    {shared parameters}

    Attributes
    ----------
    {shared attributes}

    References
    ----------
    T. K. Ho, J. Hull and S. Srihari, "Decision Combination in Multiple Classifier Systems", IEEE TPAMI 16(1),
    1994.

    Examples
    --------
    >>> import ccce
    >>> outputs = {"net": [[0.5, 0.3, 0.2]], "boost": [[0.1, 0.6, 0.3]]}
    >>> ccce.BordaCount(classes=["a", "b", "c"]).fit(outputs, ["b"]).supports(outputs)
    array([[2., 3., 1.]])
    """

    _needs_fallbacks = False

    def __init__(
        self,
        weights: Any = None,
        *,
        kind: Any = "proba",
        pos_label: Any = None,
        classes: ArrayLike | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
    ):
        super().__init__(kind=kind, pos_label=pos_label, classes=classes, missing=missing, n_jobs=n_jobs)
        self.weights = weights

    def _fit(self, data: TrainingSet) -> Rule:
        return make_rule("rank", weights=per_model(self.weights, data))
