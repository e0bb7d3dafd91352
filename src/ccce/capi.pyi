# This module is for Cython only: see capi.pxd.
