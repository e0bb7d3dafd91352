# What the baseline module behind the public Cython API knows of a model: its shape and one entry point.
from libc.stdint cimport uint8_t

from ccce._kernels.serving.raw_outputs cimport Conversions


cdef enum Output:
    PROBABILITIES
    SUPPORTS
    SCORES  # before the link
    LABELS  # one int32_t a row, or with several labels one for each

# The same numbers as in capi.pxd, which must stand alone.
cdef enum Status:
    OK
    ABSENT_MODEL
    OUT_OF_RANGE

# What a job's rows hold. raw_outputs.pxd says what a raw profile is.
cdef enum Form:
    PROFILES
    RAW_PROFILES
    MODEL_OUTPUTS  # each model's `output_width` values in turn

cdef struct Job:
    const void* profiles
    Form form
    bint single_profiles  # float, not double
    Py_ssize_t n_rows
    Output output
    void* out
    bint single_out
    Py_ssize_t failed_row
    uint8_t* defers  # with LABELS; it or `out` may be NULL

cdef struct Handle:
    Py_ssize_t n_models
    Py_ssize_t n_classes
    Py_ssize_t n_outputs  # the models' output widths, summed
    const Conversions* conversions
    size_t work_size
    int (*score)(const Handle* handle, Job* job, void* work) noexcept nogil
