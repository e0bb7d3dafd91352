# The lazy names of __init__.py, for type checkers and editors.
from ccce import datasets, metrics, plot
from ccce._inputs import stack_outputs
from ccce._utils.config import __version__, show_config
from ccce.cluster import ConsensusClustering, KMeans, consensus
from ccce.cluster.seeding import (
    AFKMC2,
    KMC2,
    FarthestPairMC2,
    GreedyCoreset,
    KMeansPlusPlus,
    Maximin,
    RandomRows,
    farthest_pair,
)
from ccce.combine import (
    CCCE,
    BehaviorKnowledgeSpace,
    BordaCount,
    DecisionPolicy,
    DecisionTemplates,
    DempsterShafer,
    FixedRule,
    FuzzyIntegral,
    GreedySelection,
    LogPool,
    MajorityVote,
    MultiLabelPool,
    NaiveBayes,
    SoftCCCE,
    Stacking,
)
from ccce.comparison import compare
from ccce.ensemble import EnsembleClassifier
from ccce.serving import Scorer, load

__all__ = [
    "AFKMC2",
    "CCCE",
    "KMC2",
    "BehaviorKnowledgeSpace",
    "BordaCount",
    "ConsensusClustering",
    "DecisionPolicy",
    "DecisionTemplates",
    "DempsterShafer",
    "EnsembleClassifier",
    "FarthestPairMC2",
    "FixedRule",
    "FuzzyIntegral",
    "GreedyCoreset",
    "GreedySelection",
    "KMeans",
    "KMeansPlusPlus",
    "LogPool",
    "MajorityVote",
    "Maximin",
    "MultiLabelPool",
    "NaiveBayes",
    "RandomRows",
    "Scorer",
    "SoftCCCE",
    "Stacking",
    "__version__",
    "compare",
    "consensus",
    "datasets",
    "farthest_pair",
    "load",
    "metrics",
    "plot",
    "show_config",
    "stack_outputs",
]
