"""The Python face of the scoring kernels: holds laid-out rules and scores arrays with them."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t

from ccce._kernels.common.arena cimport CACHE_LINE
from ccce._kernels.common.hashing cimport EMPTY_SLOT, count_slots, find_slot
from ccce._kernels.common.simd cimport LANES
from ccce._kernels.common.sizes cimport all_below, check_shapes, round_up
from ccce._kernels.serving.dispatch cimport ScoreGroup, list_routines, rule_work, score_product, score_soft
from ccce._kernels.serving.handle cimport LABELS, OK, PROBABILITIES, SCORES, SUPPORTS, Job
from ccce._kernels.serving.layout_arrays cimport address
from ccce._kernels.serving.pool_rules cimport SAFE_FACTORS
from ccce._kernels.serving.routing cimport Model, copy_size, score, widen
from ccce._kernels.serving.rule cimport ABSOLUTE, EUCLIDEAN, ROW_TILE, SQUARED, SYMMETRIC_DIFFERENCE, Rule
from ccce._kernels.serving.template_rules cimport similarities
from ccce._kernels.serving.voter cimport VoteHandle

import numpy as np

cnp.import_array()

cdef enum:
    GROUP_VALUES = 512  # a group's profiles and scores stay in the first-level cache
    STACK_DOUBLES = 1536  # scratch that needs no allocation: 12 kB, enough for the usual shapes
    SLOW_ROW_COST = 200000  # some 50 µs, past which even one row is worth releasing the GIL for

ROUTINES = list_routines()
SIMILARITIES = {"euclidean": EUCLIDEAN, "N": SQUARED, "S2": ABSOLUTE, "S3": SYMMETRIC_DIFFERENCE}
OUTPUTS = {"probabilities": PROBABILITIES, "supports": SUPPORTS, "scores": SCORES, "labels": LABELS}
lanes = LANES


cdef int read_rule(dict layout, Rule* rule) except -1:
    function, for_supports, rule.supports, arrays = ROUTINES[layout["routine"]]
    rule.score, rule.score_for_supports = <ScoreGroup><size_t>function, <ScoreGroup><size_t>for_supports
    rule.similarity = SIMILARITIES[layout["similarity"]]
    rule.n_models, rule.n_classes = layout["n_models"], layout["n_classes"]
    check_shapes(min(rule.n_models, rule.n_classes) > 0, "models and classes")
    rule.stride = round_up(rule.n_classes, LANES)
    # The softmax of summed logs is a normalised product, where that cannot underflow.
    skips_logs = rule.score == score_product and rule.n_models <= SAFE_FACTORS
    rule.softmax = layout["link"] == "softmax" and not skips_logs
    rule.log_floor, rule.sharpness = layout["log_floor"], layout["sharpness"]
    rule.interaction = layout["interaction"]
    rule.n_templates = layout["n_templates"] if "templates" in arrays else 0
    rule.template_stride = round_up(rule.n_templates, 2 * LANES)
    for name in arrays:
        read_array(layout, name, rule)
    return 0


cdef int read_array(dict layout, str name, Rule* rule) except -1:
    """Arrays that are read by whole vectors need one to spare at their end."""
    cdef Py_ssize_t n_classes = rule.n_classes, width = rule.n_models * n_classes
    cdef Py_ssize_t n_sources = rule.n_models + (3 if rule.score == score_soft else 0)
    if name == "weights":
        rule.weights = <double*>address(layout, name, "float64", n_sources)
    elif name == "linear_weights":
        rule.linear_weights = <double*>address(layout, name, "float64", n_sources)
    elif name == "floors":
        rule.floors = <double*>address(layout, name, "float64", n_sources)
    elif name == "value_weights":
        rule.value_weights = <double*>address(layout, name, "float64", width + LANES)
    elif name == "bias":
        rule.bias = <double*>address(layout, name, "float64", n_classes + LANES)
    elif name == "prior":
        rule.prior = <double*>address(layout, name, "float64", n_classes)
        rule.has_untrained = not layout[name].all()
    elif name == "vote_logs":
        rule.vote_logs = <double*>address(layout, name, "float64", width * n_classes + LANES)
    elif name == "counts":
        n_rows = max(rule.n_templates, len(layout.get("cells", ())))
        rule.counts = <double*>address(layout, name, "float64", n_rows * n_classes + LANES)
    elif name == "templates":
        rule.templates = <double*>address(layout, name, "float64", rule.template_stride * width)
    elif name == "template_classes":
        rule.template_classes = <int32_t*>address(layout, name, "int32", rule.n_templates)
        check_shapes(all_below(rule.template_classes, rule.n_templates, n_classes), "templates and classes")
    elif name in ("model_network", "class_network"):
        rule.n_comparators = len(layout[name])
        rule.n_sorted = rule.n_models if name == "model_network" else n_classes
        rule.comparators = <int32_t*>address(layout, name, "int32", 2 * rule.n_comparators)
        check_shapes(
            all_below(rule.comparators, 2 * rule.n_comparators, rule.n_sorted), "network and profile"
        )
    elif name == "cells":
        index_cells(layout, rule)
    elif name == "voter":
        rule.has_votes = layout[name] is not None
        rule.voter = <VoteHandle*><size_t>layout[name].handle if rule.has_votes else NULL
    else:
        raise ValueError(f"No rule has an array {name!r}.")
    return 0


cdef int index_cells(dict layout, Rule* rule) except -1:
    cdef Py_ssize_t cell, n_cells = len(layout["cells"]), width = rule.n_models
    rule.cells = <int32_t*>address(layout, "cells", "int32", n_cells * width)
    rule.n_slots = count_slots(n_cells)
    layout["slots"] = np.full(rule.n_slots, <int>EMPTY_SLOT, np.intp)
    rule.slots = <Py_ssize_t*>address(layout, "slots", "intp", rule.n_slots)
    for cell in range(n_cells):
        find_slot(rule.cells + cell * width, width, rule.cells, rule.slots, rule.n_slots)[0] = cell
    return 0


cdef inline bint is_plain(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_TYPE(array) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64)


@cython.final
@cython.auto_pickle(False)
cdef class Engine:
    """Scores with the full rule and its fallbacks, given as the layouts of a checked record."""

    cdef Model model
    cdef readonly list layouts
    cdef bint slow_rows

    def __cinit__(self, list layouts not None, Py_ssize_t row_cost, double rounding):
        cdef Py_ssize_t index, width, fewest, work = 0
        cdef Rule* rule
        self.layouts = layouts
        self.slow_rows = row_cost > SLOW_ROW_COST
        self.model.rounding = rounding
        self.model.n_rules = len(layouts)
        check_shapes(len(layouts) > 0, "rules")
        self.model.rules = rule = <Rule*>PyMem_Calloc(len(layouts), sizeof(Rule))
        if rule == NULL:
            raise MemoryError
        for index in range(len(layouts)):
            read_rule(layouts[index], rule + index)
            check_shapes(
                len(layouts) in (1, 1 + rule.n_models)
                and rule[index].n_models == rule.n_models - (index > 0)
                and rule[index].n_classes == rule.n_classes,
                "rule and its fallbacks",
            )
        self.model.handle.n_models = rule.n_models
        self.model.handle.n_classes = rule.n_classes
        self.model.handle.score = score
        # Wide rows go alone, unless they must share the templates' fetch or a sort.
        width = rule.n_models * rule.n_classes + rule.stride + rule.template_stride
        fewest = 4 * ROW_TILE if rule.n_templates else ROW_TILE if rule.n_sorted else 1
        self.model.group_rows = max(round_up(GROUP_VALUES // width, ROW_TILE), fewest)
        for index in range(len(layouts)):
            work = max(work, rule_work(rule + index, self.model.group_rows))
        work += copy_size(&self.model) + self.model.group_rows * rule.stride
        self.model.handle.work_size = work * sizeof(double) + CACHE_LINE

    def __dealloc__(self):
        PyMem_Free(self.model.rules)

    @property
    def handle(self):
        return <size_t>&self.model.handle

    cdef int run(self, cnp.ndarray profiles, cnp.ndarray out, Job* job) except -1:
        cdef double local[STACK_DOUBLES]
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

    def score(self, cnp.ndarray profiles not None, str output, cnp.ndarray out not None):
        """Fills `out`, and returns -1 or the first row that could not be scored."""
        cdef Job job
        cdef Py_ssize_t row_bytes = sizeof(Py_ssize_t)
        job.output = OUTPUTS[output]
        if job.output != LABELS:
            row_bytes = self.model.handle.n_classes * (4 if cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT32 else 8)
        if not (self.fits(profiles, 3) and cnp.PyArray_ISCARRAY(out)):
            raise ValueError("The kernel needs contiguous arrays of the model's shape.")
        job.n_rows = cnp.PyArray_DIM(profiles, 0)
        if cnp.PyArray_NBYTES(out) != job.n_rows * row_bytes:
            raise ValueError("The output array has the wrong size.")
        return -1 if self.run(profiles, out, &job) == OK else job.failed_row

    def similarities(self, Py_ssize_t rule_index, const double[:, :, ::1] profiles):
        """Each checked profile's similarity to each of a rule's templates."""
        check_shapes(0 <= rule_index < self.model.n_rules, "rules and their index")
        cdef const Rule* rule = self.model.rules + rule_index
        check_shapes(
            profiles.shape[0] > 0
            and (profiles.shape[1], profiles.shape[2]) == (rule.n_models, rule.n_classes),
            "profiles and the rule",
        )
        cdef cnp.npy_intp[2] shape = [round_up(profiles.shape[0], ROW_TILE), rule.template_stride]
        cdef cnp.ndarray out = cnp.PyArray_SimpleNew(2, shape, cnp.NPY_FLOAT64)
        cdef double* values = <double*>cnp.PyArray_DATA(out)
        with nogil:
            similarities(rule, &profiles[0, 0, 0], profiles.shape[0], values)
        return out[: profiles.shape[0], : rule.n_templates]
