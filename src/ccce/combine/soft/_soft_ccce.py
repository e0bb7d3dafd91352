"""SoftCCCE, the default combiner."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccce._utils.checks import check_integer
from ccce._utils.progress import progress
from ccce._utils.random_state import new_small_seed
from ccce.combine._base import ExplainedCombiner
from ccce.combine._pool import answers_per_row, lower_unseen_classes, pool_sample
from ccce.combine._training import TrainingSet
from ccce.combine.soft._soft_pool import fit_pool
from ccce.combine.soft._votes import Space, fit_confusions, fit_forest, fit_templates
from ccce.serving._record import MAX_TREE_FEATURES, MAX_TREES, Rule, make_rule

# Past this, templates and trees cost as the square of the classes and earn little.
MAX_VOTED_CLASSES = 64
# Past so many models × classes², the confusions would be most of a large file.
MAX_CONFUSION_VALUES = 1 << 23


class SoftCCCE(ExplainedCombiner):
    """The default combiner: a calibrated pool of the models and of three votes.

    This is ccce's own extension of :class:`CCCE`. Templates still come from the consensus of k-means
    partitions and the labels, but all nearby ones vote. So do small extremely randomised trees, and each
    model's record of which classes it confuses. A ridge-regularised softmax regression then weighs each
    model, their average and the votes. Supports equal probabilities.

    The regression learns from votes that leave each training row out, together with its group, its near
    copies and its neighbours in time. With few independent rows it stays near the plain average. Past 64
    classes there are no templates or trees. Past 100,000 rows the fit uses a stratified sample.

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
    {shared attributes}

    Examples
    --------
    >>> import numpy as np, ccce
    >>> y = np.arange(200) % 2
    >>> outputs = {"good": 0.2 + 0.6 * y, "contrary": 0.9 - 0.8 * y}
    >>> combiner = ccce.SoftCCCE(pos_label=1, random_state=0).fit(outputs, y)
    >>> combiner.predict({"good": [0.8, 0.2], "contrary": [0.1, 0.9]})
    array([1, 0])
    """

    _learns_every_class = True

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
        has_confusions = n_models * n_classes**2 <= MAX_CONFUSION_VALUES
        if data.labels_leak:  # these two would tell the labels from the slightest shifts in an output
            n_trees, has_confusions = 0, False
        rng = np.random.default_rng(new_small_seed(self.random_state))
        words_per_class = (6 if n_templates or n_trees else 4) * n_models + 24
        rows = pool_sample(data, words_per_class * n_classes, int(rng.integers(2**31)))
        # Rounding keeps the fit the same when the weights' scale changes their last bit.
        rows = rows._replace(weights=np.maximum(rows.weights.astype(np.float32), 1e-30, dtype=np.float64))
        prior = ((data.class_weights + 0.5) / (data.n_rows + 0.5 * n_classes)).astype(np.float32)

        votes: list[NDArray | None] = [None] * (2 + has_confusions)
        self.templates_ = np.empty((0, n_models, n_classes))
        with progress(self.verbose, "SoftCCCE", 3) as advance:
            space = Space.of(rows.filled(prior), rng, data.workers)
            arrays = _without_votes(n_models, n_classes)
            arrays |= {"prior": prior, "scale": space.scale}
            if n_templates:
                fitted, self.templates_, votes[0] = fit_templates(
                    space, prior, n_templates, rng, data.workers
                )
                arrays |= fitted
            advance()
            if n_trees:
                fitted, votes[1] = fit_forest(space, n_trees, rng, data.workers)
                arrays |= fitted
            if has_confusions:
                fitted, votes[2] = fit_confusions(space, answers_per_row(data))
                arrays |= fitted
            advance()
            arrays |= fit_pool(data, rows, space, prior, votes)
            advance()
        self.template_sizes_ = np.array(arrays["template_sizes"], np.float64)
        self.template_supports_ = (arrays["template_classes"][:, None] == np.arange(n_classes)).astype(
            np.float64
        )
        return lower_unseen_classes(make_rule("soft", **arrays), data, rows)


def _without_votes(n_models: int, n_classes: int) -> dict[str, Any]:
    arrays = dict.fromkeys(
        ("template_classes", "template_sizes", "roots", "features", "thresholds", "jumps"), np.empty(0)
    )
    return arrays | {
        "templates": np.empty((0, n_models, n_classes)),
        "bandwidth": 1,
        "leaf_shares": np.empty((0, n_classes)),
    }
