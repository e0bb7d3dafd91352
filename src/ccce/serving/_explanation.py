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
from ccce.serving._pool_sources import fill_gaps, floored_logs, label_terms, soft_terms
from ccce.serving._record import Record, Rule

if TYPE_CHECKING:
    from ccce._kernels.serving.scoring import Engine


LEAST_PROBABILITY = 1e-300
MOST_ROUNDING = 1e-4  # in a logit that has float32 terms


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """The result of ``explain``. Parts that a combiner does not have are None.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
    probabilities : ndarray of shape (n_rows, n_classes)
    predictions : ndarray of shape (n_rows,)
        The index of the class that `predict` gives. With several labels, its 0/1 matrix.
    templates : ndarray of shape (n_rows, n_nearest)
        Indices of the nearest templates, nearest first. For a row that a fallback answers they index its
        own templates. They are -1 where it has too few, and for a row without any model.
    distances : ndarray of shape (n_rows, n_nearest)
        Euclidean, or 1 − similarity under the other similarities. SoftCCCE measures them between
        scaled square roots of the profiles.
    template_supports : ndarray of shape (n_rows, n_nearest, n_classes)
        For SoftCCCE, the class shares of the training rows that are nearest to the template. For CCCE, those
        of its cluster. For a class's own template, 1 for that class.
    sources : tuple of str
        The models, then any other sources of evidence.
    base : ndarray of shape (n_rows, n_classes)
    contributions : ndarray of shape (n_rows, n_sources, n_classes)
        Log-odds, centred over the classes: ``softmax(base + contributions.sum(axis=1))`` is the answer. An
        absent model's are what its absence adds. With several labels they are not centred, and the answer is
        the sum's sigmoid.

    Examples
    --------
    >>> import ccce
    >>> outputs = {"net": [0.9, 0.8, 0.3, 0.1], "boost": [0.6, 0.4, 0.7, 0.2]}
    >>> y = ["spam", "spam", "ham", "ham"]
    >>> why = ccce.LogPool().fit(outputs, y).explain(outputs)
    >>> why.sources, why.contributions.shape
    (('net', 'boost'), (4, 2, 2))
    """

    classes: NDArray
    probabilities: NDArray
    predictions: NDArray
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

    def _contest(self, row: int) -> tuple[int, int | None]:
        """The predicted class and the likeliest other. With several labels, the likeliest and None."""
        ranked = np.argsort(-self.probabilities[row], kind="stable")
        if self.predictions.ndim == 2:
            return ranked[0], None
        return self.predictions[row], ranked[ranked != self.predictions[row]][0]

    def _odds(self, row: int) -> tuple[list[str], NDArray] | None:
        """The base and each source, with its log-odds in that contest."""
        if self.sources is None or self.base is None or self.contributions is None:
            return None
        (best, second), odds = self._contest(row), np.vstack([self.base[row], self.contributions[row]])
        return ["base", *self.sources], odds[:, best] - (0 if second is None else odds[:, second])

    def _describe(self, row: int) -> list[str]:
        labels, (best, second) = self.classes.tolist(), self._contest(row)
        lines = [f"row {row}: {labels[best]!r} with probability {self.probabilities[row, best]:.3f}"]
        if (terms := self._odds(row)) is not None:
            lines.append("  log-odds:" if second is None else f"  log-odds against {labels[second]!r}:")
            lines += [f"    {odds:+7.3f}  {source}" for source, odds in zip(*terms, strict=True)]
        if self.templates is not None and self.distances is not None and self.template_supports is not None:
            nearest = zip(self.templates[row], self.distances[row], self.template_supports[row], strict=True)
            for index, distance, shares in nearest:
                # A template of one class's rows says nothing of how pure its surroundings are.
                purity = "made of class" if shares.max() == 1 else f"{shares.max():.0%}"
                if index >= 0:
                    lines.append(
                        f"  template {index} at {distance:.3f}: {purity} {labels[shares.argmax()]!r}"
                    )
        return lines


