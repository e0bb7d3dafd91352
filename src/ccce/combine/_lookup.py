"""Combiners that look the models' votes up in a table of training counts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ccce._kernels.combine import statistics
from ccce._kernels.common.distinct_rows import distinct_rows
from ccce.combine._base import Combiner, log_prior
from ccce.combine._statistics import LabelledProfiles, class_counts, split_votes, sums_by_group, votes
from ccce.combine._training import TrainingSet
from ccce.serving._record import Rule, check_size_limit, make_rule


class NaiveBayes(Combiner):
    """Multiplies the evidence of the models' votes as if it were independent.

    μ_j ∝ (N_j / N) Π_i (n_ij + 1/c) / (N_j + 1), where n_ij counts the training rows of class j on which
    model i voted as it does now. It is computed in logs, and supports equal probabilities. In the fit, a
    tied vote is split evenly. In scoring it stands for any of the tied classes, so a model that supports all
    alike says nothing. Nor does an absent one, and N_j counts only the rows that model i answered.

    Parameters
    ----------
    {shared parameters}

    Attributes
    ----------
    confusions_ : ndarray of shape (n_models, n_classes, n_classes)
        Training weight by model, true class and vote.
    {shared attributes}

    References
    ----------
    L. Xu, A. Krzyżak and C. Suen, "Methods of Combining Multiple Classifiers and Their Applications to
    Handwriting Recognition", IEEE Transactions on Systems, Man, and Cybernetics 22(3), 1992.

    Examples
    --------
    >>> import ccce
    >>> votes = {"ann": ["a", "a", "b", "b"], "bo": ["a", "b", "b", "b"], "cy": ["b", "a", "a", "b"]}
    >>> y = ["a", "a", "b", "b"]
    >>> ccce.NaiveBayes(kind="label").fit(votes, y).confusions_[1]
    array([[1., 1.],
           [0., 2.]])
    """

    _counts_votes = True
    _needs_fallbacks = False

    def _fit(self, data: TrainingSet) -> Rule:
        check_size_limit(data.n_models * data.n_classes**2)
        table = data.total(_counts_by_vote)
        # With many classes the table is huge and its counts are sparse, so they become their logs in place.
        cells = np.flatnonzero(table)
        self._counts_ = cells, table.ravel()[cells]
        sizes = table.sum(axis=1, keepdims=True) if data.has_gaps else data.class_weights
        table += 1 / data.n_classes
        table /= sizes + 1
        return make_rule("naive_bayes", table=np.log(table, out=table), bias=log_prior(data))

    @property
    def confusions_(self) -> NDArray[np.float64]:
        """Training weight by model, true class and vote."""
        counts = np.zeros((self.n_models_, len(self.classes_), len(self.classes_)))
        counts.put(*self._counts_)
        return counts.transpose(0, 2, 1)


def _counts_by_vote(rows: LabelledProfiles) -> NDArray[np.float64]:
    """As (model, vote, class)."""
    chosen, (_, n_models, n_classes) = votes(rows), rows.profiles.shape
    counts = np.zeros((n_models, n_classes, n_classes))
    statistics.count_votes(chosen, rows.labels, rows.weights, counts)
    if chosen.min(initial=0) < 0:
        row, model, shares = split_votes(rows, chosen)
        split, vote = np.nonzero(shares)
        row = row[split]
        np.add.at(counts, (model[split], vote, rows.labels[row]), rows.weights[row] * shares[split, vote])
    return counts


class BehaviorKnowledgeSpace(Combiner):
    """The class shares among the training rows on which all models voted as they do now.

    A combination that never occurred gets the shares of its own votes. Probabilities add one row's weight,
    spread evenly over the classes, to the counts. A tie or an absent model is a vote of its own kind, which
    favours no class.

    Parameters
    ----------
    {shared parameters}

    Attributes
    ----------
    cells_ : ndarray of shape (n_cells, n_models)
        The combinations of votes that occurred, as indices into `classes_`, with -1 for a tie.
    cell_counts_ : ndarray of shape (n_cells, n_classes)
    {shared attributes}

    References
    ----------
    Y. Huang and C. Suen, "A Method of Combining Multiple Experts for the Recognition of Unconstrained
    Handwritten Numerals", IEEE TPAMI 17(1), 1995.

    Examples
    --------
    >>> import ccce
    >>> votes = {"ann": ["a", "a", "b", "b"], "bo": ["a", "b", "b", "b"], "cy": ["b", "a", "a", "b"]}
    >>> y = ["a", "a", "b", "b"]
    >>> table = ccce.BehaviorKnowledgeSpace(kind="label").fit(votes, y)
    >>> table.predict_proba({"ann": ["a"], "bo": ["b"], "cy": ["a"]})
    array([[0.75, 0.25]])
    """

    _counts_votes = True

    def _fit(self, data: TrainingSet) -> Rule:
        cells, counts = data.total(_count_cells, _merge_cells)
        rule = make_rule("cells", cells=cells, table=counts)
        self.cells_, self.cell_counts_ = rule.arrays["cells"], rule.arrays["table"]
        return rule


def _count_cells(rows: LabelledProfiles) -> tuple[NDArray, NDArray]:
    chosen = votes(rows)
    first, cell = distinct_rows(chosen)
    return chosen[first], class_counts(rows, cell, len(first))


def _merge_cells(tables: Sequence[tuple[NDArray, NDArray]]) -> tuple[NDArray, NDArray]:
    cells, counts = map(np.concatenate, zip(*tables, strict=True))
    first, cell = distinct_rows(cells)
    check_size_limit(len(first) * (cells.shape[1] + counts.shape[1]))
    return cells[first], sums_by_group(counts.astype(np.float64), cell, np.ones(len(cell)), len(first))
