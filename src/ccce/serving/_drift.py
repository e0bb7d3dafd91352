"""How far a batch of outputs has moved from those of the fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._utils.tables import Table, as_html, as_text
from ccce.serving._record import FIRST_LEAN

# The chance that a report names any model where nothing has changed.
LEVEL = 0.01
# What J. Cohen calls a small effect ("Statistical Power Analysis for the Behavioral Sciences", 1988).
LEAST_EFFECT = 0.2
# A broken model also moves the others' agreement: by up to this share of its own effect, and among n
# models by up to so much over n - 1. Both were read off the faults of benchmarks/serving/drift.py.
MOST_ECHO, ECHO_OVER_OTHERS = 0.7, 2.0
FUSED = "fused answer"
ASPECTS = ("absence", "outputs", "agreement")


@dataclass(frozen=True, repr=False, eq=False)
class DriftReport:
    """The result of :meth:`ccce.Scorer.drift`. It prints as a table, with the most changed model first.

    An effect is Cohen's h: 0.2 is small, 0.5 medium and 0.8 large. It covers how often a model is absent,
    which classes it favours and how surely, and how often it agrees with the other models, unless a worse
    model's change explains that. For the fused answer it covers the classes and the decisions. Its square is
    close to the population stability index, except that it plays down changes in how sure a model is.

    Attributes
    ----------
    names : tuple of str
        The models in their fitted order, and then "fused answer". The arrays below have an entry for each.
    effects : ndarray
    p_values : ndarray
        The chance of so large a difference between batches of independent rows where nothing has changed.
        They are not corrected for the number of models.
    n_rows : int
        The rows that were looked at. A large batch is sampled.

    Examples
    --------
    >>> import numpy as np, ccce
    >>> rng = np.random.default_rng(0)
    >>> y = rng.integers(2, size=1000)
    >>> outputs = {name: 0.3 * y + 0.7 * rng.random(1000) for name in ("net", "boost", "vendor")}
    >>> scorer = ccce.LogPool().fit(outputs, y).scorer()
    >>> scorer.drift(outputs | {"vendor": np.full(1000, 0.5)}).drifted
    ['vendor']
    """

    names: tuple[str, ...]
    n_rows: int
    _tests: NDArray  # (names, tables, squared effect and p-value)
    _counts: tuple[NDArray, NDArray]  # of the fit, and of the batch

    @property
    def effects(self) -> NDArray[np.float64]:
        """The size of each change."""
        return np.sqrt(_by_aspect(self._own_tests).sum(axis=0))

    @property
    def p_values(self) -> NDArray[np.float64]:
        """The least of each one's tests, with Bonferroni's correction for their number."""
        return np.minimum(1, self._own_tests[:, :, 1].min(axis=1) * self._tests.shape[1])

    @property
    def drifted(self) -> list[str]:
        """The models whose effect is at least 0.2 and significant at 1% over all models, worst first."""
        flagged = self._flagged
        return [self.names[place] for place in self._order[:-1] if flagged[place]]

    def to_frame(self) -> Any:
        """A pandas frame with a row for each model, worst first, and the fused answer. It needs pandas."""
        import pandas as pd

        return pd.DataFrame(self._columns(), pd.Index(self.names, name="name")).iloc[self._order]

    def __repr__(self) -> str:
        return as_text([self._table()], self._footnote())

    def _repr_html_(self) -> str:
        return as_html([self._table()], self._footnote())

    @cached_property
    def _own_tests(self) -> NDArray[np.float64]:
        """Without the changes in agreement that only echo the worst model's."""
        tests, aspects = self._tests.copy(), _by_aspect(self._tests[:-1])
        worst, n_others = aspects.sum(axis=0).argmax(), len(self.names) - 2
        absence, _, leans, pairs = tests[worst, :, 0]
        if n_others > 1:
            echo = min(MOST_ECHO, ECHO_OVER_OTHERS / n_others) ** 2 * (absence + max(leans, pairs))
        else:  # two models disagree alike, so only their own outputs can say whose fault it is
            echo = np.inf if aspects[1, worst] >= LEAST_EFFECT**2 else 0
        echoes = np.flatnonzero(aspects[2] < echo)
        tests[echoes[echoes != worst], -1] = 0, 1
        return tests

    @property
    def _flagged(self) -> NDArray[np.bool_]:
        return (self.p_values * (len(self.names) - 1) <= LEVEL) & (self.effects >= LEAST_EFFECT)

    @property
    def _order(self) -> list[int]:
        return [*np.argsort(-self.effects[:-1], kind="stable").tolist(), len(self.names) - 1]

    def _columns(self) -> dict[str, Any]:
        causes = np.array(ASPECTS, object)[_by_aspect(self._own_tests).argmax(axis=0)]
        causes[-1] = "decisions" if causes[-1] == "agreement" else causes[-1]
        flagged = self._flagged
        columns = {"effect": self.effects, "p_value": self.p_values, "drifted": flagged}
        columns["changed"] = np.where(flagged, causes, "")
        for when, counts in zip(("fit", "now"), self._counts, strict=True):
            pairs = counts[:, FIRST_LEAN + (counts.shape[1] - FIRST_LEAN) // 3 :].astype(np.float64)
            with np.errstate(invalid="ignore"):
                columns[f"absent_{when}"] = counts[:, 0] / counts[:, :2].sum(axis=1)
                columns[f"agrees_{when}"] = pairs[:, 1::2].sum(axis=1) / pairs.sum(axis=1)
            columns[f"agrees_{when}"][-1] = np.nan
        return columns

    def _table(self) -> Table:
        columns = self._columns()

        def shares(aspect: str, place: int) -> str:
            both = [columns[f"{aspect}_{when}"][place] for when in ("fit", "now")]
            return " -> ".join("?" if np.isnan(share) else f"{share:.0%}" for share in both).replace(
                "? -> ?", ""
            )

        return [["Worst first", "effect", "p", "absent", "agrees", "drifted in"]] + [
            [
                self.names[place],
                f"{columns['effect'][place]:.2f}",
                f"{columns['p_value'][place]:.2g}",
                shares("absent", place),
                shares("agrees", place),
                columns["changed"][place],
            ]
            for place in self._order
        ]

    def _footnote(self) -> str:
        return f"{self.n_rows:,} rows against the fit. An effect of 0.2 is small, and one of 0.8 is large."


def _by_aspect(tests: NDArray) -> NDArray[np.float64]:
    """The squared effects, as (aspects, names)."""
    absence, confidence, leans, pairs = tests[:, :, 0].T
    # The last table is split by lean as well, so it repeats their change.
    return np.array([absence, np.maximum(confidence, leans), np.maximum(pairs - leans, 0)])
