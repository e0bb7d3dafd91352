"""Lays a checked record out for the kernels of one CPU variant."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce import _kernels
from ccce._inputs.reading import build_converter
from ccce._inputs.values import ROUNDING
from ccce._utils.buffers import WIDEST_VECTOR, aligned_zeros, in_lanes, round_up, with_spare
from ccce.serving._record import LOG_FLOOR, LOGIT_FLOOR, PRIOR_WEIGHT, REACH_SHARE

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ccce._kernels.serving.deciding import Decider
    from ccce._kernels.serving.scoring import Engine
    from ccce._kernels.serving.votes import Voter
    from ccce.serving._record import Record, Rule

# Past this many classes, sorting them beats comparing every pair.
MAX_COUNTED_RANKS = 96
# With fewer classes than this, and twice as many models, a sum is quicker over the flat profile.
PACKED_CLASSES = 16
# A few templates of so many vectors are quicker one by one, each with a sum across its lanes.
FLAT_VECTORS = 8
SPARE_ROWS = 3


def build_engine(record: Record) -> Engine:
    scoring = _kernels.compiled("scoring", "f64", _kernels.variant)
    n_classes = len(record.classes)
    layouts = [
        _lay_out(rule, record.n_models - len(rule.without), n_classes, scoring) for rule in record.rules
    ]
    if record.class_shares is not None:
        layouts[0]["class_shares"] = with_spare(record.class_shares)
    reading, names, labels = record.reading, record.model_names, record.classes.tolist()
    converter = build_converter(reading, n_classes)
    decider = build_decider(record.decision, n_classes, reading.multilabel)
    return scoring.Engine(
        layouts, converter, decider, names, labels, reading.arrays, row_cost(record), ROUNDING
    )


def build_decider(decision: dict[str, NDArray], n_classes: int, multilabel: bool) -> Decider:
    deciding = _kernels.compiled("deciding", "f64", _kernels.variant)
    layout: dict[str, Any] = {"least_confidence": decision.get("least_confidence", 0)}
    if multilabel:
        layout["thresholds"] = np.array(decision.get("thresholds", np.full(n_classes, 0.5)))
    if "costs" in decision:
        layout["gains"] = _padded(-decision["costs"], deciding.lanes)
    if "scales" in decision:
        layout["scales"] = with_spare(decision["scales"])
    return deciding.Decider(layout, n_classes)


def _padded(rows: NDArray, lanes: int) -> NDArray:
    """Each row with zeros up to whole vectors, and spare rows that a product may read."""
    padded = aligned_zeros((len(rows) + SPARE_ROWS, round_up(rows.shape[1], lanes)), rows.dtype)
    padded[: len(rows), : rows.shape[1]] = rows
    return padded


def _flat_templates(templates: NDArray, lanes: int) -> NDArray | None:
    rows = templates.reshape(len(templates), -1)
    return _padded(rows, lanes) if len(rows) <= lanes and rows.shape[1] >= FLAT_VECTORS * lanes else None


def row_cost(record: Record) -> int:
    """Roughly the time to score one row, in units of reading one profile value."""
    rule, width = record.rules[0], record.n_models * len(record.classes)
    if rule.method == "soft":
        return 10 * width + rule.arrays["templates"].size // 4 + 32 * len(rule.arrays["roots"])
    if rule.method == "multilabel":
        return 6 * width + rule.arrays["context_weights"].size // 2
    if "templates" in rule.arrays:
        return 4 * width + rule.arrays["templates"].size // 2
    if rule.method in ("median", "sugeno", "choquet"):
        return width * record.n_models.bit_length() ** 2 + 32
    return width * (1 if rule.method in ("sum", "product", "min", "max") else 4) + 32


def _choose_routine(rule: Rule, n_models: int, n_classes: int) -> str:
    method = rule.method
    if method == "product" and (rule.arrays["weights"] == 1).all():
        return "unweighted_product"
    if method in ("sum", "log") and n_classes < PACKED_CLASSES <= n_models // 2:
        return f"packed_{method}"
    if method == "rank" and n_classes > MAX_COUNTED_RANKS:
        return "sorted_rank"
    return method


def _lay_out(rule: Rule, n_models: int, n_classes: int, scoring: Any) -> dict[str, Any]:
    """The rule's settings, and the arrays that the kernel's table lists for its routine."""
    # Unpickled arrays can be unaligned.
    arrays = {name: np.require(array, requirements=["C", "A"]) for name, array in rule.arrays.items()}
    arrays = {"weights": np.ones(n_models), "bias": np.zeros(n_classes)} | arrays
    builders: dict[str, Callable[[], Any]] = {
        "bias": lambda: with_spare(arrays["bias"]),
        "value_weights": lambda: with_spare(arrays["weights"].repeat(n_classes)),
        "vote_logs": lambda: arrays["table"],
        "absence": lambda: with_spare(_with_sum(arrays["absence"])) if "absence" in arrays else None,
        "counts": lambda: with_spare(arrays["table"]),
        "model_network": lambda: sorting_network(n_models),
        "class_network": lambda: sorting_network(n_classes),
        "templates": lambda: in_lanes(
            arrays["templates"].reshape(-1, n_models * n_classes), 2 * scoring.lanes
        ),
        "flat_templates": lambda: _flat_templates(arrays["templates"], scoring.lanes),
    }
    if rule.method == "soft":
        builders |= _soft_builders(arrays, n_models, n_classes)
    if rule.method == "multilabel":
        by_label = {"logit_weights", "support_weights", "context_weights", "axes"} & arrays.keys()
        builders |= {"axes": lambda: None, "prior": lambda: with_spare(arrays["prior"])}
        builders |= {name: partial(_padded, arrays[name], scoring.lanes) for name in by_label}
    routine = _choose_routine(rule, n_models, n_classes)
    needed = [name.removesuffix("?") for name in scoring.ROUTINES[routine][-1]]
    return {name: builders[name]() if name in builders else arrays[name] for name in needed} | {
        "routine": routine,
        "without": np.array(rule.without, np.int32),
        "link": rule.link,
        "ties": rule.ties,
        "similarity": rule.similarity,
        "n_models": n_models,
        "n_classes": n_classes,
        "n_templates": len(arrays.get("templates", ())),
        "n_context": len(arrays.get("context_weights", ())),
        "sharpness": arrays.get("sharpness", 1),
        "interaction": arrays.get("interaction", 0),
        "log_floor": LOG_FLOOR,
        "logit_floor": LOGIT_FLOOR,
    }


def _with_sum(by_model: NDArray) -> NDArray:
    return np.concatenate([by_model, by_model.sum(axis=0, keepdims=True)])


def _soft_builders(arrays: dict[str, NDArray], n_models: int, n_classes: int) -> dict[str, Callable[[], Any]]:
    def by_source(name: str) -> NDArray:
        """With a place for the confusion vote in any case, and then the sum over the models."""
        values = np.zeros(n_models + 5)
        values[: len(arrays[name])], values[-1] = arrays[name], arrays[name][:n_models].sum()
        return values

    def by_class(name: str) -> NDArray:
        return with_spare(arrays.get(name, np.ones(n_classes)))

    has_voter = len(arrays["roots"]) or len(arrays["templates"]) or "matrix" in arrays
    return {
        **{name: partial(by_source, name) for name in ("weights", "linear_weights", "floors")},
        **{name: partial(by_class, name) for name in ("floor_scales", "trust", "prior")},
        "vote_logs": lambda: arrays["confusions"].astype(np.float64) if "confusions" in arrays else None,
        "voter": lambda: build_voter(arrays) if has_voter else None,
    }


def build_voter(arrays: dict[str, NDArray]) -> Voter:
    """SoftCCCE's voter. While it is being fitted, `arrays` has no forest yet."""
    votes = _kernels.compiled("votes", "f32", _kernels.variant)
    width, n_classes = arrays["scale"].size, len(arrays["prior"])
    layout = {
        "width": width,
        "scale": with_spare(np.abs(arrays["scale"])),
        "templates": in_lanes(arrays["templates"].reshape(-1, width), votes.block_size),
        "sizes": with_spare(arrays["template_sizes"]),
        "class_starts": np.searchsorted(arrays["template_classes"], np.arange(n_classes + 1)).astype(
            np.int32
        ),
        "prior": arrays["prior"].astype(np.float32),
        "bandwidth": float(arrays["bandwidth"]),
        "reach_share": REACH_SHARE,
        "prior_weight": PRIOR_WEIGHT,
    }
    if "roots" in arrays:
        layout |= _lay_out_forest(arrays, votes.first_leaf)
    if "matrix" in arrays:
        layout["matrix"] = _padded(arrays["matrix"].reshape(n_classes, width), WIDEST_VECTOR)
    return votes.Voter(layout)


