"""Pictures of combiners, comparisons and clusterings. They need Matplotlib (the extra ``plot``).

Each function draws on `ax`, or on a new figure without one, and returns the axes.
"""

from ccce.plot._clusters import centres
from ccce.plot._combiners import alpha_curve, explanation, templates
from ccce.plot._decisions import deferral, drift
from ccce.plot._quality import comparison, reliability

__all__ = [
    "alpha_curve",
    "centres",
    "comparison",
    "deferral",
    "drift",
    "explanation",
    "reliability",
    "templates",
]
