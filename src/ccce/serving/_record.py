"""What a fit produces and a file stores: plain arrays, checked once so that kernels can trust them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ccce._inputs.reading import KINDS, MAX_KNOTS, ModelInput, Reading

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_MODELS = 4096
MAX_CLASSES = 65_536
MAX_FALLBACKS = 256
MAX_VALUES = 1 << 28  # in all of a record's arrays together
SIMILARITIES = ("euclidean", "N", "S2", "S3")
TIES = ("split", "first")
MAX_TREES = 256
MAX_TREE_FEATURES = 65_536
MAX_LEAVES = 1 << 22
LARGE = 1e15
# The differences of a score map's knots, and their reciprocals, must be finite.
MAX_SCORE, LEAST_GAP = 1e300, 1e-300

# A saved model's answers depend on these, as docs/model-file.md specifies. To change one takes a new method.
LOG_FLOOR = 1e-7  # on a support, before its log
REACH_SHARE = 0.35  # of the least squared distance plus the bandwidth: the width of the template vote
PRIOR_WEIGHT = 0.05  # in rows: the class shares' say in the template vote
LOGIT_FLOOR = 1e-3  # on a label's support and on its complement, before their ratio's log
# A summary bins each model's largest support at these. They avoid the round numbers that votes give.
CONFIDENCE_EDGES = 1 / (1 + np.exp(3.3 - 0.8 * np.arange(16)))
FIRST_LEAN, MOST_GROUPS = len(CONFIDENCE_EDGES) + 3, 32  # in a summary's counts; and of classes there


def count_bins(n_classes: int) -> int:
    return FIRST_LEAN + 3 * min(n_classes, MOST_GROUPS)


class Field(NamedTuple):
    axes: tuple[str, ...]
    low: float = -LARGE
    high: float | str = LARGE  # or an axis, for values that index it
    dtype: type = np.float64
    optional: bool = False


class Method(NamedTuple):
    links: tuple[str, ...]
    fields: dict[str, Field]


_WEIGHTS = {"weights": Field(("models",), 0)}
_BIAS = {"bias": Field(("classes",))}
_ABSENCE = {"absence": Field(("models", "classes"), optional=True)}
_FUZZY = {"weights": Field(("models",), 0, 1), "interaction": Field((), -1)}
_TEMPLATES = {"templates": Field(("templates", "models", "classes"), 0, 1)}
_CLASS_TEMPLATES = _TEMPLATES | {
    "template_classes": Field(("templates",), 0, "classes", np.int32),
    "sharpness": Field((), 1 / LARGE),
}
_SOFT_POOL = {
    "weights": Field(("sources",)),
    "linear_weights": Field(("sources",)),
    "floors": Field(("sources",), 1 / LARGE, 1),
    "prior": Field(("classes",), 0, 1),
    "floor_scales": Field(("classes",), 1 / LARGE, 1, optional=True),
    "trust": Field(("classes",), 0, 1, optional=True),
    "confusions": Field(("models", "classes", "classes"), dtype=np.float32, optional=True),
    "matrix": Field(("classes", "models", "classes"), dtype=np.float32, optional=True),
}
_SOFT_TEMPLATES = {
    "scale": Field(("models", "classes"), 0, 100, np.float32),
    "templates": Field(("templates", "models", "classes"), 0, 100, np.float32),
    "template_classes": Field(("templates",), 0, "classes", np.int32),
    "template_sizes": Field(("templates",), 0, dtype=np.float32),
    "template_shares": Field(("templates", "classes"), 0, 1, np.float32, optional=True),
    "bandwidth": Field((), 1 / LARGE),
}
_SOFT_FOREST = {
    "roots": Field(("trees",), 0, "nodes", np.int32),
    "features": Field(("nodes",), 0, "features", np.int32),
    "thresholds": Field(("nodes",), 0, dtype=np.float32),
    "jumps": Field(("nodes",), 0, 65_535, np.int32),
    "leaf_shares": Field(("leaves", "classes"), 0, 1, np.float32),
}
_MULTILABEL = {
    "logit_weights": Field(("terms", "classes")),
    "support_weights": Field(("models", "classes")),
    "prior": Field(("classes",), 0, 1),
    "axes": Field(("classes", "context"), optional=True),
    "context_weights": Field(("context", "classes")),
}
_DECISION = {
    "costs": Field(("classes", "classes"), optional=True),
    "scales": Field(("classes",), 1 / LARGE, optional=True),
    "least_confidence": Field((), 0, 2, optional=True),
}
_MULTILABEL_DECISION = {"thresholds": Field(("classes",), 0, 1, optional=True)}
_SUMMARY = {
    "usual": Field(("terms", "classes"), 1 / LARGE, 1, np.float32),
    "counts": Field(("weightings", "terms", "bins"), 0, dtype=np.float32),
}
_NORMALISE, _SOFTMAX = ("normalise",), ("softmax",)
METHODS = {
    # pool
    "sum": Method(_NORMALISE, _WEIGHTS),
    "product": Method(_SOFTMAX, _WEIGHTS),
    "log": Method(_SOFTMAX, _WEIGHTS | _BIAS | _ABSENCE),
    "vote": Method(_NORMALISE + _SOFTMAX, {"weights": Field(("models",))} | _BIAS),
    "rank": Method(_NORMALISE, _WEIGHTS),
    # order
    "min": Method(_NORMALISE, {}),
    "max": Method(_NORMALISE, {}),
    "median": Method(_NORMALISE, {}),
    "sugeno": Method(_NORMALISE, _FUZZY),
    "choquet": Method(_NORMALISE, _FUZZY),
    # lookup
    "naive_bayes": Method(_SOFTMAX, _BIAS | {"table": Field(("models", "classes", "classes"))}),
    "cells": Method(
        _NORMALISE,
        {
            "cells": Field(("cells", "models"), -1, "classes", np.int32),
            "table": Field(("cells", "classes"), 0),
        },
    ),
    # template
    "similarity": Method(_SOFTMAX, _CLASS_TEMPLATES),
    "dempster_shafer": Method(_SOFTMAX, _CLASS_TEMPLATES),
    "nearest": Method(_NORMALISE, _TEMPLATES | {"table": Field(("templates", "classes"), 0)}),
    "soft": Method(_SOFTMAX, _BIAS | _ABSENCE | _SOFT_POOL | _SOFT_TEMPLATES | _SOFT_FOREST),
    "multilabel": Method(("sigmoid",), _BIAS | _ABSENCE | _MULTILABEL),
}


class Rule(NamedTuple):
    """One function from a profile to class supports."""

    method: str
    link: str
    arrays: dict[str, NDArray]
    similarity: str = "euclidean"
    ties: str = "split"  # or "first", in a rule from format version 1
    without: tuple[int, ...] = ()  # the models that a fallback was fitted without, in order


def make_rule(method: str, *, link: str = "", similarity: str = "euclidean", **arrays: Any) -> Rule:
    """It copies the arrays, but for a table or templates, which may be huge: those become the rule's own."""
    links, fields = METHODS[method]
    typed: dict[str, NDArray] = {
        name: np.array(
            values, fields[name].dtype, order="C", copy=None if name in ("table", "templates") else True
        )
        for name, values in arrays.items()
    }
    for name, values in typed.items():  # means and sums can round past their bounds
        if fields[name].high == 1:
            np.minimum(values, 1, out=values)
    return Rule(method, link or links[0], typed, similarity)


