"""The Python face of the scoring kernels: holds laid-out rules and scores arrays with them."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.math cimport NAN
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy

from ccce._kernels.common.arena cimport CACHE_LINE
from ccce._kernels.common.simd cimport LANES
from ccce._kernels.common.sizes cimport all_below, check_shapes, round_up
from ccce._kernels.serving.decision cimport Decision
from ccce._kernels.serving.dispatch cimport list_routines, rule_work
from ccce._kernels.serving.gaps cimport find_present
from ccce._kernels.serving.handle cimport (
    LABELS, MODEL_OUTPUTS, OK, PROBABILITIES, PROFILES, RAW_PROFILES, SCORES, SUPPORTS, Form, Handle, Job,
    Output,
)
from ccce._kernels.serving.layout_arrays cimport address
from ccce._kernels.serving.python_rows cimport has_values, is_plain, read_output
from ccce._kernels.serving.raw_outputs cimport LABEL, Conversions, ModelInput, fill, output_width
from ccce._kernels.serving.routing cimport Model, copy_size, gaps_size, score
from ccce._kernels.serving.rule cimport ROW_TILE, RowGroup, Rule
from ccce._kernels.serving.rule_layout cimport read_rule
from ccce._kernels.serving.soft_rule cimport CONFUSION_VOTE, gather_evidence, soft_rows
from ccce._kernels.serving.template_rules cimport similarities

import numpy as np

cnp.import_array()

cdef enum:
    GROUP_VALUES = 512  # a group's profiles and scores stay in the first-level cache
    STACK_DOUBLES = 1536  # scratch that needs no allocation: 12 kB, enough for the usual shapes
    SLOW_ROW_COST = 200000  # some 50 µs, past which even one row is worth releasing the GIL for

ROUTINES = list_routines()
OUTPUTS = {
    "probabilities": PROBABILITIES, "supports": SUPPORTS, "scores": SCORES, "labels": LABELS, "defers": LABELS
}
lanes = LANES


@cython.final
@cython.auto_pickle(False)
cdef class Engine:
    """Scores with the full rule and its fallbacks, given as the layouts of a checked record.

    `arrays` says what a bare array holds: "profiles", "raw", or "nothing" that one could hold. With
    `class_shares` in the first layout, any models may be absent.
    """

    cdef Model model
    cdef readonly list layouts
    cdef readonly object converter, decider
    cdef list labels
    cdef dict model_indices, class_indices
    cdef bint slow_rows, takes_arrays, takes_lone_numbers
    cdef Form raw_form, array_form

    def __cinit__(
        self, list layouts not None, converter, decider, tuple names, list labels not None, str arrays,
        Py_ssize_t row_cost, double rounding,
    ):
        cdef Py_ssize_t index, width, fewest, work = 0
        cdef Rule* rule
        self.layouts = layouts
        self.model_indices = None if names is None else {name: place for place, name in enumerate(names)}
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
                rule[index].n_models + rule[index].n_without == rule.n_models
                and all_below(rule[index].without, rule[index].n_without, rule.n_models)
                and sorted(set(without := layouts[index]["without"].tolist())) == without
                and rule[index].n_classes == rule.n_classes,
                "rule and its fallbacks",
            )
        check_shapes(names is None or len(names) == rule.n_models, "rule and names")
        if "class_shares" in layouts[0]:
            self.model.class_shares = <double*>address(layouts[0], "class_shares", "float64", rule.stride)
        self.model.handle.n_models = rule.n_models
        self.model.handle.n_classes = rule.n_classes
        self.model.handle.score = score
        self.decider, self.labels = decider, labels
        self.model.decision = <const Decision*><size_t>decider.handle
        check_shapes(
            self.model.decision.n_classes == rule.n_classes == len(labels)
            and (self.model.decision.thresholds != NULL) == rule.multilabel,
            "rule, labels and decision",
        )
        self.set_inputs(converter, arrays)
        # Wide rows go alone, unless they must share a sort, or the fetch of templates or of a matrix.
        width = rule.n_models * rule.n_classes + rule.stride + rule.template_stride
        fewest = 4 * ROW_TILE if rule.n_templates else ROW_TILE if rule.n_sorted or rule.multilabel else 1
        self.model.group_rows = max(round_up(GROUP_VALUES // width, ROW_TILE), fewest)
        for index in range(len(layouts)):
            work = max(work, rule_work(rule + index, self.model.group_rows))
        work += self.model.group_rows * rule.stride
        if self.model.handle.conversions.n_converted:  # the conversion is over before the scores begin
            work = max(work, copy_size(&self.model) + LANES)
        work += copy_size(&self.model) + gaps_size(&self.model)
        self.model.handle.work_size = work * sizeof(double) + CACHE_LINE

    cdef int set_inputs(self, converter, str arrays) except -1:
        cdef Handle* handle = &self.model.handle
        cdef Py_ssize_t model
        self.converter, self.class_indices = converter, {}
        handle.conversions = <const Conversions*><size_t>converter.handle
        check_shapes(
            handle.conversions.n_models == handle.n_models
            and handle.conversions.n_classes == handle.n_classes
            and handle.conversions.multilabel == self.model.rules.multilabel,
            "rule and conversions",
        )
        self.takes_lone_numbers = True
        for model in range(handle.n_models):
            handle.n_outputs += output_width(handle.conversions, model)
            if not handle.conversions.inputs[model].lone or handle.conversions.inputs[model].kind == LABEL:
                self.takes_lone_numbers = False
            if handle.conversions.inputs[model].kind == LABEL and not self.class_indices:
                self.class_indices = {label: index for index, label in enumerate(self.labels)}
        self.raw_form = RAW_PROFILES if handle.conversions.n_converted else PROFILES
        self.takes_arrays = arrays != "nothing"
        self.array_form = self.raw_form if arrays == "raw" else PROFILES
        return 0

    def __dealloc__(self):
        PyMem_Free(self.model.rules)

    @property
    def handle(self):
        return <size_t>&self.model.handle

    cdef int run(self, cnp.ndarray profiles, Job* job) except -1:
        cdef double local[STACK_DOUBLES]
        cdef size_t size = self.model.handle.work_size
        cdef void* work = <void*>local if size <= sizeof(local) else PyMem_Malloc(size)
        cdef int status
        if work == NULL:
            raise MemoryError
        job.profiles = cnp.PyArray_DATA(profiles)
        job.single_profiles = cnp.PyArray_TYPE(profiles) == cnp.NPY_FLOAT32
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

    cdef object answer_one(self, cnp.ndarray row, Form form, Output output):
        cdef cnp.npy_intp n_classes = self.model.handle.n_classes
        cdef int32_t label
        cdef Job job = Job(NULL, form, False, 1, output, &label, False, 0, NULL)
        if output == LABELS and not self.model.rules.multilabel:
            return self.labels[label] if self.run(row, &job) == OK else None
        out = cnp.PyArray_SimpleNew(1, &n_classes, cnp.NPY_INT32 if output == LABELS else cnp.NPY_FLOAT64)
        job.out = cnp.PyArray_DATA(<cnp.ndarray>out)
        return out if self.run(row, &job) == OK else None

    def score_one(self, profile):
        """One row's probabilities, or None if anything about it needs a closer look."""
        return self.answer_row(profile, PROBABILITIES)

    def decide_one(self, profile):
        """Likewise its label, or with several labels an array of 0 and 1."""
        return self.answer_row(profile, LABELS)

    cdef object answer_row(self, profile, Output output):
        if type(profile) is dict:
            return self.score_named(<dict>profile, output)
        if type(profile) is list or type(profile) is tuple:
            return self.score_listed(profile, output)
        if not cnp.PyArray_CheckExact(profile):
            return None
        cdef cnp.ndarray row = <cnp.ndarray>profile
        if self.takes_arrays and self.fits(row, 2):
            return self.answer_one(row, self.array_form, output)
        if cnp.PyArray_NDIM(row) != 1 or cnp.PyArray_DIM(row, 0) != self.model.handle.n_models:
            return None
        if self.takes_lone_numbers and is_plain(row):
            return self.answer_one(row, MODEL_OUTPUTS, output)
        return self.score_listed(cnp.PyArray_ToList(row), output)

    cdef cnp.ndarray new_profile(self):
        cdef cnp.npy_intp[2] shape = [self.model.handle.n_models, self.model.handle.n_classes]
        return cnp.PyArray_SimpleNew(2, shape, cnp.NPY_FLOAT64)

    cdef bint read(self, given, Py_ssize_t model, cnp.ndarray profile) except -1:
        cdef Py_ssize_t n_classes = self.model.handle.n_classes
        cdef double* raw = <double*>cnp.PyArray_DATA(profile) + model * n_classes
        cdef const ModelInput* inputs = self.model.handle.conversions.inputs
        if self.model.rules.multilabel and not (given is None or has_values(given)):
            return False
        return read_output(given, inputs + model, n_classes, self.class_indices, raw)

    cdef object score_named(self, dict outputs, Output output):
        """It goes by the outputs, of which a crowd has far fewer than models."""
        if self.model_indices is None:
            return None
        cdef cnp.ndarray profile = self.new_profile()
        fill(<double*>cnp.PyArray_DATA(profile), cnp.PyArray_SIZE(profile), NAN)
        for name, given in outputs.items():
            model = self.model_indices.get(name)
            if model is None or not self.read(given, model, profile):
                return None
        return self.answer_one(profile, self.raw_form, output)

    cdef object score_listed(self, outputs, Output output):
        """A list that has a row of values for every model stands for an array."""
        cdef Py_ssize_t model
        cdef bint is_array = True
        if len(outputs) != self.model.handle.n_models:
            return None
        cdef cnp.ndarray profile = self.new_profile()
        for model in range(self.model.handle.n_models):
            given = outputs[model]
            is_array = is_array and has_values(given)
            if not self.read(given, model, profile):
                return None
        return self.answer_one(profile, self.array_form if is_array else self.raw_form, output)

    def score(self, cnp.ndarray profiles not None, bint raw, str output, cnp.ndarray out not None):
        """Fills `out`, and returns -1 or the first row that could not be scored."""
        cdef bint single = cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT32
        cdef Form form = self.raw_form if raw else PROFILES
        cdef Job job = Job(NULL, form, False, 0, OUTPUTS[output], cnp.PyArray_DATA(out), single, 0, NULL)
        cdef Py_ssize_t n_classes = self.model.handle.n_classes, row_bytes = n_classes * (4 if single else 8)
        if output == "defers":
            job.defers, job.out, row_bytes = <uint8_t*>job.out, NULL, sizeof(uint8_t)
        elif job.output == LABELS:
            row_bytes = sizeof(int32_t) * (n_classes if self.model.rules.multilabel else 1)
        if not (self.fits(profiles, 3) and cnp.PyArray_ISCARRAY(out)):
            raise ValueError("The kernel needs contiguous arrays of the model's shape.")
        job.n_rows = cnp.PyArray_DIM(profiles, 0)
        if cnp.PyArray_NBYTES(out) != job.n_rows * row_bytes:
            raise ValueError("The output array has the wrong size.")
        return -1 if self.run(profiles, &job) == OK else job.failed_row

    def evidence(self, Py_ssize_t rule_index, const double[:, :, ::1] profiles):
        """What a rule sees in each checked profile, which has at least one model.

        That is its similarity to each template or SoftCCCE's votes of confusions, templates and trees.
        """
        check_shapes(0 <= rule_index < self.model.n_rules, "rules and their index")
        cdef const Rule* rule = self.model.rules + rule_index
        cdef bint is_soft = rule.score == soft_rows
        cdef Py_ssize_t row, width = rule.n_models * rule.n_classes
        check_shapes(
            (profiles.shape[1], profiles.shape[2]) == (rule.n_models, rule.n_classes)
            and (is_soft or rule.n_templates > 0),
            "profiles and the rule",
        )
        found = np.empty((profiles.shape[0], 3 * rule.stride if is_soft else rule.n_templates))
        cdef double[:, ::1] out = found
        cdef double[::1] profile = np.zeros(width + LANES), work = np.zeros(rule_work(rule, 1))
        cdef int32_t[::1] models = np.empty(rule.n_models, np.int32)
        cdef const double* source = &work[CONFUSION_VOTE * rule.stride if is_soft else 0]
        cdef RowGroup group
        group.profiles, group.n_rows, group.work = &profile[0], 1, &work[0]
        with nogil:
            for row in range(profiles.shape[0]):
                memcpy(&profile[0], &profiles[row, 0, 0], width * sizeof(double))
                group.present = find_present(&profile[0], rule.n_models, rule.n_classes, 0, &models[0])
                if is_soft:
                    gather_evidence(rule, group.profiles, group.present, group.work)
                else:
                    similarities(rule, &group)
                memcpy(&out[row, 0], source, out.shape[1] * sizeof(double))
        return found.reshape(-1, 3, rule.stride)[:, :, : rule.n_classes] if is_soft else found
