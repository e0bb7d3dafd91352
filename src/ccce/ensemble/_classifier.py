"""Classifiers and a combiner as one scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, TransformerMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from ccce._inputs.containers import axis_labels, count_rows
from ccce._inputs.groups import group_keys
from ccce._inputs.labels import distinct_labels
from ccce._inputs.multilabel import label_names
from ccce._inputs.profiles import positive_class
from ccce._utils.checks import check_choice, check_flag, check_weights
from ccce._utils.estimators import RequestsWeights, fresh_fit, named_pairs, seeded_clone
from ccce._utils.folds import Fold, split
from ccce._utils.random_state import to_random_state
from ccce._utils.threads import check_n_jobs
from ccce.combine import DecisionPolicy, SoftCCCE
from ccce.combine._stacking import beside_features, read_features
from ccce.ensemble._combiner_setup import leave_out_dropped, new_combiner
from ccce.ensemble._fit_parameters import build_router, fit_arguments
from ccce.ensemble._fold_facts import describe_folds, fair_rows
from ccce.ensemble._label_members import LabelMember
from ccce.ensemble._member_profiles import learn_reading, mean_profiles, reading_of_votes, to_profiles
from ccce.ensemble._members import (
    Member,
    active_members,
    all_classes,
    check_members,
    input_tags,
)
from ccce.ensemble._named_members import NamedMembers
from ccce.ensemble._out_of_fold import (
    HeldOut,
    Recipe,
    check_every_row_is_tested,
    fit_members,
    gather,
    warn_of_unsound_outputs,
)
from ccce.ensemble._training_data import check_columns, check_order, feature_names, read_labels

# Below this, joblib's start-up outweighs what threads save in predicting.
THREADED_ROWS = 10_000


class EnsembleClassifier(RequestsWeights, ClassifierMixin, TransformerMixin, NamedMembers):
    """Fits several classifiers, and fuses them with a combiner trained on their out-of-fold outputs.

    Members see `X`, the labels and the weights as given. Their outputs are aligned by label, and a member
    abstains on a class that it does not know. One without `predict_proba` gives its `decision_function`, as a
    score whose map to probabilities is learned, or else its labels. Combiners of hard votes count what the
    members `predict`.

    Parameters
    ----------
    estimators : list of (name, classifier)
        ``set_params`` reaches a member as ``name`` and its parameters as ``name__parameter``; "drop" leaves
        it out. A :class:`~sklearn.frozen.FrozenEstimator` is used as it is.
    combiner : ccce combiner, default=SoftCCCE()
        The ensemble sets its `kind` from what the members give. Where `y` is a 0/1 matrix, the default is
        :class:`MultiLabelPool`, and a member that takes only one label a row is fitted for each label.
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
    passthrough : bool, default=False
        Give the combiner, which must be :class:`Stacking`, the features of `X` after the outputs.
    flatten_transform : bool, default=False
        Make `transform` give a table, with a column for each member and class and then any features that are
        passed through. It then supports `get_feature_names_out` and `set_output`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels of `y`, of fitted members and of the combiner's `classes`, sorted.
    estimators_ : list of classifiers
        The members, fitted on all rows. One that takes only the codes 0, 1, 2, ... as labels, as XGBoost
        does, is wrapped to answer in labels: its `estimator_` is the model itself.
    named_estimators_ : Bunch
    combiner_ : ccce combiner
        Fitted, with the members' names. ``combiner_.save(path)`` writes a model file, which
        takes each member's own output by name, or a bare array from `transform`.
    oof_profiles_ : ndarray of shape (n_rows, n_members, n_classes)
        The held-out outputs as probabilities, in input order; NaN for rows that were never tested. None under
        "skip".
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
        *,
        passthrough: bool = False,
        flatten_transform: bool = False,
    ):
        self.estimators = estimators
        self.combiner = combiner
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.passthrough = passthrough
        self.flatten_transform = flatten_transform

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
        y : array-like of shape (n_rows,), or a 0/1 matrix of shape (n_rows, n_labels)
        sample_weight : array-like of shape (n_rows,), optional
            Goes to the combiner and to every member that is fitted here; one that cannot take it is an error.
            Under metadata routing, members request it as usual.
        groups : array-like of shape (n_rows,), optional
            Goes to the splitter and to the combiner.
        **params
            ``name__parameter`` goes to that member's `fit`, cut to each fold if it has a value for each row.
            Under metadata routing, anything else goes to the members that request it.
        """
        with fresh_fit(self):
            self._fit(X, y, sample_weight, groups, params)
        return self

    def fit_transform(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Any:
        """Fit, and give the out-of-fold outputs, on which a later step can learn what to trust.

        So it differs from ``fit(X, y).transform(X)``, unless `cv` is "skip" or "prefit". The splits must test
        every row.
        """
        with fresh_fit(self):
            has_folds = self._fit(X, y, sample_weight, groups, params, tests_every_row=True)
        return self._as_output(self.oof_profiles_.copy() if has_folds else self._profiles(X, votes=False), X)

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        params: dict[str, Any],
        tests_every_row: bool = False,
    ) -> bool:
        """Returns whether there were folds."""
        check_n_jobs(self.n_jobs)
        check_flag("flatten_transform", self.flatten_transform)
        given = check_members(self.estimators, self.get_params(deep=False))
        labels = read_labels(X, y, sample_weight, groups)
        weights = None if sample_weight is None else check_weights(sample_weight, len(labels))
        validate_data(self, X, skip_check_array=True)
        self._columns_ = axis_labels(X, 1)

        random_state = None if self.random_state is None else to_random_state(self.random_state)
        combiner = new_combiner(
            self.combiner,
            labels=labels,
            skips_folds=self._skips_folds,
            passthrough=check_flag("passthrough", self.passthrough),
            random_state=random_state,
            n_jobs=self.n_jobs,
        )
        inner, multilabel = combiner._innermost(labels.ndim == 2), labels.ndim == 2
        self._counts_votes_ = votes = inner._counts_votes
        features = read_features(X) if self.passthrough else None
        names = [name for name, _ in named_pairs(self.estimators)]
        dropped = [name for name in names if name not in given]
        leave_out_dropped(inner, names, dropped)
        arguments = fit_arguments(self, self._members_to_fit(), dropped, weights, groups, params)
        frozen = {name: given[name] for name in given if name not in arguments}
        if multilabel:
            self.classes_ = label_names(y, inner.classes)
        else:
            self.classes_ = all_classes(distinct_labels(labels), frozen, inner.classes, bool(arguments))
        member_of = (LabelMember if multilabel else Member).of
        ready = {name: member_of(name, estimator, self.classes_) for name, estimator in frozen.items()}
        for name, estimator in frozen.items():
            check_order(self._columns_, getattr(estimator, "feature_names_in_", None), f"member {name!r}")
        recipes = [
            Recipe(name, seeded_clone(given[name], random_state), own, self.classes_, votes)
            for name, own in arguments.items()
        ]

        folds = split(self.cv, X, labels, groups) if recipes and not self._skips_folds else []
        if tests_every_row:
            check_every_row_is_tested(folds, len(labels))
        fitted, answers = fit_members(recipes, X, labels, folds, self.n_jobs, self.verbose)
        self._members_ = [(ready | fitted)[name] for name in given]
        self.estimators_ = [member.estimator for member in self._members_]
        self.named_estimators_ = Bunch(**dict(zip(given, self.estimators_, strict=True)))

        # A fixed rule needs no outputs, unless a score's map must be learned: then from the rows that it saw.
        idle = self._skips_folds and all(member.kind != "score" for member in self._members_)
        held_out = (
            HeldOut([], [], labels) if idle else gather(self._members_, answers, X, labels, folds, votes)
        )
        self._fit_combiner(combiner, held_out, folds, weights, groups, features)
        if not self._skips_folds:
            codes = held_out.codes(self.classes_)
            warn_of_unsound_outputs(
                self.oof_profiles_, self.oof_rows_, codes, self.classes_, folds, list(given), ready
            )
        return bool(folds)

    def _fit_combiner(
        self,
        combiner: Any,
        held_out: HeldOut,
        folds: list[Fold],
        weights: NDArray | None,
        groups: Any,
        features: Any,
    ) -> None:
        members, classes, inner = (
            self._members_,
            self.classes_,
            combiner._innermost(held_out.labels.ndim == 2),
        )
        self._reading_ = learn_reading(
            members, held_out, weights, classes, positive_class(inner.pos_label, classes)
        )
        reading = reading_of_votes(self._reading_, members) if inner._counts_votes else self._reading_
        names = [member.name for member in members]
        kinds = {
            name: own.kind for name, own in zip(names, reading.models, strict=True) if own.kind != "proba"
        }
        inner.set_params(classes=classes, kind=kinds or "proba")
        self.oof_profiles_: Any = None
        self.oof_rows_ = np.arange(0)
        codes = held_out.codes(classes)
        if self._skips_folds:  # the rule needs only the names, the classes and their shares
            outputs = dict.fromkeys(names, np.zeros((len(classes), len(classes))))
            combiner._fit_outputs(
                outputs, classes, np.bincount(codes, weights, len(classes)), reading=reading, summarises=False
            )
        else:
            self.oof_profiles_ = seen = mean_profiles(held_out, classes, self._reading_, votes=False)
            self.oof_rows_ = held_out.rows
            if inner._counts_votes:
                seen = mean_profiles(held_out, classes, reading, votes=True)
            rows = self.oof_rows_
            if inner._learns_every_class:  # a row whose class the members did not know would mislead it
                fair = rows[fair_rows(folds, codes, len(classes))[rows]]
                rows = fair if len(np.unique(codes[fair])) > 1 else rows
            kept = slice(None) if len(rows) == len(seen) else rows
            extras = {} if features is None else {"features": features[kept]}
            if inner is not combiner:
                extras["units"] = None if groups is None else group_keys(groups)[kept]
            labels_leak, groups = describe_folds(folds, codes, rows, groups)
            combiner._fit_outputs(
                dict(zip(names, seen[kept].swapaxes(0, 1), strict=True)),
                held_out.labels[kept],
                None if weights is None else weights[kept],
                groups,
                reading=reading,
                labels_leak=labels_leak,
                **extras,
            )
        self._combiner_reading_, self.combiner_ = reading, combiner

    def _profiles(self, X: Any, *, votes: bool) -> NDArray:
        """The members' outputs as probabilities or, with `votes`, as what a combiner of hard votes counts."""
        check_columns(self, X, self._columns_)
        n_rows, ask = count_rows(X), Member.vote if votes else Member.output
        if not n_rows:
            return np.empty((0, len(self._members_), len(self.classes_)))
        if self.n_jobs in (None, 1) or n_rows < THREADED_ROWS:
            outputs = [ask(member, X, n_rows) for member in self._members_]
        else:
            parallel = Parallel(self.n_jobs, prefer="threads")
            outputs = parallel(delayed(ask)(member, X, n_rows) for member in self._members_)
        return to_profiles(outputs, self.classes_, self._combiner_reading_ if votes else self._reading_)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # scikit-learn's check takes longer than a small prediction
            check_is_fitted(self)

    def transform(self, X: Any) -> Any:
        """The members' outputs as probabilities, of shape (n_rows, n_members, n_classes) unless flattened."""
        self._check_fitted()
        return self._as_output(self._profiles(X, votes=False), X)

    def _as_output(self, profiles: NDArray, X: Any) -> Any:
        if not self.flatten_transform:
            return profiles
        flat = profiles.reshape(len(profiles), len(self._members_) * len(self.classes_))
        return beside_features(flat, read_features(X) if self.passthrough else None)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Class probabilities of shape (n_rows, n_classes), in float64."""
        self._check_fitted()
        profiles = self._profiles(X, votes=self._counts_votes_)
        if self.passthrough:
            return self.combiner_._predict_proba(profiles, read_features(X))
        return self.combiner_.predict_proba(profiles)

    def predict(self, X: Any) -> NDArray:
        """Each row's label, as the combiner decides it; or with several labels, a 0/1 matrix."""
        self._check_fitted()
        if self.passthrough:
            return self.classes_[self.combiner_._decide(self.predict_proba(X))]
        return self.combiner_.predict(self._profiles(X, votes=self._counts_votes_))

    @available_if(lambda self: isinstance(self.combiner, DecisionPolicy))
    def defers(self, X: Any) -> NDArray[np.bool_]:
        """True for each row that its :class:`DecisionPolicy` leaves to a person."""
        self._check_fitted()
        features = read_features(X) if self.passthrough else None
        return self.combiner_._answer(self._profiles(X, votes=self._counts_votes_), "defers", features)

    @available_if(lambda self: self.flatten_transform)
    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray:
        """A flattened `transform`'s columns: ``ensembleclassifier_<member>_<class>``, then any features."""
        self._check_fitted()
        features = feature_names(self, input_features)
        prefix = type(self).__name__.lower()
        names = [
            f"{prefix}_{member.name}_{label}" for member in self._members_ for label in self.classes_.tolist()
        ]
        return np.array(names + (features if self.passthrough else []), dtype=object)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, members by name, and theirs as ``name__parameter``."""
        if params.get("combiner", self.combiner) is None and any(
            key.startswith("combiner__") for key in params
        ):
            params["combiner"] = SoftCCCE()
        return super().set_params(**params)

    def set_output(self, *, transform: Any = None) -> Self:
        """Sets the container of a flattened `transform`. Profiles have three axes, and stay an array."""
        return super().set_output(transform=transform) if self.flatten_transform else self

    def get_metadata_routing(self) -> MetadataRouter:
        """Routes the metadata of `fit` to the members that are fitted there."""
        return build_router(type(self).__name__, super().get_metadata_routing(), self._members_to_fit())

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