class Record(NamedTuple):
    """`rules` holds the full rule and then any fallbacks: a row goes to the first whose models it lacks.

    With `class_shares`, the answer to a row without any model, a row may lack any models. Without them it may
    lack one, if there is a fallback for each. Without a `decision` the most probable class wins, or each
    label that is likelier than not. `summary` is what drift is measured against.
    """

    classes: NDArray
    n_models: int
    model_names: tuple[str, ...] | None
    rules: tuple[Rule, ...]
    reading: Reading
    class_shares: NDArray[np.float64] | None = None
    decision: dict[str, NDArray] = {}  # noqa: RUF012
    summary: dict[str, NDArray] = {}  # noqa: RUF012

    @property
    def described_models(self) -> tuple[str, ...]:
        return self.model_names or tuple(f"model {index}" for index in range(self.n_models))

    @property
    def arrays(self) -> list[dict[str, NDArray]]:
        """Those of each rule, of the decision and of the summary."""
        return [*(rule.arrays for rule in self.rules), self.decision, self.summary]

    @property
    def absent_allowed(self) -> int:
        return self.n_models if self.class_shares is not None else int(len(self.rules) > 1)

    @classmethod
    def of_rule(cls, rule: Rule, n_models: int, n_classes: int) -> Record:
        """For scoring probabilities, gaps and all, while a fit is under way."""
        reading, shares = Reading.of_probabilities(n_models), np.full(n_classes, 1 / n_classes)
        return cls(np.arange(n_classes), n_models, None, (rule,), reading, shares)


def check_shape_limits(n_models: int, n_classes: int) -> None:
    if not 1 <= n_models <= MAX_MODELS:
        raise ValueError(f"There are {n_models:,} models; the limit is 1 to {MAX_MODELS:,}.")
    if not 2 <= n_classes <= MAX_CLASSES:
        raise ValueError(f"There are {n_classes:,} classes; the limit is 2 to {MAX_CLASSES:,}.")


