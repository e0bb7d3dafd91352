"""The Python face of the scoring kernels: holds laid-out rules and scores arrays with them."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t

from ccce._kernels.common.hashing cimport find_slot
from ccce._kernels.common.simd cimport LANES
from ccce._kernels.common.vector_math cimport padded
from ccce._kernels.serving cimport rule as rules
from ccce._kernels.serving.handle cimport LABELS, OK, PROBABILITIES, Job, Output
from ccce._kernels.serving.routing cimport Model, copy_size, rule_work, score, skips_logs, widen
from ccce._kernels.serving.rule cimport ROW_TILE, Rule
from ccce._kernels.serving.template_rules cimport similarities
from ccce._kernels.serving.voter cimport VoteHandle

cnp.import_array()

METHODS = {
    "sum": rules.SUM,
    "product": rules.PRODUCT,
    "log": rules.LOG,
    "vote": rules.VOTE,
    "rank": rules.RANK,
    "min": rules.MINIMUM,
    "max": rules.MAXIMUM,
    "median": rules.MEDIAN,
    "sugeno": rules.SUGENO,
    "choquet": rules.CHOQUET,
    "naive_bayes": rules.NAIVE_BAYES,
    "cells": rules.CELLS,
    "similarity": rules.SIMILARITY,
    "nearest": rules.NEAREST,
    "dempster_shafer": rules.DEMPSTER_SHAFER,
    "soft": rules.SOFT,
}
SIMILARITIES = {
    "euclidean": rules.EUCLIDEAN, "N": rules.SQUARED, "S2": rules.ABSOLUTE, "S3": rules.SYMMETRIC_DIFFERENCE
}
lanes = LANES


cdef void* address(dict layout, str name) except? NULL:
    return cnp.PyArray_DATA(<cnp.ndarray?>layout[name]) if name in layout else NULL


cdef void read_rule(dict layout, Rule* rule) except *:
    cdef Py_ssize_t cell
    cdef const int32_t* votes
    rule.method = METHODS[layout["method"]]
    rule.similarity = SIMILARITIES[layout["similarity"]]
    rule.n_models = layout["n_models"]
    rule.n_classes = layout["n_classes"]
    rule.stride = padded(rule.n_classes, LANES)
    rule.unweighted = layout["unweighted"]
    rule.softmax = layout["link"] == "softmax" and not skips_logs(rule)
    rule.sharpness = layout.get("sharpness", 1)
    rule.interaction = layout.get("interaction", 0)
    rule.weights = <double*>address(layout, "weights")
    rule.value_weights = <double*>address(layout, "value_weights")
    rule.bias = <double*>address(layout, "bias")
    rule.table = <double*>address(layout, "table")
    rule.comparators = <int32_t*>address(layout, "comparators")
    rule.n_comparators = len(layout.get("comparators", ()))
    rule.templates = <double*>address(layout, "templates")
    rule.template_classes = <int32_t*>address(layout, "template_classes")
    rule.n_templates = layout.get("n_templates", 0)
    rule.template_stride = padded(rule.n_templates, 2 * LANES)
    rule.floors = <double*>address(layout, "floors")
    rule.linear_weights = <double*>address(layout, "linear_weights")
    rule.trained = <int32_t*>address(layout, "trained")
    rule.ballot = <VoteHandle*><size_t>layout["voter"].handle if "voter" in layout else NULL
    rule.cells = <int32_t*>address(layout, "cells")
    rule.slots = <int32_t*>address(layout, "slots")
    rule.slot_mask = len(layout.get("slots", (0,))) - 1
    for cell in range(len(layout.get("cells", ()))):
        votes = rule.cells + cell * rule.n_models
        rule.slots[find_slot(votes, rule.n_models, rule.cells, rule.slots, rule.slot_mask)] = cell


cdef inline bint is_plain(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_TYPE(array) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64)


@cython.final
@cython.auto_pickle(False)
cdef class Engine:
    """Scores with the full rule and its fallbacks, given as the layouts of a checked record."""

    cdef Model model
    cdef readonly list layouts
    cdef bint slow_rows

    def __cinit__(self, list layouts, Py_ssize_t row_cost):
        cdef Py_ssize_t index, width, fewest, work = 0
        cdef Rule* rule
        self.layouts = layouts
        self.slow_rows = row_cost > 200_000
        self.model.n_rules = len(layouts)
        self.model.rules = rule = <Rule*>PyMem_Calloc(len(layouts), sizeof(Rule))
        if rule == NULL:
            raise MemoryError
        for index in range(len(layouts)):
            read_rule(layouts[index], rule + index)
        self.model.handle.n_models = rule.n_models
        self.model.handle.n_classes = rule.n_classes
        self.model.handle.score = score
        # A group stays in the first-level cache, unless its rows must share templates or a sort.
        width = rule.n_models * rule.n_classes + rule.stride + rule.template_stride
        fewest = 4 * ROW_TILE if rule.templates else ROW_TILE if rule.comparators else 1
        self.model.group_rows = max(padded(512 // width, ROW_TILE), fewest)
        for index in range(len(layouts)):
            work = max(work, rule_work(rule + index, self.model.group_rows))
        work += copy_size(&self.model) + self.model.group_rows * rule.stride
        self.model.handle.work_size = work * sizeof(double) + 64

    def __dealloc__(self):
        PyMem_Free(self.model.rules)

    @property
    def handle(self):
        return <size_t>&self.model.handle

    cdef int run(self, cnp.ndarray profiles, cnp.ndarray out, Job* job) except -1:
        cdef double local[1536]
        cdef size_t size = self.model.handle.work_size
        cdef void* work = <void*>local if size <= sizeof(local) else PyMem_Malloc(size)
        cdef int status
        if work == NULL:
            raise MemoryError
        job.profiles = cnp.PyArray_DATA(profiles)
        job.single_profiles = cnp.PyArray_TYPE(profiles) == cnp.NPY_FLOAT32
        job.out = cnp.PyArray_DATA(out)
        job.single_out = cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT32
        if job.n_rows > 1 or self.slow_rows:
            with nogil:
                status = score(&self.model.handle, job, work)
        else:  # winning the GIL back would cost more than the row
            status = score(&self.model.handle, job, work)
        if work != <void*>local:
            PyMem_Free(work)
        return status

    cdef bint fits(self, cnp.ndarray profiles, int ndim) noexcept:
        return (
            cnp.PyArray_NDIM(profiles) == ndim
            and cnp.PyArray_DIM(profiles, ndim - 2) == self.model.handle.n_models
            and cnp.PyArray_DIM(profiles, ndim - 1) == self.model.handle.n_classes
            and is_plain(profiles)
        )

    def score_one(self, profile):
        """One profile's probabilities, or None unless it is a plain array of valid shape and values."""
        cdef cnp.npy_intp n_classes = self.model.handle.n_classes
        cdef Job job
        if not (cnp.PyArray_CheckExact(profile) and self.fits(<cnp.ndarray>profile, 2)):
            return None
        out = cnp.PyArray_SimpleNew(1, &n_classes, cnp.NPY_FLOAT64)
        job.n_rows = 1
        job.output = PROBABILITIES
        return out if self.run(<cnp.ndarray>profile, <cnp.ndarray>out, &job) == OK else None

    def score_named(self, dict rows not None, tuple names):
        """`score_one` for a dict of plain rows, or None if anything about it needs a closer look."""
        cdef cnp.npy_intp[2] shape = [self.model.handle.n_models, self.model.handle.n_classes]
        cdef cnp.ndarray row, profile
        cdef Py_ssize_t model
        cdef Job source
        if names is None or not len(rows) == len(names) == shape[0]:
            return None
        profile = cnp.PyArray_SimpleNew(2, shape, cnp.NPY_FLOAT64)
        for model in range(shape[0]):
            given = rows.get(names[model])
            if not cnp.PyArray_CheckExact(given):
                return None
            row = <cnp.ndarray>given
            if cnp.PyArray_NDIM(row) != 1 or cnp.PyArray_DIM(row, 0) != shape[1] or not is_plain(row):
                return None
            source.profiles = cnp.PyArray_DATA(row)
            source.single_profiles = cnp.PyArray_TYPE(row) == cnp.NPY_FLOAT32
            widen(&source, 0, shape[1], <double*>cnp.PyArray_GETPTR1(profile, model))
        return self.score_one(profile)

    def score(self, cnp.ndarray profiles not None, int output, cnp.ndarray out not None):
        """Fills `out`, and returns -1 or the first row that could not be scored."""
        cdef Job job
        cdef Py_ssize_t row_bytes = sizeof(Py_ssize_t)
        if output != LABELS:
            row_bytes = self.model.handle.n_classes * (4 if cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT32 else 8)
        if not (self.fits(profiles, 3) and cnp.PyArray_ISCARRAY(out)):
            raise ValueError("The kernel needs contiguous arrays of the model's shape.")
        job.n_rows = cnp.PyArray_DIM(profiles, 0)
        job.output = <Output>output
        if cnp.PyArray_NBYTES(out) != job.n_rows * row_bytes:
            raise ValueError("The output array has the wrong size.")
        return -1 if self.run(profiles, out, &job) == OK else job.failed_row

    def similarities(self, Py_ssize_t rule_index, const double[:, :, ::1] profiles):
        """Each checked profile's similarity to each of a rule's templates."""
        cdef const Rule* rule = self.model.rules + rule_index
        cdef cnp.npy_intp[2] shape = [padded(profiles.shape[0], ROW_TILE), rule.template_stride]
        cdef cnp.ndarray out = cnp.PyArray_SimpleNew(2, shape, cnp.NPY_FLOAT64)
        cdef double* values = <double*>cnp.PyArray_DATA(out)
        with nogil:
            similarities(rule, &profiles[0, 0, 0], profiles.shape[0], values)
        return out[: profiles.shape[0], : rule.n_templates]
