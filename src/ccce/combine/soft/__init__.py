"""SoftCCCE, the default combiner, and its votes."""

from ccce.combine.soft._soft_ccce import SoftCCCE

__all__ = ["SoftCCCE"]