def check_size_limit(n_values: int) -> None:
    if n_values > MAX_VALUES:
        raise ValueError(f"The model would hold {n_values:,} values; the limit is {MAX_VALUES:,}.")


def check_record(record: Record) -> None:
    n_models, n_classes, names = record.n_models, len(record.classes), record.model_names
    check_shape_limits(n_models, n_classes)
    if names is not None and not len(names) == len(set(names)) == n_models:
        raise ValueError(f"There must be {n_models} distinct model names.")
    multilabel = record.reading.multilabel
    classes = (
        np.sort(record.classes) if multilabel else record.classes
    )  # labels keep the order of y's columns
    if not (classes[1:] > classes[:-1]).all():
        raise ValueError("The classes must be distinct and sorted.")
    _check_fallbacks(record)
    check_size_limit(sum(array.size for arrays in record.arrays for array in arrays.values()))
    for rule in record.rules:
        _check_rule(rule, {"models": n_models - len(rule.without), "classes": n_classes})
        if rule.method != record.rules[0].method:
            raise ValueError("A fallback uses another method than the full rule.")
    if multilabel != (record.rules[0].method == "multilabel"):
        raise ValueError("The rule and the reading disagree on whether a row has several labels.")
    _check_reading(record.reading, n_models, n_classes)
    sizes = {"classes": n_classes, "terms": n_models + 1, "bins": count_bins(n_classes)}
    _check_arrays("A decision", record.decision, _MULTILABEL_DECISION if multilabel else _DECISION, sizes)
    if record.summary:
        _check_arrays("A summary", record.summary, _SUMMARY, sizes)
    if record.decision.keys() >= {"costs", "scales"} or sizes.get("weightings", 1) not in (1, 2):
        raise ValueError(
            "A decision has costs or scales but not both, and a summary one or two sets of counts."
        )


def _check_fallbacks(record: Record) -> None:
    n_models, shares = record.n_models, record.class_shares
    without = [rule.without for rule in record.rules]
    if not without or without[0]:
        raise ValueError("The first of the rules must be for all models.")
    # A rule without arrays is a few bytes in a file, but takes memory for each model and class when loaded.
    if len(without) > 1 + MAX_FALLBACKS:
        raise ValueError(f"There are {len(without) - 1:,} fallbacks; the limit is {MAX_FALLBACKS}.")
    for models in without[1:]:
        if not (0 < len(models) < n_models and models == tuple(sorted(set(models) & set(range(n_models))))):
            raise ValueError(f"The {len(without)} rules do not suit {n_models} models.")
    if shares is None:
        if without[1:] not in ([], [(model,) for model in range(n_models)]):
            raise ValueError(f"There are {len(without)} rules for {n_models} models.")
    elif not (shares.shape == record.classes.shape and 0 <= shares.min() <= shares.max() <= 1):
        raise ValueError("There must be a share for each class, from 0 to 1.")
    elif not (record.reading.multilabel or abs(shares.sum() - 1) < 1e-9):
        raise ValueError("The classes' shares must sum to 1.")


def _check_reading(reading: Reading, n_models: int, n_classes: int) -> None:
    if (
        len(reading.models) != n_models
        or reading.version not in (1, 2)
        or reading.pos_label not in (None, 0, 1)
    ):
        raise ValueError(f"The reading needs {n_models} models, a known version and a valid pos_label.")
    for model in {id(model): model for model in reading.models}.values():
        _check_model_input(model, n_classes)
        if reading.multilabel and (model.lone or model.classes is not None):
            raise ValueError("With several labels, each model has a value for each.")


def _check_model_input(model: ModelInput, n_classes: int) -> None:
    kind, lone, lone_class, classes, score_map = model
    if kind not in KINDS or lone_class not in ((1,) if kind == "score" else (0, 1)):
        raise ValueError(f"A model has the unknown kind {kind!r}, or its lone values speak of no class.")
    if (kind == "label" and not lone) or (kind != "label" and lone and n_classes != 2):
        raise ValueError("Labels are lone values, and any other lone value needs two classes.")
    if classes is not None and not (
        classes and classes == tuple(sorted(set(classes))) and classes[0] >= 0 and classes[-1] < n_classes
    ):
        raise ValueError("A model's classes must be increasing places among the classes.")
    if (score_map is not None) != (kind == "score"):
        raise ValueError("Scores need a map, and nothing else has one.")
    if score_map is not None:
        knots, rises, bias = score_map
        shapes = [(array.shape, array.dtype) for array in score_map]
        if shapes != [((size,), np.float64) for size in (rises.size + 1, rises.size, n_classes)]:
            raise ValueError("A score map needs float64 knots, one rise fewer, and a bias for each class.")
        if not (
            len(knots) <= MAX_KNOTS and abs(knots).max() <= MAX_SCORE and (np.diff(knots) >= LEAST_GAP).all()
        ):
            raise ValueError(f"A score map has at most {MAX_KNOTS} knots, which are finite and increase.")
        if not abs(np.concatenate([rises, bias])).max() <= LARGE:
            raise ValueError(f"A score map has values beyond {LARGE:g}.")


