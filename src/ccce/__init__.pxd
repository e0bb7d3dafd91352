# Lets Cython find `from ccce cimport capi`.
