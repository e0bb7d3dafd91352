"""DecisionPolicy: costs, offsets that are tuned to a metric, and deferral with a bound on the error."""

from ccce.combine.policy._policy import DecisionPolicy

__all__ = ["DecisionPolicy"]
