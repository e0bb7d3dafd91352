"""Fitted records, the scorer and the model file. Imports NumPy and nothing heavier."""

from ccce.serving._scorer import Scorer, load

__all__ = ["Scorer", "load"]