def _lay_out_forest(arrays: dict[str, NDArray], first_leaf: int) -> dict[str, Any]:
    nodes = np.zeros(len(arrays["jumps"]), [("threshold", "u4"), ("feature", "u2"), ("jump", "u2")])
    nodes["threshold"] = np.abs(arrays["thresholds"]).view(np.uint32)
    nodes["feature"], nodes["jump"] = arrays["features"], arrays["jumps"]
    nodes["threshold"][arrays["jumps"] == 0] = first_leaf + np.arange(len(arrays["leaf_shares"]))
    return {
        "roots": arrays["roots"],
        "nodes": nodes.view(np.uint64),
        "n_leaves": len(arrays["leaf_shares"]),
        "leaf_shares": with_spare(arrays["leaf_shares"]),
    }


@lru_cache(maxsize=4)
def sorting_network(size: int) -> NDArray[np.int32]:
    """The index pairs of Batcher's odd-even merge sort."""
    pairs, index = [np.empty((0, 2), np.intp)], np.arange(size)
    for level in range((size - 1).bit_length()):
        run = 1 << level
        for gap in (run >> step for step in range(level + 1)):
            offset = index - gap % run
            paired = (offset >= 0) & (offset % (2 * gap) < gap) & (index + gap < size)
            low = index[paired & (index // (2 * run) == (index + gap) // (2 * run))]
            pairs.append(np.stack([low, low + gap], axis=1))
    return np.concatenate(pairs).astype(np.int32)
