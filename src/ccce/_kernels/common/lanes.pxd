# Vectors of a fixed precision, whatever the rows' own: searches run on floats (f), totals on doubles (d).
from ccce._kernels.common.simd cimport real


cdef extern from "common/lanes.h" nogil:
    ctypedef float fvec "f32_vec"
    ctypedef unsigned ivec "ccce_int_lanes"
    ctypedef double dvec "f64_vec"
    enum:
        FLANES "f32_lanes"
        DLANES "f64_lanes"

    fvec fsplat "f32_splat"(float x)
    fvec fload "f32_load"(const float* source)
    fvec fload_first "f32_load_first"(const float* source, Py_ssize_t count)
    void fstore "f32_store"(float* target, fvec x)
    void fstore_first "f32_store_first"(float* target, fvec x, Py_ssize_t count)
    fvec fwhere_less "f32_where_less"(fvec a, fvec b, fvec yes, fvec no)
    unsigned fless_bits "f32_less_bits"(fvec a, fvec b)
    fvec fmin "f32_min"(fvec a, fvec b)
    fvec fmax "f32_max"(fvec a, fvec b)
    fvec fsqrt "f32_sqrt"(fvec x)
    float fsum "f32_reduce_add"(fvec x)
    float fleast "f32_reduce_min"(fvec x)
    void transpose "f32_transpose"(fvec* square)

    enum:
        HAS_PAIRS "CCCE_HAS_PAIRS"
    fvec pairs_round(fvec low, fvec high)
    ivec pairs_zero()
    ivec pairs_dot(fvec a, const float* b)  # each lane's pair with the one at b
    fvec pairs_total(ivec total)

    enum:
        HAS_BYTES "CCCE_HAS_BYTES"
    ivec bytes_start(const float* b)
    ivec bytes_add(ivec sums, fvec a, const float* b)
    ivec bytes_total(ivec sums)  # as `pairs_total` takes it

    dvec dsplat "f64_splat"(double x)
    dvec dload "f64_load"(const double* source)
    void dstore "f64_store"(double* target, dvec x)
    double dsum "f64_reduce_add"(dvec x)

    fvec narrow "CCCE_BUILT(narrow)"(const real* x, const real* origin, real scale, Py_ssize_t count)
    dvec widen "CCCE_BUILT(widen)"(const real* x, Py_ssize_t count)
    int count_bits "ccce_count_bits"(unsigned bits)
    int lowest_bit "ccce_lowest_of_64"(unsigned long long bits)
