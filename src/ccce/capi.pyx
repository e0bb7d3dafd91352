"""The public Cython API. It is compiled for the baseline, and reaches the CPU's variant through pointers."""

from libc.stdint cimport INT32_MAX, int32_t, uint8_t

from ccce._kernels.serving cimport raw_outputs
from ccce._kernels.serving.handle cimport LABELS, MODEL_OUTPUTS, PROBABILITIES, PROFILES, Form, Handle, Job

from ccce import _kernels
from ccce.serving import Scorer

ctypedef int (*NearestCentres)(
    const void*, Py_ssize_t, const void*, Py_ssize_t, Py_ssize_t, int32_t*, void*, void*
) noexcept nogil
ctypedef size_t (*WorkSize)(Py_ssize_t, Py_ssize_t) noexcept nogil

cdef object nearest_f64 = _kernels.compiled("nearest", "f64", _kernels.variant)
cdef object nearest_f32 = _kernels.compiled("nearest", "f32", _kernels.variant)
cdef NearestCentres search_f64 = <NearestCentres><size_t>nearest_f64.row_function_address()
cdef NearestCentres search_f32 = <NearestCentres><size_t>nearest_f32.row_function_address()
cdef WorkSize work_size_f64 = <WorkSize><size_t>nearest_f64.work_size_address()
cdef WorkSize work_size_f32 = <WorkSize><size_t>nearest_f32.work_size_address()


cdef const Model* borrow(object scorer) except NULL:
    if not isinstance(scorer, Scorer):
        raise TypeError(f"borrow needs a Scorer, such as combiner.scorer(), not {type(scorer).__name__}.")
    return <const Model*><size_t>scorer._engine.handle


cdef Py_ssize_t n_models(const Model* model) noexcept nogil:
    return (<const Handle*>model).n_models if model != NULL else 0


cdef Py_ssize_t n_classes(const Model* model) noexcept nogil:
    return (<const Handle*>model).n_classes if model != NULL else 0


cdef size_t work_size(const Model* model) noexcept nogil:
    return (<const Handle*>model).work_size if model != NULL else 0


cdef int run(const Model* model, Job job, void* work) noexcept nogil:
    cdef const Handle* handle = <const Handle*>model
    cdef bint lacks_buffer = job.profiles == NULL or job.out == NULL or work == NULL
    if model == NULL or job.n_rows < 0 or (job.n_rows > 0 and lacks_buffer):
        return BAD_ARGUMENT
    return handle.score(handle, &job, work)


cdef int score(
    const Model* model, const void* profiles, Form form, bint single, Py_ssize_t n_rows, void* out, void* work
) noexcept nogil:
    return run(model, Job(profiles, form, single, n_rows, PROBABILITIES, out, single, 0, NULL), work)


cdef int decide(
    const Model* model, const void* profiles, Form form, bint single, Py_ssize_t n_rows, int32_t* labels,
    uint8_t* defers, void* work,
) noexcept nogil:
    return run(model, Job(profiles, form, single, n_rows, LABELS, labels, False, 0, defers), work)


cdef int predict_proba_one_f64(
    const Model* model, const double* profile, double* out, void* work
) noexcept nogil:
    return score(model, profile, PROFILES, False, 1, out, work)


cdef int predict_proba_one_f32(
    const Model* model, const float* profile, float* out, void* work
) noexcept nogil:
    return score(model, profile, PROFILES, True, 1, out, work)


cdef int predict_proba_f64(
    const Model* model, const double* profiles, Py_ssize_t n_rows, double* out, void* work
) noexcept nogil:
    return score(model, profiles, PROFILES, False, n_rows, out, work)


cdef int predict_proba_f32(
    const Model* model, const float* profiles, Py_ssize_t n_rows, float* out, void* work
) noexcept nogil:
    return score(model, profiles, PROFILES, True, n_rows, out, work)


cdef Py_ssize_t n_outputs(const Model* model) noexcept nogil:
    return (<const Handle*>model).n_outputs if model != NULL else 0


cdef Py_ssize_t output_width(const Model* model, Py_ssize_t index) noexcept nogil:
    if not 0 <= index < n_models(model):
        return 0
    return raw_outputs.output_width((<const Handle*>model).conversions, index)


cdef int predict_proba_raw_f64(
    const Model* model, const double* outputs, Py_ssize_t n_rows, double* out, void* work
) noexcept nogil:
    return score(model, outputs, MODEL_OUTPUTS, False, n_rows, out, work)


cdef int predict_proba_raw_f32(
    const Model* model, const float* outputs, Py_ssize_t n_rows, float* out, void* work
) noexcept nogil:
    return score(model, outputs, MODEL_OUTPUTS, True, n_rows, out, work)


cdef bint is_multilabel(const Model* model) noexcept nogil:
    return model != NULL and (<const Handle*>model).conversions.multilabel


cdef int predict_f64(
    const Model* model, const double* profiles, Py_ssize_t n_rows, int32_t* labels, uint8_t* defers,
    void* work,
) noexcept nogil:
    return decide(model, profiles, PROFILES, False, n_rows, labels, defers, work)


cdef int predict_f32(
    const Model* model, const float* profiles, Py_ssize_t n_rows, int32_t* labels, uint8_t* defers,
    void* work,
) noexcept nogil:
    return decide(model, profiles, PROFILES, True, n_rows, labels, defers, work)


cdef int predict_raw_f64(
    const Model* model, const double* outputs, Py_ssize_t n_rows, int32_t* labels, uint8_t* defers,
    void* work,
) noexcept nogil:
    return decide(model, outputs, MODEL_OUTPUTS, False, n_rows, labels, defers, work)


cdef int predict_raw_f32(
    const Model* model, const float* outputs, Py_ssize_t n_rows, int32_t* labels, uint8_t* defers,
    void* work,
) noexcept nogil:
    return decide(model, outputs, MODEL_OUTPUTS, True, n_rows, labels, defers, work)


cdef size_t nearest_work_size(Py_ssize_t n_centres, Py_ssize_t n_features) noexcept nogil:
    if n_centres < 1 or n_features < 1:
        return 0
    return max(work_size_f64(n_centres, n_features), work_size_f32(n_centres, n_features))


cdef int find_nearest(
    NearestCentres search, const void* rows, Py_ssize_t n_rows, const void* centres, Py_ssize_t n_centres,
    Py_ssize_t n_features, int32_t* labels, void* squared_distances, void* work,
) noexcept nogil:
    if n_rows < 0 or not 0 < n_centres <= INT32_MAX or n_features < 1:
        return BAD_ARGUMENT
    if n_rows == 0:
        return OK
    if rows == NULL or centres == NULL or labels == NULL or work == NULL:
        return BAD_ARGUMENT
    if search(rows, n_rows, centres, n_centres, n_features, labels, squared_distances, work):
        return BAD_VALUE
    return OK


cdef int nearest_centres_f64(
    const double* rows, Py_ssize_t n_rows, const double* centres, Py_ssize_t n_centres, Py_ssize_t n_features,
    int32_t* labels, double* squared_distances, void* work,
) noexcept nogil:
    return find_nearest(
        search_f64, rows, n_rows, centres, n_centres, n_features, labels, squared_distances, work
    )


cdef int nearest_centres_f32(
    const float* rows, Py_ssize_t n_rows, const float* centres, Py_ssize_t n_centres, Py_ssize_t n_features,
    int32_t* labels, float* squared_distances, void* work,
) noexcept nogil:
    return find_nearest(
        search_f32, rows, n_rows, centres, n_centres, n_features, labels, squared_distances, work
    )
