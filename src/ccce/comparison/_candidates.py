"""What a comparison scores: combiners that it fits, models that are fitted already, and each model alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator

from ccce import combine
from ccce._inputs.labels import positions
from ccce._inputs.multilabel import by_label
from ccce._inputs.recognition import recognise_batch
from ccce._utils.estimators import fresh_copy, named_pairs, seeded_clone
from ccce.combine._base import BaseCombiner
from ccce.combine._fold_scores import Decide
from ccce.combine._multilabel_pool import default_combiner
from ccce.combine._stored_outputs import StoredOutputs
from ccce.comparison._result import ALONE, COMBINER, WITHOUT
from ccce.serving import Scorer


@dataclass(frozen=True)
class Candidate:
    name: str
    kind: str
    combiner: Any = None
    model: int = -1
    fixed: tuple[NDArray, Decide] | None = None  # a fitted model's answers for all rows

    def answered_rows(self, profiles: NDArray) -> NDArray[np.intp]:
        if self.kind == ALONE:
            return np.flatnonzero(~np.isnan(profiles[:, self.model]).any(axis=1))
        return np.arange(len(profiles))

    def answer(self, train: StoredOutputs, profiles: NDArray, rows: NDArray) -> tuple[NDArray, Decide]:
        """Probabilities for the `profiles` of those rows after a fit on `train`, and how it decides on them.

        A model alone has NaN where it is absent.
        """
        if self.fixed is not None:
            return self.fixed[0][rows], self.fixed[1]
        if self.kind == ALONE:
            supports = np.clip(profiles[:, self.model], 0, 1, dtype=np.float64)
            if train.reading.multilabel:
                return supports, lambda probabilities: 1 * (probabilities > 0.5)
            supports[supports.sum(axis=1) == 0] = 1
            return supports / supports.sum(axis=1, keepdims=True), lambda rows: rows.argmax(axis=1)
        if self.kind == WITHOUT:
            train = replace(train, profiles=np.delete(train.profiles, self.model, axis=1), names=None)
            profiles = np.delete(profiles, self.model, axis=1)
        try:
            fitted = train.fit(self.combiner)
            return fitted.predict_proba(profiles), fitted._decide
        except Exception as error:
            error.add_note(f"Raised while comparing {self.name!r}. Choose the candidates with combiners=.")
            raise


def list_candidates(
    combiners: Any,
    X: Any,
    data: StoredOutputs,
    without_each: bool,
    fallback: bool,
    random_state: np.random.RandomState,
    n_jobs: int | None,
) -> tuple[list[Candidate], str | None]:
    """With the name of the combiner that is also fitted without each model, if any."""
    multilabel, default = data.reading.multilabel, default_combiner(data.reading.multilabel)
    if combiners is None:
        combiners = [default] if multilabel else _default_combiners()
    named, reference = _name(combiners), None
    if without_each and data.profiles.shape[1] > 1:
        reference = next((name for name in named if isinstance(named[name], type(default))), None)
        if reference is None:
            reference = _describe(default) + " (default)" * (_describe(default) in named)
            named[reference] = default

    def prepare(name: str, given: Any) -> Candidate:
        if not isinstance(given, BaseCombiner):
            return Candidate(name, COMBINER, fixed=_fixed_answers(name, given, X, data))
        combiner = fresh_copy(given)
        inner = combiner._innermost(multilabel)
        inner.set_params(kind="proba", pos_label=None, classes=data.classes, n_jobs=inner.n_jobs or n_jobs)
        if data.reading.pos_label is not None and inner is not combiner:  # a policy's metric may need it
            inner.set_params(pos_label=data.classes[data.reading.pos_label])
        if fallback:
            inner.set_params(missing="fallback")
        return Candidate(name, COMBINER, seeded_clone(combiner, random_state))

    by_name = {name: prepare(name, given) for name, given in named.items()}
    models = data.names or [f"model {index}" for index in range(data.profiles.shape[1])]
    others = [Candidate(f"{model} alone", ALONE, None, index) for index, model in enumerate(models)]
    if reference is not None:
        others += [
            Candidate(f"{reference} without {model}", WITHOUT, by_name[reference].combiner, index)
            for index, model in enumerate(models)
        ]
    if clashes := [candidate.name for candidate in others if candidate.name in named]:
        raise ValueError(f"The combiner {clashes[0]!r} needs another name: the table has such a row already.")
    return [*by_name.values(), *others], reference


def _fixed_answers(name: str, given: Any, X: Any, data: StoredOutputs) -> tuple[NDArray, Decide]:
    """It reads the outputs in its own way, and only those of the models that it knows."""
    fitted = given.estimator if isinstance(given, FrozenEstimator) else given
    try:
        outputs = recognise_batch(by_label(X) if data.reading.multilabel else X)
        if outputs.names and fitted.model_names_ and set(outputs.names) & set(fitted.model_names_):
            kept = dict(zip(outputs.names, outputs.split().each, strict=True))
            if not kept.keys() <= set(fitted.model_names_):
                kept = {model: kept[model] for model in kept if model in fitted.model_names_}
                outputs = outputs.split()._replace(names=tuple(kept), each=tuple(kept.values()))
        own = fitted.predict_proba(outputs)
        places = positions(fitted.classes_.tolist(), data.classes, "It")
        if fitted._multilabel != data.reading.multilabel or (
            fitted._multilabel and len(places) < len(data.classes)
        ):
            raise ValueError("It was fitted on another kind of y, or on fewer labels.")
    except Exception as error:
        error.add_note(f"Raised while {name!r} was scored as it is.")
        raise
    answers = np.zeros((len(own), len(data.classes)))
    answers[:, places] = own

    def decide(probabilities: NDArray) -> NDArray:
        codes = fitted._decide(probabilities[:, places])
        return places[codes] if codes.ndim == 1 else codes[:, np.argsort(places)]

    return answers, decide


def _default_combiners() -> list[Any]:
    return [
        combine.SoftCCCE(),
        combine.LogPool(),
        combine.CCCE(),
        combine.DecisionTemplates(),
        combine.DempsterShafer(),
        combine.GreedySelection(),
        combine.NaiveBayes(),
        combine.BehaviorKnowledgeSpace(),
        combine.FuzzyIntegral(),
        combine.FixedRule(),
        combine.FixedRule("product"),
        combine.FixedRule("median"),
        combine.MajorityVote(),
        combine.BordaCount(),
    ]


def _name(combiners: Any) -> dict[str, Any]:
    if isinstance(combiners, Mapping):
        pairs = [(str(name), combiner) for name, combiner in combiners.items()]
    else:
        listed = combiners if isinstance(combiners, list | tuple) else [combiners]
        pairs = named_pairs(listed) or [(_describe(combiner), combiner) for combiner in listed]
    named: dict[str, Any] = {}
    for name, combiner in pairs:
        inner = combiner.estimator if isinstance(combiner, FrozenEstimator) else combiner
        if not isinstance(inner, BaseCombiner | Scorer):
            raise TypeError(
                f"combiners must hold instances of ccce combiners or scorers, not {combiner!r}. For a "
                "scikit-learn classifier, use ccce.Stacking(classifier)."
            )
        if isinstance(combiner, BaseCombiner) and combiner.__sklearn_is_fitted__():
            raise ValueError(
                f"The combiner {name!r} is fitted already, so what to compare is ambiguous. To score it as "
                "it is, pass its .scorer() or FrozenEstimator(combiner). To refit it in each fold, pass "
                "sklearn.base.clone(combiner)."
            )
        named[f"{name} #{len(named) + 1}" if name in named else name] = combiner
    return named


def _describe(combiner: Any) -> str:
    if isinstance(combiner, Scorer | FrozenEstimator):
        return f"{type(getattr(combiner, 'estimator', combiner)).__name__} as fitted"
    return " ".join(repr(combiner).split()).removesuffix("()")
