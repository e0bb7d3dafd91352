"""SoftCCCE, the default combiner."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce._utils.checks import check_integer
from ccce._utils.progress import progress
from ccce._utils.random_state import new_small_seed
from ccce.combine._base import ExplainedCombiner
from ccce.combine._softmax import SoftmaxRegression, pool_sample, ridge_strength, teaching_rows
from ccce.combine._statistics import LabelledProfiles
from ccce.combine._training import TrainingSet
from ccce.combine.soft._votes import Space, fit_forest, fit_templates
from ccce.serving._pool_sources import soft_sources
from ccce.serving._record import MAX_TREE_FEATURES, MAX_TREES, Rule, make_rule

# Past this, the votes cost as the square of the classes and earn little.
MAX_VOTED_CLASSES = 64
# Added to a source's probabilities before the log.
MODEL_FLOOR, AVERAGE_FLOOR, TEMPLATE_FLOOR, TREE_FLOOR = 0.02, 0.001, 0.02, 0.002
# With plenty of rows the ridge pulls towards these weights on the logs of the average and the tree vote.
AVERAGE_PRIOR, TREE_PRIOR = 0.4, 0.75


class SoftCCCE(ExplainedCombiner):
    """The default combiner: a calibrated pool of the models, a vote of templates and a vote of trees.

    This is ccce's own extension of :class:`CCCE`. Templates still come from the consensus of k-means
    partitions and the labels, but all nearby ones vote. Small extremely randomised trees, a partition
    ensemble of another kind, vote too. A ridge-regularised softmax regression then weighs each model, their
    average and both votes. It learns from votes that leave each training row out, and with few rows it
    stays near the plain average. Supports equal probabilities.

    A class with no training row keeps the average's probability. Past 64 classes there are no votes. Past
    100,000 rows the fit uses a stratified sample.

    Parameters
    ----------
    n_templates : int, default=64
        At least one for each class is made. 0 turns their vote off.
    n_trees : int, default=48
        Even, and at most 256. Trees take most of the scoring time; 0 turns their vote off.
    random_state : int, RandomState, Generator or None
    verbose : bool, default=False
        Show the progress of the fit.
    {shared parameters}

    Attributes
    ----------
    templates_ : ndarray of shape (n_templates, n_models, n_classes)
        The mean profile of each template's rows.
    template_supports_ : ndarray of shape (n_templates, n_classes)
        1 for each template's class.
    template_sizes_ : ndarray of shape (n_templates,)
        The training weight behind each template.

    Examples
    --------
    >>> import numpy as np, ccce
    >>> y = np.arange(200) % 2
    >>> outputs = {"good": 0.2 + 0.6 * y, "contrary": 0.9 - 0.8 * y}
    >>> combiner = ccce.SoftCCCE(pos_label=1, random_state=0).fit(outputs, y)
    >>> combiner.predict({"good": [0.8, 0.2], "contrary": [0.1, 0.9]})
    array([1, 0])
    """

    def __init__(
        self,
        n_templates: int = 64,
        *,
        n_trees: int = 48,
        random_state: Any = None,
        verbose: bool = False,
        kind: Any = "proba",
        pos_label: Any = None,
        classes: ArrayLike | None = None,
        missing: str = "error",
        n_jobs: int | None = None,
    ):
        super().__init__(kind=kind, pos_label=pos_label, classes=classes, missing=missing, n_jobs=n_jobs)
        self.n_templates = n_templates
        self.n_trees = n_trees
        self.random_state = random_state
        self.verbose = verbose

    def _fit(self, data: TrainingSet) -> Rule:
        n_templates = check_integer("n_templates", self.n_templates, 0, 65_536)
        n_trees = check_integer("n_trees", self.n_trees, 0, MAX_TREES)
        if n_trees % 2:
            raise ValueError(f"n_trees must be even, since trees come in pairs, got {n_trees}.")
        n_models, n_classes = data.n_models, data.n_classes
        if n_classes > MAX_VOTED_CLASSES or n_models * n_classes > MAX_TREE_FEATURES:
            n_templates = n_trees = 0
        has_votes = bool(n_templates or n_trees)
        rng = np.random.default_rng(new_small_seed(self.random_state))
        words_per_class = 5 * n_models + 20 if has_votes else 3 * n_models + 8
        rows = pool_sample(data, words_per_class * n_classes, int(rng.integers(2**31)))
        # Rounding keeps the fit the same when the weights' scale changes their last bit.
        rows = rows._replace(weights=np.maximum(rows.weights.astype(np.float32), 1e-30, dtype=np.float64))
        prior = (data.class_weights / data.n_rows).astype(np.float32)

        arrays = _without_votes(n_models, n_classes) | {
            "prior": np.maximum(prior, 1e-30) * (data.class_rows > 0)
        }
        votes = np.zeros((len(rows.labels), 2, n_classes), np.float32)
        self.templates_ = np.empty((0, n_models, n_classes))
        with progress(self.verbose, "SoftCCCE", 1 + 2 * has_votes) as advance:
            if has_votes:
                space = Space.of(rows)
                arrays["scale"] = space.scale
                if n_templates:
                    fitted, self.templates_, votes[:, 0] = fit_templates(
                        space, prior, n_templates, rng, data.workers
                    )
                    arrays |= fitted
                advance()
                if n_trees:
                    fitted, votes[:, 1] = fit_forest(space, n_trees, rng, data.workers)
                    arrays |= fitted
                del space
                advance()
            arrays |= _fit_pool(data, rows, votes, bool(n_trees))
            advance()
        self.template_sizes_ = np.array(arrays["template_sizes"], np.float64)
        self.template_supports_ = (arrays["template_classes"][:, None] == np.arange(n_classes)).astype(
            np.float64
        )
        return make_rule("soft", **arrays)


def _without_votes(n_models: int, n_classes: int) -> dict[str, Any]:
    arrays = dict.fromkeys(
        ("template_classes", "template_sizes", "roots", "features", "thresholds", "jumps"), np.empty(0)
    )
    return arrays | {
        "scale": np.ones((n_models, n_classes)),
        "templates": np.empty((0, n_models, n_classes)),
        "bandwidth": 1,
        "leaf_shares": np.empty((0, n_classes)),
    }


def _fit_pool(data: TrainingSet, rows: LabelledProfiles, votes: NDArray, has_trees: bool) -> dict[str, Any]:
    n_models, seen = data.n_models, np.flatnonzero(data.class_rows)
    n_sources = n_models + 3
    # A rare class's probabilities are all small, and the floors must not drown them.
    rarity = min(1, 5 * (np.sort(data.class_weights)[-2] + 1) / data.n_rows)
    floors = np.array(
        [MODEL_FLOOR * rarity] * n_models + [AVERAGE_FLOOR * rarity, TEMPLATE_FLOOR, TREE_FLOOR], np.float32
    )
    columns = slice(None) if len(seen) == data.n_classes else seen

    def inputs(block: slice) -> tuple[NDArray, NDArray]:
        sources = soft_sources(rows.profiles[block].astype(np.float32), votes[block])[:, :, columns]
        terms = np.concatenate([np.log(sources + floors[:, None]), 2 * sources], axis=1)
        return terms.transpose(0, 2, 1), np.ones((len(terms), 1), np.float32)

    regression = SoftmaxRegression(inputs, np.searchsorted(seen, rows.labels), rows.weights, data.workers)
    trust = has_trees * teaching_rows(data) / (teaching_rows(data) + 30)
    centre = np.zeros(2 * n_sources + len(seen))
    centre[[n_models, n_models + 2]] = 1 + trust * (AVERAGE_PRIOR - 1), trust * TREE_PRIOR
    by_source = [n_models / 3] * n_models + [1.0] * 3
    ridge = 1.4 * ridge_strength(data) * np.array(2 * by_source + [1.0] * len(seen))
    # Where a class has few distinct rows, votes without the row itself point away from it. New rows get no
    # such votes, so the pool must not learn to invert them.
    lowest = np.array(2 * ([-np.inf] * (n_models + 1) + [0, 0]) + [-np.inf] * len(seen))
    parameters = regression.fit(centre, ridge, lowest=lowest, tolerance=1e-6)
    bias = np.zeros(data.n_classes)
    bias[seen] = parameters[2 * n_sources :]
    return {
        "weights": parameters[:n_sources],
        "linear_weights": 2 * parameters[n_sources : 2 * n_sources],
        "floors": floors,
        "bias": bias,
    }
