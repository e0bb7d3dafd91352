"""The public Cython API. It is compiled for the baseline, and reaches the CPU's variant through pointers."""

from ccce._kernels.fusion.handle cimport PROBABILITIES, Handle, Job

from ccce.serving import Scorer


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


cdef int score(
    const Model* model, const void* profiles, bint single, Py_ssize_t n_rows, void* out, void* work
) noexcept nogil:
    cdef const Handle* handle = <const Handle*>model
    cdef Job job
    if model == NULL or n_rows < 0 or (n_rows > 0 and (profiles == NULL or out == NULL or work == NULL)):
        return BAD_ARGUMENT
    job = Job(profiles, single, n_rows, PROBABILITIES, out, single, 0)
    return handle.score(handle, &job, work)


cdef int predict_proba_one_f64(const Model* model, const double* profile, double* out, void* work) noexcept nogil:
    return score(model, profile, False, 1, out, work)


cdef int predict_proba_one_f32(const Model* model, const float* profile, float* out, void* work) noexcept nogil:
    return score(model, profile, True, 1, out, work)


cdef int predict_proba_f64(
    const Model* model, const double* profiles, Py_ssize_t n_rows, double* out, void* work
) noexcept nogil:
    return score(model, profiles, False, n_rows, out, work)


cdef int predict_proba_f32(
    const Model* model, const float* profiles, Py_ssize_t n_rows, float* out, void* work
) noexcept nogil:
    return score(model, profiles, True, n_rows, out, work)