def explain(
    record: Record, engine: Engine, profiles: NDArray, answer: NDArray, n_templates: int
) -> Explanation:
    """`profiles` have passed the checks that gave `answer`."""
    full, (n_rows, n_classes), multilabel = record.rules[0], answer.shape, record.reading.multilabel
    n_nearest = min(check_integer("n_templates", n_templates), len(full.arrays.get("templates", ())))
    parts: dict[str, Any] = {}
    if n_nearest:
        parts["templates"] = np.full((n_rows, n_nearest), -1)
        parts["distances"] = np.full((n_rows, n_nearest), np.inf)
        parts["template_supports"] = np.zeros((n_rows, n_nearest, n_classes))
    if full.method in ("log", "soft"):
        models = record.described_models
        n_pooled = max(len(rule.arrays["weights"]) + len(rule.without) for rule in record.rules) - len(models)
        parts["sources"] = models + ("average", "template vote", "tree vote", "confusion vote")[:n_pooled]
        parts["base"] = _centred(np.log(np.maximum(answer, LEAST_PROBABILITY)))  # of rows without any model
        parts["contributions"] = np.zeros((n_rows, len(parts["sources"]), n_classes))
    if multilabel:
        parts["sources"] = (*record.described_models, "average", "other labels")
        parts["base"] = np.log(
            np.maximum(answer, LEAST_PROBABILITY) / np.maximum(1 - answer, LEAST_PROBABILITY)
        )
        parts["contributions"] = np.zeros((n_rows, len(parts["sources"]), n_classes))
    if not parts:
        raise TypeError(
            "Only template combiners, SoftCCCE, LogPool and MultiLabelPool can be explained, not "
            f"{full.method!r}."
        )

    centred = np.asarray if multilabel else _centred
    row_values = record.n_models * n_classes + len(full.arrays.get("templates", ()))
    for block in row_blocks(n_rows, (1 << 20) // row_values):
        values = np.clip(for_kernels(profiles[block]), 0, 1, dtype=np.float64)
        absent = (np.all if multilabel else np.any)(np.isnan(values), axis=2)
        for index, rows in routes(absent, [rule.without for rule in record.rules]):
            rule = record.rules[index]
            kept = np.ascontiguousarray(np.delete(values[rows], rule.without, axis=1))
            rows, distances, contributions = rows + block.start, None, None
            if rule.method == "soft":
                distances, contributions = _explain_soft(
                    rule, engine.evidence(index, kept), kept, answer[rows]
                )
            elif multilabel:
                contributions = _explain_labels(rule, kept)
            elif rule.method == "log":
                contributions = _explain_log(rule, kept)
            else:
                distances = _distances(rule, engine.evidence(index, kept))
            if distances is not None and n_nearest:
                _fill_nearest(parts, rows, rule, distances)
            if contributions is not None:
                places = np.delete(np.arange(len(parts["sources"])), rule.without)[: contributions.shape[1]]
                parts["base"][rows] = centred(rule.arrays["bias"])
                parts["contributions"][rows[:, None], places] = centred(contributions)
    return Explanation(record.classes, answer, engine.decider.decide(answer)[0], **parts)


def _centred(logits: NDArray) -> NDArray:
    return logits - logits.mean(axis=-1, keepdims=True)


def _explain_log(rule: Rule, profiles: NDArray) -> NDArray:
    absent = np.isnan(profiles).any(axis=2, keepdims=True)
    said = rule.arrays["weights"][:, None] * floored_logs(profiles)
    return np.where(absent, rule.arrays.get("absence", 0), said)


def _explain_labels(rule: Rule, profiles: NDArray) -> NDArray:
    arrays = rule.arrays
    supports, logits = label_terms(profiles, arrays["prior"])
    said = arrays["logit_weights"] * logits
    said[:, :-1] += arrays["support_weights"] * supports[:, :-1] + np.isnan(profiles) * arrays.get(
        "absence", 0
    )
    roots = np.sqrt(supports[:, -1])
    context = roots @ arrays["axes"] if "axes" in arrays else roots
    return np.concatenate([said, (context @ arrays["context_weights"])[:, None]], axis=1)


def _explain_soft(
    rule: Rule, evidence: NDArray, profiles: NDArray, answer: NDArray
) -> tuple[NDArray, NDArray]:
    arrays, (n_rows, n_models, _) = rule.arrays, profiles.shape
    absent = np.isnan(profiles).any(axis=2)
    profiles = np.where(absent[:, :, None], 0, profiles)
    votes = np.roll(evidence, -1, axis=1)[:, : len(arrays["weights"]) - n_models - 1]
    sources, logs = soft_terms(profiles, absent, votes, arrays)
    contributions = arrays["weights"][:, None] * logs + arrays["linear_weights"][:, None] * sources
    contributions[:, :n_models] += absent[:, :, None] * arrays.get("absence", 0)
    points = np.sqrt(fill_gaps(profiles, absent, arrays["prior"])) * arrays["scale"]
    if "matrix" in arrays:
        contributions[:, :n_models] += np.einsum("nmk,jmk->nmj", points, arrays["matrix"], optimize=True)
    # What is left is float32's rounding or, in format version 1, the share of a class without training rows.
    row, best = np.arange(n_rows), (answer * (arrays["prior"] > 0)).argmax(axis=1)
    left = np.log(answer) - arrays["bias"] - contributions.sum(axis=1)
    left -= left[row, best][:, None]
    contributions[:, n_models] += np.where((arrays["prior"] == 0) | (abs(left) < MOST_ROUNDING), left, 0)
    return _soft_distances(points, absent, arrays["templates"]), contributions


def _soft_distances(points: NDArray, absent: NDArray, templates: NDArray) -> NDArray:
    present, templates = ~absent, templates.astype(np.float64)
    points = points * present[:, :, None]
    squared = np.einsum("nmc,nmc->n", points, points)[:, None] + present @ (templates**2).sum(axis=2).T
    squared -= 2 * np.tensordot(points, templates, ((1, 2), (1, 2)))
    return np.sqrt(np.maximum(squared, 0) / present.mean(axis=1, keepdims=True))


def _distances(rule: Rule, similarities: NDArray) -> NDArray:
    return (1 - similarities) * (rule.arrays["templates"][0].size if rule.similarity == "euclidean" else 1)


def _fill_nearest(parts: dict[str, Any], rows: NDArray, rule: Rule, distances: NDArray) -> None:
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : parts["templates"].shape[1]]
    if "template_shares" in rule.arrays:
        counts = rule.arrays["template_shares"][nearest].astype(np.float64)
    elif "template_classes" in rule.arrays:
        n_classes = parts["template_supports"].shape[2]
        counts = rule.arrays["template_classes"][nearest][..., None] == np.arange(n_classes)
    else:
        counts = rule.arrays["table"][nearest]
    filled = rows, slice(nearest.shape[1])
    parts["templates"][filled] = nearest
    parts["distances"][filled] = np.take_along_axis(distances, nearest, axis=1)
    parts["template_supports"][filled] = counts / np.maximum(
        counts.sum(axis=2, keepdims=True), LEAST_PROBABILITY
    )
