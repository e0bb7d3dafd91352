"""Fitted records, the scorer and the model file. Imports NumPy and nothing heavier."""

from ccce.serving._drift import DriftReport
from ccce.serving._explanation import Explanation
from ccce.serving._scorer import Scorer, load

__all__ = ["DriftReport", "Explanation", "Scorer", "load"]
