from ccce._kernels.simd cimport *
def f(const real[::1] x):
    cdef vec v = load_first(&x[0], 1) * splat(2) + splat(1)
    return reduce_add(vmax(v, vsqrt(v))), LANES, less_bits(splat(1), where_less(v, v, v, v))
