# ccce's public Cython API. It only ever grows: no signature or constant here changes or goes away.
#
# Arrays are C-contiguous and belong to the caller. `work` is scratch of any alignment, one buffer for each
# thread. Every function but `borrow` runs without the GIL, allocates nothing and never raises.

from libc.stdint cimport int32_t, uint8_t

# Opaque. It is valid, and never changes, for as long as its Scorer is alive.
ctypedef void Model

cdef enum Status:
    OK = 0
    ABSENT_MODEL = 1  # NaN in a model, where the combiner was not fitted to do without it
    BAD_VALUE = 2  # a support outside [0, 1], a label that is no class, or a coordinate that is not usable
    BAD_ARGUMENT = 3  # a NULL pointer or an impossible size

cdef const Model* borrow(object scorer) except NULL
cdef Py_ssize_t n_models(const Model* model) noexcept nogil
cdef Py_ssize_t n_classes(const Model* model) noexcept nogil
cdef size_t work_size(const Model* model) noexcept nogil

# A profile holds probabilities, whatever kinds the combiner was fitted with.
# profile: (n_models, n_classes); out: (n_classes,)
cdef int predict_proba_one_f64(
    const Model* model, const double* profile, double* out, void* work
) noexcept nogil
cdef int predict_proba_one_f32(
    const Model* model, const float* profile, float* out, void* work
) noexcept nogil

# profiles: (n_rows, n_models, n_classes); out: (n_rows, n_classes). They stop at the first bad row.
cdef int predict_proba_f64(
    const Model* model, const double* profiles, Py_ssize_t n_rows, double* out, void* work
) noexcept nogil
cdef int predict_proba_f32(
    const Model* model, const float* profiles, Py_ssize_t n_rows, float* out, void* work
) noexcept nogil

# Raw outputs, of the kinds that the combiner was fitted with. A row holds each model's `output_width` values
# in turn, `n_outputs` in all. A label is given as its class's index, and NaN marks an absent model. outputs:
# (n_rows, n_outputs); out: (n_rows, n_classes). `output_width` is 0 for an index that is no model's.
cdef Py_ssize_t n_outputs(const Model* model) noexcept nogil
cdef Py_ssize_t output_width(const Model* model, Py_ssize_t index) noexcept nogil
cdef int predict_proba_raw_f64(
    const Model* model, const double* outputs, Py_ssize_t n_rows, double* out, void* work
) noexcept nogil
cdef int predict_proba_raw_f32(
    const Model* model, const float* outputs, Py_ssize_t n_rows, float* out, void* work
) noexcept nogil

# Decisions, from profiles or raw outputs as above. labels: (n_rows,) indices of classes, or where
# `is_multilabel`, (n_rows, n_classes) of 0 and 1. defers: (n_rows,) of 0 and 1, or NULL.
cdef bint is_multilabel(const Model* model) noexcept nogil
cdef int predict_f64(
    const Model* model, const double* profiles, Py_ssize_t n_rows, int32_t* labels, uint8_t* defers,
    void* work,
) noexcept nogil
cdef int predict_f32(
    const Model* model, const float* profiles, Py_ssize_t n_rows, int32_t* labels, uint8_t* defers,
    void* work,
) noexcept nogil
cdef int predict_raw_f64(
    const Model* model, const double* outputs, Py_ssize_t n_rows, int32_t* labels, uint8_t* defers,
    void* work,
) noexcept nogil
cdef int predict_raw_f32(
    const Model* model, const float* outputs, Py_ssize_t n_rows, int32_t* labels, uint8_t* defers,
    void* work,
) noexcept nogil

# rows: (n_rows, n_features); centres: (n_centres, n_features); labels and squared_distances: (n_rows,).
# The first centre wins a tie. squared_distances may be NULL. One work size serves both precisions.
cdef size_t nearest_work_size(Py_ssize_t n_centres, Py_ssize_t n_features) noexcept nogil
cdef int nearest_centres_f64(
    const double* rows, Py_ssize_t n_rows, const double* centres, Py_ssize_t n_centres, Py_ssize_t n_features,
    int32_t* labels, double* squared_distances, void* work,
) noexcept nogil
cdef int nearest_centres_f32(
    const float* rows, Py_ssize_t n_rows, const float* centres, Py_ssize_t n_centres, Py_ssize_t n_features,
    int32_t* labels, float* squared_distances, void* work,
) noexcept nogil
