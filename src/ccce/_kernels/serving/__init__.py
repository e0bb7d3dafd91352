"""Kernels that score. `serving/_layout.py` loads them by variant."""
