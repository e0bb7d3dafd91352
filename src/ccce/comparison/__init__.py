"""Cross-validated comparisons of combiners and single models."""

from ccce.comparison._compare import compare
from ccce.comparison._result import Comparison, Estimate

__all__ = ["Comparison", "Estimate", "compare"]
