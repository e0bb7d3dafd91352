"""Holds a decision for the scoring kernels, and applies it to probabilities from anywhere else."""

cimport cython
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy

from ccce._kernels.common.simd cimport LANES
from ccce._kernels.common.sizes cimport check_shapes, round_up
from ccce._kernels.common.vector_math cimport SPARE_VECTORS
from ccce._kernels.serving.decision cimport Decision, decide
from ccce._kernels.serving.layout_arrays cimport address

import numpy as np

lanes = LANES


@cython.final
@cython.auto_pickle(False)
cdef class Decider:
    cdef Decision decision
    cdef dict layout

    def __cinit__(self, dict layout not None, Py_ssize_t n_classes):
        cdef Py_ssize_t stride = round_up(n_classes, LANES)
        check_shapes(n_classes > 0, "decision and its classes")
        self.layout, self.decision.n_classes = layout, n_classes
        self.decision.least_confidence = layout.get("least_confidence", 0)
        if "gains" in layout:
            size = n_classes * stride + SPARE_VECTORS * LANES
            self.decision.gains = <double*>address(layout, "gains", "float64", size)
        if "scales" in layout:
            self.decision.scales = <double*>address(layout, "scales", "float64", stride)
        if "thresholds" in layout:
            self.decision.thresholds = <double*>address(layout, "thresholds", "float64", n_classes)

    @property
    def handle(self):
        return <size_t>&self.decision

    def decide(self, const double[:, ::1] probabilities not None):
        """Each row's class, or its row of 0 and 1 where it may have several; and whether it is deferred."""
        cdef Py_ssize_t row, n_rows = probabilities.shape[0], n_classes = self.decision.n_classes
        check_shapes(probabilities.shape[1] == n_classes, "probabilities and the decision")
        codes = np.empty([n_rows] if self.decision.thresholds == NULL else [n_rows, n_classes], np.int32)
        deferred = np.empty(n_rows, np.uint8)
        cdef int32_t[::1] labels = codes.reshape(-1)
        cdef uint8_t[::1] defers = deferred
        cdef double[:, ::1] work = np.zeros((2, round_up(n_classes, LANES)))
        with nogil:
            for row in range(n_rows):
                memcpy(&work[0, 0], &probabilities[row, 0], n_classes * sizeof(double))
                decide(&self.decision, &work[0, 0], row, &labels[0], &defers[0], &work[1, 0])
        return codes, deferred.view(bool)
