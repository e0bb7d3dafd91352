"""Measures of clusterings and of ensembles."""

from ccce.metrics._clustering import centroid_index, misclassified

__all__ = ["centroid_index", "misclassified"]
