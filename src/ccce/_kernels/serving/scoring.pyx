"""The Python face of the scoring kernels: holds laid-out rules and scores arrays with them."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc

from ccce._kernels.common.arena cimport CACHE_LINE
from ccce._kernels.common.simd cimport LANES
from ccce._kernels.common.sizes cimport check_shapes, round_up
from ccce._kernels.serving.dispatch cimport list_routines, rule_work
from ccce._kernels.serving.handle cimport (
    LABELS, MODEL_OUTPUTS, OK, PROBABILITIES, PROFILES, RAW_PROFILES, SCORES, SUPPORTS, Form, Handle, Job,
)
from ccce._kernels.serving.python_rows cimport has_values, is_plain, read_output
from ccce._kernels.serving.raw_outputs cimport LABEL, Conversions, ModelInput, output_width
from ccce._kernels.serving.routing cimport Model, copy_size, score
from ccce._kernels.serving.rule cimport ROW_TILE, Rule
from ccce._kernels.serving.rule_layout cimport read_rule
from ccce._kernels.serving.template_rules cimport similarities

cnp.import_array()

cdef enum:
    GROUP_VALUES = 512  # a group's profiles and scores stay in the first-level cache
    STACK_DOUBLES = 1536  # scratch that needs no allocation: 12 kB, enough for the usual shapes
    SLOW_ROW_COST = 200000  # some 50 µs, past which even one row is worth releasing the GIL for

ROUTINES = list_routines()
OUTPUTS = {"probabilities": PROBABILITIES, "supports": SUPPORTS, "scores": SCORES, "labels": LABELS}
lanes = LANES


@cython.final
@cython.auto_pickle(False)
cdef class Engine:
    """Scores with the full rule and its fallbacks, given as the layouts of a checked record.

    `arrays` says what a bare array holds: "profiles", "raw", or "nothing" that one could hold.
    """

    cdef Model model
    cdef readonly list layouts
    cdef object converter
    cdef tuple names
    cdef dict class_indices
    cdef bint slow_rows, takes_arrays, takes_lone_numbers
    cdef Form raw_form, array_form

    def __cinit__(
        self, list layouts not None, converter, tuple names, dict class_indices not None, str arrays,
        Py_ssize_t row_cost, double rounding,
    ):
        cdef Py_ssize_t index, width, fewest, work = 0
        cdef Rule* rule
        self.layouts, self.names = layouts, names
        self.slow_rows = row_cost > SLOW_ROW_COST
        self.model.rounding = rounding
        self.model.n_rules = len(layouts)
        check_shapes(len(layouts) > 0, "rules")
        self.model.rules = rule = <Rule*>PyMem_Calloc(len(layouts), sizeof(Rule))
        if rule == NULL:
            raise MemoryError
        for index in range(len(layouts)):
            read_rule(layouts[index], ROUTINES, rule + index)
            check_shapes(
                len(layouts) in (1, 1 + rule.n_models)
                and rule[index].n_models == rule.n_models - (index > 0)
                and rule[index].n_classes == rule.n_classes,
                "rule and its fallbacks",
            )
        self.model.handle.n_models = rule.n_models
        self.model.handle.n_classes = rule.n_classes
        self.model.handle.score = score
        self.set_inputs(converter, class_indices, arrays)
        # Wide rows go alone, unless they must share the templates' fetch or a sort.
        width = rule.n_models * rule.n_classes + rule.stride + rule.template_stride
        fewest = 4 * ROW_TILE if rule.n_templates else ROW_TILE if rule.n_sorted else 1
        self.model.group_rows = max(round_up(GROUP_VALUES // width, ROW_TILE), fewest)
        for index in range(len(layouts)):
            work = max(work, rule_work(rule + index, self.model.group_rows))
        work += self.model.group_rows * rule.stride
        if self.model.handle.conversions.n_converted:  # the conversion is over before the scores begin
            work = max(work, copy_size(&self.model) + LANES)
        work += copy_size(&self.model)
        self.model.handle.work_size = work * sizeof(double) + CACHE_LINE

    cdef int set_inputs(self, converter, dict class_indices, str arrays) except -1:
        cdef Handle* handle = &self.model.handle
        cdef Py_ssize_t model
        self.converter, self.class_indices = converter, class_indices
        handle.conversions = <const Conversions*><size_t>converter.handle
        check_shapes(
            handle.conversions.n_models == handle.n_models
            and handle.conversions.n_classes == handle.n_classes,
            "rule and conversions",
        )
        self.takes_lone_numbers = True
        for model in range(handle.n_models):
            handle.n_outputs += output_width(handle.conversions, model)
            if not handle.conversions.inputs[model].lone or handle.conversions.inputs[model].kind == LABEL:
                self.takes_lone_numbers = False
        self.raw_form = RAW_PROFILES if handle.conversions.n_converted else PROFILES
        self.takes_arrays = arrays != "nothing"
        self.array_form = self.raw_form if arrays == "raw" else PROFILES
        return 0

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

    cdef object answer_one(self, cnp.ndarray row, Form form):
        cdef cnp.npy_intp n_classes = self.model.handle.n_classes
        cdef Job job
        out = cnp.PyArray_SimpleNew(1, &n_classes, cnp.NPY_FLOAT64)
        job.n_rows, job.form, job.output = 1, form, PROBABILITIES
        return out if self.run(row, <cnp.ndarray>out, &job) == OK else None

    def score_one(self, profile):
        """One row's probabilities, or None if anything about it needs a closer look."""
        if type(profile) is dict:
            return self.score_named(<dict>profile)
        if type(profile) is list or type(profile) is tuple:
            return self.score_listed(profile, True)
        if not cnp.PyArray_CheckExact(profile):
            return None
        cdef cnp.ndarray row = <cnp.ndarray>profile
        if self.takes_arrays and self.fits(row, 2):
            return self.answer_one(row, self.array_form)
        if cnp.PyArray_NDIM(row) != 1 or cnp.PyArray_DIM(row, 0) != self.model.handle.n_models:
            return None
        if self.takes_lone_numbers and is_plain(row):
            return self.answer_one(row, MODEL_OUTPUTS)
        return self.score_listed(cnp.PyArray_ToList(row), True)

    cdef object score_named(self, dict outputs):
        cdef Py_ssize_t model, n_found = 0
        if self.names is None:
            return None
        listed = [outputs.get(name) for name in self.names]
        for model in range(len(listed)):
            n_found += listed[model] is not None or self.names[model] in outputs
        return self.score_listed(listed, False) if n_found == len(outputs) else None

    cdef object score_listed(self, outputs, bint may_be_array):
        """A list that has a row of values for every model stands for an array."""
        cdef cnp.npy_intp[2] shape = [self.model.handle.n_models, self.model.handle.n_classes]
        cdef const ModelInput* inputs = self.model.handle.conversions.inputs
        cdef Py_ssize_t model
        if len(outputs) != shape[0]:
            return None
        cdef cnp.ndarray profile = cnp.PyArray_SimpleNew(2, shape, cnp.NPY_FLOAT64)
        cdef double* raw = <double*>cnp.PyArray_DATA(profile)
        for model in range(shape[0]):
            given = outputs[model]
            may_be_array = may_be_array and has_values(given)
            if not read_output(given, inputs + model, shape[1], self.class_indices, raw + model * shape[1]):
                return None
        return self.answer_one(profile, self.array_form if may_be_array else self.raw_form)

    def score(self, cnp.ndarray profiles not None, bint raw, str output, cnp.ndarray out not None):
        """Fills `out`, and returns -1 or the first row that could not be scored."""
        cdef Job job
        cdef Py_ssize_t row_bytes = sizeof(Py_ssize_t)
        job.output, job.form = OUTPUTS[output], self.raw_form if raw else PROFILES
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
