# cython: language_level=3, boundscheck=False, wraparound=False
"""Scores rows and finds nearest centres through ccce's Cython API, inside loops that hold no GIL."""

from cython cimport floating
from libc.stdint cimport int32_t, uint8_t

from ccce cimport capi

import numpy as np

CAUSES = {capi.ABSENT_MODEL: "an absent model", capi.BAD_VALUE: "a bad value", capi.BAD_ARGUMENT: "bad sizes"}


def score_each(scorer, const floating[:, :, ::1] profiles):
    """Class probabilities, one row at a time, as an event loop would ask for them."""
    # The argument keeps the scorer, and so the handle, alive until this function returns.
    cdef const capi.Model* model = capi.borrow(scorer)
    cdef Py_ssize_t row = 0, n_classes = capi.n_classes(model)
    cdef int status = capi.OK
    # The API sees only pointers, so checking shapes is the caller's job.
    if profiles.shape[1] != capi.n_models(model) or profiles.shape[2] != n_classes:
        raise ValueError(f"Each profile must have shape {capi.n_models(model), n_classes}.")
    answers = np.empty((profiles.shape[0], n_classes), np.float32 if floating is float else np.float64)
    cdef floating[:, ::1] out = answers
    cdef unsigned char[::1] work = np.empty(capi.work_size(model), np.uint8)

    with nogil:
        for row in range(profiles.shape[0]):
            if floating is float:
                status = capi.predict_proba_one_f32(model, &profiles[row, 0, 0], &out[row, 0], &work[0])
            else:
                status = capi.predict_proba_one_f64(model, &profiles[row, 0, 0], &out[row, 0], &work[0])
            if status != capi.OK:
                break
    if status != capi.OK:
        raise ValueError(f"Row {row} has {CAUSES[status]}.")
    return answers


def score_raw(scorer, const floating[:, ::1] outputs):
    """Class probabilities from logits, scores or class indices.

    Each row holds every model's values in turn.
    """
    cdef const capi.Model* model = capi.borrow(scorer)
    cdef int status = capi.OK
    if outputs.shape[1] != capi.n_outputs(model):
        widths = [capi.output_width(model, index) for index in range(capi.n_models(model))]
        raise ValueError(f"The models give {widths} values a row.")
    answers = np.empty((len(outputs), capi.n_classes(model)), np.float32 if floating is float else np.float64)
    cdef floating[:, ::1] out = answers
    cdef unsigned char[::1] work = np.empty(capi.work_size(model), np.uint8)

    with nogil:
        if floating is float:
            status = capi.predict_proba_raw_f32(model, &outputs[0, 0], outputs.shape[0], &out[0, 0], &work[0])
        else:
            status = capi.predict_proba_raw_f64(model, &outputs[0, 0], outputs.shape[0], &out[0, 0], &work[0])
    if status != capi.OK:
        raise ValueError(f"A row has {CAUSES[status]}.")
    return answers


def decide(scorer, const floating[:, ::1] rows, bint raw=False):
    """The classes' indices and the deferrals, from flattened profiles or from raw outputs."""
    cdef const capi.Model* model = capi.borrow(scorer)
    cdef Py_ssize_t n_rows = rows.shape[0], n_classes = capi.n_classes(model)
    cdef int status
    if rows.shape[1] != (capi.n_outputs(model) if raw else capi.n_models(model) * n_classes):
        raise ValueError("The rows have the wrong width for this model.")
    codes = np.empty([n_rows, n_classes] if capi.is_multilabel(model) else [n_rows], np.int32)
    cdef int32_t[::1] labels = codes.reshape(-1)
    cdef uint8_t[::1] defers = np.empty(n_rows, np.uint8), work = np.empty(capi.work_size(model), np.uint8)

    with nogil:
        if floating is float:
            if raw:
                status = capi.predict_raw_f32(model, &rows[0, 0], n_rows, &labels[0], &defers[0], &work[0])
            else:
                status = capi.predict_f32(model, &rows[0, 0], n_rows, &labels[0], &defers[0], &work[0])
        elif raw:
            status = capi.predict_raw_f64(model, &rows[0, 0], n_rows, &labels[0], &defers[0], &work[0])
        else:
            status = capi.predict_f64(model, &rows[0, 0], n_rows, &labels[0], &defers[0], &work[0])
    if status != capi.OK:
        raise ValueError(f"A row has {CAUSES[status]}.")
    return codes, np.asarray(defers).view(bool)


def nearest(const floating[:, ::1] rows, const floating[:, ::1] centres, Py_ssize_t batch=4096):
    """Each row's nearest centre and its squared distance, `batch` rows at a time."""
    cdef Py_ssize_t n_rows = rows.shape[0], n_centres = centres.shape[0], n_features = centres.shape[1]
    cdef Py_ssize_t start = 0, size
    cdef int status = capi.OK
    if rows.shape[1] != n_features or min(n_centres, n_features, batch) < 1:
        raise ValueError("There must be a centre and a batch size, and rows and centres of one width.")
    answers = np.empty(n_rows, np.int32), np.empty(n_rows, np.float32 if floating is float else np.float64)
    cdef int32_t[::1] labels = answers[0]
    cdef floating[::1] squared = answers[1]
    cdef unsigned char[::1] work = np.empty(capi.nearest_work_size(n_centres, n_features), np.uint8)

    with nogil:
        while start < n_rows and status == capi.OK:
            size = min(batch, n_rows - start)
            if floating is float:
                status = capi.nearest_centres_f32(
                    &rows[start, 0], size, &centres[0, 0], n_centres, n_features,
                    &labels[start], &squared[start], &work[0],
                )
            else:
                status = capi.nearest_centres_f64(
                    &rows[start, 0], size, &centres[0, 0], n_centres, n_features,
                    &labels[start], &squared[start], &work[0],
                )
            start += size
    if status != capi.OK:
        raise ValueError(f"The rows or centres have {CAUSES[status]}.")
    return answers
