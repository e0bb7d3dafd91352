"""Combiners that look the models' votes up in a table of training counts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ccce._kernels.common.distinct_rows import distinct_rows
from ccce.combine._base import Combiner, log_prior
from ccce.combine._statistics import LabelledProfiles, class_counts, sums_by_group, votes
from ccce.combine._training import TrainingSet
from ccce.serving._record import Rule, check_size_limit, make_rule


class NaiveBayes(Combiner):
    """Multiplies the evidence of the models' votes as if it were independent.

    μ_j ∝ (N_j / N) Π_i (n_ij + 1/c) / (N_j + 1), where n_ij counts the training rows of class j on which
    model i voted as it does now. It is computed in logs, and supports equal probabilities.

    Parameters
    ----------
    {shared parameters}

    Attributes
    ----------
    confusions_ : ndarray of shape (n_models, n_classes, n_classes)
        Training weight by model, true class and vote.
    """

    def _fit(self, data: TrainingSet) -> Rule:
        check_size_limit(data.n_models * data.n_classes**2)
        counts = data.total(_counts_by_vote)
        self.confusions_ = counts.transpose(0, 2, 1)
        table = np.log((counts + 1 / data.n_classes) / (data.class_weights + 1))
        return make_rule("naive_bayes", table=table, bias=log_prior(data))


def _counts_by_vote(rows: LabelledProfiles) -> NDArray[np.float64]:
    return np.stack([class_counts(rows, chosen, rows.profiles.shape[2]) for chosen in votes(rows).T])


class BehaviorKnowledgeSpace(Combiner):
    """The class shares among the training rows on which all models voted as they do now.

    A combination that never occurred gets the shares of its own votes. Probabilities add one row's weight,
    spread evenly over the classes, to the counts.

    Parameters
    ----------
    {shared parameters}

    Attributes
    ----------
    cells_ : ndarray of shape (n_cells, n_models)
        The combinations of votes that occurred, as indices into `classes_`.
    cell_counts_ : ndarray of shape (n_cells, n_classes)
    """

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
