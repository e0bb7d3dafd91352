# SoftCCCE's votes run in float32, in a module of their own. This is what the other kernels know of it.

cdef struct VoteHandle:
    size_t work_size
    # Writes the templates' vote at `out` and the trees' at `out + stride`.
    void (*cast)(
        const VoteHandle* handle, const double* profile, double* out, Py_ssize_t stride, void* work
    ) noexcept nogil
