"""Classifiers and a combiner as one scikit-learn classifier."""

from ccce.ensemble._classifier import EnsembleClassifier

__all__ = ["EnsembleClassifier"]
