"""Combiners. Each `fit` yields a record, and a Scorer does the predicting."""

from ccce.combine._ccce import CCCE
from ccce.combine._fixed import BordaCount, FixedRule, MajorityVote
from ccce.combine._fuzzy import FuzzyIntegral
from ccce.combine._greedy_selection import GreedySelection
from ccce.combine._log_pool import LogPool
from ccce.combine._lookup import BehaviorKnowledgeSpace, NaiveBayes
from ccce.combine._multilabel_pool import MultiLabelPool
from ccce.combine._stacking import Stacking
from ccce.combine._templates import DecisionTemplates, DempsterShafer
from ccce.combine.policy import DecisionPolicy
from ccce.combine.soft import SoftCCCE

__all__ = [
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
]
