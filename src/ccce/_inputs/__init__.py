"""Turns what users hold into checked decision profiles and labels. NumPy only."""

from ccce._inputs.profiles import stack_outputs

__all__ = ["stack_outputs"]
