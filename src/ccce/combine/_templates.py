"""Combiners with one template for each class."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce._utils.checks import check_choice
from ccce.combine._base import ExplainedCombiner
from ccce.combine._softmax import SoftmaxRegression
from ccce.combine._statistics import LabelledProfiles, sums_by_group
from ccce.combine._training import TrainingSet
from ccce.serving._record import SIMILARITIES, Record, Rule, check_size_limit, make_rule
from ccce.serving._scorer import Scorer

# One temperature needs few rows; these are their number, and their distances to all templates.
TEMPERATURE_ROWS = 10_000
TEMPERATURE_COST = 1 << 31


class ClassTemplates(ExplainedCombiner):
    """Each class's mean profile, and one temperature that turns scores against them into probabilities."""

    def _fit_templates(self, data: TrainingSet, method: str, similarity: str = "euclidean") -> Rule:
        check_size_limit(data.n_models * data.n_classes**2)
        seen = np.flatnonzero(data.class_rows)
        self.template_sizes_ = data.class_weights[seen]
        sums = data.total(_class_sums)[slice(None) if len(seen) == data.n_classes else seen]
        templates = sums.reshape(len(seen), data.n_models, data.n_classes)
        if data.has_gaps:
            templates = _means_of_answers(templates, data.total(_class_answers)[seen][:, :, None])
        else:
            templates /= self.template_sizes_[:, None, None]
        rule = make_rule(
            method, similarity=similarity, templates=templates, template_classes=seen, sharpness=1
        )
        self.templates_ = rule.arrays["templates"]
        self._template_classes_ = seen

        rows = data.sample(min(TEMPERATURE_ROWS, max(256, TEMPERATURE_COST // templates.size)))
        scorer = Scorer(Record.of_rule(rule, data.n_models, data.n_classes))
        scores = scorer._answer(rows.with_nan, "scores", self.n_jobs)[:, seen]
        sharpness = _fit_sharpness(scores, np.searchsorted(seen, rows.labels), rows.weights, data)
        self.temperature_ = 1 / sharpness
        rule.arrays["sharpness"] = np.array(sharpness)
        return rule

    @property
    def template_supports_(self) -> NDArray[np.float64]:
        """1 for each template's class. With many classes it is as large as the model, so it is not kept."""
        return (self._template_classes_[:, None] == np.arange(len(self.classes_))).astype(np.float64)


def _class_sums(rows: LabelledProfiles) -> NDArray[np.float64]:
    return sums_by_group(rows.flat, rows.labels, rows.weights, rows.profiles.shape[2])


def _class_answers(rows: LabelledProfiles) -> NDArray[np.float64]:
    assert rows.absent is not None
    return sums_by_group((~rows.absent).astype(np.float32), rows.labels, rows.weights, rows.profiles.shape[2])


def _means_of_answers(sums: NDArray, answered: NDArray) -> NDArray:
    """Where a model answered no row of a class, it gets its mean over all classes."""
    overall = sums.sum(axis=0) / np.maximum(answered.sum(axis=0), 1e-300)
    return np.where(answered > 0, sums / np.maximum(answered, 1e-300), overall)


def _fit_sharpness(scores: NDArray, labels: NDArray, weights: NDArray, data: TrainingSet) -> float:
    """The positive factor on the scores that minimises the mean log loss of their softmax."""
    shares = weights / weights.sum()
    scores = scores - np.einsum("nc->n", scores)[:, None] / scores.shape[1]
    spread = np.sqrt(np.einsum("n,nc,nc", shares, scores, scores) / scores.shape[1])
    if spread < 1e-12:  # the templates are all alike
        return 1.0
    terms = (scores / spread)[:, :, None]
    regression = SoftmaxRegression(
        lambda rows: (terms[rows], terms[rows, :0, 0]), labels, shares, data.workers
    )
    # The slight ridge keeps separable classes from claiming certainty, whatever the number of rows.
    return float(regression.fit(np.ones(1), np.full(1, 1e-4), lowest=np.full(1, 1e-3))[0] / spread)


class DecisionTemplates(ClassTemplates):
    """A class's support is the similarity of the profile to that class's mean profile.

    Probabilities are a softmax of the supports at one fitted temperature. A class with no training row
    has no template, and support 0.

    Parameters
    ----------
    similarity : {"euclidean", "N", "S2", "S3"}, default="euclidean"
        With a the profile, b a template and means over their L·c values: 1 − ‖a − b‖ / (L·c), as in
        Duval-Poo et al.; 1 − mean (a − b)²; 1 − mean abs(a − b); 1 − mean max(min(a, 1 − b), min(1 − a, b)).
    {shared parameters}

    Attributes
    ----------
    templates_ : ndarray of shape (n_templates, n_models, n_classes)
    template_supports_ : ndarray of shape (n_templates, n_classes)
        1 for each template's class.
    template_sizes_ : ndarray of shape (n_templates,)
        The training weight behind each template.
    temperature_ : float
    {shared attributes}

    References
    ----------
    L. Kuncheva, J. Bezdek and R. Duin, "Decision Templates for Multiple Classifier Fusion: An Experimental
    Comparison", Pattern Recognition 34(2), 2001.

    Examples
    --------
    >>> import ccce
    >>> outputs = {"net": [0.9, 0.8, 0.3, 0.1], "boost": [0.6, 0.4, 0.7, 0.2]}
    >>> y = ["spam", "spam", "ham", "ham"]
    >>> ccce.DecisionTemplates().fit(outputs, y).templates_[1]
    array([[0.15, 0.85],
           [0.5 , 0.5 ]])
    """

    def __init__(
        self,
        similarity: str = "euclidean",
        *,
        kind: Any = "proba",
        pos_label: Any = None,
        classes: ArrayLike | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
    ):
        super().__init__(kind=kind, pos_label=pos_label, classes=classes, missing=missing, n_jobs=n_jobs)
        self.similarity = similarity

    def _fit(self, data: TrainingSet) -> Rule:
        return self._fit_templates(
            data, "similarity", check_choice("similarity", self.similarity, SIMILARITIES)
        )


class DempsterShafer(ClassTemplates):
    """Multiplies the beliefs that each model's closeness to the class templates gives (Rogova's rule).

    With φ_ij ∝ 1 / (1 + ‖template_j,i − output_i‖²) and P_ij = Π_{k≠j} (1 − φ_ik), the support is
    μ_j ∝ Π_i φ_ij P_ij / (1 − φ_ij (1 − P_ij)). Probabilities are a softmax of log μ at one fitted
    temperature.

    Parameters
    ----------
    {shared parameters}

    Attributes
    ----------
    templates_, template_supports_, template_sizes_, temperature_
        As in :class:`DecisionTemplates`.
    {shared attributes}

    References
    ----------
    G. Rogova, "Combining the Results of Several Neural Network Classifiers", Neural Networks 7(5), 1994.

    Examples
    --------
    >>> import ccce
    >>> outputs = {"net": [0.9, 0.8, 0.3, 0.1], "boost": [0.6, 0.4, 0.7, 0.2]}
    >>> y = ["spam", "spam", "ham", "ham"]
    >>> ccce.DempsterShafer().fit(outputs, y).predict(outputs).tolist()
    ['spam', 'spam', 'ham', 'ham']
    """

    def _fit(self, data: TrainingSet) -> Rule:
        return self._fit_templates(data, "dempster_shafer")
