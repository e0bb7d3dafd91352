"""Fuse several classifiers' outputs into one better answer, and serve it in microseconds."""

from importlib import import_module
from typing import Any

# Names load on first use, so that a scoring service never pays for importing scikit-learn.
# Type checkers read them from __init__.pyi.
_NAMES_BY_MODULE = {
    "_utils.config": ["__version__", "show_config"],
    "_inputs": ["stack_outputs"],
    "serving": ["Scorer", "load"],
    "cluster.seeding": [
        "AFKMC2",
        "KMC2",
        "FarthestPairMC2",
        "GreedyCoreset",
        "KMeansPlusPlus",
        "Maximin",
        "RandomRows",
        "farthest_pair",
    ],
    "cluster": ["ConsensusClustering", "KMeans", "consensus"],
    "combine": [
        "CCCE",
        "BehaviorKnowledgeSpace",
        "BordaCount",
        "DecisionPolicy",
        "DecisionTemplates",
        "DempsterShafer",
        "FixedRule",
        "FuzzyIntegral",
        "GreedySelection",
        "LogPool",
        "MajorityVote",
        "MultiLabelPool",
        "NaiveBayes",
        "SoftCCCE",
        "Stacking",
    ],
    "ensemble": ["EnsembleClassifier"],
    "comparison": ["compare"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_SUBMODULES = ["datasets", "metrics", "plot"]
__all__ = sorted(name for name in _MODULE_BY_NAME if not name.startswith("_"))


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"ccce.{name}")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'ccce' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"ccce.{_MODULE_BY_NAME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_MODULE_BY_NAME, *_SUBMODULES]
