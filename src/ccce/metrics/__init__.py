"""Measures of clusterings and of ensembles."""

from ccce.metrics._clustering import centroid_index, misclassified
from ccce.metrics._diversity import disagreement, double_fault, oracle_accuracy, q_statistic

__all__ = [
    "centroid_index",
    "disagreement",
    "double_fault",
    "misclassified",
    "oracle_accuracy",
    "q_statistic",
]
