"""What the combiner must know of the folds in which the members gave their outputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccce._inputs.groups import group_keys
from ccce._utils.folds import Fold

# A member's output can betray its fold, and the fold's class shares then say something of the label. Where
# folds explain this share of the labels' variance, a fold's rows must not vouch for each other.
TELLING_SHARE = 0.005
# From this share on, as under leave-one-out, other folds with like class shares would vouch for them too.
REVEALING_SHARE = 0.05


def fair_rows(folds: list[Fold], codes: NDArray, n_classes: int) -> NDArray[np.bool_]:
    """Those whose class the members knew in every fold that tested them."""
    fair = np.ones(len(codes), bool)
    for train, test in folds:
        fair[test] &= np.bincount(codes[train], minlength=n_classes)[codes[test]] > 0
    return fair


def describe_folds(
    folds: list[Fold], codes: NDArray, kept: NDArray[np.intp], groups: Any
) -> tuple[bool, NDArray[np.int64] | None]:
    """Whether the outputs may reveal the labels, and the groups of the `kept` rows."""
    keys = None if groups is None else group_keys(groups)[kept]
    if not folds or codes.ndim == 2:
        return False, keys
    fold = np.empty(len(codes), np.int64)
    for number, (_, test) in enumerate(folds):
        fold[test] = number
    fold, codes = fold[kept], codes[kept]
    share = _explained_share(fold, codes)
    if share > TELLING_SHARE and (keys is None or _count_pairs(keys, fold) == len(np.unique(keys))):
        keys = fold
    return bool(share > REVEALING_SHARE), keys


def _count_pairs(a: NDArray, b: NDArray) -> int:
    return len(np.unique(np.column_stack([a, b]), axis=0))


def _explained_share(fold: NDArray, codes: NDArray) -> float:
    """The share of the labels' Gini impurity that knowing the fold removes."""
    n_classes = int(codes.max()) + 1
    cells, counts = np.unique(fold * n_classes + codes, return_counts=True)
    purity_in_folds = (counts**2 / np.bincount(fold)[cells // n_classes]).sum() / len(codes)
    purity = np.square(np.bincount(codes) / len(codes)).sum()
    return (purity_in_folds - purity) / (1 - purity) if purity < 1 else 0.0
