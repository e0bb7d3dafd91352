# SoftCCCE's templates, trees and matrix run in float32, in a module of their own. This is what the other
# kernels know of it.
from libc.stdint cimport int32_t


# The models that answered a row, in order. `models` is NULL where all did.
cdef struct Present:
    const int32_t* models
    Py_ssize_t count

cdef struct VoteHandle:
    size_t work_size
    # Writes the templates' vote, the trees' vote and the matrix's logits, `stride` apart. Absent models have
    # the supports `stand_in`.
    void (*cast)(
        const VoteHandle* handle, const double* profile, Present present, const double* stand_in, double* out,
        Py_ssize_t stride, void* work,
    ) noexcept nogil


cdef inline Py_ssize_t nth(Present present, Py_ssize_t place) noexcept nogil:
    return place if present.models == NULL else present.models[place]