def _check_arrays(
    what: str, arrays: dict[str, NDArray], fields: dict[str, Field], sizes: dict[str, int]
) -> None:
    """`sizes` gains the axes that only the arrays give."""
    fields = {name: field for name, field in fields.items() if name in arrays or not field.optional}
    if arrays.keys() != fields.keys():
        raise ValueError(f"{what} needs the arrays {sorted(fields)}, not {sorted(arrays)}.")
    for name, (axes, _, _, dtype, _) in fields.items():
        array = arrays[name]
        shape = tuple(sizes.setdefault(axis, size) for axis, size in zip(axes, array.shape, strict=False))
        if array.ndim != len(axes) or array.shape != shape or array.dtype != dtype:
            expected = ", ".join(f"{axis}={sizes.get(axis, 'any')}" for axis in axes)
            raise ValueError(
                f"Array {name!r} has shape {array.shape} and type {array.dtype}, not ({expected}) and "
                f"{np.dtype(dtype)}."
            )
    for name, (_, low, high, _, _) in fields.items():
        array = arrays[name]
        high = sizes[high] - 1 if isinstance(high, str) else high
        if array.size and not low <= array.min() <= array.max() <= high:
            raise ValueError(f"Array {name!r} has values outside [{low:g}, {high:g}].")


def _check_rule(rule: Rule, sizes: dict[str, int]) -> None:
    if rule.method not in METHODS or rule.similarity not in SIMILARITIES:
        raise ValueError(f"Unknown method {rule.method!r} or similarity {rule.similarity!r}.")
    if rule.ties not in TIES:
        raise ValueError(f"Unknown rule for ties, {rule.ties!r}.")
    links, fields = METHODS[rule.method]
    if rule.link not in links:
        raise ValueError(f"Method {rule.method!r} needs a link in {links}.")
    sizes["sources"], sizes["terms"] = (
        sizes["models"] + 3 + ("confusions" in rule.arrays),
        sizes["models"] + 1,
    )
    sizes["features"] = min(sizes["models"] * sizes["classes"], MAX_TREE_FEATURES)
    _check_arrays(f"Method {rule.method!r}", rule.arrays, fields, sizes)
    n_context = sizes.get("context", sizes["classes"])
    if not (0 < n_context <= sizes["classes"] and ("axes" in rule.arrays or n_context == sizes["classes"])):
        raise ValueError("Array 'context_weights' must have a row for each label, or for each of fewer axes.")
    arrays = rule.arrays
    if "table" in arrays and not arrays["table"].size:
        raise ValueError("Array 'table' is empty.")
    if rule.method == "soft":
        _check_soft(arrays)
    elif "template_classes" in arrays and not (
        sizes["templates"] and (np.diff(arrays["template_classes"]) > 0).all()
    ):
        raise ValueError("Array 'template_classes' must be increasing and not empty.")
    if (rule.method, rule.link) == ("vote", "normalise") and min(
        array.min() for array in arrays.values()
    ) < 0:
        raise ValueError("Votes must not be negative under the link 'normalise'.")
    if rule.method == "dempster_shafer" and rule.similarity != "euclidean":
        raise ValueError("Method 'dempster_shafer' takes no similarity.")


def _check_soft(arrays: dict[str, NDArray]) -> None:
    roots, jumps = arrays["roots"], arrays["jumps"]
    if arrays["prior"].sum() < 0.5:
        raise ValueError("Array 'prior' must sum to 1.")
    if (np.diff(arrays["template_classes"]) < 0).any():
        raise ValueError("Array 'template_classes' must be sorted.")
    if len(roots) > MAX_TREES:
        raise ValueError(f"There are {len(roots):,} trees; the limit is {MAX_TREES}.")
    splits = np.flatnonzero(jumps)
    if (splits + jumps[splits] + 1 >= len(jumps)).any():
        raise ValueError("Array 'jumps' leads past the last node.")
    if not len(jumps) - len(splits) == len(arrays["leaf_shares"]) <= MAX_LEAVES:
        raise ValueError(f"Array 'leaf_shares' must have a row for each leaf, and at most {MAX_LEAVES:,}.")
