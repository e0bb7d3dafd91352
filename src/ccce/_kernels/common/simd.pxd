# Vectors at the precision that the including module is built for. Cython takes `vec` for a scalar,
# so `a * b + c` compiles to a vector FMA. Mix in scalars only through `splat`.

cdef extern from "common/simd.h" nogil:
    ctypedef double real "CCCE_BUILT(real)"
    ctypedef double vec "CCCE_BUILT(vec)"
    enum:
        LANES "CCCE_BUILT(lanes)"

    vec splat "CCCE_BUILT(splat)"(real x)
    vec load "CCCE_BUILT(load)"(const real* source)
    vec load_first "CCCE_BUILT(load_first)"(const real* source, Py_ssize_t count)
    void store "CCCE_BUILT(store)"(real* target, vec x)
    void store_first "CCCE_BUILT(store_first)"(real* target, vec x, Py_ssize_t count)
    vec where_less "CCCE_BUILT(where_less)"(vec a, vec b, vec yes, vec no)
    unsigned less_bits "CCCE_BUILT(less_bits)"(vec a, vec b)
    vec vmin "CCCE_BUILT(min)"(vec a, vec b)
    vec vmax "CCCE_BUILT(max)"(vec a, vec b)
    vec multiply_add "CCCE_BUILT(multiply_add)"(vec a, vec b, vec c)
    vec vsqrt "CCCE_BUILT(sqrt)"(vec x)
    real reduce_add "CCCE_BUILT(reduce_add)"(vec x)
    real reduce_min "CCCE_BUILT(reduce_min)"(vec x)
    real reduce_max "CCCE_BUILT(reduce_max)"(vec x)
    vec lane_numbers "CCCE_BUILT(lane_numbers)"()
    vec power_of_two "CCCE_BUILT(power_of_two)"(vec n)
    vec exponent "CCCE_BUILT(exponent)"(vec x)
    int lowest_bit "ccce_lowest_bit"(unsigned bits)
    void prefetch "ccce_prefetch"(const void* address)
