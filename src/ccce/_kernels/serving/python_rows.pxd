# Reads one model's output for one row out of the plain Python objects that a service has at hand.
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from cpython.long cimport PyLong_CheckExact
from libc.math cimport NAN, isnan

from ccce._kernels.serving.raw_outputs cimport (
    LABEL, PROBA, SCORE, ModelInput, copy_as_doubles, fill, place_lone,
)


cdef inline bint is_plain(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_TYPE(array) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64)


cdef inline bint has_values(object given) noexcept:
    return cnp.PyArray_CheckExact(given) or type(given) is list


cdef inline bint read_output(
    object given, const ModelInput* input, Py_ssize_t n_classes, dict class_indices, double* raw
) except -1:
    """Writes the model's part of a raw profile. False where the general reader must have a closer look."""
    if given is None:
        fill(raw, n_classes, NAN)
        return True
    if input.kind == LABEL:
        return read_label(given, input, n_classes, class_indices, raw)
    if has_values(given):
        return not (input.kind == SCORE and input.lone) and read_values(given, n_classes, raw)
    if n_classes != 2 or (input.kind == SCORE and not input.lone):
        return False
    # A whole number in place of a probability may be a label.
    if is_float(given) or (input.kind != PROBA and is_integer(given)):
        place_lone(input, given, n_classes, raw)
        return True
    return False


cdef inline bint is_float(object given) except -1:
    return PyFloat_Check(given) or isinstance(given, cnp.floating)


cdef inline bint is_integer(object given) except -1:
    return PyLong_CheckExact(given) or isinstance(given, cnp.integer)


cdef inline bint read_label(
    object given, const ModelInput* input, Py_ssize_t n_classes, dict class_indices, double* raw
) except -1:
    if not isinstance(given, (str, int, float, cnp.number)):
        return False
    index = class_indices.get(given)
    if index is None and not (is_float(given) and isnan(given)):
        return False
    place_lone(input, NAN if index is None else index, n_classes, raw)
    return True


cdef inline bint read_values(object given, Py_ssize_t n_classes, double* raw) except -1:
    """From an array or a list."""
    cdef Py_ssize_t j
    cdef cnp.ndarray array
    if type(given) is list:
        if len(<list>given) != n_classes:
            return False
        for j in range(n_classes):
            if not PyFloat_Check((<list>given)[j]):
                return False
            raw[j] = PyFloat_AS_DOUBLE((<list>given)[j])
        return True
    array = <cnp.ndarray>given
    if cnp.PyArray_NDIM(array) != 1 or cnp.PyArray_DIM(array, 0) != n_classes or not is_plain(array):
        return False
    copy_as_doubles(cnp.PyArray_DATA(array), cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT32, 0, n_classes, raw)
    return True
