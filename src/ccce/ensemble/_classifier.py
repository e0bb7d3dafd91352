"""Classifiers and a combiner as one scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, TransformerMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch, column_or_1d
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from ccce._inputs.containers import count_rows, to_array
from ccce._inputs.labels import distinct_labels, encode, to_classes, to_labels
from ccce._inputs.placement import stack_by_class
from ccce._inputs.recognition import check_indexes
from ccce._utils.checks import check_choice, check_weights
from ccce._utils.estimators import fresh_fit, seeded_clone
from ccce._utils.folds import split
from ccce._utils.random_state import to_random_state
from ccce._utils.threads import check_n_jobs
from ccce.combine import BordaCount, FixedRule, MajorityVote, SoftCCCE
from ccce.combine._base import BaseCombiner
from ccce.ensemble._fit_parameters import build_router, fit_arguments
from ccce.ensemble._members import (
    Member,
    active_members,
    all_classes,
    check_members,
    input_tags,
)
from ccce.ensemble._named_members import NamedMembers
from ccce.ensemble._out_of_fold import Recipe, assemble, fit_members, warn_of_unsound_outputs

# Below this, joblib's start-up outweighs what threads save in predicting.
THREADED_ROWS = 10_000


class EnsembleClassifier(ClassifierMixin, TransformerMixin, NamedMembers):
    """Fits several classifiers, and fuses them with a combiner trained on their out-of-fold outputs.

    Members see `X`, the labels and the weights as given. Their outputs are aligned by label, and a member
    abstains on a class that it does not know. One without `predict_proba` gives one-hot labels.

    Parameters
    ----------
    estimators : list of (name, classifier)
        ``set_params`` reaches a member as ``name`` and its parameters as ``name__parameter``; "drop" leaves
        it out. A :class:`~sklearn.frozen.FrozenEstimator` is used as it is.
    combiner : ccce combiner, default=SoftCCCE()
    cv : int, splitter, iterable of splits, "prefit" or "skip", default=5
        A number of folds is stratified and unshuffled, and keeps `groups` whole. A row that is tested several
        times gets its mean output, and one that is never tested does not train the combiner. "prefit" takes
        the members as fitted: give `fit` rows that they were not trained on. "skip" fits each member only
        once, for a fixed rule or vote that needs no training.
    n_jobs : int, optional
        Processes that fit members, and threads in which they predict large batches; one by default, as in
        scikit-learn. It also goes to a combiner without its own, which by default uses every core.
    random_state : int, RandomState, Generator or None
        Seeds each `random_state` of the members and the combiner that is None.
    verbose : bool, default=False
        Show a progress bar of the members' fits.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels of `y`, of fitted members and of the combiner's `classes`, sorted.
    estimators_ : list of classifiers
        The members, fitted on all rows.
    named_estimators_ : Bunch
    combiner_ : ccce combiner
        Fitted, with the members' names. ``combiner_.save(path)`` writes a model file.
    oof_profiles_ : ndarray of shape (n_rows, n_members, n_classes)
        The held-out outputs in input order; NaN for rows that were never tested. None under "skip".
    oof_rows_ : ndarray
        The indices of the rows that have one.

    Examples
    --------
    >>> import ccce
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> members = [("bayes", GaussianNB()), ("neighbours", KNeighborsClassifier())]
    >>> ensemble = ccce.EnsembleClassifier(members, random_state=0).fit(X, y)
    >>> ensemble.predict(X[::50])
    array([0, 1, 2])
    >>> ensemble.transform(X).shape
    (150, 2, 3)
    """

    # The ensemble uses both itself, so under routing it asks for them by default.
    __metadata_request__fit = {"sample_weight": True, "groups": True}  # noqa: RUF012

    def __init__(
        self,
        estimators: list[tuple[str, Any]],
        combiner: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ):
        self.estimators = estimators
        self.combiner = combiner
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the members and the combiner.

        Parameters
        ----------
        X : anything with rows that the members take
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional
            Goes to the combiner and to every member that is fitted here; one that cannot take it is an error.
            Under metadata routing, members request it as usual.
        groups : array-like of shape (n_rows,), optional
            Goes to the splitter.
        **params
            Metadata for the members that request it, under metadata routing.
        """
        with fresh_fit(self):
            self._fit(X, y, sample_weight, groups, params)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, params: dict[str, Any]) -> None:
        check_n_jobs(self.n_jobs)
        given = check_members(self.estimators, self.get_params(deep=False))
        labels = _read_labels(X, y, sample_weight, groups)
        weights = None if sample_weight is None else check_weights(sample_weight, len(labels))
        validate_data(self, X, skip_check_array=True)

        random_state = None if self.random_state is None else to_random_state(self.random_state)
        combiner = self._new_combiner(random_state)
        arguments = fit_arguments(self, self._members_to_fit(), weights, groups, params)
        recipes = [
            Recipe(name, seeded_clone(given[name], random_state), arguments[name]) for name in arguments
        ]
        ready = {name: Member.of(name, member) for name, member in given.items() if name not in arguments}
        classes = _find_classes(labels, ready, combiner)

        outputs = {
            name: (member.output(X, len(labels)), member.columns(classes)) for name, member in ready.items()
        }
        folds = split(self.cv, X, labels, groups) if recipes and not self._skips_folds else []
        fitted, held_out = fit_members(recipes, X, labels, folds, classes, self.n_jobs, self.verbose)
        combiner.set_params(classes=classes)
        if self._skips_folds:  # the rule needs only the names and classes
            profiles, rows = None, np.arange(0)
            combiner.fit(dict.fromkeys(given, np.zeros((1, len(classes)))), classes[:1])
        else:
            profiles, rows = assemble(list(given), outputs, held_out, folds, len(labels), len(classes))
            kept = slice(None) if len(rows) == len(labels) else rows
            named = dict(zip(given, profiles[kept].swapaxes(0, 1), strict=True))
            combiner.fit(named, labels[kept], None if weights is None else weights[kept])
            warn_of_unsound_outputs(
                profiles, rows, encode(labels, classes), classes, folds, list(given), ready
            )

        self._members_ = [(ready | fitted)[name] for name in given]
        columns = [member.columns(classes) for member in self._members_]
        aligned = all(np.array_equal(places, np.arange(len(classes))) for places in columns)
        self._columns_ = None if aligned else columns
        self.estimators_ = [member.estimator for member in self._members_]
        self.named_estimators_ = Bunch(**dict(zip(given, self.estimators_, strict=True)))
        self.oof_profiles_, self.oof_rows_, self.classes_ = profiles, rows, combiner.classes_
        self.combiner_ = combiner

    def transform(self, X: Any) -> NDArray:
        """The members' outputs, as decision profiles of shape (n_rows, n_members, n_classes)."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        n_rows, members, n_classes = count_rows(X), self._members_, len(self.classes_)
        if not n_rows:
            return np.empty((0, len(members), n_classes))
        if self.n_jobs in (None, 1) or n_rows < THREADED_ROWS:
            outputs = [member.output(X, n_rows) for member in members]
        else:
            parallel = Parallel(self.n_jobs, prefer="threads")
            outputs = parallel(delayed(member.output)(X, n_rows) for member in members)
        if self._columns_ is not None:
            return stack_by_class(outputs, self._columns_, n_classes)
        return np.concatenate(outputs, axis=1).reshape(n_rows, len(members), n_classes)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Class probabilities of shape (n_rows, n_classes), in float64."""
        profiles = self.transform(X)
        return self.combiner_.predict_proba(profiles)

    def predict(self, X: Any) -> NDArray:
        """The label of each row's largest probability; the first class wins a tie."""
        profiles = self.transform(X)
        return self.combiner_.predict(profiles)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, members by name, and theirs as ``name__parameter``."""
        if params.get("combiner", self.combiner) is None and any(
            key.startswith("combiner__") for key in params
        ):
            params["combiner"] = SoftCCCE()
        return super().set_params(**params)

    def set_output(self, *, transform: Any = None) -> Self:
        """Changes nothing, since profiles have three axes. A pipeline's `set_output` needs it to exist."""
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Routes the metadata of `fit` to the members that are fitted there."""
        return build_router(self, self._members_to_fit())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "combiner_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        members = [input_tags(member) for member in active_members(self.estimators).values()]
        tags.input_tags.allow_nan = all(member.allow_nan for member in members)
        tags.input_tags.sparse = all(member.sparse for member in members)
        tags.input_tags.positive_only = any(member.positive_only for member in members)
        tags.input_tags.pairwise = any(member.pairwise for member in members)
        tags.transformer_tags.preserves_dtype = []
        return tags

    @property
    def _skips_folds(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "skip"

    def _members_to_fit(self) -> dict[str, Any]:
        if (
            isinstance(self.cv, str)
            and check_choice("A string for cv", self.cv, ("prefit", "skip")) == "prefit"
        ):
            return {}
        members = active_members(self.estimators)
        return {name: member for name, member in members.items() if not isinstance(member, FrozenEstimator)}

    def _new_combiner(self, random_state: np.random.RandomState | None) -> Any:
        if self.combiner is not None and not isinstance(self.combiner, BaseCombiner):
            raise TypeError(
                f"combiner must be an instance of a ccce combiner, not {self.combiner!r}. For a scikit-learn "
                "classifier, use ccce.Stacking(classifier)."
            )
        weights = getattr(self.combiner, "weights", None)
        is_fixed = isinstance(self.combiner, FixedRule | MajorityVote | BordaCount)
        if self._skips_folds and not (is_fixed and not isinstance(weights, str)):
            raise ValueError(
                "cv='skip' leaves the combiner nothing to learn from: it needs FixedRule, BordaCount, or "
                "MajorityVote without fitted weights."
            )
        combiner = seeded_clone(SoftCCCE() if self.combiner is None else self.combiner, random_state)
        return combiner.set_params(n_jobs=self.n_jobs) if combiner.n_jobs is None else combiner


def _read_labels(X: Any, y: Any, *aligned: Any) -> NDArray:
    if y is None:
        raise ValueError("EnsembleClassifier requires y to be passed, but the target y is None.")
    check_indexes({"X": X}, (y, *aligned))
    if to_array(y, "y").shape[1:] == (1,):
        y = column_or_1d(y, warn=True)
    labels = to_labels(y, "y")
    if count_rows(X) != len(labels):
        raise ValueError(f"X has {count_rows(X)} rows, but y has {len(labels)}.")
    if not len(labels):
        raise ValueError("X and y have 0 rows: there is nothing to fit.")
    return labels


def _find_classes(labels: NDArray, ready: dict[str, Member], combiner: Any) -> NDArray:
    others = {f"member {name!r}": member.classes for name, member in ready.items()}
    if combiner.classes is not None:
        others["the combiner"] = to_classes(combiner.classes)
    classes = all_classes(distinct_labels(labels), others)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}: at least two are needed.")
    return classes
