"""The result of a comparison: per-fold scores, their corrected intervals, and how they print."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from ccce._utils.tables import Table, as_html, as_text

COMBINER, ALONE, WITHOUT = "combiner", "alone", "without"


class Estimate(NamedTuple):
    """A mean over folds, its 95% interval, and the two-sided p-value of its being 0.

    Attributes
    ----------
    mean, low, high, p_value : float
        All but the mean are NaN with fewer than two folds.

    Examples
    --------
    >>> import numpy as np, ccce
    >>> y = np.arange(100) % 2
    >>> outputs = {"net": 0.4 * y + 0.6 * np.random.default_rng(0).random(100)}
    >>> result = ccce.compare(outputs, y, {"pool": ccce.LogPool()})
    >>> accuracy = result.estimate("pool", "accuracy")
    >>> accuracy.low < accuracy.mean < accuracy.high
    True
    """

    mean: float
    low: float
    high: float
    p_value: float


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The result of :func:`ccce.compare`. Greater scores are better, as in scikit-learn.

    Folds share training rows, so the variance of a mean over k folds is taken as (1/k + n_test/n_train) times
    the folds' variance, after Nadeau and Bengio. Folds where a score is undefined hold NaN and are left out.

    Attributes
    ----------
    names : tuple of str
        The candidates, best first by the first metric. Models that answered only some rows come last.
    kinds : dict
        "combiner", "alone" or "without" for each name.
    scores : dict
        ``scores[metric][name]`` holds a score for each fold.
    n_scored : dict
        The test rows, over all folds, on which each name was scored: for a model, those that it answered.
    reference : str or None
        The combiner that was also fitted without each model.
    test_ratio : float
        n_test / n_train.

    References
    ----------
    C. Nadeau and Y. Bengio, "Inference for the Generalization Error", Machine Learning 52, 2003.

    Examples
    --------
    >>> import numpy as np, ccce
    >>> y = np.arange(100) % 2
    >>> outputs = {"net": 0.4 * y + 0.6 * np.random.default_rng(0).random(100)}
    >>> result = ccce.compare(outputs, y, {"pool": ccce.LogPool()})
    >>> result.best, result.scores["accuracy"]["pool"].shape
    ('pool', (5,))
    """

    names: tuple[str, ...]
    kinds: dict[str, str]
    scores: dict[str, dict[str, NDArray[np.float64]]]
    n_scored: dict[str, int]
    reference: str | None
    test_ratio: float

    @property
    def metrics(self) -> tuple[str, ...]:
        """The metrics' names. The first one ranks."""
        return tuple(self.scores)

    @property
    def best(self) -> str:
        """The best combiner or single model."""
        return next(name for name in self.names if self.kinds[name] != WITHOUT)

    def estimate(self, name: str, metric: str | None = None) -> Estimate:
        """A candidate's mean score, by default in the first metric."""
        return self._corrected(self.scores[metric or self.metrics[0]][name])

    def difference(self, name: str, other: str | None = None, metric: str | None = None) -> Estimate:
        """`name` minus `other`, paired by fold.

        By default `other` is the best candidate or, for a fit without a model, the fit with it. All is NaN if
        either was scored on only some rows.
        """
        other = other or self._baseline(name)
        if self._is_partial(name) or self._is_partial(other):
            return Estimate(np.nan, np.nan, np.nan, np.nan)
        scores = self.scores[metric or self.metrics[0]]
        return self._corrected(scores[name] - scores[other])

    def to_frame(self) -> Any:
        """A pandas frame with a row for each candidate, best first. It needs pandas."""
        import pandas as pd

        rows = {}
        for name in self.names:
            row: dict[str, Any] = {"kind": self.kinds[name], "n_scored": self.n_scored[name]}
            for metric in self.metrics:
                row |= zip(
                    (metric, f"{metric}_low", f"{metric}_high"), self.estimate(name, metric), strict=False
                )
            row["against"] = self._baseline(name)
            columns = ("difference", "difference_low", "difference_high", "p_value")
            rows[name] = row | dict(zip(columns, self.difference(name), strict=True))
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("name")

    def __repr__(self) -> str:
        return as_text(self._tables(), self._footnote())

    def _repr_html_(self) -> str:
        return as_html(self._tables(), self._footnote())

    def _baseline(self, name: str) -> str:
        return self.reference if self.reference and self.kinds[name] == WITHOUT else self.best

    def _is_partial(self, name: str) -> bool:
        return self.n_scored[name] < max(self.n_scored.values())

    def _corrected(self, values: NDArray[np.float64]) -> Estimate:
        values = values[~np.isnan(values)]
        n_folds = len(values)
        if n_folds < 2:
            return Estimate(float(values[0]) if n_folds else np.nan, np.nan, np.nan, np.nan)
        mean = float(values.mean())
        error = float(np.sqrt((1 / n_folds + self.test_ratio) * values.var(ddof=1)))
        margin = float(stdtrit(n_folds - 1, 0.975)) * error
        p_value = float(2 * stdtr(n_folds - 1, -abs(mean) / error)) if error else float(mean == 0)
        return Estimate(mean, mean - margin, mean + margin, p_value)

    def _tables(self) -> list[Table]:
        ranked = [name for name in self.names if self.kinds[name] != WITHOUT]
        reduced = [name for name in self.names if self.kinds[name] == WITHOUT]
        tables = [[["Best first", *self.metrics, "against best", "p"], *map(self._cells, ranked)]]
        if reduced:
            tables.append(
                [["Without one model", *self.metrics, "against all", "p"], *map(self._cells, reduced)]
            )
        return tables

    def _label(self, name: str) -> str:
        rows = f" ({self.n_scored[name]:,} of {max(self.n_scored.values()):,} rows)"
        return name + rows * self._is_partial(name)

    def _cells(self, name: str) -> list[str]:
        cells = [self._label(name), *(_interval(self.estimate(name, metric)) for metric in self.metrics)]
        if name == self._baseline(name) or self._is_partial(name):
            return [*cells, "", ""]
        gap = self.difference(name)
        return [*cells, _interval(gap, sign="+"), "" if np.isnan(gap.p_value) else f"{gap.p_value:.3f}"]

    def _footnote(self) -> str:
        n_folds = len(self.scores[self.metrics[0]][self.names[0]])
        return (
            f"Means of {n_folds} folds ± 95% Nadeau-Bengio intervals; differences are in {self.metrics[0]}."
        )


def _interval(estimate: Estimate, sign: str = "-") -> str:
    margin = "" if np.isnan(estimate.high) else f" ± {estimate.high - estimate.mean:.4f}"
    return f"{estimate.mean:{sign}.4f}{margin}"
