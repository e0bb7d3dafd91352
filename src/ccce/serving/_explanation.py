"""Why a row got its answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.values import routes
from ccce._utils.buffers import for_kernels
from ccce._utils.checks import check_integer
from ccce._utils.threads import row_blocks
from ccce.serving._pool_sources import floored_logs, soft_sources
from ccce.serving._record import Record, Rule

if TYPE_CHECKING:
    from ccce._kernels.serving.scoring import Engine
    from ccce._kernels.serving.votes import Voter


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """The result of ``explain``. Parts that a combiner does not have are None.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
    probabilities : ndarray of shape (n_rows, n_classes)
    templates : ndarray of shape (n_rows, n_nearest)
        Indices of the nearest templates, nearest first. For a row that lacks a model they index the
        fallback's own templates, and are -1 where it has too few.
    distances : ndarray of shape (n_rows, n_nearest)
        Euclidean, or 1 − similarity under the other similarities. SoftCCCE measures them between
        scaled square roots of the profiles.
    template_supports : ndarray of shape (n_rows, n_nearest, n_classes)
    sources : tuple of str
        The models, then any other sources of evidence.
    base : ndarray of shape (n_rows, n_classes)
    contributions : ndarray of shape (n_rows, n_sources, n_classes)
        Log-odds, centred over the classes: ``softmax(base + contributions.sum(axis=1))`` is the answer.
    """

    classes: NDArray
    probabilities: NDArray
    templates: NDArray | None = None
    distances: NDArray | None = None
    template_supports: NDArray | None = None
    sources: tuple[str, ...] | None = None
    base: NDArray | None = None
    contributions: NDArray | None = None

    def __repr__(self) -> str:
        n_rows = len(self.probabilities)
        lines = [line for row in range(min(n_rows, 5)) for line in self._describe(row)]
        return "\n".join(lines + [f"({n_rows:,} rows)"] * (not 0 < n_rows <= 5))

    def _describe(self, row: int) -> list[str]:
        labels = self.classes.tolist()
        best, second = np.argsort(-self.probabilities[row], kind="stable")[:2]
        lines = [f"row {row}: {labels[best]!r} with probability {self.probabilities[row, best]:.3f}"]
        if self.sources is not None and self.base is not None and self.contributions is not None:
            lines.append(f"  log-odds against {labels[second]!r}:")
            for source, odds in zip(
                ("base", *self.sources), (self.base[row], *self.contributions[row]), strict=True
            ):
                lines.append(f"    {odds[best] - odds[second]:+7.3f}  {source}")
        if self.templates is not None and self.distances is not None and self.template_supports is not None:
            nearest = zip(self.templates[row], self.distances[row], self.template_supports[row], strict=True)
            lines += [
                f"  template {index} at {distance:.3f}: {shares.max():.0%} {labels[shares.argmax()]!r}"
                for index, distance, shares in nearest
                if index >= 0
            ]
        return lines


def explain(
    record: Record, engine: Engine, profiles: NDArray, answer: NDArray, n_templates: int
) -> Explanation:
    """`profiles` have passed the checks that gave `answer`."""
    full, (n_rows, n_classes) = record.rules[0], answer.shape
    n_nearest = min(check_integer("n_templates", n_templates), len(full.arrays.get("templates", ())))
    parts: dict[str, Any] = {}
    if n_nearest:
        parts["templates"] = np.full((n_rows, n_nearest), -1)
        parts["distances"] = np.full((n_rows, n_nearest), np.inf)
        parts["template_supports"] = np.zeros((n_rows, n_nearest, n_classes))
    if full.method in ("log", "soft"):
        models = record.model_names or tuple(f"model {index}" for index in range(record.n_models))
        parts["sources"] = models + (
            ("average", "template vote", "tree vote") if full.method == "soft" else ()
        )
        parts["base"] = np.zeros((n_rows, n_classes))
        parts["contributions"] = np.zeros((n_rows, len(parts["sources"]), n_classes))
    if not parts:
        raise TypeError(
            f"Only template combiners, SoftCCCE and LogPool can be explained, not {full.method!r}."
        )

    row_values = record.n_models * n_classes + len(full.arrays.get("templates", ()))
    for block in row_blocks(n_rows, (1 << 20) // row_values):
        values = np.clip(for_kernels(profiles[block]), 0, 1, dtype=np.float64)
        for rows, kept, index in routes(values, np.isnan(values).any(axis=2)):
            rows, rule, kept = rows + block.start, record.rules[index], np.ascontiguousarray(kept)
            distances = contributions = None
            if rule.method == "soft":
                distances, contributions = _explain_soft(
                    rule, engine.layouts[index].get("voter"), kept, answer[rows]
                )
            elif rule.method == "log":
                contributions = rule.arrays["weights"][:, None] * floored_logs(kept)
            else:
                distances = _distances(rule, engine.similarities(index, kept))
            if distances is not None and n_nearest:
                _fill_nearest(parts, rows, rule, distances)
            if contributions is not None:
                if index:
                    contributions = np.insert(contributions, index - 1, 0, axis=1)
                parts["base"][rows] = rule.arrays["bias"] - rule.arrays["bias"].mean()
                parts["contributions"][rows] = contributions - contributions.mean(axis=-1, keepdims=True)
    return Explanation(record.classes, answer, **parts)


def _explain_soft(
    rule: Rule, voter: Voter | None, profiles: NDArray, answer: NDArray
) -> tuple[NDArray, NDArray]:
    arrays, (n_rows, n_models, n_classes) = rule.arrays, profiles.shape
    votes, squared = (
        np.zeros((n_rows, 2, n_classes)),
        np.empty((n_rows, len(arrays["templates"])), np.float32),
    )
    if voter is not None:
        voter.vote(profiles.reshape(n_rows, -1), votes, squared)
    sources = soft_sources(profiles, votes)
    contributions = arrays["weights"][:, None] * np.log(sources + arrays["floors"][:, None])
    contributions += arrays["linear_weights"][:, None] * sources
    if voter is None:
        contributions[:, -2:] = 0
    # A class without training rows takes its probability from the average, which so gets the difference.
    logits, row, best = (
        arrays["bias"] + contributions.sum(axis=1),
        np.arange(n_rows),
        answer * (arrays["prior"] > 0),
    )
    best = best.argmax(axis=1)
    wanted = np.log(answer) + (logits[row, best] - np.log(answer[row, best]))[:, None]
    contributions[:, n_models] += np.where(arrays["prior"] > 0, 0, wanted - logits)
    return np.sqrt(squared), contributions


def _distances(rule: Rule, similarities: NDArray) -> NDArray:
    return (1 - similarities) * (rule.arrays["templates"][0].size if rule.similarity == "euclidean" else 1)


def _fill_nearest(parts: dict[str, Any], rows: NDArray, rule: Rule, distances: NDArray) -> None:
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : parts["templates"].shape[1]]
    if "template_classes" in rule.arrays:
        n_classes = parts["template_supports"].shape[2]
        counts = rule.arrays["template_classes"][nearest][..., None] == np.arange(n_classes)
    else:
        counts = rule.arrays["table"][nearest]
    filled = rows, slice(nearest.shape[1])
    parts["templates"][filled] = nearest
    parts["distances"][filled] = np.take_along_axis(distances, nearest, axis=1)
    parts["template_supports"][filled] = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1e-300)
