"""Naive Bayes on the models' votes, smoothed towards one accuracy for each model, with classes in lanes."""

cimport cython
from libc.stdint cimport int32_t

from ccce._kernels.common.simd cimport LANES, lane_numbers, load, splat, store, vec, where_less
from ccce._kernels.common.sizes cimport all_below, check_shapes, round_up
from ccce._kernels.common.vector_math cimport vectors, vlog

import numpy as np

cdef double LEAST_CHANCE = 1e-9  # of a right or a wrong vote, whatever rounding has left of the counts


@cython.final
@cython.auto_pickle(False)
cdef class Confusions:
    """The weight of each model's votes for each true class. A vote that is no class is skipped.

    Each class gets `class_rows` more rows, of a model that errs evenly at its own accuracy. That accuracy
    gets `model_rows` more rows at the accuracy of all models.
    """

    cdef const int32_t[:, ::1] votes
    cdef const int32_t[::1] labels
    cdef const double[::1] weights
    cdef double[:, :, ::1] counts  # [model, vote, class], with the classes padded to whole vectors
    cdef double[:, ::1] totals  # [model, class]
    cdef double[::1] right, answered
    cdef Py_ssize_t n_classes
    cdef double class_rows, model_rows, usual_accuracy

    def __cinit__(
        self, const int32_t[:, ::1] votes not None, const int32_t[::1] labels not None,
        const double[::1] weights not None, Py_ssize_t n_classes, double class_rows, double model_rows,
    ):
        cdef Py_ssize_t row, n_rows = votes.shape[0], n_models = votes.shape[1]
        check_shapes(
            0 < n_rows == labels.shape[0] == weights.shape[0]
            and n_classes > 1
            and all_below(&labels[0], n_rows, n_classes),
            "votes, labels and weights",
        )
        self.votes, self.labels, self.weights, self.n_classes = votes, labels, weights, n_classes
        self.class_rows, self.model_rows = class_rows, model_rows
        self.counts = np.zeros((n_models, n_classes, round_up(n_classes, LANES)))
        self.totals = np.zeros((n_models, round_up(n_classes, LANES)))
        self.right, self.answered = np.zeros(n_models), np.zeros(n_models)
        with nogil:
            for row in range(n_rows):
                self.count(row, weights[row])
        self.usual_accuracy = (np.sum(self.right) + 1) / (np.sum(self.answered) + 2)

    cdef inline void count(self, Py_ssize_t row, double weight) noexcept nogil:
        cdef Py_ssize_t model, vote, label = self.labels[row]
        for model in range(self.votes.shape[1]):
            vote = self.votes[row, model]
            if 0 <= vote < self.n_classes:
                self.counts[model, vote, label] += weight
                self.totals[model, label] += weight
                self.right[model] += weight * (vote == label)
                self.answered[model] += weight

    cdef inline void add_log_chances(self, Py_ssize_t model, Py_ssize_t vote, double* out) noexcept nogil:
        """The log of the vote's chance under each class."""
        cdef Py_ssize_t v, j, n_classes = self.n_classes
        cdef double accuracy = self.right[model] + self.model_rows * self.usual_accuracy
        accuracy /= self.answered[model] + self.model_rows
        accuracy = min(max(accuracy, LEAST_CHANCE), 1 - LEAST_CHANCE)
        cdef vec hit = splat(self.class_rows * accuracy)
        cdef vec miss = splat(self.class_rows * (1 - accuracy) / (n_classes - 1))
        cdef vec offset, counts
        for v in range(vectors(n_classes)):
            j = v * LANES
            offset = lane_numbers() - splat(vote - j)
            counts = load(&self.counts[model, vote, j])
            counts = where_less(counts, splat(0), splat(0), counts)
            counts = counts + where_less(offset * offset, splat(0.5), hit, miss)
            counts = counts / (load(&self.totals[model, j]) + splat(self.class_rows))
            store(out + j, load(out + j) + vlog(counts))

    def log_chances(self):
        """As (model, vote, class)."""
        cdef Py_ssize_t model, vote, n_classes = self.n_classes
        table = np.zeros_like(self.counts)
        cdef double[:, :, ::1] out = table
        with nogil:
            for model in range(self.votes.shape[1]):
                for vote in range(n_classes):
                    self.add_log_chances(model, vote, &out[model, vote, 0])
        return table[:, :, :n_classes]

    def left_out(self, const int32_t[::1] units not None, const int32_t[::1] rows not None):
        """Each row's summed log chances, counted without its unit. `rows` lists all rows by unit."""
        cdef Py_ssize_t i, model, start = 0, stop = 0, n_rows = self.votes.shape[0]
        check_shapes(
            units.shape[0] == rows.shape[0] == n_rows and all_below(&rows[0], n_rows, n_rows),
            "rows and units",
        )
        logs = np.zeros((n_rows, self.totals.shape[1]))
        cdef double[:, ::1] out = logs
        with nogil:
            while start < n_rows:
                while stop < n_rows and units[rows[stop]] == units[rows[start]]:
                    self.count(rows[stop], -self.weights[rows[stop]])
                    stop += 1
                for i in range(start, stop):
                    for model in range(self.votes.shape[1]):
                        if 0 <= self.votes[rows[i], model] < self.n_classes:
                            self.add_log_chances(model, self.votes[rows[i], model], &out[rows[i], 0])
                for i in range(start, stop):
                    self.count(rows[i], self.weights[rows[i]])
                start = stop
        return logs[:, : self.n_classes]
