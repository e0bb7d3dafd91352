"""Classifier combination using a clustering ensemble, as Duval-Poo et al. (2012) define it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from ccce._kernels.common.distinct_rows import distinct_rows
from ccce._utils.checks import check_choice, check_integer, check_number, check_weights
from ccce._utils.progress import progress
from ccce._utils.random_state import new_small_seed
from ccce._utils.threads import Workers
from ccce.cluster import consensus, partition_ensemble
from ccce.cluster._assign import nearest_labels
from ccce.cluster.seeding import GreedyCoreset
from ccce.combine._base import ExplainedCombiner
from ccce.combine._statistics import LabelledProfiles, class_counts, number_groups, sums_by_group, uneven
from ccce.combine._training import TrainingSet
from ccce.serving._record import SIMILARITIES, Record, Rule, check_size_limit, make_rule
from ccce.serving._scorer import Scorer

# Below 0.4 the consensus is provably the labels' own partition, the same as at 0.
ALPHAS = (0.0, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
N_FOLDS = 5
CROSS_VALIDATION_ROWS = 10_000
LAZY_SAMPLE_VALUES = 1 << 23


class CCCE(ExplainedCombiner):
    """Decision templates from the consensus of k-means partitions and the labels.

    This is the published method; :class:`SoftCCCE` is more accurate. It makes ⌊10α⌋ k-means partitions of
    the flattened profiles, each with c to 3c clusters and weight 1, and adds the labels' partition with
    weight 10(1 − α). Each cluster of their consensus becomes a template, and a profile's supports are the
    class shares of its most similar template (the first of them on a tie). Probabilities add one row's
    weight, spread evenly over the classes, to that template's counts.

    Parameters
    ----------
    alpha : float in [0, 1] or "auto", default="auto"
        "auto" takes the smallest of 0, 0.4, 0.5, ..., 0.9 with the best five-fold accuracy.
    n_partitions : int, optional
        In place of ⌊10α⌋.
    partition_weights : array-like, optional
        One weight for each partition, in place of 1. It also sets their number.
    label_weight : float, optional
        In place of 10(1 − α).
    seeder : seeder, default=GreedyCoreset()
        Starts each k-means.
    clusterer : scikit-learn clusterer, optional
        In place of k-means. Each clone gets a drawn `n_clusters` (or `n_components`) and `random_state`,
        where it has them. Rows that it calls noise form one cluster.
    consensus : callable, optional
        ``consensus(partitions, weights)`` returns a label for each row. It also gets `sample_weight` if
        `fit` did. The default is :func:`ccce.consensus`: average linkage, cut at the highest lifetime.
    similarity : {"euclidean", "N", "S2", "S3"}, default="euclidean"
        As in :class:`DecisionTemplates`.
    random_state : int, RandomState, Generator or None
    verbose : bool, default=False
        Show the progress of choosing α.
    {shared parameters}

    Attributes
    ----------
    templates_ : ndarray of shape (n_templates, n_models, n_classes)
    template_supports_ : ndarray of shape (n_templates, n_classes)
        The class shares of each template's rows.
    template_sizes_ : ndarray of shape (n_templates,)
        The training weight behind each template.
    alpha_ : float
    alpha_scores_ : dict
        The cross-validated accuracy of each α, under ``alpha="auto"``.
    {shared attributes}

    References
    ----------
    M. A. Duval-Poo, J. Sosa-García, A. Guerra-Gandón, S. Vega-Pons and J. Ruiz-Shulcloper, "A New
    Classifier Combination Scheme Using Clustering Ensemble".

    Examples
    --------
    >>> import numpy as np, ccce
    >>> P = np.array([[[0.9, 0.1]], [[0.7, 0.3]], [[0.2, 0.8]], [[0.0, 1.0]]])
    >>> ccce.CCCE(alpha=0.3, random_state=0).fit(P, [0, 0, 1, 1]).template_sizes_
    array([2., 2.])
    """

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        n_partitions: int | None = None,
        partition_weights: ArrayLike | None = None,
        label_weight: float | None = None,
        seeder: Any = None,
        clusterer: Any = None,
        consensus: Callable[..., ArrayLike] | None = None,
        similarity: str = "euclidean",
        random_state: Any = None,
        verbose: bool = False,
        kind: Any = "proba",
        pos_label: Any = None,
        classes: ArrayLike | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
    ):
        super().__init__(kind=kind, pos_label=pos_label, classes=classes, missing=missing, n_jobs=n_jobs)
        self.alpha = alpha
        self.n_partitions = n_partitions
        self.partition_weights = partition_weights
        self.label_weight = label_weight
        self.seeder = seeder
        self.clusterer = clusterer
        self.consensus = consensus
        self.similarity = similarity
        self.random_state = random_state
        self.verbose = verbose

    def _fit(self, data: TrainingSet) -> Rule:
        check_choice("similarity", self.similarity, SIMILARITIES)
        if self.seeder is not None and self.clusterer is not None:
            raise ValueError("seeder starts the built-in k-means, so it cannot be combined with clusterer.")
        seed = new_small_seed(self.random_state)
        self._weighted = data.has_weights
        rows = partitions = None
        prior = data.class_weights / data.n_rows
        if isinstance(self.alpha, str):
            check_choice("alpha", self.alpha, ("auto",))
            rows = data.sample(CROSS_VALIDATION_ROWS, seed).filled(prior)
            partitions = self._partition(rows, len(self._weights(ALPHAS[-1])) - 1, seed)
            self.alpha_scores_ = self._cross_validate(rows, partitions, seed, data.workers)
            self.alpha_ = max(ALPHAS, key=lambda alpha: round(self.alpha_scores_[alpha], 9))
        else:
            self.alpha_ = check_number("alpha", self.alpha, 0, 1)

        weights = self._weights(self.alpha_)
        if rows is None or partitions is None or len(rows.labels) < data.n_rows:
            size = max(CROSS_VALIDATION_ROWS, LAZY_SAMPLE_VALUES // (data.n_models * data.n_classes))
            rows = (data.all_rows() if data.can_hold_all_rows else data.sample(size, seed)).filled(prior)
            partitions = self._partition(rows, len(weights) - 1, seed)
        groups = self._agree(rows, partitions, weights)
        if len(rows.labels) == data.n_rows:
            statistics = group_statistics(rows, groups, groups.max() + 1)
        else:
            statistics = data.total(_GroupByNearestPart(rows, groups, prior))
        rule = self._rule(statistics, data.n_classes)
        self.templates_, counts = rule.arrays["templates"], rule.arrays["table"]
        self.template_sizes_ = counts.sum(axis=1)
        self.template_supports_ = counts / self.template_sizes_[:, None]
        return rule

    def _weights(self, alpha: float) -> NDArray[np.float64]:
        """The weight of each k-means partition, then that of the labels."""
        tenths = round(10 * alpha, 9)  # eight additions of 0.1 must still give eight partitions
        count = (
            int(tenths) if self.n_partitions is None else check_integer("n_partitions", self.n_partitions, 0)
        )
        weights = np.ones(count)
        if self.partition_weights is not None:
            count = np.size(self.partition_weights) if self.n_partitions is None else count
            weights = check_weights(self.partition_weights, count, "partition_weights")
        own = 10 - tenths if self.label_weight is None else check_number("label_weight", self.label_weight)
        return np.append(weights, own)

    def _partition(self, rows: LabelledProfiles, n_partitions: int, seed: int) -> NDArray:
        n_rows, _, n_classes = rows.profiles.shape
        if not n_partitions:
            return np.empty((n_rows, 0), np.int32)
        sizes = np.random.RandomState(seed).randint(n_classes, 3 * n_classes + 1, n_partitions)
        if self.clusterer is None:
            return partition_ensemble(
                rows.flat,
                sizes.tolist(),
                seeder=self.seeder or GreedyCoreset(),
                random_state=np.random.RandomState(seed + 1),
                sample_weight=uneven(rows.weights),
                n_jobs=self.n_jobs,
            )
        return np.column_stack([self._cluster(rows, size, seed ^ index) for index, size in enumerate(sizes)])

    def _cluster(self, rows: LabelledProfiles, n_clusters: int, seed: int) -> NDArray:
        clusterer = clone(self.clusterer)
        settings = clusterer.get_params()
        size = "n_clusters" if "n_clusters" in settings else "n_components"
        drawn = {size: min(int(n_clusters), len(rows.labels))} if settings.get(size) is not None else {}
        clusterer.set_params(**drawn, **({"random_state": seed} if "random_state" in settings else {}))
        if self._weighted and not has_fit_parameter(clusterer, "sample_weight"):
            raise TypeError(f"The clusterer {self.clusterer!r} cannot take sample_weight.")
        weights = {"sample_weight": rows.weights} if self._weighted else {}
        return clusterer.fit_predict(rows.flat.copy(), **weights)  # a clusterer may write to its input

    def _agree(self, rows: LabelledProfiles, partitions: NDArray, weights: NDArray) -> NDArray:
        """Each row's template."""
        if len(weights) == 1:
            return rows.labels
        ensemble = np.column_stack([partitions[:, : len(weights) - 1], rows.labels])
        if self.consensus is None:
            return consensus(ensemble, weights, sample_weight=uneven(rows.weights), n_jobs=self.n_jobs)
        extra = {"sample_weight": rows.weights} if self._weighted else {}
        groups = np.asarray(self.consensus(ensemble, weights, **extra))
        if groups.shape != rows.labels.shape:
            raise ValueError(
                f"consensus returned shape {groups.shape}, not one label for each of {len(ensemble)} rows."
            )
        return np.unique(groups, return_inverse=True)[1]

    def _rule(self, statistics: NDArray, n_classes: int) -> Rule:
        statistics = statistics[statistics[:, -n_classes:].any(axis=1)]
        # In class order, so that the first class wins a tie as it does everywhere else.
        statistics = statistics[statistics[:, -n_classes:].argmax(axis=1).argsort(kind="stable")]
        sums, counts = statistics[:, :-n_classes], statistics[:, -n_classes:]
        templates = (sums / counts.sum(axis=1, keepdims=True)).reshape(len(sums), -1, n_classes)
        return make_rule("nearest", similarity=self.similarity, templates=templates, table=counts)

    def _cross_validate(
        self, rows: LabelledProfiles, partitions: NDArray, seed: int, workers: Workers
    ) -> dict[float, float]:
        """Partitions never see a label, so all folds share them."""
        n_classes = rows.profiles.shape[2]
        folds = _deal_folds(rows, seed)
        correct = dict.fromkeys(ALPHAS, 0.0)
        n_folds = int(folds.max()) + 1 if folds.any() else 0
        with progress(self.verbose, "Choosing α", n_folds) as advance:
            for fold in range(n_folds):
                train, test = rows.take(folds != fold), rows.take(folds == fold)
                for alpha in ALPHAS:
                    groups = self._agree(train, partitions[folds != fold], self._weights(alpha))
                    rule = self._rule(group_statistics(train, groups, groups.max() + 1), n_classes)
                    correct[alpha] += test.weights[_predict(rule, test, workers) == test.labels].sum()
                advance()
        return {alpha: float(weight / rows.weights.sum()) for alpha, weight in correct.items()}


def _predict(rule: Rule, rows: LabelledProfiles, workers: Workers) -> NDArray:
    """k-means's search finds the same template as the scorer does, and is far quicker among thousands."""
    if rule.similarity in ("euclidean", "N") and rows.absent is None:
        templates = rule.arrays["templates"]
        nearest = nearest_labels(rows.flat, templates.reshape(len(templates), -1), workers)
        return rule.arrays["table"].argmax(axis=1)[nearest]
    return Scorer(Record.of_rule(rule, *rows.profiles.shape[1:]), n_jobs=workers.n_threads).predict(
        rows.with_nan
    )


def _deal_folds(rows: LabelledProfiles, seed: int) -> NDArray[np.intp]:
    """Each row's fold. A group goes whole, and is stratified by the label of its first row."""
    first, group = (np.arange(len(rows.labels)),) * 2 if rows.groups is None else number_groups(rows.groups)
    folds = np.empty(len(first), np.intp)
    order = np.lexsort((np.random.default_rng(seed).random((len(first),)), rows.labels[first]))
    folds[order] = np.arange(len(first)) % N_FOLDS
    return folds[group]


def group_statistics(rows: LabelledProfiles, groups: NDArray, n_groups: int) -> NDArray[np.float64]:
    """Each group's summed profile, followed by its class counts."""
    check_size_limit(int(n_groups) * (rows.flat.shape[1] + rows.profiles.shape[2]))
    return np.hstack(
        [sums_by_group(rows.flat, groups, rows.weights, n_groups), class_counts(rows, groups, n_groups)]
    )


class _GroupByNearestPart:
    """Extends a sample's groups to all rows: a row joins the group whose rows of its class are nearest."""

    def __init__(self, sample: LabelledProfiles, groups: NDArray, prior: NDArray) -> None:
        first, part = distinct_rows(np.column_stack([groups, sample.labels]).astype(np.int32))
        sums = sums_by_group(sample.flat, part, sample.weights, len(first))
        self.centres = sums / np.bincount(part, sample.weights)[:, None]
        self.groups, self.labels, self.prior = groups[first], sample.labels[first], prior

    def __call__(self, rows: LabelledProfiles) -> NDArray[np.float64]:
        rows, groups = rows.filled(self.prior), np.empty(len(rows.labels), np.int32)
        for label in np.unique(rows.labels):
            own = np.flatnonzero(self.labels == label)
            parts = own if len(own) else np.arange(len(self.labels))
            members = rows.labels == label
            groups[members] = self.groups[parts[nearest_labels(rows.flat[members], self.centres[parts])]]
        return group_statistics(rows, groups, self.groups.max() + 1)
